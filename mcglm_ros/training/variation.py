"""New views of an object that was cut out of a sweep."""

import math
from dataclasses import replace
from random import Random

import numpy as np
from scipy.spatial import Delaunay

from mcglm_ros.geometry import Array, pose_from_euler
from mcglm_ros.simulation.lidar import Lidar
from mcglm_ros.training.example import Example

SMALL_M = 1.5  # the length of a person or a post, and not of a bicycle
MAX_EDGE_M = 0.35  # returns that lie farther apart are not taken to share a surface
SURFACE_POINTS = 1500


def ripples(rows: Array, radians_a_metre: float, noise: np.random.Generator) -> Array:
    """Three smooth random fields between -2 and 2, at each point."""
    phases = rows[:, :3] @ noise.normal(0, radians_a_metre, (3, 6)) + noise.uniform(0, 2 * np.pi, 6)
    return np.sin(phases).reshape(-1, 3, 2).sum(axis=2)


def surface(points: Array, noise: np.random.Generator) -> Array | None:
    """The returns, and points between neighbouring ones, for a nearer or denser view. None if few have neighbours."""
    x, y = points[:, :2].mean(axis=0)
    seen = np.column_stack([points[:, :2] @ (-y, x) / math.hypot(x, y), points[:, 2]])
    corners = points[Delaunay(seen, qhull_options="QJ").simplices]
    edges = corners[..., :3] - np.roll(corners[..., :3], 1, axis=1)
    joined = np.linalg.norm(edges, axis=2).max(axis=1) < MAX_EDGE_M
    if joined.sum() < len(points):
        return None
    areas = np.linalg.norm(np.cross(edges[joined, 0], edges[joined, 1]), axis=1).astype(float) + 1e-9
    drawn = corners[joined][noise.choice(len(areas), SURFACE_POINTS, p=areas / areas.sum())]
    between = np.einsum("nk,nkc->nc", noise.dirichlet(np.ones(3), SURFACE_POINTS), drawn)
    between[:, :3] += noise.normal(0, 0.012, (SURFACE_POINTS, 3))
    return np.concatenate([points, between.astype(points.dtype)])


def _stretched(item: Example, across: float, up: float) -> Example:
    points, boxes, factors = item.points.copy(), item.boxes.copy(), (across, across, up)
    points[:, :3] = (points[:, :3] - boxes[0, :3]) * factors + boxes[0, :3]
    boxes[:, 3:6] *= factors
    return replace(item, points=points, boxes=boxes)


def varied(item: Example, lidar: Lidar, rng: Random, distance: float | None = None) -> Example:
    """Reshaped, turned a little, perhaps at another range, and as that sensor would have sampled it."""
    noise, small = np.random.default_rng(rng.getrandbits(64)), item.boxes[0, 3] < SMALL_M
    own_distance = math.hypot(*item.boxes[0, :2])
    if small and rng.random() < 0.65 and (dense := surface(item.points, noise)) is not None:
        item, distance = replace(item, points=dense), distance or 4.5 * 7 ** rng.random()
    distance = distance or own_distance * (1 + rng.choice([0, rng.uniform(-0.3, 0.8)]))

    item = _stretched(item, rng.uniform(0.85, 1.3) if small else rng.uniform(0.94, 1.15), rng.uniform(0.9, 1.14))
    item.points[:, :2] += rng.uniform(0, 0.05) * ripples(item.points, 2.5 if small else 1, noise)[:, :2]
    # People are dark to one sensor and bright to another.
    gain = 5 * 24 ** rng.random() / (item.points[:, 3].mean() + 1) if rng.random() < 0.4 else 2 ** rng.uniform(-1.5, 1)
    item.points[:, 3] = (item.points[:, 3] * gain).clip(0, 255)
    centre, change = item.boxes[0, :3], pose_from_euler((0, 0, 0), yaw=rng.gauss(0, 0.4 if small else 0.08))
    change[:2, 3] = centre[:2] * distance / own_distance - change[:2, :2] @ centre[:2]
    item = item.moved(np.diag([1, rng.choice([-1, 1]), 1, 1]) @ change)
    points = lidar.resampled(item.points, rng.random())
    return replace(item, points=points[noise.random(len(points)) > rng.choice([0, 0, rng.uniform(0, 0.4)])])
