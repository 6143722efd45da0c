"""Sorting points into pillars or voxels."""

from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch import Tensor

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.shapes import EXACT, Shapes, constant

USUAL_CELLS = 40_000


@dataclass(frozen=True)
class Voxels:
    """With fixed shapes both end in padding: cells with no points and a z above the grid, and points of no cell."""

    points: Tensor  # [n, 5], grouped by cell and in input order within one
    owner: Tensor  # [n] the cell of each point, ascending
    coords: Tensor  # [m, 3] x, y, z of each occupied cell, in z, y, x order of sorting
    counts: Tensor  # [m]
    occupied: Tensor  # how many cells there were before the model's cap
    shapes: Shapes

    def means(self, values: Tensor) -> Tensor:
        """Of each cell, from a row for each point."""
        return torch.segment_reduce(values, "mean", lengths=self.counts, unsafe=True, initial=0)


def voxelize(
    points: Tensor, config: ModelConfig, shapes: Shapes = EXACT, batch: tuple[Tensor, int] | None = None
) -> Voxels:
    """As in the frameworks, the first points of a cell and the first cells of a cloud are the ones kept.

    `batch` is each point's cloud and the number of clouds. A pillar then has its cloud for z, and none is dropped.
    """
    nx, ny, nz = config.grid
    # By a tensor: CUDA would multiply by a number's reciprocal, and put points on an edge into other cells.
    x, y, z = (
        (points[:, axis] - config.point_range[axis]).div_(constant(config.voxel_size[axis], points)).floor_()
        for axis in range(3)
    )
    if not config.clip_z:
        z = z * 0
    # Zero just for those inside, and NaN for NaN.
    beyond = reduce(Tensor.add_, ((v.clamp(0, n - 1) - v).abs_() for v, n in ((x, nx), (y, ny), (z, nz))))
    if batch:
        (z, nz), config = batch, replace(config, max_cells=0)
    outside = nx * ny * nz
    key, order = torch.where(beyond == 0, (z.int() * ny + y.int()) * nx + x.int(), outside).sort(stable=True)

    # Where each cell's points start, and then where the last one's end.
    key = torch.nn.functional.pad(key, (0, 1), value=outside)
    changes = torch.nn.functional.pad(key.diff().bool(), (1, 0), value=True)
    bounds = shapes.rows(changes, 1 + 2 * (config.max_cells or USUAL_CELLS))
    starts, counts = bounds[:-1], bounds.diff().clamp_(min=0)
    occupied = counts.count_nonzero()
    if 0 < config.max_cells < len(starts):
        first = torch.where(counts > 0, order[starts.clamp(max=len(order) - 1)], len(order))
        earliest = first.argsort()[: config.max_cells].sort().values
        starts, counts = starts[earliest], counts[earliest]
    cells = torch.where(counts > 0, key[starts], outside)
    most = config.max_points or config.sampled_points or len(points)
    kept = counts.clamp(max=most)
    owner = shapes.owners(kept, min(len(points), len(kept) * most))
    ranks = torch.arange(len(owner), device=owner.device) - (kept.cumsum(0) - kept).index_select(0, owner)
    if config.sampled_points:
        ranks = (ranks * (counts / kept.clamp(min=1)).index_select(0, owner)).long()
    order = order.index_select(0, ranks.add_(starts.index_select(0, owner)).clamp_(0, len(order) - 1))
    coords = torch.stack([cells % nx, cells // nx % ny, cells // (nx * ny)], dim=1).long()
    return Voxels(points.contiguous().index_select(0, order), owner, coords, kept, occupied, shapes)
