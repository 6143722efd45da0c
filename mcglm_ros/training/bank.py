"""Real objects, and pieces of real scenery, cut out of their sweeps to be pasted into others."""

from random import Random

import numpy as np

from mcglm_ros.geometry import Array, points_in_boxes
from mcglm_ros.training.example import Example
from mcglm_ros.training.ground import Ground

MIN_POINTS = 12
MAX_OBJECTS = 2000  # a class
MAX_VIEWS = 30  # an object
# Without these two, a network learns that whatever looks pasted is an object.
SCENERY, UPRIGHT = "any scenery", "upright scenery"
MIN_UPRIGHT_M = 0.9
SCENERY_A_FRAME = 8
PIECE_SIZES = ((1.0, 1.0, 2.2), (2.0, 1.2, 2.2), (4.5, 2.5, 1.9), (4.5, 2.5, 4.0))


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
        near = near[near[:, 2] > box[0, 2] - box[0, 5] / 2 + 0.06]  # a patch of road would give it away
        (inside,) = points_in_boxes(near, box, margin=0.05)
        if name == UPRIGHT and len(np.unique(near[inside, 2] // 0.3)) * 0.3 <= MIN_UPRIGHT_M:
            return
        if len(inside) >= MIN_POINTS and len(self.objects.get(name, ())) < MAX_OBJECTS:
            views = self.objects.setdefault(name, {}).setdefault(identity, [])
            if len(views) < MAX_VIEWS:
                views.append(Example(near[inside], box, np.array([name]), np.array([len(inside)])))

    def draw(self, rng: Random, name: str | None = None) -> Example:
        shares = [min(len(kept), 50) ** 0.7 for kept in self.objects.values()]
        name = name or rng.choices(list(self.objects), shares)[0]
        return rng.choice(rng.choice(list(self.objects[name].values())))
