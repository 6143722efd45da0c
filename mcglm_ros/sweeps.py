"""Merging the latest sweeps into one cloud with a time lag, as CenterPoint was trained."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from mcglm_ros.geometry import Array, transform_points, transform_xyz

MAX_LAG_S = 1.05
EGO_HALF_WIDTH_M = 1.0

T = TypeVar("T")


@dataclass(frozen=True)
class Sweep:
    points: Array  # [n, 4] float32: x, y, z in the sensor's frame, intensity 0..255
    stamp: float
    pose: Array | None = None  # sensor to a fixed frame, where known

    @cached_property
    def beyond_vehicle(self) -> Array:
        """[4, m] the points that are not returns from the vehicle itself, with a row for each value."""
        columns = np.ascontiguousarray(self.points[:, :4].T)
        return columns.compress(np.maximum(np.abs(columns[0]), np.abs(columns[1])) >= EGO_HALF_WIDTH_M, axis=1)


def merge_sweeps(sweeps: Sequence[Sweep], transform: Array | None = None) -> Array:
    """[n, 5] float32 x, y, z, intensity, lag in the frame of sweeps[0], the newest, and then moved by `transform`.

    Older sweeps lose their returns from the vehicle itself. Those that cannot be placed, for want of a pose,
    or that are more than MAX_LAG_S old, are left out.
    """
    newest, *older = placeable(sweeps)
    transform = np.eye(4) if transform is None else transform
    columns = np.empty((5, len(newest.points) + sum(sweep.beyond_vehicle.shape[1] for sweep in older)), np.float32)
    end = len(newest.points)
    columns[:4, :end], columns[4, :end] = transform_points(transform, newest.points[:, :4]).T, 0
    for sweep in older:
        assert newest.pose is not None and sweep.pose is not None
        start, end = end, end + sweep.beyond_vehicle.shape[1]
        columns[:3, start:end] = transform_xyz(
            transform @ np.linalg.solve(newest.pose, sweep.pose), sweep.beyond_vehicle[:3].T
        ).T
        columns[3, start:end], columns[4, start:end] = sweep.beyond_vehicle[3], newest.stamp - sweep.stamp
    return columns.T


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
