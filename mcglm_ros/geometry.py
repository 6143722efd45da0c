"""Rigid transforms and boxes.

A pose is a 4x4 matrix. A box is [x, y, z, length, width, height, yaw, vx, vy], with z at its centre.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Array = NDArray  # dtypes are given in the docstrings where they matter
Rows = TypeVar("Rows", Array, "Tensor")  # where a function has `xp`, that is the matching module: numpy or torch
BOX_FIELDS = ("x", "y", "z", "length", "width", "height", "yaw", "vx", "vy")


def pose_from_quaternion(translation: Sequence[float] | Array, wxyz: Sequence[float] | Array) -> Array:
    w, x, y, z = np.asarray(wxyz, float) / np.linalg.norm(wxyz)
    pose = np.eye(4)
    pose[:3, :3] = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]
    pose[:3, 3] = translation
    return pose


def pose_from_euler(translation: Sequence[float] | Array, roll: float = 0, pitch: float = 0, yaw: float = 0) -> Array:
    """Fixed-axis roll, pitch and yaw, as in ROS."""
    (cr, cp, cy), (sr, sp, sy) = np.cos([roll, pitch, yaw]), np.sin([roll, pitch, yaw])
    pose = np.eye(4)
    pose[:3, :3] = [
        [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
        [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
        [-sp, cp * sr, cp * cr],
    ]
    pose[:3, 3] = translation
    return pose


def quaternion_of(pose: Array) -> Array:
    """The rotation of a pose as w, x, y, z: the dominant eigenvector form, which has no special angles."""
    r = pose[:3, :3]
    k = np.empty((4, 4))
    k[0, 0] = np.trace(r)
    k[0, 1:] = k[1:, 0] = r[2, 1] - r[1, 2], r[0, 2] - r[2, 0], r[1, 0] - r[0, 1]
    k[1:, 1:] = r + r.T - np.trace(r) * np.eye(3)
    q = np.linalg.eigh(k)[1][:, -1]
    return q if q[0] >= 0 else -q


def pose_rows(pose: Array, centres: Array, yaws: Array) -> Array:
    """[n, 7] position and quaternion (w, x, y, z), in another frame, of things that stand level at these headings."""
    w, x, y, z = quaternion_of(pose)
    return np.column_stack(
        [transform_xyz(pose, centres), unit_vectors(yaws / 2) @ np.array([[w, x, y, z], [-z, y, -x, w]])]
    )


def blend_poses(start: Array, end: Array, share: float) -> Array:
    """The pose that share of the way from `start` to `end`; past 1 it extrapolates."""
    q0, q1 = quaternion_of(start), quaternion_of(end)
    q1 = q1 if q0 @ q1 >= 0 else -q1
    return pose_from_quaternion(start[:3, 3] + share * (end[:3, 3] - start[:3, 3]), q0 + share * (q1 - q0))


def transform_xyz(pose: Array, xyz: Array) -> Array:
    pose = pose.astype(xyz.dtype)
    moved = pose[:3, :3] @ xyz.T  # coordinates along rows: NumPy is slow on a short last axis
    moved += pose[:3, 3:]
    return moved.T


def transform_points(pose: Array, points: Array) -> Array:
    """Points with further columns after x, y, z. The identity returns them as they are."""
    if np.array_equal(pose, np.eye(4)):
        return points
    moved = points.copy()
    moved[:, :3] = transform_xyz(pose, points[:, :3])
    return moved


def wrap_angle(angle: Rows) -> Rows:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def unit_vectors(angle: Array) -> Array:
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1)


def transform_boxes(pose: Array, boxes: Array) -> Array:
    """Boxes in another frame. Heading and velocity are projected onto that frame's xy plane."""
    moved = boxes.copy()
    moved[:, :3] = transform_xyz(pose, boxes[:, :3])
    heading = unit_vectors(boxes[:, 6]) @ pose[:2, :2].T
    moved[:, 6] = np.arctan2(heading[:, 1], heading[:, 0])
    moved[:, 7:] = boxes[:, 7:] @ pose[:2, :2].T
    return moved


def transform_covariances(pose: Array, boxes: Array, covariances: Array) -> Array:
    """Covariances [n, 9, 9] that follow `transform_boxes`."""
    jacobian = np.tile(np.eye(9), (len(boxes), 1, 1))
    jacobian[:, :3, :3], jacobian[:, 7:, 7:] = pose[:3, :3], pose[:2, :2]
    heading = unit_vectors(boxes[:, 6]) @ pose[:2, :2].T
    jacobian[:, 6, 6] = np.linalg.det(pose[:2, :2]) / np.maximum((heading**2).sum(axis=1), 1e-6)
    return jacobian @ covariances @ jacobian.transpose(0, 2, 1)


