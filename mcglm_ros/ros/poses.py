"""Poses from tf2, with tf that may be late, missing or replayed."""

import time

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.time import Time
from tf2_msgs.msg import TFMessage
from tf2_ros import Buffer, TransformException, TransformListener

from mcglm_ros.data.transforms import MAX_EXTRAPOLATION_S, stamp_seconds, transform_values
from mcglm_ros.geometry import Array, blend_poses, pose_from_quaternion

BACKWARD_JUMP_S = 0.3
VELOCITY_BASELINE_NS = 50_000_000
POLL_S = 0.002


class _Listener(TransformListener):
    """Forgets the moving transforms when a bag loops or seeks back; tf2 would ignore the new ones as old data."""

    def __init__(self, buffer: Buffer, node: Node) -> None:
        self._latest: dict[str, float] = {}
        # Best effort: a reliable stream holds back every later transform until a lost one is repaired, seconds later.
        super().__init__(buffer, node, qos=QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT))

    def callback(self, data: TFMessage) -> None:
        stamps = {item.child_frame_id: stamp_seconds(item.header.stamp) for item in data.transforms}
        if any(stamp < self._latest.get(child, 0) - BACKWARD_JUMP_S for child, stamp in stamps.items()):
            self.buffer.clear()
            self._latest.clear()
        self._latest |= stamps
        super().callback(data)


class Poses:
    def __init__(self, node: Node) -> None:
        self._buffer = Buffer()
        self._listener = _Listener(self._buffer, node)

    def _lookup(self, target: str, source: str, stamp_ns: int) -> tuple[Array, int] | None:
        """A stamp of zero asks for the latest."""
        try:
            found = self._buffer.lookup_transform_core(target, source, Time(nanoseconds=max(stamp_ns, 0)))
        except TransformException:
            return None
        values = transform_values(found.transform)
        return pose_from_quaternion(values[:3], values[3:]), Time.from_msg(found.header.stamp).nanoseconds

    def connected(self, targets: tuple[str, ...], source: str) -> str | None:
        """The first of `targets` that tf links to `source`."""
        return next((target for target in targets if source and self._lookup(target, source, 0)), None)

    def exact(self, target: str, source: str, stamp_ns: int) -> Array | None:
        found = self._lookup(target, source, stamp_ns)
        return found[0] if found else None

    def estimate(self, target: str, source: str, stamp_ns: int, wait_until: float) -> Array | None:
        """If tf is only a little behind, waits for it until that `time.monotonic`, and then extrapolates."""
        while (pose := self.exact(target, source, stamp_ns)) is None:
            if (latest := self._lookup(target, source, 0)) is None or not 0 <= stamp_ns - latest[1] <= 2e9:
                return self.exact(target, source, stamp_ns)
            if time.monotonic() >= wait_until:
                before = self.exact(target, source, latest[1] - VELOCITY_BASELINE_NS)
                if before is None or stamp_ns - latest[1] > 1e9 * MAX_EXTRAPOLATION_S:
                    return None
                return blend_poses(before, latest[0], 1 + (stamp_ns - latest[1]) / VELOCITY_BASELINE_NS)
            time.sleep(POLL_S)
        return pose
