"""Non-maximum suppression on the ground plane."""

import torch
from torch import Tensor

from mcglm_ros.centerpoint.shapes import EXACT, Shapes
from mcglm_ros.geometry import footprint_iou

USUAL_NEIGHBOURS = 16  # worse boxes that are close enough to overlap a box


def suppress(boxes: Tensor, usable: Tensor, distance_m: float | None, iou: float, shapes: Shapes = EXACT) -> Tensor:
    """Which of the usable boxes survive. They are sorted best first.

    A kept box suppresses those whose centre is within `distance_m`, and those that overlap it by more than `iou`.
    """
    x, y, count = boxes[:, 0].contiguous(), boxes[:, 1].contiguous(), len(boxes)
    squared = (x[:, None] - x).square_().add_((y[:, None] - y).square_())
    if distance_m is not None:
        usable = _greedy((squared <= distance_m**2).float().tril_(-1), usable, shapes)
    if iou < 1:
        reach = torch.hypot(boxes[:, 3], boxes[:, 4]) / 2
        near = (squared < (reach[:, None] + reach).square_()).tril_(-1) & usable & usable[:, None]
        pairs = shapes.rows(near.flatten(), USUAL_NEIGHBOURS * count).clamp(min=0)  # padding pairs a box with itself
        worse, better = pairs // count, pairs % count
        clashes = (footprint_iou(boxes[better].double(), boxes[worse].double(), torch) > iou) & (better < worse)
        usable = _greedy(squared.zero_().index_put_((worse, better), clashes.float()), usable, shapes)
    return usable


def _greedy(clashes: Tensor, usable: Tensor, shapes: Shapes) -> Tensor:
    """`clashes` is 1 at [worse, better]. A box is kept unless it clashes with a kept one; each round settles more."""
    start = usable.float()
    return shapes.settle(lambda kept: torch.addmv(start, clashes, kept, alpha=-1).relu_(), start).bool()
