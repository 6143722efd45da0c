"""One pass of the detector over one cloud, with what the uncertainty methods reuse."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from mcglm_ros.centerpoint.decode import TaskBoxes, find_boxes
from mcglm_ros.centerpoint.layers import Layer
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.centerpoint.voxels import Voxels, voxelize
from mcglm_ros.stopwatch import Stopwatch


@dataclass(frozen=True)
class Pass:
    voxels: Voxels
    canvas: Tensor
    neck: Tensor
    shared: Tensor
    recorded: dict[str, tuple[Tensor, Tensor]]  # input and output of the trunk layers that were asked for
    tasks: list[TaskBoxes]

    def joined(self, field: str) -> Tensor:
        """One field of every task's boxes."""
        return torch.cat([getattr(task, field) for task in self.tasks])


@torch.no_grad()
def forward(model: CenterPoint, points: Tensor, score_threshold: float, record: Collection[str] = (), watch: Stopwatch | None = None) -> Pass | None:
    """None when no point lies in the model's range."""
    watch = watch or Stopwatch()
    voxels = voxelize(points.to(model.device), model.config)
    if not len(voxels.counts):
        return None
    canvas = model.canvas(voxels)
    watch.lap("encoder")
    recorded = {}

    def run(name: str, layer: Layer, x: Tensor) -> Tensor:
        y: Tensor = layer(x)
        if name in record:
            recorded[name] = x, y
        return y

    neck = model.trunk(canvas, run)
    watch.lap("backbone")
    shared = model.shared(neck)
    tasks = find_boxes(model, shared, score_threshold)
    watch.lap("head")
    return Pass(voxels, canvas, neck, shared, recorded, tasks)