def box_axes(boxes: Array) -> Array:
    """Rotations [n, 9, 9] that take position and velocity from along and across each box to x and y."""
    rotation = np.tile(np.eye(9), (len(boxes), 1, 1))
    rotation[:, :2, 0] = rotation[:, 7:, 7] = unit_vectors(boxes[:, 6])
    rotation[:, :2, 1] = rotation[:, 7:, 8] = unit_vectors(boxes[:, 6] + np.pi / 2)
    return rotation


def in_box_axes(boxes: Array, covariances: Array) -> Array:
    axes = box_axes(boxes)
    return axes.transpose(0, 2, 1) @ covariances @ axes


def ellipse_axes(covariances: Array) -> tuple[Array, Array]:
    """Major and minor standard deviations [n, 2] of the ground position, and the major axis's angle."""
    values, vectors = np.linalg.eigh(covariances[:, :2, :2])
    return np.sqrt(values[:, ::-1]), np.arctan2(vectors[:, 1, 1], vectors[:, 0, 1])


def to_box_axes(xy: Rows, boxes: Rows, xp: ModuleType = np) -> Rows:
    """Points as (along, across) from the centres of boxes; the two arguments broadcast."""
    dx, dy = xy[..., 0] - boxes[..., 0], xy[..., 1] - boxes[..., 1]
    cos, sin = xp.cos(boxes[..., 6]), xp.sin(boxes[..., 6])
    local: Rows = xp.stack([dx * cos + dy * sin, dy * cos - dx * sin], -1)
    return local


def footprints(boxes: Rows, xp: ModuleType = np) -> Rows:
    """Ground corners [n, 4, 2], counter-clockwise from the front left."""
    cos, sin, centre = xp.cos(boxes[:, 6]), xp.sin(boxes[:, 6]), boxes[:, :2]
    along, across = xp.stack([cos, sin], 1) * boxes[:, 3:4] / 2, xp.stack([-sin, cos], 1) * boxes[:, 4:5] / 2
    front, back = centre + along, centre - along
    corners: Rows = xp.stack([front + across, back + across, back - across, front - across], 1)
    return corners


def points_in_boxes(points: Array, boxes: Array, margin: float = 0.0) -> list[Array]:
    """The indices of the points inside each box."""
    order = np.argsort(points[:, 0])
    x = points[order, 0]
    reach = np.hypot(boxes[:, 3], boxes[:, 4]) / 2 + 2 * margin
    found = []
    for box, start, stop in zip(
        boxes, np.searchsorted(x, boxes[:, 0] - reach), np.searchsorted(x, boxes[:, 0] + reach)
    ):
        near = order[start:stop]
        inside = (np.abs(to_box_axes(points[near, :2], box)) <= box[3:5] / 2 + margin).all(axis=1)
        found.append(near[inside & (np.abs(points[near, 2] - box[2]) <= box[5] / 2 + margin)])
    return found


def footprint_overlap(a: Rows, b: Rows, xp: ModuleType = np) -> Rows:
    """The ground area that a[i] and b[i] share, for boxes in float64.

    In b's axes it is the integral of clamp(y) d clamp(x) round a's outline. That is continuous in both boxes,
    so shared edges and corners need no special case.
    """
    start = to_box_axes(footprints(a, xp), b[:, None], xp)
    end = xp.roll(start, -1, 1)
    half_x, half_y = b[:, 3:4] / 2, b[:, 4:5] / 2
    x0, x1 = xp.clip(start[..., 0], -half_x, half_x), xp.clip(end[..., 0], -half_x, half_x)
    run = end[..., 0] - start[..., 0]
    slope = (end[..., 1] - start[..., 1]) / xp.where(x0 == x1, 1, run)
    y0, y1 = (start[..., 1] + slope * (x - start[..., 0]) for x in (x0, x1))
    c0, c1 = xp.clip(y0, -half_y, half_y), xp.clip(y1, -half_y, half_y)
    level = abs(y1 - y0) < 1e-7
    mean_y = xp.where(level, c0, (c1 * (y1 - c1 / 2) - c0 * (y0 - c0 / 2)) / xp.where(level, 1, y1 - y0))
    area: Rows = abs(((x1 - x0) * mean_y).sum(1))
    return area


def footprint_iou(a: Rows, b: Rows, xp: ModuleType = np) -> Rows:
    overlap = footprint_overlap(a, b, xp)
    return overlap / (a[:, 3] * a[:, 4] + b[:, 3] * b[:, 4] - overlap)
