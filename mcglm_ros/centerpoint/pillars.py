"""The pillar encoder, without padded slots."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.shapes import constant
from mcglm_ros.centerpoint.voxels import Voxels

PILLAR_INPUTS = 11  # x, y, z, intensity, lag; xyz from the pillar's mean; xyz from the pillar's centre
CPU_CHUNK_POINTS = 24_000  # keeps the per-point features in cache


def _pool(values: Tensor, owner: Tensor, counts: Tensor, fixed: bool) -> Tensor:
    if fixed:  # reads no padding, and needs no atomics
        return torch.segment_reduce(values, "max", lengths=counts, unsafe=True)
    lowest = values.new_full((len(counts), values.shape[1]), -torch.inf)
    return lowest.scatter_reduce_(0, owner[:, None].expand_as(values), values, "amax")


class PillarEncoder(nn.Module):
    """Each layer is linear, ReLU and a max over the pillar; the next one sees [point features, pillar max].

    A linear layer splits into a term for the point and a term for its pillar, and the max commutes with adding
    the latter. So only five columns are multiplied for each point, and the last ReLU runs once a pillar.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        inputs = (PILLAR_INPUTS, *(2 * width for width in config.pillar_widths))
        self.linears = [nn.Linear(i, o) for i, o in zip(inputs, config.pillar_widths)]
        self.layers = nn.ModuleList(self.linears)

    def forward(self, voxels: Voxels) -> Tensor:
        """[pillars, channels]."""
        points, owner = voxels.points, voxels.owner
        size, low = constant(self.config.voxel_size, points), constant(self.config.point_range[:3], points)
        centres = nn.functional.pad(voxels.coords * size + (size / 2 + low), (0, 2))
        local = points - centres.index_select(0, owner)  # small numbers, so nothing large cancels later
        means = voxels.means(local)
        anchors = torch.cat([centres, -means[:, :3], torch.zeros_like(means[:, :3])], dim=1)
        if voxels.shapes.fixed or not points.is_cpu:
            return self._encode(local, owner, anchors, voxels.counts, voxels.shapes.fixed)

        first_points = nn.functional.pad(voxels.counts.cumsum(0), (1, 0))
        bounds = [*owner[::CPU_CHUNK_POINTS].unique_consecutive().tolist(), len(centres)]
        parts = []
        for start, stop in pairwise(bounds):
            span = slice(int(first_points[start]), int(first_points[stop]))
            parts.append(self._encode(local[span], owner[span] - start, anchors[start:stop], voxels.counts[start:stop]))
        return torch.cat(parts)

    def _encode(self, features: Tensor, owner: Tensor, summary: Tensor, counts: Tensor, fixed: bool = False) -> Tensor:
        # The frameworks pad a pillar that is not full with zero rows, and those rows take part in each max.
        padded = (counts < self.config.max_points)[:, None]
        padding: Tensor | None = None
        for index, layer in enumerate(self.linears):
            weight, bias = layer.weight, layer.bias
            if padding is None:
                own = torch.cat([weight[:, :3] + weight[:, 5:8] + weight[:, 8:], weight[:, 3:5]], dim=1)
                shared, padding = layer(summary), bias
            else:
                own, pooled = weight.chunk(2, dim=1)
                shared = torch.addmm(bias, summary, pooled.T)
                padding = shared + padding @ own.T
            features = features @ own.T
            summary = (_pool(features, owner, counts, fixed) + shared).relu_()
            padding = padding.relu()
            if self.config.max_points:
                summary = torch.maximum(summary, padding * padded)
            if index < len(self.layers) - 1:
                features = shared.index_select(0, owner).add_(features).relu_()
        return summary
