"""A simulated world: bodies that move at constant velocity over a terrain."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcglm_ros.geometry import Array, unit_vectors
from mcglm_ros.simulation.objects import Model
from mcglm_ros.simulation.terrain import Terrain

LABEL_MARGIN_M = 0.08  # labels in real data sets are a little larger than the object


class Body(NamedTuple):
    name: str  # its class; empty for scenery
    model: Model
    x: float
    y: float
    yaw: float
    speed: float = 0.0
    lift: float = 0.0  # above the terrain


class World:
    def __init__(self, bodies: Sequence[Body], terrain: Terrain) -> None:
        self.terrain = terrain
        self.names = np.array([body.name for body in bodies], str)
        self.parts = np.array([row for body in bodies for row in body.model.parts], float).reshape(-1, 12)
        self.owners = np.repeat(np.arange(len(bodies)), [len(body.model.parts) for body in bodies])
        self._start = np.array([(b.x, b.y, b.lift, *b.model.size, b.yaw, b.speed, 0) for b in bodies], float).reshape(
            -1, 9
        )
        self._start[:, 7:] = self._start[:, 7:8] * unit_vectors(self._start[:, 6])

    def boxes(self, time: float) -> Array:
        """Every body's box in the world frame."""
        boxes = self._start.copy()
        boxes[:, :2] += time * boxes[:, 7:]
        boxes[:, 2] += self.terrain.height(boxes[:, 0], boxes[:, 1]) + boxes[:, 5] / 2
        boxes[:, 3:5] += LABEL_MARGIN_M
        return boxes
