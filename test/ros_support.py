"""A real node in its own process, and a separate node that feeds and hears it."""

import contextlib
import itertools
import os
import signal
import subprocess
import tempfile
import time
from array import array
from collections import defaultdict

import numpy as np
import rclpy
import yaml
from ament_index_python.packages import get_package_prefix
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import TransformStamped
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time
from sensor_msgs.msg import PointCloud2, PointField
from sensor_msgs_py.point_cloud2 import read_points
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from mcglm_ros.geometry import BOX_FIELDS, quaternion_of

TIMEOUT_S = float(os.environ.get("MCGLM_TEST_TIMEOUT_S", 90))
_numbers = itertools.count()


def stamp_of(seconds):
    return Time(nanoseconds=round(seconds * 1e9)).to_msg()


def cloud_message(points, seconds, frame="lidar"):
    fields = [
        PointField(name=name, offset=4 * i, datatype=PointField.FLOAT32, count=1)
        for i, name in enumerate(("x", "y", "z", "intensity"))
    ]
    step = 4 * points.shape[1]
    message = PointCloud2(height=1, width=len(points), fields=fields, point_step=step, row_step=step * len(points))
    message.data = array("B", points.astype("<f4").tobytes())
    message.header.stamp, message.header.frame_id = stamp_of(seconds), frame
    return message


def tf_message(parent, child, pose, seconds):
    item = TransformStamped(child_frame_id=child)
    item.header.stamp, item.header.frame_id = stamp_of(seconds), parent
    t, q = item.transform.translation, item.transform.rotation
    t.x, t.y, t.z, q.w, q.x, q.y, q.z = *pose[:3, 3].tolist(), *quaternion_of(pose).tolist()
    return TFMessage(transforms=[item])


def object_arrays(message):
    rows = read_points(message)
    matrices = [
        np.column_stack([rows[f"{name}_{i}"] for i in range(81)]).reshape(-1, 9, 9)
        for name in ("covariance", "epistemic")
    ]
    return np.column_stack([rows[name] for name in BOX_FIELDS]), *matrices


class Rig:
    def __init__(self, process, namespace, log, topic):
        self.process, self.log, self.topic = process, log, topic
        self.name = f"{namespace}/mcglm_detector".lstrip("/")
        self.node = rclpy.create_node(f"rig_{os.getpid()}_{next(_numbers)}")
        self.heard, self.status, self.values = defaultdict(list), None, {}
        self._subscriptions = [
            self.node.create_subscription(kind, f"/{self.name}/{name}", self.heard[name].append, 100)
            for name, kind in (("detections", Detection3DArray), ("objects", PointCloud2), ("markers", MarkerArray))
        ]
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 20)
        self.publisher = None
        self.tf = self.node.create_publisher(TFMessage, "/tf", 100)
        self.static = self.node.create_publisher(
            TFMessage, "/tf_static", QoSProfile(depth=20, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        )

    def _on_diagnostics(self, message):
        if message.status[0].name == self.name:
            self.status, self.values = message.status[0], {pair.key: pair.value for pair in message.status[0].values}

    def output(self):
        self.log.seek(0)
        return self.log.read().decode()

    def until(self, condition):
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            assert self.process.poll() is None, self.output()
            assert time.monotonic() < deadline, f"{self.status and self.status.message} {self.values}\n{self.output()}"
            rclpy.spin_once(self.node, timeout_sec=0.02)

    def ready(self):
        self.until(lambda: self.status and all(self.node.count_publishers(s.topic_name) for s in self._subscriptions))
        self.until(lambda: self.tf.get_subscription_count() and self.static.get_subscription_count())
        self.next_status()

    def next_status(self):
        self.status = None
        self.until(lambda: self.status)

    def says(self, text, level=None):
        self.until(lambda: self.status and text in self.status.message and level in (None, self.status.level))

    def hear_only_bytes(self, name):
        """Of one topic, so that this process takes little of the machine."""
        for subscription in self._subscriptions:
            self.node.destroy_subscription(subscription)
            if (topic := subscription.topic) == f"/{self.name}/{name}":
                self.node.create_subscription(subscription.msg_type, topic, self.heard[name].append, 100, raw=True)

    def advertise(self, reliable=True, wait=True):
        if self.publisher:
            self.node.destroy_publisher(self.publisher)
        reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        self.publisher = self.node.create_publisher(
            PointCloud2, self.topic, QoSProfile(depth=100, reliability=reliability)
        )
        if wait:
            wanted = "reliable" if reliable else "best effort"
            self.until(lambda: self.publisher.get_subscription_count() and self.values.get("input_qos") == wanted)
            self.next_status()

    def answer(self, message):
        """The detections and objects for one cloud."""
        for name in ("detections", "objects"):
            self.heard[name].clear()
        self.publisher.publish(message)

        def latest(name):
            return (
                self.heard[name][-1]
                if self.heard[name] and self.heard[name][-1].header.stamp == message.header.stamp
                else None
            )

        self.until(lambda: latest("detections") and latest("objects"))
        return latest("detections"), latest("objects")

    def call(self, kind, service, request):
        client = self.node.create_client(kind, f"/{self.name}/{service}")
        self.until(client.service_is_ready)
        self.next_status()
        future = client.call_async(request)
        self.until(future.done)
        return future.result()

    def set(self, **values):
        request = SetParameters.Request(
            parameters=[Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        )
        return self.call(SetParameters, "set_parameters", request).results


def node_command(params_file):
    return [
        f"{get_package_prefix('mcglm_ros')}/lib/mcglm_ros/detector",
        "--ros-args",
        "--params-file",
        str(params_file),
    ]


@contextlib.contextmanager
def running(command, namespace="", topic="/LIDAR_TOP", **options):
    if not rclpy.ok():
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    with tempfile.TemporaryFile("a+b") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)
        rig = Rig(process, namespace, log, topic)
        try:
            yield rig
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(TIMEOUT_S)
            rig.node.destroy_node()


@contextlib.contextmanager
def detector_node(program=None, **parameters):
    """In a namespace of its own, listening on `points` there."""
    namespace = f"/n{os.getpid()}_{next(_numbers)}"
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump(
            {
                "/**": {
                    "ros__parameters": {"points_topic": "points", "device": "cpu", "deadline_ms": 60_000} | parameters
                }
            },
            file,
        )
        file.flush()
        command = [*node_command(file.name), "-r", f"__ns:={namespace}"]
        with running(program + command[1:] if program else command, namespace, f"{namespace}/points") as rig:
            rig.ready()
            yield rig
