"""From a driver's point layout to x, y, z and intensity. The node, the bag reader and PCD files share it."""

from typing import Any

import numpy as np

from mcglm_ros.errors import InputError
from mcglm_ros.geometry import Array

MAX_POINTS = 4_000_000  # in one sweep; a 128-beam sensor with two returns gives about half a million
INTENSITY_NAMES = ("intensity", "intensities", "i", "reflectivity", "reflectance", "remission", "signal")
FULL_SCALES = (1.0, 255.0, 4095.0, 65535.0)
SIZEABLE_CLOUD = 1000
_FIELD_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), start=1))


def check_size(count: int, limit: int = MAX_POINTS) -> None:
    if count > limit:
        raise InputError(f"the cloud has {count:,} points; the limit is {limit:,}")


def _wanted(names: list[str]) -> list[str]:
    """The fields that hold x, y, z and, if there is one, intensity."""
    spelling = {name.lower(): name for name in reversed(names)}
    if missing := [axis for axis in "xyz" if axis not in spelling]:
        raise InputError(f"the cloud has no {', '.join(missing)} field; its fields are: {', '.join(names) or 'none'}")
    return [spelling[axis] for axis in "xyz"] + [spelling[name] for name in INTENSITY_NAMES if name in spelling][:1]


def finite_rows(points: Array) -> Array:
    """Rows with finite coordinates; any other value that is not finite becomes zero."""
    if np.isfinite(points).all():
        return points
    return np.nan_to_num(points.compress(np.isfinite(points[:, :3]).all(axis=1), axis=0), posinf=0, neginf=0)


def points_from_records(records: Array) -> Array:
    """[n, 4] float32 from a structured array. Intensity stays on the driver's scale, and is zero where absent."""
    points = np.zeros((*records.shape, 4), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for column, name in enumerate(_wanted(list(records.dtype.names or ()))):
            points[..., column] = records[name]
    return finite_rows(points.reshape(-1, 4))


def points_from_message(cloud: Any) -> Array:
    """The same from a PointCloud2, as rclpy or rosbags gives it.

    sensor_msgs_py is not used here: it ignores row padding, and bags are read without ROS.
    """
    height, width, step = cloud.height, cloud.width, cloud.point_step
    check_size(height * width)
    if height * width == 0:
        return np.zeros((0, 4), np.float32)
    by_name = {field.name: field for field in cloud.fields}
    fields = [by_name[name] for name in _wanted(list(by_name))]
    formats = []
    for field in fields:
        if field.datatype not in _FIELD_TYPES:
            raise InputError(f"field {field.name} has the unknown datatype {field.datatype}")
        formats.append(np.dtype((">" if cloud.is_bigendian else "<") + _FIELD_TYPES[field.datatype]))
        if field.offset + formats[-1].itemsize > step:
            raise InputError(f"field {field.name} at offset {field.offset} does not fit in a point_step of {step}")
    row_step = max(cloud.row_step, width * step)  # some drivers leave it zero
    needed = (height - 1) * row_step + width * step
    if len(cloud.data) < needed:
        raise InputError(f"the cloud's data has {len(cloud.data):,} bytes, but its header needs {needed:,}")
    names, offsets = [field.name for field in fields], [field.offset for field in fields]
    layout = np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": step})
    return points_from_records(np.ndarray((height, width), layout, cloud.data, strides=(row_step, step)))


class IntensityScale:
    """Brings one sensor's intensity to 0..255, in place.

    Unless `full_scale` is given it is the smallest of FULL_SCALES that holds 99% of a cloud. It shrinks again only for
    a sizeable cloud that fits a smaller scale entirely: a stream near a boundary must not flicker, and one cloud of
    rubbish must not spoil the rest.
    """

    def __init__(self, full_scale: float = 0.0) -> None:
        self._given = full_scale > 0
        self.full_scale = full_scale if self._given else FULL_SCALES[0]

    def __call__(self, points: Array) -> Array:
        intensity = points[:, 3]
        if not self._given and len(points) and (brightest := intensity.max()) > 0:
            for scale in FULL_SCALES:
                if scale < self.full_scale:
                    fits = brightest <= scale and len(points) >= SIZEABLE_CLOUD
                else:
                    fits = np.count_nonzero(intensity > scale) <= 0.01 * len(points)
                if fits:
                    break
            self.full_scale = scale
        np.clip(intensity, 0, self.full_scale, out=intensity)
        intensity *= 255 / self.full_scale
        return points
