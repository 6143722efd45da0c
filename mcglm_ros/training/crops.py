"""Augmented square crops of a scene, with their heatmap and regression targets."""

import math
from dataclasses import dataclass
from random import Random

import numpy as np

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.geometry import Array, pose_from_euler
from mcglm_ros.training.example import SCENE_HEIGHT_M, Example

CROP_CELLS = 48  # of the head's map
POINTS_A_PILLAR = (8, 12, 12, 40)  # a max over this many is close to the max over all, at a fraction of the cost
MIN_POINTS = 4


@dataclass(frozen=True)
class Crop:
    points: Array  # [n, 5]
    corner: tuple[int, int]  # column and row of its first cell in the head's map
    heat: Array  # [classes, y, x]; exactly 1 at the centre of an object
    cells: Array  # [m] flat cells of the crop that are taught a box
    classes: Array  # [m]
    targets: Array  # [m, 10] raw outputs; NaN where unknown
    weights: Array  # [m] they add up to 1 over an object


def _augmented(example: Example, config: ModelConfig, rng: Random) -> Example:
    lift = 0 if config.sensor_height_m is None else SCENE_HEIGHT_M - config.sensor_height_m
    tilt = rng.choice([0.0, 0.01, 0.02])
    transform = pose_from_euler(
        (0, 0, rng.gauss(lift, 0.12)), rng.gauss(0, tilt), rng.gauss(0, tilt), rng.uniform(0, 2 * math.pi)
    )
    transform[:3, :3] *= rng.uniform(0.93, 1.09) * np.array([1, rng.choice([-1, 1]), 1])
    example = example.moved(transform)
    gain = 0.0 if rng.random() < 0.15 else math.exp(rng.uniform(-1.1, 1.1))
    example.points[:, 3] = (example.points[:, 3] * gain).clip(0, 255)
    return example


def make_crop(scene: Example, config: ModelConfig, rng: Random) -> Crop:
    example = _augmented(scene, config, rng)
    low, cell = np.array(config.point_range[:2]), np.array(config.head_cell_m)
    known = np.isin(example.names, config.classes) & (example.counts > 0)
    enough = 2 if example.points[:, 4].any() else MIN_POINTS

    # Most crops lie round an object, so that little of the work goes on empty ground.
    anchors = example.boxes[known & (example.counts >= 8), :2]
    if not len(anchors) or rng.random() < 0.15:
        anchors = example.points[:, :2] if len(example.points) else np.zeros((1, 2))
    focus = (anchors[rng.randrange(len(anchors))] - low) / cell + [rng.uniform(-0.36, 0.36) * CROP_CELLS for _ in "xy"]
    corner = np.clip(focus - CROP_CELLS / 2, 0, np.array(config.grid[:2]) // config.head_stride - CROP_CELLS).astype(
        int
    )
    origin, side = low + corner * cell, CROP_CELLS * config.head_stride

    x, y = (
        np.floor((example.points[:, i] - np.float32(origin[i])) / config.voxel_size[i]).astype(np.int32) for i in (0, 1)
    )
    (inside,) = np.nonzero((x >= 0) & (x < side) & (y >= 0) & (y < side))
    pillar = y[inside] * side + x[inside]
    drawn = np.random.default_rng(rng.getrandbits(64)).random(len(inside), np.float32)
    points = example.points.take(
        inside[drawn * np.bincount(pillar)[pillar] < (config.max_points or rng.choice(POINTS_A_PILLAR))], axis=0
    )

    heat = np.zeros((len(config.classes), CROP_CELLS, CROP_CELLS), np.float32)
    centres = np.arange(CROP_CELLS) + 0.5
    taught = [np.zeros((0, 13))]
    for box, name, count in zip(example.boxes[known], example.names[known], example.counts[known]):
        (u, v), index = (box[:2] - origin) / cell, config.classes.index(name)
        if not (-3 < u < CROP_CELLS + 3 and -3 < v < CROP_CELLS + 3):
            continue
        sigma = max(0.25 * math.sqrt(box[3] * box[4]) / cell[0], 0.55)
        bump = np.exp(-((centres - u) ** 2 + (centres[:, None] - v) ** 2) / (2 * sigma**2))
        np.maximum(heat[index], 0.99 * bump, out=heat[index])
        if count < enough or not (0 <= u < CROP_CELLS and 0 <= v < CROP_CELLS):
            continue  # neither rewarded nor punished
        heat[index, int(v), int(u)] = 1
        rows, columns = np.nonzero(bump > 0.1)
        weight = bump[rows, columns] ** 2
        same = np.tile([box[2], *np.log(box[3:6]), math.sin(box[6]), math.cos(box[6]), *box[7:], index], (len(rows), 1))
        taught.append(
            np.column_stack([u - columns, v - rows, same, rows * CROP_CELLS + columns, weight / weight.sum()])
        )
    table = np.concatenate(taught).astype(np.float32)
    return Crop(
        points,
        (corner[0], corner[1]),
        heat,
        table[:, 11].astype(int),
        table[:, 10].astype(int),
        table[:, :10],
        table[:, 12],
    )
