"""Real objects, and pieces of real scenery, cut out of their sweeps to be pasted into others."""

from dataclasses import replace
from random import Random

import numpy as np

from mcglm_ros.geometry import Array, points_in_boxes, pose_from_euler
from mcglm_ros.simulation.lidar import Lidar
from mcglm_ros.training.example import Example
from mcglm_ros.training.ground import Ground

MIN_POINTS = 12
MAX_OBJECTS = 2000  # a class
MAX_VIEWS = 30  # an object
# Without these two, a network learns that whatever looks pasted is an object.
SCENERY, UPRIGHT = "any scenery", "upright scenery"
SCENERY_A_FRAME = 8
PIECE_SIZES = ((1.0, 1.0, 2.2), (2.0, 1.2, 2.2), (4.5, 2.5, 1.9), (4.5, 2.5, 4.0))


def _stretched(item: Example, across: float, up: float) -> Example:
    points, boxes, factors = item.points.copy(), item.boxes.copy(), (across, across, up)
    points[:, :3] = (points[:, :3] - boxes[0, :3]) * factors + boxes[0, :3]
    boxes[:, 3:6] *= factors
    return replace(item, points=points, boxes=boxes)


class ObjectBank:
    """Views by class and object, so that one cyclist seen in a hundred frames counts as one cyclist."""

    def __init__(self) -> None:
        self.objects: dict[str, dict[object, list[Example]]] = {}

    def add(self, example: Example, identities: Array, classes: tuple[str, ...], rng: Random) -> None:
        for box, name, identity in zip(example.boxes, example.names.tolist(), identities.tolist()):
            if name in classes:
                self._cut(example.points, box, name, identity)
        ground = Ground(example)
        # By ground cell, or the dense returns near the sensor would be all that is drawn.
        cells = np.unique(np.floor(ground.obstacles) @ (1000, 1), return_index=True)[1].tolist()
        pieces = [
            (SCENERY, np.append(ground.obstacles[index], ground.feet[index]), rng.choice(PIECE_SIZES))
            for index in rng.sample(cells, min(SCENERY_A_FRAME, len(cells)))
        ]
        pieces += [(UPRIGHT, foot, (1.2, 1.2, rng.choice([rng.uniform(1.5, 2.3), 5.0]))) for foot in ground.uprights()]
        for kind, (x, y, foot), (length, width, height) in pieces:
            if (np.hypot(*(example.boxes[:, :2] - (x, y)).T) > example.boxes[:, 3] / 2 + length).all():
                box = np.array([x, y, foot + height / 2, length, width, height - 0.3, rng.uniform(0, 6.28)])
                self._cut(example.points, box, kind, rng.random())

    def _cut(self, points: Array, box: Array, name: str, identity: object) -> None:
        box = np.append(box[:7], [0, 0])[None]
        near = points[np.abs(points[:, 0] - box[0, 0]) < box[0, 3:5].sum()]
        (inside,) = points_in_boxes(near, box, margin=0.05)
        if len(inside) >= MIN_POINTS and len(self.objects.get(name, ())) < MAX_OBJECTS:
            views = self.objects.setdefault(name, {}).setdefault(identity, [])
            if len(views) < MAX_VIEWS:
                views.append(Example(near[inside], box, np.array([name]), np.array([len(inside)])))

    def draw(self, lidar: Lidar, rng: Random) -> Example:
        """One view, varied, perhaps at another range, and as that sensor would have sampled it."""
        name = rng.choices(list(self.objects), [min(len(kept), 50) ** 0.7 for kept in self.objects.values()])[0]
        item = rng.choice(rng.choice(list(self.objects[name].values())))
        small = item.boxes[0, 3] < 1.5
        item = _stretched(item, rng.uniform(0.85, 1.25) if small else rng.uniform(0.94, 1.12), rng.uniform(0.92, 1.14))
        item.points[:, 3] = (item.points[:, 3] * 2 ** rng.uniform(-1.5, 1)).clip(0, 255)
        centre, change = item.boxes[0, :3], pose_from_euler((0, 0, 0), yaw=rng.gauss(0, 0.5 if small else 0.08))
        change[:3, 3] = (
            centre * np.array([1, 1, 0]) * rng.choice([0, rng.uniform(-0.3, 0.8)]) + centre - change[:3, :3] @ centre
        )
        item = item.moved(np.diag([1, rng.choice([-1, 1]), 1, 1]) @ change)
        points = lidar.resampled(item.points, rng.random())
        kept = np.random.default_rng(rng.getrandbits(64)).random(len(points)) > rng.choice([0, 0, rng.uniform(0, 0.4)])
        return replace(item, points=points[kept])
