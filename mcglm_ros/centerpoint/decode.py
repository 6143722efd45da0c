"""From the head's maps to boxes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.centerpoint.nms import suppress

LOG_SIZE_LIMIT = 8.0  # exp() of it is 3 km: no real box, and far from overflow
MIN_HEADING_NORM_SQUARED = 1e-12


@dataclass(frozen=True)
class TaskBoxes:
    """What one task found, best first."""

    capped: bool  # more were found than the model's limits let through
    cells: Tensor  # [n]
    labels: Tensor  # [n] indices into the model's classes
    scores: Tensor  # [n]
    raw: Tensor  # [n, outputs]
    boxes: Tensor  # [n, 9]
    features: Tensor  # [n, 9, branches, width]


def decode(raw: Tensor, cells: Tensor, map_width: int, config: ModelConfig) -> Tensor:
    """Boxes [..., n, 9] from raw outputs [..., n, outputs]. A head without velocity gives zero."""
    column_row = torch.stack([cells % map_width, cells // map_width], dim=-1)
    xy = (column_row + raw[..., :2]) * raw.new_tensor(config.head_cell_m) + raw.new_tensor(config.point_range[:2])
    size = raw[..., 3:6].clamp(-LOG_SIZE_LIMIT, LOG_SIZE_LIMIT).exp()
    velocity = raw[..., 8:] if config.velocity else torch.zeros_like(xy)
    return torch.cat([xy, raw[..., 2:3], size, torch.atan2(raw[..., 6:7], raw[..., 7:8]), velocity], dim=-1)


def decode_jacobian(raw: Tensor, boxes: Tensor, config: ModelConfig) -> Tensor:
    """d box / d raw, [n, 9, outputs]."""
    jacobian = raw.new_zeros(len(raw), 9, 10)
    jacobian[:, 0, 0], jacobian[:, 1, 1] = config.head_cell_m
    jacobian[:, 2, 2] = jacobian[:, 7, 8] = jacobian[:, 8, 9] = 1
    jacobian[:, 3:6, 3:6] = torch.diag_embed(boxes[:, 3:6])
    norm = raw[:, 6:8].square().sum(dim=1).clamp(min=MIN_HEADING_NORM_SQUARED).sqrt()
    jacobian[:, 6, 6], jacobian[:, 6, 7] = boxes[:, 6].cos() / norm, -boxes[:, 6].sin() / norm
    return jacobian[..., : raw.shape[1]]


def find_boxes(model: CenterPoint, shared: Tensor, heatmaps: Tensor, score_threshold: float) -> list[TaskBoxes]:
    """Every task's boxes after NMS, from the shared conv's output and the scores [cells, classes] for one cloud."""
    config, found, first_label = model.config, [], 0
    low, high = shared.new_tensor(config.centre_range).view(2, 3)
    for index, task in enumerate(model.task_heads):
        heat = heatmaps[:, first_label : first_label + len(config.tasks[index])]
        cells, labels = (heat > score_threshold).nonzero().unbind(1)
        if config.best_class_only:
            cells = cells.unique_consecutive()
            labels = heat[cells].argmax(dim=1)
        scores, order = heat[cells, labels].sort(descending=True, stable=True)
        capped = len(order) > config.max_candidates
        order = order[: config.max_candidates]
        cells, labels = cells[order], labels[order] + first_label
        first_label += heat.shape[1]

        features = task.branch_features(shared, cells)
        raw = task.outputs(features)
        boxes = decode(raw, cells, shared.shape[-1], config)
        usable = ((boxes[:, :3] >= low) & (boxes[:, :3] <= high)).all(dim=1) & raw.isfinite().all(dim=1)
        if config.min_heading_norms:
            usable &= raw[:, 6:8].norm(dim=1) >= raw.new_tensor(config.min_heading_norms)[labels]
        rows = np.flatnonzero(usable.cpu().numpy())
        distance = config.nms_distance_m[index] if config.nms_distance_m else None
        rows = rows[suppress(boxes.cpu().numpy()[rows], distance, config.nms_iou)]
        keep = torch.as_tensor(rows[: config.max_boxes], device=shared.device)
        columns = (column[keep] for column in (cells, labels, scores, raw, boxes, features))
        found.append(TaskBoxes(capped or len(rows) > config.max_boxes, *columns))
    return found
