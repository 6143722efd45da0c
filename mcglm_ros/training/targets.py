"""The heatmap and the regression targets of a batch of crops."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.geometry import Array, footprints

CORE_SHARE = 0.6  # of an object's length and width that a crop must hold to teach it
BUMP_SIGMAS = 4


@dataclass(frozen=True)
class Targets:
    heat: Tensor  # [crops, classes, y, x]; exactly 1 at the centre of an object
    cells: Tensor  # [m] flat cells of the batch that are taught a box
    classes: Tensor  # [m]
    raw: Tensor  # [m, 10] outputs; NaN where unknown
    weights: Tensor  # [m] they add up to 1 over a clearly seen object
    peaks: Tensor  # [m] an object's whole weight at its centre, and zero elsewhere


def make_targets(objects: Array, crops: int, side: int, config: ModelConfig, device: torch.device) -> Targets:
    """A row of `objects` is a box, with x and y from its crop's corner, and then its class, clarity and crop."""
    cell, kinds = np.array(config.head_cell_m), len(config.classes)
    objects = objects[(np.abs(objects[:, :2] / cell - side / 2) < side / 2 + 5).all(axis=1)]
    boxes, (labels, clarities, owners) = objects[:, :9], objects[:, 9:].T
    places, sigmas = boxes[:, :2] / cell, np.maximum(0.25 * np.sqrt(boxes[:, 3] * boxes[:, 4]) / cell[0], 0.55)
    cores = (footprints(boxes) - boxes[:, None, :2]) * CORE_SHARE / cell + places[:, None]
    clarities = clarities * ((cores >= 0) & (cores < side)).all(axis=(1, 2))
    same = boxes[:, 2], np.log(boxes[:, 3:6]), np.sin(boxes[:, 6]), np.cos(boxes[:, 6]), boxes[:, 7:]
    table = torch.from_numpy(np.column_stack([places, sigmas, clarities, labels, owners, *same])).to(device)
    u, v, sigma, clarity, label, owner = table[:, :6, None].unbind(1)

    # Every object gets the same square of cells round its own.
    reach = math.ceil(BUMP_SIGMAS * sigmas.max(initial=0))
    steps = torch.arange(-reach, reach + 1, device=device)
    dx, dy = torch.cartesian_prod(steps, steps).T
    x, y, centre = u.floor() + dx, v.floor() + dy, (dx == 0) & (dy == 0)
    bump = torch.exp(((x + 0.5 - u) ** 2 + (y + 0.5 - v) ** 2) / (-2 * sigma**2))
    bump *= (torch.minimum(x, y) >= 0) & (torch.maximum(x, y) < side)
    cells, taught = ((owner * side + y.clamp(0, side - 1)) * side + x.clamp(0, side - 1)).long(), clarity > 0

    # An added channel marks the objects that are not taught: no class is rewarded or punished there.
    values = torch.where(taught, torch.where(centre, 1, 0.99 * bump), 0.99 * bump.sqrt()).float()
    slots = cells * (kinds + 1) + torch.where(taught, label.long(), kinds)
    heat = values.new_zeros(crops, side, side, kinds + 1)
    heat.view(-1).scatter_reduce_(0, slots.flatten(), values.flatten(), "amax")

    weights = bump**2 * (taught & (bump > 0.1))
    at = weights.nonzero(as_tuple=True)
    return Targets(
        torch.maximum(heat[..., :-1], heat[..., -1:]).permute(0, 3, 1, 2),
        cells[at],
        label[at[0], 0].long(),
        torch.column_stack([(u - x)[at], (v - y)[at], table[at[0], 6:]]).float(),
        (clarity * weights / weights.sum(dim=1, keepdim=True))[at].float(),
        (clarity * centre)[at].float(),
    )
