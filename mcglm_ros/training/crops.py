"""Augmented square crops of a scene, with their heatmap and regression targets."""

import math
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.geometry import Array, footprints, pose_from_euler, transform_xyz
from mcglm_ros.training.example import REACH_M, SCENE_HEIGHT_M, Example

POINTS_A_PILLAR = (16, 32, 32, 48)  # a max over this many points is close to the max over all, and much cheaper
# Returns of the newest sweep, for a single sweep and for merged ones. An object counts in full from CLEAR_POINTS on:
# with fewer it looks like any scrap of scenery, and teaching it fully would raise the scores of those.
MIN_POINTS, CLEAR_POINTS = (5, 3), (16, 9)
CORE_SHARE = 0.6  # of an object's length and width that a crop must hold to teach it


@dataclass(frozen=True)
class Crop:
    points: Array  # [n, 5]
    corner: tuple[int, int]  # column and row of its first cell in the head's map
    heat: Array  # [classes, y, x]; exactly 1 at the centre of an object
    cells: Array  # [m] flat cells of the crop that are taught a box
    classes: Array  # [m]
    targets: Array  # [m, 10] raw outputs; NaN where unknown
    weights: Array  # [m] they add up to 1 over a clearly seen object
    peaks: Array  # [m] an object's whole weight at its centre, and zero elsewhere

    @property
    def side(self) -> int:
        return self.heat.shape[-1]


def _augmentation(config: ModelConfig, rng: Random) -> Array:
    lift = 0 if config.sensor_height_m is None else SCENE_HEIGHT_M - config.sensor_height_m
    tilt = rng.choice([0.0, 0.01, 0.02])
    transform = pose_from_euler(
        (0, 0, rng.gauss(lift, 0.12)), rng.gauss(0, tilt), rng.gauss(0, tilt), rng.uniform(0, 2 * math.pi)
    )
    transform[:3, :3] *= rng.uniform(0.93, 1.09) * np.array([1, rng.choice([-1, 1]), 1])
    return transform


def _anchor(scene: Example, classes: tuple[str, ...], rng: Random) -> Array:
    """Most crops lie round an object, and rare classes get nearly as many as common ones."""
    clear = np.isin(scene.names, classes) & (scene.counts >= 8) & (np.hypot(*scene.boxes[:, :2].T) < REACH_M)
    if clear.any() and rng.random() < 0.85:
        _, kinds, counts = np.unique(scene.names[clear], return_inverse=True, return_counts=True)
        return rng.choices(list(scene.boxes[clear, :3]), (counts[kinds] ** -0.8).tolist())[0]
    return scene.points[rng.randrange(len(scene.points)), :3] if len(scene.points) else np.zeros(3)


def _thinned(points: Array, transform: Array, origin: Array, pillars: int, config: ModelConfig, rng: Random) -> Array:
    """The points that the transform brings into a square of pillars, and only a few dozen in each."""
    size, axes = np.array(config.voxel_size[:2])[:, None], np.pad(transform[:2, :3], ((0, 0), (0, 2)))
    places = (axes / size).astype(np.float32) @ points.T
    places += ((transform[:2, 3:] - origin[:, None]) / size).astype(np.float32)
    (inside,) = np.nonzero(((places >= 0) & (places < pillars)).all(axis=0))
    x, y = places.take(inside, axis=1).astype(np.int32)
    pillar, most = (y * pillars + x).astype(np.intp), config.max_points or rng.choice(POINTS_A_PILLAR)
    drawn = np.random.default_rng(rng.getrandbits(64)).random(len(inside), np.float32)
    return points.take(inside[drawn < (most / np.bincount(pillar).clip(1)).take(pillar)], axis=0)


def make_crop(scene: Example, side: int, config: ModelConfig, rng: Random) -> Crop:
    """`side` counts cells of the head's map."""
    transform, low, cell = _augmentation(config, rng), np.array(config.point_range[:2]), np.array(config.head_cell_m)
    anchor = transform_xyz(transform, _anchor(scene, config.classes, rng)[None])[0, :2]
    focus = (anchor - low) / cell + [rng.uniform(-0.28, 0.28) * side for _ in "xy"]
    corner = np.clip(focus - side / 2, 0, np.array(config.grid[:2]) // config.head_stride - side).astype(int)
    origin = low + corner * cell

    kept = _thinned(scene.points, transform, origin, side * config.head_stride, config, rng)
    example = replace(scene, points=kept).moved(transform)
    points, merged = example.points, bool(kept[:, 4].any())
    points[:, 3] = (points[:, 3] * (0.0 if rng.random() < 0.15 else math.exp(rng.uniform(-1.1, 1.1)))).clip(0, 255)

    heat = np.zeros((len(config.classes), side, side), np.float32)
    centres, places = np.arange(side) + 0.5, (example.boxes[:, :2] - origin) / cell
    cores = (footprints(example.boxes) - example.boxes[:, None, :2]) * CORE_SHARE / cell + places[:, None]
    known = np.isin(example.names, config.classes) & (example.counts > 0)
    known &= (np.abs(places - side / 2) < side / 2 + 5).all(axis=1)
    taught = [np.zeros((0, 14))]
    objects = example.boxes, example.names, example.counts, places, cores
    for box, name, count, (u, v), core in zip(*(column[known] for column in objects)):
        index = config.classes.index(name)
        sigma = max(0.25 * math.sqrt(box[3] * box[4]) / cell[0], 0.55)
        bump = np.exp(-((centres - u) ** 2 + (centres[:, None] - v) ** 2) / (2 * sigma**2))
        if count < MIN_POINTS[merged] or core.min() < 0 or core.max() >= side:
            np.maximum(heat, 0.99 * np.sqrt(bump), out=heat)  # no class is rewarded or punished there
            continue
        np.maximum(heat[index], 0.99 * bump, out=heat[index])
        heat[index, int(v), int(u)] = 1
        rows, columns = np.nonzero(bump > 0.1)
        weight, clarity = bump[rows, columns] ** 2, min(count / CLEAR_POINTS[merged], 1)
        shares = clarity * weight / weight.sum(), clarity * ((rows == int(v)) & (columns == int(u)))
        same = np.tile([box[2], *np.log(box[3:6]), math.sin(box[6]), math.cos(box[6]), *box[7:], index], (len(rows), 1))
        taught.append(np.column_stack([u - columns, v - rows, same, rows * side + columns, *shares]))
    table = np.concatenate(taught).astype(np.float32)
    classes, cells = table[:, 10:12].astype(int).T
    return Crop(points, (corner[0], corner[1]), heat, cells, classes, table[:, :10], table[:, 12], table[:, 13])
