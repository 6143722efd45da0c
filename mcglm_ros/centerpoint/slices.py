"""A pillar encoder that keeps a pillar's outline at each height, which is what tells a person from a post."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.layers import Layer
from mcglm_ros.centerpoint.shapes import constant
from mcglm_ros.centerpoint.voxels import Voxels

# Saved weights depend on every number here.
# Each row weighs a point's x, y and z (0 to 1 across its slice), its intensity, its lag, and a constant.
PROBES = (
    (0, 0, 0, 0, 0, 1),  # occupied
    (2, 0, 0, 0, 0, -1),  # how far the points reach to each side
    (-2, 0, 0, 0, 0, 1),
    (0, 2, 0, 0, 0, -1),
    (0, -2, 0, 0, 0, 1),
    (1.5, 1.5, 0, 0, 0, -1.5),
    (1.5, -1.5, 0, 0, 0, 0),
    (0, 0, 2, 0, 0, -1),
    (0, 0, -2, 0, 0, 1),
    (0, 0, 0, 1 / 80, 0, -0.3),  # the brightest
    (0, 0, 0, 0, 4, 0),  # the oldest and the newest
    (0, 0, 0, 0, -4, 0),
    (2, 0, 0, 0, -6, -1),  # how far the newest points reach
    (-2, 0, 0, 0, -6, 1),
    (0, 2, 0, 0, -6, -1),
    (0, -2, 0, 0, -6, 1),
)
PROBE_LIMIT = 3.0
RANGE_UNIT_M = 25.0
MANY_POINTS = 16


class SliceEncoder(nn.Module):
    """The largest value of each fixed probe in each slice, and the pillar's place, are the inputs of its layers.

    Nothing is learnt for a point, so the work for one is small and training needs no gradient there.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        widths = ((config.slices + 1) * len(PROBES), *config.pillar_widths)
        self.stack = [Layer(inputs, outputs, 1) for inputs, outputs in pairwise(widths)]
        self.layers = nn.ModuleList(self.stack)

    def forward(self, voxels: Voxels) -> Tensor:
        """[pillars, channels]."""
        rows = self.describe(voxels).flatten(1)
        for layer in self.stack:
            rows = layer.at_rows(rows)
        return rows

    def describe(self, voxels: Voxels) -> Tensor:
        """[pillars, slices + 1, probes]; zero for an empty slice. The last row is about the whole pillar."""
        config, points, pillars = self.config, voxels.points, len(voxels.counts)
        (bottom, top), slices = config.slice_range, config.slices
        low, size = (*config.point_range[:2], bottom, 0, 0), (*config.voxel_size[:2], (top - bottom) / slices, 1, 1)
        scaled = (points - constant(low, points)).div_(constant(size, points))
        last = constant((*config.grid[:2], slices - 1, 0, 0), points)
        cells = torch.minimum(scaled.floor().clamp_(min=0), last)
        slots = cells[:, 2].long().add_(voxels.owner, alpha=slices + 1)
        if voxels.shapes.fixed:  # padding goes to the rows that are overwritten below; in one, its writes would queue
            order = torch.arange(len(slots), device=slots.device)
            slots = torch.where(order < voxels.counts.sum(), slots, order % pillars * (slices + 1) + slices)

        probes = constant(sum(PROBES, ()), points).view(len(PROBES), -1)
        values = torch.addmm(probes[:, -1], scaled.sub_(cells), probes[:, :-1].T).clamp_(-PROBE_LIMIT, PROBE_LIMIT)
        table = values.new_zeros(pillars, slices + 1, len(PROBES))
        table.flatten(0, 1).scatter_reduce_(0, slots[:, None].expand_as(values), values, "amax", include_self=False)

        centres = ((voxels.coords[:, :2] + 0.5) * constant(size[:2], points) + constant(low[:2], points)) / RANGE_UNIT_M
        distance = centres.norm(dim=1, keepdim=True)
        crowding = voxels.counts[:, None].clamp(1, MANY_POINTS).log()
        whole = torch.cat([centres / distance.clamp(min=1e-3), distance, crowding], dim=1)
        table[:, -1] = nn.functional.pad(whole, (0, len(PROBES) - whole.shape[1]))
        return table
