"""The detector node."""

import time
from collections.abc import Callable

import numpy as np
import torch
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.parameter import Parameter
from sensor_msgs.msg import PointCloud2
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from mcglm_ros.choices import choose
from mcglm_ros.data.clouds import IntensityScale, points_from_message
from mcglm_ros.data.transforms import frame_name, stamp_seconds
from mcglm_ros.errors import InputError, describe
from mcglm_ros.pipeline import NO_FACTORS, Detector
from mcglm_ros.ros import parameters
from mcglm_ros.ros.assembly import Assembler, Cloud
from mcglm_ros.ros.health import HOLD_S, Health
from mcglm_ros.ros.markers import MarkerMessages
from mcglm_ros.ros.messages import DetectionMessages, objects_message
from mcglm_ros.ros.poses import Poses
from mcglm_ros.ros.subscription import CloudSubscription
from mcglm_ros.ros.worker import NewestWorker
from mcglm_ros.stopwatch import Stopwatch
from mcglm_ros.sweeps import History

QOS_CHECK_S = 0.1
DIAGNOSTICS_S = 0.5
START_GRACE_S = 5.0
LOG_REPEAT_S = 30.0
WARN, ERROR = DiagnosticStatus.WARN, DiagnosticStatus.ERROR


class DetectorNode(Node):
    """The executor's thread parses and keeps every cloud; the worker's runs the detector on the newest."""

    def __init__(self) -> None:
        super().__init__("mcglm_detector")
        settings = self.settings = parameters.declare(self)
        if settings.threads:
            torch.set_num_threads(settings.threads)
        self.detector = Detector.load(
            settings.model,
            settings.factors,
            config=settings.model_config,
            convention=settings.convention,
            device=settings.device,
            method=settings.method,
            k=settings.k,
        )
        config = self.detector.config
        self._classes = self._chosen_classes(settings)
        self.add_on_set_parameters_callback(self._on_parameters)

        self._assemble = Assembler(Poses(self), settings, config)
        self._history, self._intensity = History[Cloud](self._assemble.sweeps), IntensityScale(settings.intensity_scale)
        self._detection_messages, self._marker_messages = (
            DetectionMessages(),
            MarkerMessages(self.detector.calibration, config.classes),
        )
        facts = {
            "device": self.detector.model.device,
            "method": settings.method,
            "k": settings.k,
            "calibration": self.detector.calibration.state,
        }
        self.health = Health(facts | {"classes": ",".join(config.classes)})
        self._logged: dict[str, float] = {}

        self.worker = NewestWorker[list[Cloud]](self._process, self._on_failure, self.detector.warm_up)
        self.worker.start()
        self._detections = self.create_publisher(Detection3DArray, "~/detections", 10)
        self._objects = self.create_publisher(PointCloud2, "~/objects", 10)
        self._markers = self.create_publisher(MarkerArray, "~/markers", 10)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._input = CloudSubscription(self, settings.points_topic, self._on_cloud)
        self._every(QOS_CHECK_S, self._input.follow_publishers)
        self._every(DIAGNOSTICS_S, self._publish_diagnostics)
        self.get_logger().info(
            "ready: {method} on {device}, {calibration}, listening on {0}".format(self._input.topic, **facts)
        )

    def _every(self, period_s: float, callback: Callable[[], None]) -> None:
        """On the steady clock, which runs on while a bag is paused."""
        self.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _chosen_classes(self, settings: parameters.Settings) -> list[str]:
        known = self.detector.config.classes
        return [choose("classes", name, known) for name in settings.classes.split(",") if name.strip()] or list(known)

    def _on_parameters(self, changes: list[Parameter]) -> SetParametersResult:
        try:
            settings = parameters.changed(self.settings, changes)
            self._classes, self.settings = self._chosen_classes(settings), settings
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _problem(self, kind: str, level: bytes, text: str, hold_s: float = HOLD_S) -> None:
        self.health.report(kind, level, text, hold_s)
        if time.monotonic() - self._logged.get(kind, -np.inf) > LOG_REPEAT_S:
            self._logged[kind] = time.monotonic()
            self.get_logger().warning(text)

    def _on_cloud(self, message: PointCloud2) -> None:
        received = time.perf_counter()
        self.health.count("received")
        try:
            points = self._intensity(points_from_message(message))
        except Exception as error:  # one bad message must never stop the next
            self._refuse("cloud", f"refused a cloud: {describe(error)}")
            return
        cloud = Cloud(message.header, points, received, 1e3 * (time.perf_counter() - received))
        reason = self._history.add(cloud, stamp_seconds(message.header.stamp), frame_name(message.header.frame_id))
        if reason and self._assemble.sweeps > 1:
            self._problem("history", WARN, f"older sweeps dropped: {reason}")
        if self.worker.submit(self._history.newest_first()):
            self.health.count("merged")

    def _refuse(self, kind: str, text: str) -> None:
        self.health.count("refused")
        self._problem(kind, ERROR, text)

    def _on_failure(self, error: Exception) -> None:
        self._refuse(
            "inference", str(error) if isinstance(error, InputError) else f"inference failed: {describe(error)}"
        )
        error.__traceback__ = None  # its frames hold the failed pass's tensors
        torch.cuda.empty_cache()

    def _process(self, clouds: list[Cloud]) -> None:
        settings, newest, watch = self.settings, clouds[0], Stopwatch()
        queue_ms = 1e3 * (time.perf_counter() - newest.received) - newest.parse_ms
        scene = self._assemble(clouds)
        watch.lap("sweeps")
        self.detector.score_threshold = (
            settings.score_threshold if settings.score_threshold >= 0 else self.detector.config.score_threshold
        )
        found = self.detector.in_model_frame(scene.points)
        found = found[np.isin(found.labels, self._classes)]
        watch.lap("inference")
        self._detections.publish(self._detection_messages(found, scene.to_output, scene.header))
        self._objects.publish(objects_message(found, scene.to_output, scene.header, self.detector.config.classes))
        watch.lap("publish")
        latency_s = time.perf_counter() - newest.received
        if self._markers.get_subscription_count():
            self._markers.publish(self._marker_messages(found, scene.to_output, scene.header, settings, latency_s))
        watch.lap("markers")

        stages = {"parse": newest.parse_ms, "queue": queue_ms} | watch.stages_ms | found.stages_ms
        facts = {
            "sweeps": scene.sweeps,
            "points": len(scene.points),
            "detections": len(found),
            "mounting": scene.mounting,
        }
        self.health.record(1e3 * latency_s, {f"{stage}_ms": value for stage, value in stages.items()} | facts)
        late = [f"latency {1e3 * latency_s:.0f} ms missed the deadline of {settings.deadline_ms:g} ms"] * (
            1e3 * latency_s > settings.deadline_ms
        )
        for kind, warnings in (("tf", scene.warnings), ("detector", found.warnings), ("deadline", late)):
            if warnings:
                self._problem(kind, WARN, "; ".join(warnings), HOLD_S + latency_s)

    def _publish_diagnostics(self) -> None:
        silence_s, ever = self.health.silence_s()
        if silence_s > self.settings.silence_s + (0 if ever else START_GRACE_S):
            self._problem(
                "silence", ERROR, f"no cloud for {silence_s:.0f} s: {self._input.why_silent()}", DIAGNOSTICS_S / 2
            )
        elif not ever:
            self.health.report(
                "silence", WARN, f"waiting for the first cloud: {self._input.why_silent()}", DIAGNOSTICS_S / 2
            )
        if self.detector.factors is None:
            self.health.report("factors", WARN, NO_FACTORS)
        self.health.note(
            {
                "input_qos": "reliable" if self._input.reliable else "best effort",
                "intensity_scale": self._intensity.full_scale,
            }
        )
        message = DiagnosticArray(status=[self.health.status(self.get_fully_qualified_name().lstrip("/"))])
        message.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(message)
