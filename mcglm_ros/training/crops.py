"""Augmented square crops of scenes. The work on their points is done on the device that trains, a batch at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.geometry import Array, unit_vectors
from mcglm_ros.training.example import REACH_M, SCENE_HEIGHT_M, Example
from mcglm_ros.training.targets import Targets, make_targets

# Returns of the newest sweep, for a single sweep and for merged ones. An object counts in full from CLEAR_POINTS on:
# with fewer it looks like any scrap of scenery, and teaching it fully would raise the scores of those.
MIN_POINTS, CLEAR_POINTS = (5, 3), (16, 9)
ANCHORS = 256
MAX_WARP_M = 0.05


class Scene(NamedTuple):
    """An example that is ready to be cropped."""

    points: Tensor  # [n, 5]
    objects: Array  # [m, 11] box, class and clarity
    anchors: Array  # [ANCHORS, 3] places that a crop may lie round

    @classmethod
    def of(cls, example: Example, classes: tuple[str, ...], noise: np.random.Generator) -> "Scene":
        points, merged = example.points, bool(example.points[:, 4].any())
        known = np.isin(example.names, classes) & (example.counts > 0)
        boxes, counts = example.boxes[known], example.counts[known]
        labels = np.array([classes.index(name) for name in example.names[known]], int)
        clarities = np.minimum(counts / CLEAR_POINTS[merged], 1) * (counts >= MIN_POINTS[merged])

        # Most crops lie round an object, and rare classes get nearly as many as common ones.
        anchors = points[noise.integers(len(points), size=ANCHORS), :3] if len(points) else np.zeros((ANCHORS, 3))
        if (clear := (counts >= 8) & (np.hypot(*boxes[:, :2].T) < REACH_M)).any():
            shares, count = np.bincount(labels[clear])[labels[clear]] ** -0.8, round(0.85 * ANCHORS)
            anchors[:count] = noise.choice(boxes[clear, :3], count, p=shares / shares.sum())
        return cls(torch.from_numpy(points), np.column_stack([boxes, labels, clarities]), anchors)


@dataclass(frozen=True)
class Crops:
    points: Tensor  # [n, 5] in the model's frame
    owners: Tensor  # [n] the crop of each
    corners: Tensor  # [crops, 2] column and row of each one's first cell in the head's map
    targets: Targets

    @property
    def side(self) -> int:
        return self.targets.heat.shape[-1]


def _moved(objects: Array, axes: Array, shifts: Array) -> Array:
    """Each by its own matrix and shift."""
    moved, headings = objects.copy(), np.einsum("nij,nj->ni", axes[:, :2, :2], unit_vectors(objects[:, 6]))
    moved[:, :3] = np.einsum("nij,nj->ni", axes, objects[:, :3]) + shifts
    moved[:, 3:6] *= np.linalg.norm(axes, axis=1)
    moved[:, 6] = np.arctan2(headings[:, 1], headings[:, 0])
    moved[:, 7:9] = np.einsum("nij,nj->ni", axes[:, :2, :2], objects[:, 7:9])
    return moved


def _cut(clouds: list[Tensor], matrices: Tensor, shifts: Tensor, half_m: Tensor) -> tuple[Tensor, Tensor]:
    """The points that each cloud's matrix and shift bring into a square round the origin, and the cloud of each."""
    sizes = [len(cloud) for cloud in clouds]
    points = matrices.new_empty(sum(sizes), 5)
    for cloud, matrix, shift, part in zip(clouds, matrices.mT, shifts, points.split(sizes)):
        torch.addmm(shift, cloud, matrix, out=part)
    rows = ((points[:, 0].abs() < half_m[0]) & (points[:, 1].abs() < half_m[1])).nonzero()[:, 0]
    ends = torch.tensor(sizes, device=rows.device).cumsum(0)
    return points.index_select(0, rows), torch.searchsorted(ends, rows, right=True)


def make_crops(scenes: list[Scene], side: int, config: ModelConfig, noise: np.random.Generator) -> Crops:
    """One of each scene. `side` counts cells of the head's map."""
    count, device = len(scenes), scenes[0].points.device

    def sent(array: Array) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=device)

    angles = noise.normal(0, noise.choice([0, 0.01, 0.02], (count, 1)), (count, 3))
    angles[:, 2] = noise.uniform(0, 2 * np.pi, count)
    scales = noise.uniform(0.93, 1.09, (count, 1)) * np.ones(3)
    scales[:, 1:] *= np.column_stack([noise.choice([-1, 1], count), noise.uniform(0.94, 1.06, count)])
    axes = Rotation.from_euler("xyz", angles).as_matrix() * scales[:, None]
    lifts = noise.normal(0 if config.sensor_height_m is None else SCENE_HEIGHT_M - config.sensor_height_m, 0.12, count)

    low, cell = np.array(config.point_range[:2]), np.array(config.head_cell_m)
    anchors = np.array([scene.anchors[index] for scene, index in zip(scenes, noise.integers(ANCHORS, size=count))])
    focus = (np.einsum("nij,nj->ni", axes[:, :2], anchors) - low) / cell + side * noise.uniform(-0.28, 0.28, (count, 2))
    corners = np.clip(focus - side / 2, 0, np.array(config.grid[:2]) // config.head_stride - side).astype(int)
    origins, half_m = low + corners * cell, side / 2 * cell

    crop = np.repeat(np.arange(count), [len(scene.objects) for scene in scenes])
    objects = np.column_stack([np.concatenate([scene.objects for scene in scenes]), crop])
    objects = _moved(objects, axes[crop], np.column_stack([-origins, lifts])[crop])

    matrices, middles = np.tile(np.eye(5), (count, 1, 1)), origins + half_m
    matrices[:, :3, :3], matrices[:, 3, 3] = (
        axes,
        np.exp(noise.uniform(-1.1, 1.1, count)) * (noise.random(count) > 0.15),
    )
    shifts = np.column_stack([-middles, lifts, np.zeros((count, 2))])
    points, owners = _cut([scene.points for scene in scenes], sent(matrices), sent(shifts), sent(half_m))

    # Smooth waves bend the shapes and shade the surfaces, so that a few real scenes cannot be learnt by heart.
    waves = (points[:, :3] @ sent(noise.normal(0, 2, (3, 4)))).sin_()
    depths = noise.uniform(-1, 1, (count, 2)).clip(0) * (MAX_WARP_M, 1)
    own = sent(np.vstack([middles.T, depths.T])).index_select(1, owners).T  # CUDA is slow to gather short rows
    points[:, :2] += own[:, :2]
    points[:, :3].addcmul_(waves[:, :3], own[:, 2:3])
    points[:, 3].mul_((waves[:, 3] * own[:, 3]).exp_()).clamp_(0, 255)
    return Crops(points, owners, sent(corners).long(), make_targets(objects, count, side, config, device))
