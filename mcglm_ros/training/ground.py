"""Where a sweep has room for another object."""

from random import Random

import numpy as np
from scipy.ndimage import find_objects, label, minimum_filter

from mcglm_ros.geometry import Array, footprint_overlap, to_box_axes
from mcglm_ros.training.example import REACH_M, Example


class Ground:
    """Spots of open ground, and the obstacles with the height of the ground under each."""

    def __init__(self, example: Example) -> None:
        points = example.points[np.abs(example.points[:, :2]).max(axis=1) < REACH_M]
        i, j = (points[:, :2] + REACH_M).astype(int).T
        lowest = np.full((int(2 * REACH_M) + 1,) * 2, np.inf, np.float32)
        np.minimum.at(lowest, (i, j), points[:, 2])
        height = points[:, 2] - minimum_filter(lowest, 3)[i, j]
        ranges = np.hypot(points[:, 0], points[:, 1])
        level = (height < 0.15) & (points[:, 2] < -1.2 + 0.01 * ranges) & (ranges > 4)
        self.spots, self.ranges = points[level, :3], ranges[level]
        standing = (height > 0.3) & (height < 2.5)
        self.obstacles, self.feet = points[standing, :2], (points[:, 2] - height)[standing]
        self.boxes = example.boxes

    def uprights(self) -> list[Array]:
        """The feet of the narrow things that stand apart: posts, trunks and shrubs, but also unlabelled people.

        Labellers leave those out mostly far away, so only the near ones count.
        """
        i, j = ((self.obstacles + REACH_M) / 0.25).astype(int).T
        covered = np.zeros((int(8 * REACH_M) + 1,) * 2, bool)
        covered[i, j] = True
        patches = label(covered, np.ones((3, 3)))[0]
        owners, feet = patches[i, j], np.column_stack([self.obstacles, self.feet])
        narrow = [n for n, spans in enumerate(find_objects(patches), 1) if max(s.stop - s.start for s in spans) <= 4]
        middles = [feet[owners == n].mean(axis=0) for n in narrow]
        return [foot for foot in middles if np.hypot(*foot[:2]) < 32]

    def spot(self, rng: Random, distance: float) -> Array | None:
        (near,) = np.nonzero(np.abs(self.ranges - distance) < 1 + 0.08 * distance)
        return self.spots[rng.choice(near)] if len(near) else None

    def claim(self, box: Array) -> bool:
        covered = (np.abs(to_box_axes(self.obstacles, box)) < box[3:5] / 2 + 0.1).all(axis=1)
        if covered.sum() > 2 or footprint_overlap(self.boxes, np.broadcast_to(box, self.boxes.shape)).sum() > 0.1:
            return False
        self.boxes = np.vstack([self.boxes, box])
        return True
