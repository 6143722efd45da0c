"""The voxel models' sparse 3D encoder, as gathers and matrix products over the occupied voxels."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.voxels import Voxels

Triple = tuple[int, int, int]  # z, y, x
Pairs = list[
    tuple[Tensor, Tensor] | None
]  # for each kernel tap: input rows and output rows; None pairs each with itself


@dataclass(frozen=True)
class Sites:
    """The active voxels of a grid, as ascending keys. A margin of one keeps neighbours from wrapping round."""

    keys: Tensor
    shape: Triple

    @staticmethod
    def key(z: Tensor, y: Tensor, x: Tensor, shape: Triple) -> Tensor:
        return (z * (shape[1] + 1) + y) * (shape[2] + 1) + x

    @classmethod
    def of(cls, z: Tensor, y: Tensor, x: Tensor, shape: Triple) -> "Sites":
        return cls(cls.key(z, y, x, shape), shape)

    def coords(self) -> tuple[Tensor, Tensor, Tensor]:
        rows = self.keys // (self.shape[2] + 1)
        return rows // (self.shape[1] + 1), rows % (self.shape[1] + 1), self.keys % (self.shape[2] + 1)

    def submanifold_pairs(self) -> Pairs:
        """For a 3x3x3 conv that writes at the active sites only. The second half of the taps mirrors the first."""
        keys = nn.functional.pad(self.keys, (0, 1), value=torch.iinfo(self.keys.dtype).max)
        half: list[tuple[Tensor, Tensor]] = []
        for dz, dy in ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 0)):
            wanted = self.keys + (dz * (self.shape[1] + 1) + dy) * (self.shape[2] + 1) - 1
            at = torch.searchsorted(self.keys, wanted)
            for dx in range(3 if dz or dy else 1):  # one search serves a row: its three taps have consecutive keys
                found = keys[at] == wanted + dx
                outputs = found.nonzero()[:, 0]
                half.append((at[outputs], outputs))
                at = at + found
        return [*half, None, *((outputs, inputs) for inputs, outputs in reversed(half))]

    def strided_pairs(self, kernel: Triple, stride: Triple, padding: Triple) -> tuple["Sites", Pairs]:
        """For a conv that writes wherever its window holds an active site."""
        z, y, x = ((n + 2 * p - k) // s + 1 for n, k, s, p in zip(self.shape, kernel, stride, padding))
        axes = [
            [
                ((c + p - tap) // s, ((c + p - tap) % s == 0) & (c + p >= tap) & (c + p - tap < n * s))
                for tap in range(k)
            ]
            for c, k, s, p, n in zip(self.coords(), kernel, stride, padding, (z, y, x))
        ]
        inputs, keys = [], []
        for (oz, in_z), (oy, in_y), (ox, in_x) in itertools.product(*axes):
            rows = (in_z & in_y & in_x).nonzero()[:, 0]
            inputs.append(rows)
            keys.append(self.key(oz[rows], oy[rows], ox[rows], (z, y, x)))
        active, outputs = torch.cat(keys).unique(return_inverse=True)
        return Sites(active, (z, y, x)), list(zip(inputs, outputs.split([len(rows) for rows in inputs])))


def convolve_pairs(features: Tensor, pairs: Pairs, weights: Tensor, bias: Tensor, outputs: int) -> Tensor:
    """`weights` is [taps, in, out]. A tap reaches each output once, so each is a plain gather, product and write."""
    result = bias.repeat(outputs, 1)
    for weight, pair in zip(weights, pairs):
        if pair is None:
            result.addmm_(features, weight)
        else:
            result.index_copy_(
                0, pair[1], result.index_select(0, pair[1]).addmm_(features.index_select(0, pair[0]), weight)
            )
    return result


class SparseConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, taps: int = 27) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(taps, inputs, outputs) / (inputs * taps / 4) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, features: Tensor, pairs: Pairs, sites: Sites) -> Tensor:
        return convolve_pairs(features, pairs, self.weight, self.bias, len(sites.keys))


# Kernel, stride and padding of the conv that ends each stage.
_DOWNSAMPLING: tuple[tuple[Triple, Triple, Triple], ...] = (
    ((3, 3, 3), (2, 2, 2), (1, 1, 1)),
    ((3, 3, 3), (2, 2, 2), (1, 1, 1)),
    ((3, 3, 3), (2, 2, 2), (0, 1, 1)),
    ((3, 1, 1), (2, 1, 1), (0, 0, 0)),
)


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
        x, y, z = voxels.coords.unbind(1)
        sites, features = Sites.of(z, y, x, self.shape), voxels.means()
        convs = iter(self.convs)
        for stage, downsampling in enumerate(_DOWNSAMPLING):
            pairs = sites.submanifold_pairs()
            if stage == 0:
                features = next(convs)(features, pairs, sites).relu_()
            for _ in range(2):
                inner = next(convs)(features, pairs, sites).relu_()
                features = next(convs)(inner, pairs, sites).add_(features).relu_()
            sites, pairs = sites.strided_pairs(*downsampling)
            features = next(convs)(features, pairs, sites).relu_()
        z, y, x = sites.coords()
        canvas = features.new_zeros(1, *sites.shape[1:], features.shape[1], sites.shape[0])
        canvas[0, y, x, :, z] = features
        return canvas.flatten(3).permute(0, 3, 1, 2)
