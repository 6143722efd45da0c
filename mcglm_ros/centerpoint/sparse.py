"""The voxel models' sparse 3D encoder, as gathers and matrix products over the occupied voxels."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.shapes import Shapes, constant
from mcglm_ros.centerpoint.voxels import Voxels

Triple = tuple[int, int, int]  # z, y, x
# For each kernel tap, the input row of every output, or -1; or only the pairs that exist, as input and output rows.
# None pairs each row with itself.
Links = Tensor | list[tuple[Tensor, Tensor] | None]
PADDING = 2**40  # the key of a site that is none


@dataclass(frozen=True)
class Sites:
    """The active voxels of a grid, as ascending keys. A margin of one keeps neighbours from wrapping round."""

    keys: Tensor
    grid: Triple
    shapes: Shapes

    @staticmethod
    def key(z: Tensor, y: Tensor, x: Tensor, grid: Triple) -> Tensor:
        return (z * (grid[1] + 1) + y) * (grid[2] + 1) + x

    @classmethod
    def of(cls, voxels: Voxels, grid: Triple) -> "Sites":
        x, y, z = voxels.coords.unbind(1)
        return cls(torch.where(voxels.counts > 0, cls.key(z, y, x, grid), PADDING), grid, voxels.shapes)

    def coords(self) -> tuple[Tensor, Tensor, Tensor]:
        rows = self.keys // (self.grid[2] + 1)
        return rows // (self.grid[1] + 1), rows % (self.grid[1] + 1), self.keys % (self.grid[2] + 1)

    def _taps(self, corners: Tensor, kernel: Triple) -> Iterator[tuple[Tensor, Tensor]]:
        """For each tap of the windows with these first keys: the row where its site would be, and whether it is."""
        keys = nn.functional.pad(self.keys, (0, 1), value=-PADDING)
        for dz, dy in itertools.product(range(kernel[0]), range(kernel[1])):
            wanted = corners + (dz * (self.grid[1] + 1) + dy) * (self.grid[2] + 1)
            at = torch.searchsorted(self.keys, wanted)
            for dx in range(kernel[2]):  # one search serves a row: its taps have consecutive keys
                yield at, (found := keys.index_select(0, at) == wanted + dx)
                at = at + found

    def _links(self, corners: Tensor, kernel: Triple, taps: int | None = None) -> Links:
        """With fixed shapes, every tap is searched at once. Otherwise the first `taps` are, one after another."""
        if not self.shapes.fixed:
            found = itertools.islice(self._taps(corners, kernel), taps)
            return [(at.index_select(0, outputs := there.nonzero()[:, 0]), outputs) for at, there in found]
        steps = tuple((z * (self.grid[1] + 1) + y) * (self.grid[2] + 1) + x for z, y, x in np.ndindex(kernel))
        wanted = corners[:, None] + constant(steps, corners)
        at = torch.searchsorted(self.keys, wanted, out_int32=True).clamp_(max=len(self.keys) - 1)
        return torch.where(self.keys[at] == wanted, at, -1)

    def submanifold(self) -> Links:
        """For a 3x3x3 conv that writes at the active sites only. The second half of the taps mirrors the first."""
        corners = self.keys - ((self.grid[1] + 2) * (self.grid[2] + 1) + 1)
        if isinstance(half := self._links(corners, (3, 3, 3), taps=13), Tensor):
            return half
        return [*half, None, *(pair and (pair[1], pair[0]) for pair in reversed(half))]

    def strided(self, kernel: Triple, stride: Triple, padding: Triple, usual: float = 1) -> tuple["Sites", Links]:
        """For a conv that writes wherever its window holds an active site: seldom more than `usual` times as many."""
        z, y, x = ((n + 2 * p - k) // s + 1 for n, k, s, p in zip(self.grid, kernel, stride, padding))
        axes, size = [], z * (y + 1) * (x + 1)
        for c, k, s, p, n in zip(self.coords(), kernel, stride, padding, (z, y, x)):
            reached = (c + p) // s - torch.arange(-(-k // s), device=c.device)[:, None]
            axes.append(torch.where((reached >= 0) & (reached < n) & (c + p < reached * s + k), reached, size))
        keys = self.key(axes[0][:, None, None], axes[1][:, None], axes[2], (z, y, x)).clamp_(max=size)
        active = torch.zeros(size + 1, dtype=torch.bool, device=keys.device).index_fill_(0, keys.flatten(), True)
        rows = self.shapes.rows(active[:-1], int(usual * len(self.keys)) + 1)
        outputs = Sites(torch.where(rows >= 0, rows, PADDING), (z, y, x), self.shapes)
        z0, y0, x0 = (c * s - p for c, s, p in zip(outputs.coords(), stride, padding))
        return outputs, self._links(self.key(z0, y0, x0, self.grid), kernel)


def convolve_sites(features: Tensor, links: Links, weights: Tensor, bias: Tensor, outputs: int) -> Tensor:
    """`weights` is [taps, in, out]."""
    if isinstance(links, Tensor):  # a row of zeros stands at -1
        return torch.addmm(bias, nn.functional.pad(features, (0, 0, 0, 1))[links].flatten(1), weights.flatten(0, 1))
    result = bias.repeat(outputs, 1)
    for weight, pair in zip(weights, links):
        if pair is None:
            result.addmm_(features, weight)
        else:  # a tap reaches each output once, so this is a plain gather, product and write
            result.index_copy_(
                0, pair[1], result.index_select(0, pair[1]).addmm_(features.index_select(0, pair[0]), weight)
            )
    return result


class SparseConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, taps: int = 27) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(taps, inputs, outputs) / (inputs * taps / 4) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, features: Tensor, links: Links, sites: Sites) -> Tensor:
        return convolve_sites(features, links, self.weight, self.bias, len(sites.keys))


# Kernel, stride and padding of the conv that ends each stage.
_DOWNSAMPLING: tuple[tuple[Triple, Triple, Triple], ...] = (
    ((3, 3, 3), (2, 2, 2), (1, 1, 1)),
    ((3, 3, 3), (2, 2, 2), (1, 1, 1)),
    ((3, 3, 3), (2, 2, 2), (0, 1, 1)),
    ((3, 1, 1), (2, 1, 1), (0, 0, 0)),
)
_USUAL_GROWTH = (1.2, 0.55, 0.45, 0.9)  # of the number of sites, over each of them


class SparseEncoder(nn.Module):
    """`convs` is the input conv and then, for each of four stages, two residual blocks and a strided conv."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        widths = config.sparse_widths
        self.shape = (config.grid[2] + 1, config.grid[1], config.grid[0])
        convs, depth = [SparseConv(5, widths[0])], self.shape[0]
        for width, following, (kernel, stride, padding) in zip(widths, widths[1:], _DOWNSAMPLING):
            convs += [SparseConv(width, width) for _ in range(4)]
            convs.append(SparseConv(width, following, kernel[0] * kernel[1] * kernel[2]))
            depth = (depth + 2 * padding[0] - kernel[0]) // stride[0] + 1
        self.convs = nn.ModuleList(convs)
        self.channels = widths[-1] * depth

    def forward(self, voxels: Voxels) -> Tensor:
        """The bird's-eye map [1, channels, y, x], where channel = feature * depth + z."""
        sites, features = Sites.of(voxels, self.shape), voxels.means(voxels.points)
        convs = iter(self.convs)
        for stage, (downsampling, growth) in enumerate(zip(_DOWNSAMPLING, _USUAL_GROWTH)):
            links = sites.submanifold()
            if stage == 0:
                features = next(convs)(features, links, sites).relu_()
            for _ in range(2):
                inner = next(convs)(features, links, sites).relu_()
                features = next(convs)(inner, links, sites).add_(features).relu_()
            sites, links = sites.strided(*downsampling, growth)
            features = next(convs)(features, links, sites).relu_()
        (depth, height, width), (z, y, x) = sites.grid, sites.coords()
        canvas = features.new_zeros(height * width + 1, features.shape[1], depth)  # the last cell takes the padding
        canvas[torch.where(z < depth, y * width + x, -1), :, z.clamp(max=depth - 1)] = features
        return canvas[:-1].view(1, height, width, -1).permute(0, 3, 1, 2)
