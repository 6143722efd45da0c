"""The spread of several checkpoints, for comparison."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mcglm_ros.centerpoint.decode import decode
from mcglm_ros.centerpoint.engine import Pass
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.errors import InputError
from mcglm_ros.laplace.perturbed import box_spread


class Ensemble:
    """Each member's box at the detector's own cell, so that no box lacks a counterpart."""

    def __init__(self, model: CenterPoint, others: Sequence[CenterPoint]) -> None:
        for setting in ("tasks", "point_range", "voxel_size", "head_stride", "velocity"):
            if any(getattr(other.config, setting) != getattr(model.config, setting) for other in others):
                raise InputError(f"an ensemble's checkpoints must agree in {setting}")
        self.others = [other.to(model.device) for other in others]

    def __call__(self, seen: Pass) -> Tensor:
        boxes = [seen.joined("boxes")]
        for other in self.others:
            shared = other.shared(other.trunk(other.canvas(seen.voxels)))
            raw = torch.cat([task.regress(shared, found.cells) for task, found in zip(other.task_heads, seen.tasks)])
            boxes.append(decode(raw, seen.joined("cells"), shared.shape[-1], other.config))
        return box_spread(torch.stack(boxes).double() - boxes[0])
