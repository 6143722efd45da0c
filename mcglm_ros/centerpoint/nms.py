"""Non-maximum suppression on the ground plane."""

import numpy as np

from mcglm_ros.geometry import Array, footprint_iou


def suppress(boxes: Array, distance_m: float | None, iou: float) -> Array:
    """Indices that survive among boxes sorted best first.

    A kept box suppresses those whose centre is within `distance_m`, and those that overlap it by more than `iou`.
    """
    x, y = boxes[:, 0], boxes[:, 1]
    squared = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2
    keep = np.arange(len(boxes))
    if distance_m is not None:
        keep = _greedy(squared <= distance_m**2)
    if iou < 1:
        boxes = boxes[keep]
        reach = np.hypot(boxes[:, 3], boxes[:, 4]) / 2
        clashes = np.triu(squared[keep][:, keep] < (reach[:, None] + reach) ** 2, 1)
        better, worse = clashes.nonzero()
        clashes[better, worse] = footprint_iou(boxes[better], boxes[worse]) > iou
        keep = keep[_greedy(clashes)]
    return keep


def _greedy(clashes: Array) -> Array:
    suppressed = np.zeros(len(clashes), bool)
    keep = []
    for index in range(len(clashes)):
        if not suppressed[index]:
            keep.append(index)
            suppressed |= clashes[index]
    return np.array(keep, np.int64)
