"""The tf tree of a bag, without ROS."""

from array import array
from collections import defaultdict
from functools import cache
from typing import Any

import numpy as np

from mcglm_ros.geometry import Array, blend_poses, pose_from_quaternion

# Tried in order where the user names none. Odometry comes first because it does not jump.
FIXED_FRAMES = ("odom", "map", "world")
BASE_FRAMES = ("base_footprint", "base_link")
MAX_EXTRAPOLATION_S = 0.3
MAX_GAP_S = 1.5


def stamp_seconds(stamp: Any) -> float:
    return float(stamp.sec + stamp.nanosec * 1e-9)


def frame_name(frame_id: str) -> str:
    """ROS 1 allowed a leading slash; tf2 does not."""
    return frame_id.lstrip("/")


def transform_values(transform: Any) -> tuple[float, ...]:
    """A geometry_msgs Transform as x, y, z and the quaternion's w, x, y, z."""
    t, q = transform.translation, transform.rotation
    return t.x, t.y, t.z, q.w, q.x, q.y, q.z


class TransformTree:
    """Add every transform first, then look up."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        self._rows: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._static: set[str] = set()
        self._table = cache(self._sorted_rows)

    def add(self, message: Any, static: bool) -> None:
        for stamped in message.transforms:
            child, values = frame_name(stamped.child_frame_id), transform_values(stamped.transform)
            if np.isfinite(values).all() and any(values[3:]):
                self._parents[child] = frame_name(stamped.header.frame_id)
                self._rows[child].extend((stamp_seconds(stamped.header.stamp), *values))
                if static:
                    self._static.add(child)

    def _sorted_rows(self, child: str) -> Array:
        rows = np.array(self._rows[child]).reshape(-1, 8)
        return np.asfortranarray(rows[np.unique(rows[:, 0], return_index=True)[1]])

    def _edge(self, child: str, stamp: float) -> Array | None:
        rows = self._table(child)
        index = max(int(np.searchsorted(rows[:, 0], stamp + 1e-6)) - 1, 0)
        if child in self._static or abs(rows[index, 0] - stamp) < 1e-6:
            return pose_from_quaternion(rows[index, 1:4], rows[index, 4:])
        if len(rows) < 2:
            return None
        a, b = rows[min(index, len(rows) - 2) :][:2]
        if b[0] - a[0] > MAX_GAP_S or not a[0] - MAX_EXTRAPOLATION_S <= stamp <= b[0] + MAX_EXTRAPOLATION_S:
            return None
        start, end = (pose_from_quaternion(row[1:4], row[4:]) for row in (a, b))
        return blend_poses(start, end, (stamp - a[0]) / (b[0] - a[0]))

    def _ancestry(self, frame: str) -> list[str]:
        chain = [frame]
        while chain[-1] in self._parents and self._parents[chain[-1]] not in chain:
            chain.append(self._parents[chain[-1]])
        return chain

    def lookup(self, targets: tuple[str, ...], source: str, stamp: float) -> Array | None:
        """The pose of `source` in the first of `targets` that it is connected to."""
        up = self._ancestry(source)
        for down in map(self._ancestry, targets):
            if down[-1] == up[-1]:
                poses = []
                for chain, other in ((up, down), (down, up)):
                    pose = np.eye(4)
                    for frame in (frame for frame in chain if frame not in other):
                        if (edge := self._edge(frame, stamp)) is None:
                            return None
                        pose = edge @ pose
                    poses.append(pose)
                return np.linalg.solve(poses[1], poses[0])
        return None
