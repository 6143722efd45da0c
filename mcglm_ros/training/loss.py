"""CenterPoint's loss on a batch of crops."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from mcglm_ros.centerpoint.network import CenterPoint, scatter_pillars
from mcglm_ros.centerpoint.voxels import voxelize
from mcglm_ros.geometry import Array
from mcglm_ros.training.crops import CROP_CELLS, Crop

REGRESSION_WEIGHTS = (0.5, 0.5, 0.35, 0.5, 0.5, 0.5, 0.08, 0.08, 0.08, 0.08)
AXIS_WEIGHT = 0.3  # on the heading up to a half turn, which the points show even where front and back look alike


def _canvas(model: CenterPoint, crops: list[Crop]) -> Tensor:
    stride, features, cells = model.config.head_stride, [], []
    side = CROP_CELLS * stride
    for index, crop in enumerate(crops):
        voxels = voxelize(torch.from_numpy(crop.points).to(model.device), model.config)
        if len(voxels.coords):
            x, y = (voxels.coords[:, axis] - crop.corner[axis] * stride for axis in (0, 1))
            inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
            features.append(model.encoder(voxels)[inside])
            cells.append(((index * side + y) * side + x)[inside])
    if not features:
        return torch.zeros(len(crops), model.config.pillar_widths[-1], side, side, device=model.device)
    return scatter_pillars(torch.cat(features), torch.cat(cells), (len(crops), side, side))


def _focal(logits: Tensor, heat: Tensor) -> Tensor:
    score = logits.sigmoid()
    hit = (1 - score).square() * nn.functional.logsigmoid(logits)
    miss = (1 - heat).square().square() * score.square() * nn.functional.logsigmoid(-logits)
    return -torch.where(heat == 1, hit, miss).sum()


def _regression(raw: Tensor, targets: Tensor) -> Tensor:
    targets = targets[:, : raw.shape[1]]
    errors = (raw - targets.nan_to_num()).abs() * targets.isfinite()
    axis = torch.minimum(errors[:, 6:8].sum(dim=1), (raw[:, 6:8] + targets[:, 6:8]).abs().sum(dim=1))
    return errors @ raw.new_tensor(REGRESSION_WEIGHTS[: raw.shape[1]]) + AXIS_WEIGHT * axis


def detection_loss(model: CenterPoint, crops: list[Crop]) -> tuple[Tensor, Tensor]:
    """The heatmap and the box loss, each for one object."""

    def joined(arrays: Iterable[Array]) -> Tensor:
        return torch.from_numpy(np.concatenate(list(arrays))).to(model.device)

    heat = joined(crop.heat[None] for crop in crops)
    cells = joined(crop.cells + index * CROP_CELLS**2 for index, crop in enumerate(crops))
    classes, targets, weights = (joined(getattr(crop, name) for crop in crops) for name in ("classes", "targets", "weights"))
    shared = model.shared(model.trunk(_canvas(model, crops)))
    heat_loss = box_loss = shared.new_zeros(())
    first = 0
    for task in model.task_heads:
        end = first + task.heat.out_channels
        own = (classes >= first) & (classes < end)
        heat_loss = heat_loss + _focal(task.heatmap(shared), heat[:, first:end])
        box_loss = box_loss + _regression(task.regress(shared, cells[own]), targets[own]) @ weights[own]
        first = end
    objects = weights.sum().clamp(min=len(crops))
    return heat_loss / objects, box_loss / objects
