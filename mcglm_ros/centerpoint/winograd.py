"""Winograd's minimal filtering F(m x m, 3 x 3): a 3x3 conv in (m + 2)^2 products a tile instead of 9 m^2."""

from functools import cache, lru_cache

import torch
from torch import Tensor, nn

# Interpolation points, besides infinity. These keep float32's error near that of a direct conv.
_POINTS = {4: (0, 2 / 3, -2 / 3, 1.5, -1.5), 5: (0, 1, -1, 0.5, -0.5, 2)}
BAND_TILES = 128  # enough to pay for reading the weights, and few enough to stay in cache


@cache
def _transforms(tile: int) -> tuple[Tensor, Tensor, Tensor]:
    """Of the input, the filter and the output, for flattened square tiles."""
    points = torch.tensor(_POINTS[tile], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])

    along_one_axis = torch.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    inputs, filters, outputs = (torch.kron(m.contiguous(), m.contiguous()) for m in along_one_axis)
    return inputs, filters, outputs


class _Sums:
    """A sparse matrix, applied to a table's rows. `embedding_bag` does that faster than a gather and a product."""

    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, height: int) -> None:
        order = rows.argsort(stable=True)
        self.columns, self.values = columns[order].int(), values[order].float()
        self.offsets = nn.functional.pad(rows.bincount(minlength=height).cumsum(0), (1, 0)).int()

    def __call__(self, table: Tensor) -> Tensor:
        return nn.functional.embedding_bag(
            self.columns, table, self.offsets, mode="sum", per_sample_weights=self.values, include_last_offset=True
        )


@lru_cache(64)
def _band(tile: int, height: int, width: int, above: bool, below: bool) -> tuple[_Sums, _Sums]:
    """From a band of a map, with the rows above and below it where it has them, to its tiles' terms; and back."""
    (inputs, _, outputs), columns = _transforms(tile), -(-width // tile)
    tiles = torch.arange(-(-height // tile) * columns)

    def entries(transform: Tensor, side: int, first: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each term's row among all tiles' terms, a cell's y and x, and the weight that links the two."""
        term, cell = (transform.abs() > 1e-9).nonzero().T[..., None]
        y, x = tiles // columns * tile + cell // side + first, tiles % columns * tile + cell % side + first
        return term * len(tiles) + tiles, y, x, transform[term, cell].expand_as(y)

    term, y, x, weight = entries(inputs, tile + 2, -1)
    real = (y >= -int(above)) & (y < height + below) & (x >= 0) & (x < width)
    forth = _Sums(term[real], ((y + above) * width + x)[real], weight[real], len(inputs) * len(tiles))
    term, y, x, weight = entries(outputs.T, tile, 0)
    real = (y < height) & (x < width)
    return forth, _Sums((y * width + x)[real], term[real], weight[real], height * width)


class Winograd:
    def __init__(self, weight: Tensor, bias: Tensor, tile: int, precise: bool = True) -> None:
        """`precise` transforms the filters in float64, which is too slow to repeat at every training step."""
        inputs, filters, outputs = (matrix.to(weight.device) for matrix in _transforms(tile))
        self.tile, self.bias, self.inputs, self.outputs = tile, bias, inputs.to(weight), outputs.to(weight)
        taps = (weight.double() if precise else weight).permute(2, 3, 1, 0).reshape(9, -1)
        self.weight = (filters.to(taps) @ taps).to(weight).view(len(filters), -1, len(weight))

    def tiles(self, patches: Tensor) -> Tensor:
        """[n, tile^2, out] without the bias, from patches [n, (tile + 2)^2, in]."""
        terms = torch.bmm(self.inputs.expand(len(patches), -1, -1), patches)
        products = torch.bmm(terms.transpose(0, 1), self.weight)
        return torch.bmm(self.outputs.expand(len(patches), -1, -1), products.transpose(0, 1))

    def convolve(self, x: Tensor) -> Tensor:
        """Without the bias, on a batch of maps whose sides are multiples of the tile. It has a quick backward pass."""
        (batch, channels, height, width), tile = x.shape, self.tile
        padded = nn.functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        cells = torch.arange(padded[..., 0].numel(), device=x.device).view(padded.shape[:3])
        cells = cells.unfold(1, tile + 2, tile).unfold(2, tile + 2, tile)
        patches = padded.view(-1, channels).index_select(0, cells.flatten()).view(-1, len(self.inputs), channels)
        values = self.tiles(patches).view(batch, height // tile, width // tile, tile, tile, -1)
        return values.transpose(2, 3).reshape(batch, height, width, -1).permute(0, 3, 1, 2)

    def conv_relu(self, x: Tensor) -> Tensor:
        """With padding 1, on one channels-last map on the CPU, a band of rows at a time."""
        (_, channels, height, width), terms = x.shape, len(self.inputs)
        table, result = x[0].permute(1, 2, 0).contiguous(), x.new_empty(height, width, len(self.bias))
        step = self.tile * max(BAND_TILES * self.tile // width, 1)
        for start in range(0, height, step):
            part = result[start : start + step]
            forth, back = _band(self.tile, len(part), width, start > 0, start + step < height)
            band = forth(table[max(start - 1, 0) : start + step + 1].flatten(0, 1))
            values = back(torch.bmm(band.view(terms, -1, channels), self.weight).flatten(0, 1))
            torch.clamp_min(values.add_(self.bias), 0, out=part.flatten(0, 1))
        return result[None].permute(0, 3, 1, 2)
