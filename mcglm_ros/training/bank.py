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
SCENERY = ""  # without it, a network learns that whatever looks pasted is an object
SCENERY_A_FRAME = 8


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
        for index in rng.sample(cells, min(SCENERY_A_FRAME, len(cells))):
            (x, y), foot = ground.obstacles[index], ground.feet[index]
            length, width, height = rng.choice([(1.0, 1.0, 2.2), (1.0, 1.0, 5.0), (2.0, 1.2, 2.2), (4.5, 2.5, 4.0)])
            if (np.hypot(*(example.boxes[:, :2] - (x, y)).T) > example.boxes[:, 3] / 2 + length).all():
                box = np.array([x, y, foot + height / 2, length, width, height - 0.3, rng.uniform(0, 6.28)])
                self._cut(example.points, box, SCENERY, rng.random())

    def _cut(self, points: Array, box: Array, name: str, identity: object) -> None:
        box = np.append(box[:7], [0, 0])[None]
        near = points[np.abs(points[:, 0] - box[0, 0]) < box[0, 3:5].sum()]
        (inside,) = points_in_boxes(near, box, margin=0.05)
        if len(inside) >= MIN_POINTS and len(self.objects.get(name, ())) < MAX_OBJECTS:
            views = self.objects.setdefault(name, {}).setdefault(identity, [])
            if len(views) < MAX_VIEWS:
                views.append(Example(near[inside], box, np.array([name]), np.array([len(inside)])))

    def draw(self, lidar: Lidar, rng: Random) -> Example:
        """One view, varied, perhaps farther off, and as that sensor would have sampled it."""
        name = rng.choices(list(self.objects), [min(len(kept), 50) ** 0.7 for kept in self.objects.values()])[0]
        item = rng.choice(rng.choice(list(self.objects[name].values())))
        centre, small = item.boxes[0, :3], item.boxes[0, 3] < 1.5
        change = pose_from_euler((0, 0, 0), yaw=rng.gauss(0, 0.5 if small else 0.08))
        change[:3, :3] *= rng.uniform(0.92, 1.08)
        change[:3, 3] = (
            centre * np.array([1, 1, 0]) * rng.choice([0, rng.uniform(0, 1)]) + centre - change[:3, :3] @ centre
        )
        item = item.moved(np.diag([1, rng.choice([-1, 1]), 1, 1]) @ change)
        points = lidar.resampled(item.points, rng.random())
        kept = np.random.default_rng(rng.getrandbits(64)).random(len(points)) > rng.choice([0, rng.uniform(0, 0.5)])
        return replace(item, points=points[kept])
