"""Boxes, labels, confidence ellipses and heading wedges for RViz."""

from collections import defaultdict

import numpy as np
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import Point
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from mcglm_ros.calibration.calibration import Calibration
from mcglm_ros.detections import Detections
from mcglm_ros.geometry import Array, ellipse_axes, pose_rows
from mcglm_ros.palette import class_colour
from mcglm_ros.ros.messages import set_pose
from mcglm_ros.ros.parameters import Settings

SIZE_LIMITS_M = (0.02, 200.0)  # RViz complains of a zero scale, and a huge one hides the scene
MAX_WEDGE = 1.4  # radians to each side
TEXT_HEIGHT_M = 0.6
# A flat triangle; its marker's scale makes it a wedge.
_WEDGE = [Point(x=x, y=y) for x, y in ((0.0, 0.0), (1.0, -1.0), (1.0, 1.0))]
_TYPES = {
    "boxes": Marker.CUBE,
    "ellipses": Marker.CYLINDER,
    "headings": Marker.TRIANGLE_LIST,
    "labels": Marker.TEXT_VIEW_FACING,
}


def _colour(rgb: tuple[float, float, float], alpha: float) -> ColorRGBA:
    return ColorRGBA(r=rgb[0], g=rgb[1], b=rgb[2], a=alpha)


class MarkerMessages:
    """Each array starts by deleting the last one's markers, and every marker expires in case no array follows."""

    def __init__(self, calibration: Calibration, classes: tuple[str, ...]) -> None:
        self._calibration = calibration
        self._pools: dict[str, list[Marker]] = defaultdict(list)
        self._colours = {
            "boxes": {name: _colour(class_colour(name), 0.35) for name in classes},
            "labels": {name: _colour(class_colour(name), 1.0) for name in classes},
            "ellipses": dict.fromkeys(classes, _colour((1.0, 0.25, 0.38), 0.9)),
            "headings": dict.fromkeys(classes, _colour((1.0, 0.9, 0.3), 0.7)),
        }

    def _shapes(self, found: Detections, confidence: float) -> dict[str, tuple[Array, Array, Array]]:
        """Centres, yaws and scales in the model's frame. Ellipses and wedges lie on the box's roof, where they show."""
        boxes, count = found.boxes, len(found)
        roofs = boxes[:, :3] + boxes[:, 5:6] * [0, 0, 0.5]
        sigmas, angles = ellipse_axes(found.covariances)
        diameters = 2 * self._calibration.ellipse_radius(confidence) * sigmas
        spread = np.ptp(self._calibration.error_quantile(6, np.array([1 - confidence, 1 + confidence]) / 2)) / 2
        half, reach = np.minimum(spread * np.sqrt(found.covariances[:, 6, 6]), MAX_WEDGE), boxes[:, 3] / 2 + 0.8
        return {
            "boxes": (boxes[:, :3], boxes[:, 6], boxes[:, 3:6]),
            "ellipses": (roofs + (0, 0, 0.06), angles, np.column_stack([diameters, np.full(count, 0.04)])),
            "headings": (
                roofs + (0, 0, 0.02),
                boxes[:, 6],
                np.column_stack([reach * np.cos(half), reach * np.sin(half), np.ones(count)]),
            ),
            "labels": (roofs + (0, 0, 0.9), np.zeros(count), np.full((count, 3), TEXT_HEIGHT_M)),
        }

    def __call__(
        self, found: Detections, pose: Array, header: Header, settings: Settings, latency_s: float
    ) -> MarkerArray:
        found = found[found.scores >= settings.marker_min_score]
        seconds, rest = divmod(max(settings.marker_lifetime_s, 2 * latency_s), 1)
        lifetime, names = Duration(sec=int(seconds), nanosec=int(rest * 1e9)), found.labels.tolist()
        markers = [Marker(header=header, action=Marker.DELETEALL)]
        for space, (centres, yaws, scales) in self._shapes(found, settings.marker_confidence).items():
            if space == "labels" and not settings.marker_labels:
                continue
            pool, colours = self._pools[space], self._colours[space]
            pool += [
                Marker(ns=space, id=i, type=_TYPES[space], points=_WEDGE * (space == "headings"))
                for i in range(len(pool), len(found))
            ]
            for marker, name, row, size in zip(
                pool, names, pose_rows(pose, centres, yaws).tolist(), scales.clip(*SIZE_LIMITS_M).tolist()
            ):
                marker.header, marker.lifetime, marker.color = header, lifetime, colours[name]
                set_pose(marker.pose, row)
                marker.scale.x, marker.scale.y, marker.scale.z = size
            markers += pool[: len(found)]
        for marker, name, score in zip(self._pools["labels"], names, found.scores.tolist()):
            marker.text = f"{name}\n{score:.2f}"
        return MarkerArray(markers=markers)
