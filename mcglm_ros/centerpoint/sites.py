"""3x3 convolutions at chosen cells of a map.

A cell is its index in the flattened [batch, y, x] map. -1 stands for a cell beyond the edge, which reads as zero.
"""

import torch
from torch import Tensor


def around(cells: Tensor, feature_map: Tensor, radius: int = 1) -> Tensor:
    """[..., (2 radius + 1)^2] the square of cells round each one, row by row."""
    height, width = feature_map.shape[-2:]
    steps = torch.arange(-radius, radius + 1, device=cells.device)
    y, x = (cells // width % height)[..., None] + steps, (cells % width)[..., None] + steps
    rows, columns = (cells[..., None] >= 0) & (y >= 0) & (y < height), (x >= 0) & (x < width)
    square = cells[..., None, None] + (steps[:, None] * width + steps)
    return torch.where(rows[..., None] & columns[..., None, :], square, -1).flatten(-2)


def read(feature_map: Tensor, cells: Tensor) -> Tensor:
    """[..., channels] from a [batch, channels, y, x] map."""
    table = feature_map.permute(0, 2, 3, 1).flatten(0, 2)
    flat = cells.flatten()
    values = table.index_select(0, flat.clamp(min=0)).mul_((flat >= 0).to(table.dtype)[:, None])
    return values.view(*cells.shape, table.shape[1])


def conv_inputs(feature_map: Tensor, cells: Tensor) -> Tensor:
    """[..., 9 channels] what a 3x3 conv sees at each cell, in the column order of `as_matrix`."""
    return read(feature_map, around(cells, feature_map)).flatten(-2)


def as_matrix(weight: Tensor) -> Tensor:
    """A conv weight [..., out, in, y, x] as [..., out, y x in]; no copy when it is channels-last."""
    return weight.movedim(-3, -1).flatten(-3)
