"""A labelled cloud in the form that training works on."""

from dataclasses import dataclass

import numpy as np

from mcglm_ros.data.frame import Labels
from mcglm_ros.geometry import Array, transform_boxes, transform_points

REACH_M = 52.0  # objects are placed and sought within this range
SCENE_HEIGHT_M = 1.84  # of the sensor in every scene, whatever the model; crops are shifted to its own


@dataclass(frozen=True)
class Example:
    points: Array  # [n, 5]
    boxes: Array  # [m, 9]; velocity is NaN where unknown
    names: Array  # [m]
    counts: Array  # [m] returns of the newest sweep in each box

    @classmethod
    def of(cls, points: Array, labels: Labels) -> "Example":
        return cls(points, labels.boxes, labels.names, labels.point_counts)

    @classmethod
    def unlabelled(cls, points: Array) -> "Example":
        return cls(points, np.zeros((0, 9)), np.zeros(0, str), np.zeros(0, int))

    @classmethod
    def joined(cls, examples: list["Example"]) -> "Example":
        return cls(*(np.concatenate(column) for column in zip(*(vars(example).values() for example in examples))))

    def moved(self, transform: Array) -> "Example":
        """Under a rotation, mirroring, uniform scaling and shift."""
        points, boxes = transform_points(transform, self.points), transform_boxes(transform, self.boxes)
        boxes[:, 3:6] *= np.cbrt(abs(np.linalg.det(transform)))
        return Example(points, boxes, self.names, self.counts)


def with_lag(rows: Array) -> Array:
    """One sweep's x, y, z and intensity, with a lag of zero."""
    return np.pad(rows[:, :4], ((0, 0), (0, 1)))
