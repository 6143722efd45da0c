"""What scripts/demo runs once ROS is sourced."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from pathlib import Path

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.qos import qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import PointCloud2
from sensor_msgs_py.point_cloud2 import read_points

from mcglm_ros.calibration.calibration import Calibration
from mcglm_ros.cli.__main__ import main as mcglm
from mcglm_ros.data.bags import Bag
from mcglm_ros.data.clouds import points_from_message
from mcglm_ros.data.nuscenes import table_folders
from mcglm_ros.data.options import ReadOptions
from mcglm_ros.data.transforms import stamp_seconds
from mcglm_ros.detections import Detections
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import BOX_FIELDS, Array
from mcglm_ros.picture import save_picture

PICTURE = Path("demo.png")
SHOWN_SCORE = 0.4
START_TIMEOUT_S, END_SILENCE_S = 120.0, 4.0


class Watcher:
    """A separate subscriber, as a user's tracker would be."""

    def __init__(self, topic: str) -> None:
        self.node = rclpy.create_node("mcglm_demo")
        self.status: dict[str, str] = {}
        self.clouds: deque[PointCloud2] = deque(maxlen=100)
        self.best: tuple[Array, Detections] | None = None
        self.last_seen = self.last_printed = 0.0
        self.node.create_subscription(
            PointCloud2, topic, lambda cloud: self.clouds.append(cloud), qos_profile_sensor_data
        )
        self.node.create_subscription(PointCloud2, "/mcglm_detector/objects", self._on_objects, 10)
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        self.status = {pair.key: pair.value for pair in message.status[0].values}

    def _on_objects(self, message: PointCloud2) -> None:
        self.last_seen = time.monotonic()
        if "latency_ms" not in self.status or not message.width:
            return
        rows = read_points(message)
        matrices = (
            np.column_stack([rows[f"{name}_{i}"] for i in range(81)]).reshape(-1, 9, 9)
            for name in ("covariance", "epistemic")
        )
        labels, boxes = (
            np.array(self.status["classes"].split(","))[rows["label"]],
            np.column_stack([rows[name] for name in BOX_FIELDS]),
        )
        found = Detections(labels, rows["score"], rows["probability"], boxes, next(matrices), next(matrices))[
            rows["score"] > SHOWN_SCORE
        ]
        cloud = next((cloud for cloud in self.clouds if cloud.header == message.header), None)
        if cloud is not None and (self.best is None or len(found) >= len(self.best[1])):
            self.best = points_from_message(cloud), found
        if len(found) and self.last_seen - self.last_printed > 0.9:
            self.last_printed, (x, y), (sx, sy) = (
                self.last_seen,
                found.boxes[0, :2],
                np.sqrt(found.covariances[0].diagonal()[:2]),
            )
            counts = ", ".join(f"{count} {name}" for name, count in Counter(found.labels.tolist()).most_common(3))
            best = f"{found.labels[0]} at ({x:.2f} +- {sx:.2f}, {y:.2f} +- {sy:.2f}) m"
            print(
                f"{stamp_seconds(message.header.stamp):.2f}  {self.status['latency_ms']:>6} ms  {counts}; best: {best}",
                flush=True,
            )


def make_bag(source: Path | None, scratch: Path) -> Path:
    if source is None:
        source = scratch / "drive"
        if mcglm(["simulate", "--seconds", "8", "--seed", "4", "--output", str(source)]):
            sys.exit(1)
    if not table_folders(source):
        return source
    if mcglm(["bag", str(source), "--output", str(scratch / "bag")]):
        sys.exit(1)
    return scratch / "bag"


def watch(launch: "subprocess.Popen[bytes]", topic: str) -> None:
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    watcher, started = Watcher(topic), time.monotonic()
    while launch.poll() is None and time.monotonic() < (
        watcher.last_seen + END_SILENCE_S if watcher.last_seen else started + START_TIMEOUT_S
    ):
        rclpy.spin_once(watcher.node, timeout_sec=0.1)
    if watcher.best is None:
        sys.exit("mcglm: the node published no detections")
    print(
        (
            "{processed} of {received} clouds processed, {merged} more used as old sweeps; "
            "latency p50 {latency_p50_ms} ms, p99 {latency_p99_ms} ms"
        ).format(**watcher.status)
    )
    save_picture(
        *watcher.best, float(Calibration().ellipse_radius(0.9)), PICTURE, "Boxes with their 90% position ellipses"
    )
    print(f"saved {PICTURE.resolve()}")


def main() -> None:
    options = dict(text.split(":=", 1) for text in sys.argv[1:] if ":=" in text)
    source = next((Path(text).expanduser() for text in sys.argv[1:] if ":=" not in text), None)
    rviz = bool(shutil.which("rviz2") and (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")))
    with tempfile.TemporaryDirectory() as scratch:
        bag = make_bag(source, Path(scratch))
        topic = Bag(bag, ReadOptions(topic=options.get("points_topic", ""))).topic
        options = {"bag": str(bag), "points_topic": topic, "rviz": str(rviz)} | options
        command = [
            "ros2",
            "launch",
            "mcglm_ros",
            "detector.launch.py",
            *(f"{name}:={value}" for name, value in options.items()),
        ]
        launch = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        try:
            if options["rviz"].lower() == "true":
                print("RViz is starting. Press Ctrl-C to stop.")
                launch.wait()
            else:
                watch(launch, topic)
        finally:
            launch.send_signal(signal.SIGINT)
            launch.wait()


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"mcglm: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
