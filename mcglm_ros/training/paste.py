"""Putting real and simulated objects on the free ground of a single sweep, with the shadows that they cast."""

import math
from random import Random

import numpy as np
from scipy.ndimage import minimum_filter

from mcglm_ros.centerpoint.config import NUSCENES_CLASSES
from mcglm_ros.geometry import Array, footprint_overlap, points_in_boxes, pose_from_euler, to_box_axes
from mcglm_ros.simulation import objects, scenery
from mcglm_ros.simulation.lidar import Lidar
from mcglm_ros.simulation.terrain import FLAT
from mcglm_ros.simulation.world import Body, World
from mcglm_ros.training.example import Example, with_lag

REACH_M = 52.0
MIN_BANK_POINTS = 12
MAX_BANK_OBJECTS = 4000
SIMULATED_SHARES = {**dict.fromkeys(NUSCENES_CLASSES, 1), "car": 6, "pedestrian": 6, "": 4}


class ObjectBank:
    """Real objects cut out of their sweeps, by class."""

    def __init__(self) -> None:
        self.objects: dict[str, list[Example]] = {}

    def add(self, example: Example, classes: tuple[str, ...]) -> None:
        for index, inside in enumerate(points_in_boxes(example.points, example.boxes, margin=0.05)):
            name = str(example.names[index])
            if name in classes and len(inside) >= MIN_BANK_POINTS:
                box = np.append(example.boxes[index, :7], [0, 0])
                kept = self.objects.setdefault(name, [])
                if len(kept) < MAX_BANK_OBJECTS:
                    kept.append(Example(example.points[inside], box[None], np.array([name]), np.array([len(inside)])))

    def draw(self, rng: Random) -> Example:
        name = rng.choices(list(self.objects), [len(kept) ** 0.25 for kept in self.objects.values()])[0]
        return rng.choice(self.objects[name])


class _Ground:
    """Where a sweep shows open ground."""

    def __init__(self, example: Example) -> None:
        points = example.points[np.abs(example.points[:, :2]).max(axis=1) < REACH_M]
        i, j = (points[:, :2] + REACH_M).astype(int).T
        lowest = np.full((int(2 * REACH_M) + 1,) * 2, np.inf, np.float32)
        np.minimum.at(lowest, (i, j), points[:, 2])
        height = points[:, 2] - minimum_filter(lowest, 3)[i, j]
        ranges = np.hypot(points[:, 0], points[:, 1])
        level = (height < 0.15) & (points[:, 2] < -1.2 + 0.01 * ranges) & (ranges > 4)
        self.spots, self.ranges = points[level, :3], ranges[level]
        self.obstacles, self.boxes = points[(height > 0.3) & (height < 2.5), :2], example.boxes

    def spot(self, rng: Random, distance: float) -> Array | None:
        (near,) = np.nonzero(np.abs(self.ranges - distance) < 1 + 0.08 * distance)
        return self.spots[rng.choice(near)] if len(near) else None

    def claim(self, box: Array) -> bool:
        covered = (np.abs(to_box_axes(self.obstacles, box)) < box[3:5] / 2 + 0.1).all(axis=1)
        if covered.sum() > 2 or footprint_overlap(self.boxes, np.broadcast_to(box, self.boxes.shape)).sum() > 0.01:
            return False
        self.boxes = np.vstack([self.boxes, box])
        return True


def _real_objects(ground: _Ground, bank: ObjectBank, count: int, rng: Random) -> list[Example]:
    """Each is turned about the sensor and keeps its range, so that its density and visible side stay true."""
    placed = []
    for _ in range(count if bank.objects else 0):
        item = bank.draw(rng).moved(np.diag([1, rng.choice([-1, 1]), 1, 1]))
        x, y, z, _, _, height = item.boxes[0, :6]
        if (spot := ground.spot(rng, math.hypot(x, y))) is not None:
            turn = pose_from_euler(
                (0, 0, spot[2] + height / 2 - z), yaw=math.atan2(spot[1], spot[0]) - math.atan2(y, x)
            )
            turn[:2, 3] = spot[:2] - turn[:2, :2] @ (x, y)
            item = item.moved(turn)
            if ground.claim(item.boxes[0]):
                placed.append(item)
    return placed


def _simulated_objects(ground: _Ground, count: int, beams: int, rng: Random) -> list[Example]:
    bodies = []
    for name in rng.choices(list(SIMULATED_SHARES), list(SIMULATED_SHARES.values()), k=count):
        if (spot := ground.spot(rng, rng.uniform(5, 45))) is not None:
            clutter = rng.choice([scenery.bush, scenery.pole, scenery.furniture])
            model, yaw = objects.make(name, rng, rng.random() < 0.5) if name else clutter(rng), rng.uniform(0, 6.28)
            if ground.claim(np.array([*spot, *model.size, yaw, 0, 0])):
                bodies.append(Body(name, model, spot[0], spot[1], yaw, lift=spot[2]))
    if not bodies:
        return []
    world = World(bodies, FLAT)
    rows, _ = Lidar(beams).sweep(world, 0, np.eye(4), np.random.default_rng(rng.getrandbits(64)), ground=False)
    rows[:, 3] = (rows[:, 3] * rng.uniform(0.7, 2.5)).clip(0, 255)
    return [Example(with_lag(rows), world.boxes(0), world.names, np.zeros(len(bodies), int))]


def _visible(points: Array, occluders: Array) -> Array:
    """The points that have no occluder well in front of them, on a grid of a 32-beam sensor's resolution."""

    def project(cloud: Array) -> tuple[Array, Array]:
        distance = np.hypot(cloud[:, 0], cloud[:, 1])
        column = ((np.arctan2(cloud[:, 1], cloud[:, 0]) + np.pi) * (1023.9 / (2 * np.pi))).astype(int)
        return column * 200 + (np.degrees(np.arctan2(cloud[:, 2], distance)) + 90).astype(int), distance

    nearest = np.full(1024 * 200, np.inf, np.float32)
    np.minimum.at(nearest, *project(occluders))
    cells, distance = project(points)
    return points.compress(distance < nearest[cells] * 1.05 + 0.5, axis=0)


def paste(example: Example, bank: ObjectBank, real: int, simulated: int, beams: int, rng: Random) -> Example:
    """Tries to add that many objects of each kind. Point counts are taken afresh."""
    ground = _Ground(example)
    items = _real_objects(ground, bank, real, rng) + _simulated_objects(ground, simulated, beams, rng)
    whole, points = Example.joined([example, *items]), example.points
    if items:
        added = whole.points[len(points) :]
        points = np.concatenate([_visible(points, added), _visible(added, _above_road(points))])
    counts = np.array([len(inside) for inside in points_in_boxes(points, whole.boxes)], int)
    return Example(points, whole.boxes, whole.names, counts)


def _above_road(points: Array) -> Array:
    """Without the road, which shares grid cells with the foot of whatever stands on it."""
    return points.compress(points[:, 2] > -1.3, axis=0)
