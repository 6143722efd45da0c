"""A cloud subscription whose reliability follows its publishers'."""

from collections.abc import Callable

from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import PointCloud2

from mcglm_ros.errors import InputError

CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
QUEUE_DEPTH = 100  # Fast DDS may repair a lost cloud only after 3 s, and then delivers all that it held back at once


class CloudSubscription:
    """Best effort loses many large clouds from a reliable publisher; reliable hears no best-effort one."""

    def __init__(self, node: Node, topic: str, callback: Callable[[PointCloud2], None]) -> None:
        self._node, self._name, self._callback = node, topic, callback
        self.reliable, self.publishers = True, 0
        try:
            self._subscribe()
        except (InvalidTopicNameException, ValueError) as error:
            raise InputError(f"points_topic '{topic}' is not a valid topic name") from error
        self.topic: str = self._subscription.topic_name

    def _subscribe(self) -> None:
        reliability = ReliabilityPolicy.RELIABLE if self.reliable else ReliabilityPolicy.BEST_EFFORT
        profile = QoSProfile(depth=QUEUE_DEPTH, reliability=reliability)
        self._subscription = self._node.create_subscription(PointCloud2, self._name, self._callback, profile)

    def follow_publishers(self) -> None:
        publishers = [
            info for info in self._node.get_publishers_info_by_topic(self.topic) if info.topic_type == CLOUD_TYPE
        ]
        reliable = all(info.qos_profile.reliability == ReliabilityPolicy.RELIABLE for info in publishers)
        self.publishers = len(publishers)
        if reliable != self.reliable:
            self.reliable = reliable
            self._node.destroy_subscription(self._subscription)
            self._subscribe()

    def why_silent(self) -> str:
        if self.publishers:
            return f"{self.topic} has a publisher, but it sends nothing"
        own, topics = f"{self._node.get_fully_qualified_name()}/", self._node.get_topic_names_and_types()
        others = [
            name
            for name, types in topics
            if CLOUD_TYPE in types and self._node.count_publishers(name) and not name.startswith(own)
        ]
        listed = ", ".join(sorted(set(others) - {self.topic})) or "none"
        return f"nothing publishes PointCloud2 on {self.topic}; cloud topics that exist: {listed}"
