"""From the head's maps to boxes."""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.centerpoint.nms import suppress
from mcglm_ros.centerpoint.shapes import Shapes, constant

LOG_SIZE_LIMIT = 8.0  # exp() of it is 3 km: no real box, and far from overflow
MIN_HEADING_NORM_SQUARED = 1e-12


@dataclass(frozen=True)
class TaskBoxes:
    """What one task found, best first."""

    capped: Tensor  # whether more were found than the model's limits let through
    cells: Tensor  # [n]; -1 marks the padding of fixed shapes
    labels: Tensor  # [n] indices into the model's classes
    scores: Tensor  # [n]
    raw: Tensor  # [n, outputs]
    boxes: Tensor  # [n, 9]
    features: Tensor  # [n, 9, branches, width]


def decode(raw: Tensor, cells: Tensor, map_width: int, config: ModelConfig) -> Tensor:
    """Boxes [..., n, 9] from raw outputs [..., n, outputs]. A head without velocity gives zero."""
    column_row = torch.stack([cells % map_width, cells // map_width], dim=-1)
    xy = (column_row + raw[..., :2]) * constant(config.head_cell_m, raw) + constant(config.point_range[:2], raw)
    size = raw[..., 3:6].clamp(-LOG_SIZE_LIMIT, LOG_SIZE_LIMIT).exp()
    velocity = raw[..., 8:] if config.velocity else torch.zeros_like(xy)
    return torch.cat([xy, raw[..., 2:3], size, torch.atan2(raw[..., 6:7], raw[..., 7:8]), velocity], dim=-1)


def decode_jacobian(raw: Tensor, boxes: Tensor, config: ModelConfig) -> Tensor:
    """d box / d raw, [n, 9, outputs]."""
    jacobian = raw.new_zeros(len(raw), 9, 10)
    jacobian[:, :3, :3] = constant((*config.head_cell_m, 1.0), raw).diag()
    jacobian[:, 7:, 8:].diagonal(dim1=1, dim2=2).fill_(1)
    jacobian[:, 3:6, 3:6] = torch.diag_embed(boxes[:, 3:6])
    norm = raw[:, 6:8].square().sum(dim=1).clamp(min=MIN_HEADING_NORM_SQUARED).sqrt()
    jacobian[:, 6, 6], jacobian[:, 6, 7] = boxes[:, 6].cos() / norm, -boxes[:, 6].sin() / norm
    return jacobian[..., : raw.shape[1]]


def _candidates(
    heat: Tensor, threshold: float | Tensor, config: ModelConfig, shapes: Shapes
) -> tuple[Tensor, Tensor, Tensor]:
    """Cells, classes and scores above the threshold, best first, from one task's [classes, cells]."""
    above = heat.amax(dim=0) if config.best_class_only else heat.flatten()
    rows = shapes.rows(above > threshold, 4 * config.max_candidates)
    scores, order = torch.where(rows >= 0, above[rows], -1).sort(descending=True, stable=True)
    rows = rows[order]
    cells = torch.where(rows >= 0, rows % heat.shape[1], -1)
    return cells, heat[:, cells].argmax(dim=0) if config.best_class_only else rows.clamp(min=0) // heat.shape[1], scores


def find_boxes(
    model: CenterPoint, shared: Tensor, heatmaps: Tensor, threshold: float | Tensor, shapes: Shapes
) -> list[TaskBoxes]:
    """Every task's boxes after NMS, from the shared conv's output and the scores [classes, cells] for one cloud."""
    config = model.config
    low, high = constant(config.centre_range, shared).view(2, 3)
    first_labels = list(accumulate(map(len, config.tasks), initial=0))

    def of_task(index: int) -> TaskBoxes:
        task, (first, end) = model.task_heads[index], first_labels[index : index + 2]
        candidates = _candidates(heatmaps[first:end], threshold, config, shapes)
        cells, labels, scores = (column[: config.max_candidates] for column in candidates)
        labels = labels + first

        features = task.branch_features(shared, cells, shapes)
        raw = task.outputs(features)
        boxes = decode(raw, cells, shared.shape[-1], config)
        usable = (cells >= 0) & ((boxes[:, :3] >= low) & (boxes[:, :3] <= high)).all(dim=1) & raw.isfinite().all(dim=1)
        if config.min_heading_norms:
            usable &= raw[:, 6:8].norm(dim=1) >= constant(config.min_heading_norms, raw)[labels]
        distance = config.nms_distance_m[index] if config.nms_distance_m else None
        rows = shapes.rows(suppress(boxes, usable, distance, config.nms_iou, shapes), config.max_candidates)
        keep = rows[: config.max_boxes]
        capped = (torch.cat([candidates[0][config.max_candidates :], rows[config.max_boxes :]]) >= 0).any()
        columns = (column[keep] for column in (labels, scores, raw, boxes, features))
        return TaskBoxes(capped, torch.where(keep >= 0, cells[keep], -1), *columns)

    return shapes.side_by_side([partial(of_task, index) for index in range(len(config.tasks))])
