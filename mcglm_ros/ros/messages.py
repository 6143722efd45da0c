"""Detections as ROS messages. They come in the model's level frame, with the pose that takes them to the output's."""

import math
from array import array

import numpy as np
from geometry_msgs.msg import Pose
from sensor_msgs.msg import PointCloud2, PointField
from sensor_msgs_py.point_cloud2 import dtype_from_fields
from std_msgs.msg import Header
from vision_msgs.msg import Detection3D, Detection3DArray, ObjectHypothesisWithPose

from mcglm_ros.detections import Detections
from mcglm_ros.geometry import BOX_FIELDS, Array, pose_rows

TILT_SIGMA = 0.05  # radians: boxes are level with the vehicle, and roads are not quite
_POSE_VALUES = [0, 1, 2, 6]  # x, y, z and yaw in a box, and where they go in ROS's 6x6
_POSE_SLOTS = [0, 1, 2, 5]


def _object_fields() -> list[PointField]:
    layout = [(name, PointField.FLOAT32, 1) for name in (*BOX_FIELDS, "score", "probability")] + [
        ("label", PointField.UINT32, 1)
    ]
    layout += [("covariance", PointField.FLOAT64, 81), ("epistemic", PointField.FLOAT64, 81)]
    offsets = np.cumsum([0] + [count * (8 if kind == PointField.FLOAT64 else 4) for _, kind, count in layout]).tolist()
    return [
        PointField(name=name, offset=offset, datatype=kind, count=count)
        for (name, kind, count), offset in zip(layout, offsets)
    ]


OBJECT_FIELDS = _object_fields()
OBJECT_STEP = dtype_from_fields(OBJECT_FIELDS).itemsize


def set_pose(pose: Pose, row: list[float]) -> None:
    p, q = pose.position, pose.orientation
    p.x, p.y, p.z, q.w, q.x, q.y, q.z = row


def pose_covariances(covariances: Array, pose: Array) -> Array:
    """[n, 6, 6] over x, y, z and the rotations about the output frame's axes."""
    level = np.tile(np.eye(6) * TILT_SIGMA**2, (len(covariances), 1, 1))
    level[:, np.array(_POSE_SLOTS)[:, None], _POSE_SLOTS] = covariances[
        :, np.array(_POSE_VALUES)[:, None], _POSE_VALUES
    ]
    rotation = np.kron(np.eye(2), pose[:3, :3])
    turned = rotation @ level @ rotation.T
    return np.asarray((turned + turned.transpose(0, 2, 1)) / 2)


class DetectionMessages:
    """Building a message costs more than filling one, so they are reused; `publish` has copied them by then."""

    def __init__(self) -> None:
        self._pool: list[Detection3D] = []

    def __call__(self, found: Detections, pose: Array, header: Header) -> Detection3DArray:
        self._pool += [Detection3D(results=[ObjectHypothesisWithPose()]) for _ in range(len(found) - len(self._pool))]
        poses, sizes = pose_rows(pose, found.boxes[:, :3], found.boxes[:, 6]).tolist(), found.boxes[:, 3:6].tolist()
        covariances = pose_covariances(found.covariances, pose).reshape(-1, 36)
        for item, label, score, row, size, covariance in zip(
            self._pool, found.labels.tolist(), found.scores.tolist(), poses, sizes, covariances
        ):
            result, extent = item.results[0], item.bbox.size
            item.header, result.hypothesis.class_id, result.hypothesis.score = header, label, score
            set_pose(item.bbox.center, row)
            extent.x, extent.y, extent.z = size
            result.pose.pose, result.pose.covariance[:] = item.bbox.center, covariance
        return Detection3DArray(header=header, detections=self._pool[: len(found)])


def objects_message(found: Detections, pose: Array, header: Header, classes: tuple[str, ...]) -> PointCloud2:
    found, count = found.moved(pose), len(found)
    labels = np.array([classes.index(label) for label in found.labels], "<u4")
    parts = (
        np.column_stack([found.boxes, found.scores, found.probabilities]).astype("<f4"),
        labels[:, None],
        found.covariances,
        found.epistemic,
    )
    rows = np.concatenate(
        [np.ascontiguousarray(part).reshape(count, math.prod(part.shape[1:])).view(np.uint8) for part in parts], axis=1
    )
    cloud = PointCloud2(
        header=header,
        height=1,
        width=count,
        fields=OBJECT_FIELDS,
        point_step=OBJECT_STEP,
        row_step=OBJECT_STEP * count,
        is_dense=True,
    )
    cloud.data = array("B", rows.tobytes())  # any other type is copied byte by byte on Humble
    return cloud
