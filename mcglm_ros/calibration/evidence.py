"""What is known about each box when its covariance is chosen."""

from dataclasses import dataclass, fields
from typing import TypeVar

import numpy as np
import torch

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.engine import Pass
from mcglm_ros.centerpoint.sites import read
from mcglm_ros.geometry import Array, footprints

T = TypeVar("T", bound="Table")
_LATTICE = (np.arange(6) + 0.5) / 6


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

    @property
    def ranges(self) -> Array:
        return np.hypot(self.boxes[:, 0], self.boxes[:, 1])


def _footprint_points(seen: Pass, boxes: Array, config: ModelConfig) -> Array:
    """The mean of the encoder's own point counts on a lattice over the footprint, times its area in cells."""
    nx, ny, _ = config.grid
    coords = seen.voxels.coords.cpu().numpy()
    counts = np.bincount(coords[:, 1] * nx + coords[:, 0], seen.voxels.counts.cpu().numpy(), nx * ny)
    front_left, rear_left, rear_right, _ = footprints(boxes).transpose(1, 0, 2)[:, :, None, None]
    lattice = (
        rear_left + _LATTICE[:, None, None] * (front_left - rear_left) + _LATTICE[:, None] * (rear_right - rear_left)
    )
    cells = np.clip((lattice - config.point_range[:2]) // config.voxel_size[:2], 0, (nx - 1, ny - 1)).astype(int)
    area = boxes[:, 3] * boxes[:, 4] / (config.voxel_size[0] * config.voxel_size[1])
    return counts[cells[..., 1] * nx + cells[..., 0]].mean(axis=(1, 2)) * area


def gather_evidence(seen: Pass, config: ModelConfig) -> Evidence:
    def host(tensor: torch.Tensor) -> Array:
        return tensor.double().cpu().numpy()

    boxes, labels = host(seen.joined("boxes")), seen.joined("labels").cpu().numpy()
    span = float(seen.voxels.points[:, 4].max()) if config.velocity else 0.0
    return Evidence(
        boxes,
        labels,
        np.array(config.classes)[labels],
        host(seen.joined("scores")),
        host(seen.joined("raw")[:, 6:8].norm(dim=1)),
        _footprint_points(seen, boxes, config),
        np.full(len(boxes), span),
        host(read(seen.shared, seen.joined("cells"))),
    )
