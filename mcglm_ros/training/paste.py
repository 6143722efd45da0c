"""Putting real and simulated objects on the free ground of a single sweep, with the shadows that they cast."""

import math
from random import Random

import numpy as np

from mcglm_ros.centerpoint.config import NUSCENES_CLASSES
from mcglm_ros.geometry import Array, points_in_boxes, pose_from_euler
from mcglm_ros.simulation import objects, scenery
from mcglm_ros.simulation.lidar import Lidar, elevation
from mcglm_ros.simulation.terrain import FLAT
from mcglm_ros.simulation.world import Body, World
from mcglm_ros.training.bank import ObjectBank
from mcglm_ros.training.example import Example, with_lag
from mcglm_ros.training.ground import Ground
from mcglm_ros.training.variation import ripples, varied

SIMULATED_SHARES = {**dict.fromkeys(NUSCENES_CLASSES, 1), "car": 9, "pedestrian": 5, "": 13}
CLUTTER = {
    **dict.fromkeys([scenery.bush, scenery.furniture, scenery.heap], 1.0),
    **dict.fromkeys([scenery.shrub, scenery.pole, scenery.tree], 1.5),
    scenery.post: 3.0,
}
GLOSSY = ("car", "truck", "bus")
BLIND_SHARE = 0.3


def _put(item: Example, spot: Array) -> Example:
    """Turned about the sensor, so that its visible side stays true."""
    x, y, z, _, _, height = item.boxes[0, :6]
    turn = pose_from_euler((0, 0, spot[2] + height / 2 - z), yaw=math.atan2(spot[1], spot[0]) - math.atan2(y, x))
    turn[:2, 3] = spot[:2] - turn[:2, :2] @ (x, y)
    return item.moved(turn)


def _real_objects(ground: Ground, bank: ObjectBank, count: int, lidar: Lidar, rng: Random) -> list[Example]:
    """Each goes to the range that it was sampled for."""
    placed = []
    for _ in range(count if bank.objects else 0):
        item = varied(bank.draw(rng), lidar, rng)
        distance = math.hypot(*item.boxes[0, :2])
        if (spot := ground.spot(rng, distance)) is None:
            continue
        placed.append(_put(item, spot))
        if item.names[0] == "pedestrian" and rng.random() < 0.25:
            bearing = math.atan2(spot[1], spot[0]) + math.pi / 2 + rng.gauss(0, 0.6)
            beside = spot + rng.uniform(0.7, 1.2) * np.array([math.cos(bearing), math.sin(bearing), 0])
            placed.append(_put(varied(bank.draw(rng, "pedestrian"), lidar, rng, distance), beside))
    return [item for item in placed if ground.claim(item.boxes[0])]


def _simulated_objects(ground: Ground, count: int, lidar: Lidar, rng: Random) -> list[Example]:
    bodies = []
    for name in rng.choices(list(SIMULATED_SHARES), list(SIMULATED_SHARES.values()), k=count):
        spot = ground.spot(rng, 4 + 46 * rng.random() ** 1.4)
        if spot is None:
            continue
        for _ in range(rng.choice([1, 1, 1, 2, 3]) if name == "pedestrian" else 1):  # people walk together
            clutter = rng.choices(list(CLUTTER), list(CLUTTER.values()))[0]
            model, yaw = objects.make(name, rng, rng.random() < 0.5) if name else clutter(rng), rng.uniform(0, 6.28)
            if ground.claim(np.array([*spot, *model.size, yaw, 0, 0])):
                bodies.append(Body(name, model, spot[0], spot[1], yaw, lift=spot[2]))
            spot = spot + rng.uniform(0.7, 1.2) * np.array([-math.sin(yaw), math.cos(yaw), 0])
    if not bodies:
        return []
    world, noise = World(bodies, FLAT), np.random.default_rng(rng.getrandbits(64))
    rows, owners = lidar.sweep(world, 0, np.eye(4), noise, ground=False)
    rows[:, 3] = (rows[:, 3] * noise.uniform(0.7, 2.5, len(bodies))[owners]).clip(0, 255)
    # Real surfaces are not flat, and curved paint loses its echoes in patches.
    rows[:, :3] += rng.uniform(0, 0.025) * ripples(rows, 4, noise)
    patches = np.where(np.isin(world.names, GLOSSY), noise.uniform(0, 2.5, len(bodies)), np.inf)
    rows = rows[ripples(rows, 2.5, noise)[:, 0] < patches[owners]]
    return [Example(with_lag(rows), world.boxes(0), world.names, np.zeros(len(bodies), int))]


def _visible(points: Array, occluders: Array) -> Array:
    """The points that have no occluder well in front of them, on a grid of a 32-beam sensor's resolution."""

    def project(cloud: Array) -> tuple[Array, Array]:
        distance = np.hypot(cloud[:, 0], cloud[:, 1])
        column = ((np.arctan2(cloud[:, 1], cloud[:, 0]) + np.pi) * (1023.9 / (2 * np.pi))).astype(int)
        return column * 200 + (np.degrees(elevation(cloud)) + 90).astype(int), distance

    nearest = np.full(1024 * 200, np.inf, np.float32)
    np.minimum.at(nearest, *project(occluders))
    cells, distance = project(points)
    return points.compress(distance < nearest[cells] * 1.05 + 0.5, axis=0)


def _with_blind_sectors(points: Array, rng: Random) -> Array:
    """The edge of a sensor's view, or a part of the vehicle, cuts objects off."""
    waves = np.sin(rng.randint(4, 9) * np.arctan2(points[:, 1], points[:, 0]) + rng.uniform(0, 2 * np.pi))
    return points.compress(waves < rng.uniform(0.6, 0.95), axis=0)


def paste(example: Example, bank: ObjectBank, real: int, simulated: int, lidar: Lidar, rng: Random) -> Example:
    """Tries to add that many objects of each kind. Point counts are taken afresh."""
    ground = Ground(example)
    items = _real_objects(ground, bank, real, lidar, rng) + _simulated_objects(ground, simulated, lidar, rng)
    whole, points = Example.joined([example, *items]), example.points
    if items:
        added = whole.points[len(points) :]
        points = np.concatenate([_visible(points, added), _visible(added, _above_road(points))])
        if rng.random() < BLIND_SHARE:
            points = _with_blind_sectors(points, rng)
    counts = np.array([len(inside) for inside in points_in_boxes(points, whole.boxes)], int)
    return Example(points, whole.boxes, whole.names, counts)


def _above_road(points: Array) -> Array:
    """Without the road, which shares grid cells with the foot of whatever stands on it."""
    return points.compress(points[:, 2] > -1.3, axis=0)
