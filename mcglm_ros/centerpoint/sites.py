"""3x3 convolutions at chosen cells of a map.

A cell is its index in the flattened [batch, y, x] map. -1 stands for a cell beyond the edge, which reads as zero.
"""

from functools import cache

import torch
from torch import Tensor


@cache  # never evicted: a CUDA graph holds these addresses
def _bordered(batch: int, height: int, width: int, radius: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The cells with a border of -1, where each cell is among them, and the steps from there over a square."""
    cells = torch.arange(batch * height * width, device=device).view(batch, height, width)
    bordered = torch.nn.functional.pad(cells, (radius, radius, radius, radius, 0, 1), value=-1)
    places = torch.arange(bordered.numel(), device=device).view_as(bordered)[:, radius:-radius, radius:-radius]
    steps = torch.arange(-radius, radius + 1, device=device)
    # Cell -1 has the last place, which lies in the added map of nothing but -1.
    return bordered.flatten(), places.flatten(), (steps[:, None] * bordered.shape[2] + steps).flatten()


def around(cells: Tensor, feature_map: Tensor, radius: int = 1) -> Tensor:
    """[..., (2 radius + 1)^2] the square of cells round each one, row by row."""
    bordered, places, steps = _bordered(len(feature_map), *feature_map.shape[2:], radius, cells.device)
    return bordered.take(places.take(cells)[..., None] + steps)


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
