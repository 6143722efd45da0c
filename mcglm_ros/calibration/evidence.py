"""What is known about each box when its covariance is chosen."""

from dataclasses import dataclass, fields
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.engine import Pass
from mcglm_ros.centerpoint.sites import read
from mcglm_ros.centerpoint.voxels import Voxels
from mcglm_ros.geometry import Array, footprints

T = TypeVar("T", bound="Table")
LATTICE = 6


@dataclass(frozen=True)
class Table:
    """Arrays with a row for each box."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self: T, rows: Array) -> T:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def joined(cls: type[T], tables: list[T]) -> T:
        columns = ([getattr(table, field.name) for table in tables] for field in fields(cls))
        return cls(
            *(parts[0].joined(parts) if isinstance(parts[0], Table) else np.concatenate(parts) for parts in columns)
        )


@dataclass(frozen=True)
class Evidence(Table):
    boxes: Array  # [n, 9] in the model's frame
    labels: Array  # [n] indices into the model's classes
    names: Array  # [n]
    scores: Array  # [n]
    heading_norms: Array  # [n] length of the (sin, cos) output, which shrinks where the heading is in doubt
    point_counts: Array  # [n] points over the footprint
    spans: Array  # [n] seconds of history behind the velocity; zero where there is no velocity estimate
    features: Array  # [n, channels] the shared conv's output at the box's cell

    @classmethod
    def of(cls, measured: dict[str, Array], config: ModelConfig) -> "Evidence":
        labels = measured["labels"].astype(int)
        columns = measured | {"labels": labels, "names": np.array(config.classes)[labels]}
        return cls(*(columns[field.name] for field in fields(cls)))

    @property
    def ranges(self) -> Array:
        return np.hypot(self.boxes[:, 0], self.boxes[:, 1])


def _footprint_points(voxels: Voxels, boxes: Tensor, config: ModelConfig) -> Tensor:
    """The mean of the encoder's own point counts on a lattice over the footprint, times its area in cells."""
    (nx, ny, _), size = config.grid, config.voxel_size
    counts = voxels.counts.new_zeros(nx * ny).index_add_(
        0, voxels.coords[:, 1] * nx + voxels.coords[:, 0], voxels.counts
    )
    steps = (torch.arange(LATTICE, device=boxes.device)[:, None] + 0.5) / LATTICE
    front_left, rear_left, rear_right, _ = footprints(boxes, torch)[:, :, None, None].unbind(1)
    lattice = rear_left + steps[:, None] * (front_left - rear_left) + steps * (rear_right - rear_left)
    x, y = (((lattice[..., i] - config.point_range[i]) / size[i]).long().clamp_(0, config.grid[i] - 1) for i in (0, 1))
    return counts[y * nx + x].sum(dim=(1, 2)) * boxes[:, 3] * boxes[:, 4] / (LATTICE**2 * size[0] * size[1])


def measure(seen: Pass, config: ModelConfig) -> dict[str, Tensor]:
    """What `Evidence.of` takes, still on the device."""
    boxes, voxels = seen.joined("boxes"), seen.voxels
    lags = voxels.points[:, 4] * config.velocity
    if voxels.shapes.fixed:
        lags = torch.where(torch.arange(len(lags), device=lags.device) < voxels.counts.sum(), lags, 0)
    return {
        "boxes": boxes,
        "labels": seen.joined("labels"),
        "scores": seen.joined("scores"),
        "heading_norms": seen.joined("raw")[:, 6:8].norm(dim=1),
        "point_counts": _footprint_points(voxels, boxes, config),
        "spans": lags.max().expand(len(boxes)),
        "features": read(seen.shared, seen.joined("cells")),
    }


def on_host(tensors: dict[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.double().cpu().numpy() for name, tensor in tensors.items()}
