"""Sorting points into pillars or voxels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mcglm_ros.centerpoint.config import ModelConfig


@dataclass(frozen=True)
class Voxels:
    points: Tensor  # [n, 5], grouped by cell and in input order within one
    owner: Tensor  # [n] the cell of each point, ascending
    coords: Tensor  # [m, 3] x, y, z of each occupied cell, in z, y, x order of sorting
    counts: Tensor  # [m]
    dropped: int  # occupied cells past the model's cap

    def means(self) -> Tensor:
        return torch.segment_reduce(self.points, "mean", lengths=self.counts, unsafe=True)


def voxelize(points: Tensor, config: ModelConfig) -> Voxels:
    """As in the frameworks, the first points of a cell and the first cells of a cloud are the ones kept."""
    nx, ny, nz = config.grid
    x, y, z = (
        (points[:, axis] - config.point_range[axis]).div_(points.new_tensor(config.voxel_size[axis])).floor_()
        for axis in range(3)
    )
    if not config.clip_z:
        z = z * 0
    inside = (x >= 0) & (x < nx) & (y >= 0) & (y < ny) & (z >= 0) & (z < nz)  # false for NaN too
    outside = nx * ny * nz
    key, order = torch.where(inside, (z.int() * ny + y.int()) * nx + x.int(), outside).sort(stable=True)
    total = int(inside.sum())
    order = order[:total]
    cells, owner, counts = torch.unique_consecutive(key[:total], return_inverse=True, return_counts=True)

    starts = counts.cumsum(0) - counts
    kept = counts.clamp(max=config.max_points) if config.max_points else counts
    dropped = max(len(cells) - config.max_cells, 0) if config.max_cells else 0
    if dropped:
        earliest = order[starts].topk(config.max_cells, largest=False, sorted=False).indices.sort().values
        cells, starts, kept = cells[earliest], starts[earliest], kept[earliest]
    if dropped or config.max_points:
        owner = torch.repeat_interleave(kept)
        shift = starts - (kept.cumsum(0) - kept)
        order = order[torch.arange(len(owner), device=owner.device) + shift[owner]]
    coords = torch.stack([cells % nx, cells // nx % ny, cells // (nx * ny)], dim=1).long()
    return Voxels(points.index_select(0, order), owner, coords, kept, dropped)
