"""Merging the latest sweeps into one cloud with a time lag, as CenterPoint was trained."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from mcglm_ros.geometry import Array, transform_xyz

MAX_LAG_S = 1.05
EGO_HALF_WIDTH_M = 1.0

T = TypeVar("T")


@dataclass(frozen=True)
class Sweep:
    points: Array  # [n, 4] float32: x, y, z in the sensor's frame, intensity 0..255
    stamp: float
    pose: Array | None = None  # sensor to a fixed frame, where known


def merge_sweeps(sweeps: Sequence[Sweep]) -> Array:
    """[n, 5] float32 x, y, z, intensity, lag in the frame of sweeps[0], the newest.

    Older sweeps lose their returns from the vehicle itself. Those that cannot be placed, for want of a pose,
    or that are more than MAX_LAG_S old, are left out.
    """
    newest = sweeps[0]
    older = placeable(sweeps)[1:]
    merged = np.empty((len(newest.points) + sum(len(sweep.points) for sweep in older), 5), np.float32)
    end = len(newest.points)
    merged[:end, :4], merged[:end, 4] = newest.points, 0
    for sweep in older:
        assert newest.pose is not None and sweep.pose is not None
        beyond = np.maximum(np.abs(sweep.points[:, 0]), np.abs(sweep.points[:, 1])) >= EGO_HALF_WIDTH_M
        points = sweep.points.compress(beyond, axis=0)
        part = merged[end : end + len(points)]
        part[:, :3] = transform_xyz(np.linalg.solve(newest.pose, sweep.pose), points[:, :3])
        part[:, 3], part[:, 4] = points[:, 3], newest.stamp - sweep.stamp
        end += len(points)
    return merged[:end]


def placeable(sweeps: Sequence[Sweep]) -> list[Sweep]:
    """The sweeps that `merge_sweeps` uses."""
    newest = sweeps[0]
    if newest.pose is None:
        return [newest]
    return [newest] + [s for s in sweeps[1:] if s.pose is not None and 0 < newest.stamp - s.stamp <= MAX_LAG_S]


class History(Generic[T]):
    """The latest clouds of one stream. It starts afresh when time jumps or stands still, or the frame changes."""

    def __init__(self, length: int) -> None:
        self._items: deque[T] = deque(maxlen=length)
        self._stamp, self._frame = 0.0, ""

    def add(self, item: T, stamp: float, frame: str) -> str:
        """Returns why the older clouds were dropped, if they were."""
        step, reason = stamp - self._stamp, ""
        if stamp == 0:
            reason = "the cloud's stamp is zero"
        elif self._items and frame != self._frame:
            reason = f"the frame changed from '{self._frame}' to '{frame}'"
        elif self._items and not 0 < step <= MAX_LAG_S:
            reason = f"time jumped by {step:+.2f} s" if step else "the stamp repeats"
        if reason:
            self._items.clear()
        self._items.appendleft(item)
        self._stamp, self._frame = stamp, frame
        return reason

    def newest_first(self) -> list[T]:
        return list(self._items)
