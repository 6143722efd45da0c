"""Winograd's minimal filtering F(m x m, 3 x 3): a 3x3 conv in (m + 2)^2 products a tile instead of 9 m^2."""

from functools import cache

import torch
from torch import Tensor

# Interpolation points, besides infinity. These keep float32's error near that of a direct conv.
_POINTS = {4: (0, 2 / 3, -2 / 3, 1.5, -1.5), 5: (0, 1, -1, 0.5, -0.5, 2)}
TILE_BATCH_BYTES = 3_000_000  # so that a batch's intermediates stay in cache


@cache
def _transforms(tile: int) -> tuple[Tensor, Tensor, Tensor]:
    """Of the input, the filter and the output, for flattened square tiles."""
    points = torch.tensor(_POINTS[tile], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])

    along_one_axis = torch.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    inputs, filters, outputs = (torch.kron(m.contiguous(), m.contiguous()) for m in along_one_axis)
    return inputs, filters, outputs


class Winograd:
    def __init__(self, weight: Tensor, bias: Tensor, tile: int) -> None:
        inputs, filters, outputs = (matrix.to(weight.device) for matrix in _transforms(tile))
        self.tile, self.bias, self.inputs, self.outputs = tile, bias, inputs.to(weight), outputs.to(weight)
        self.weight = (
            (filters @ weight.double().permute(2, 3, 1, 0).reshape(9, -1))
            .to(weight)
            .view(len(filters), -1, len(weight))
        )

    def tiles(self, patches: Tensor) -> Tensor:
        """[tile^2, n, out] without the bias, from patches [(tile + 2)^2, n, in]."""
        products = torch.bmm((self.inputs @ patches.flatten(1)).view_as(patches), self.weight)
        return (self.outputs @ products.flatten(1)).view(self.tile**2, *products.shape[1:])

    def convolve(self, x: Tensor) -> Tensor:
        """Without the bias, on a batch of maps whose sides are multiples of the tile. It has a quick backward pass."""
        (batch, channels, height, width), tile = x.shape, self.tile
        padded = torch.nn.functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        cells = torch.arange(padded[..., 0].numel(), device=x.device).view(padded.shape[:3])
        cells = cells.unfold(1, tile + 2, tile).unfold(2, tile + 2, tile).permute(3, 4, 0, 1, 2)
        patches = padded.view(-1, channels).index_select(0, cells.flatten()).view(len(self.inputs), -1, channels)
        values = self.tiles(patches).view(tile, tile, batch, height // tile, width // tile, -1)
        return values.permute(2, 3, 0, 4, 1, 5).reshape(batch, height, width, -1).permute(0, 3, 1, 2)

    def conv_relu(self, x: Tensor) -> Tensor:
        """With padding 1, on one channels-last map."""
        (_, channels, height, width), tile = x.shape, self.tile
        rows, columns = -(-height // tile), -(-width // tile)
        padded = torch.nn.functional.pad(
            x[0].permute(1, 2, 0), (0, 0, 1, columns * tile - width + 1, 1, rows * tile - height + 1)
        )
        patches = padded.unfold(0, tile + 2, tile).unfold(1, tile + 2, tile).permute(3, 4, 0, 1, 2)
        result = x.new_empty(rows, tile, columns, tile, len(self.bias))
        step = max(
            TILE_BATCH_BYTES // (4 * len(self.inputs) * columns * max(channels, len(self.bias))), 128 // columns, 1
        )
        for start in range(0, rows, step):
            part = result[start : start + step].permute(1, 3, 0, 2, 4)
            values = self.tiles(patches[:, :, start : start + step].reshape(len(self.inputs), -1, channels))
            torch.clamp_min(values.add_(self.bias).view(part.shape), 0, out=part)
        return result.view(1, rows * tile, columns * tile, -1)[:, :height, :width].permute(0, 3, 1, 2)
