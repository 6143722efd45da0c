"""Point files: nuScenes .pcd.bin, KITTI .bin, .pcd and .npy. Each is a frame of its own."""

import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from mcglm_ros.data.clouds import MAX_POINTS, IntensityScale, check_size, finite_rows, points_from_records
from mcglm_ros.data.frame import Frame
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import Array

SUFFIXES = (".bin", ".pcd", ".npy")
MAX_MERGED_POINTS = 5 * MAX_POINTS


def read_float_rows(path: Path, columns: int) -> Array:
    size = path.stat().st_size
    if size % (4 * columns):
        raise InputError(f"{path} has {size:,} bytes, which is not a whole number of {columns}-float points")
    check_size(size // (4 * columns))
    return finite_rows(np.fromfile(path, "<f4").reshape(-1, columns))


def _is_ring(column: Array) -> bool:
    return bool(len(column) and column.min() >= 0 and column.max() >= 3 and (column == column.round()).all())


def _read_bin(path: Path) -> Array:
    if path.name.lower().endswith(".pcd.bin"):
        return read_float_rows(path, 5)[:, :4]
    if path.stat().st_size % 20 == 0 and _is_ring(read_float_rows(path, 5)[:, 4]):
        raise InputError("it holds five floats a point, as nuScenes does; name it *.pcd.bin (*.bin has KITTI's four)")
    return read_float_rows(path, 4)


def _read_pcd(path: Path) -> Array:
    from pypcd4 import PointCloud

    data = path.read_bytes()
    if not (kind := re.search(rb"(?m)^DATA\s+(\w+)", data[:4096])):
        raise InputError("not a readable PCD file: it has no DATA line")
    if kind[1] == b"ascii":  # the library takes single spaces only, and PCL any white space
        data = b"\n".join(b" ".join(line.split()) for line in data.splitlines() if line.strip())
    try:
        cloud = PointCloud.from_fileobj(io.BufferedReader(io.BytesIO(data)))
    except Exception as error:  # the library has no exception type of its own
        raise InputError(f"not a readable PCD file: {' '.join(str(error).split())}") from error
    records = np.atleast_1d(cloud.pc_data)
    check_size(len(records))
    if len(records) != cloud.points:
        raise InputError(f"it holds {len(records):,} points, but its header says {cloud.points:,}")
    return points_from_records(records)


def _read_npy(path: Path) -> Array:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"not a readable array of numbers: {error}") from error
    if array.dtype.names:
        check_size(array.size)
        return points_from_records(array)
    return as_points(array)


def as_points(array: Array) -> Array:
    """A float32 copy [n, 5] of x, y, z and, where given, intensity and time lag."""
    if array.ndim != 2 or not 3 <= array.shape[1] <= 5 or array.dtype.kind not in "fiu":
        raise InputError(
            f"points must be numbers in 3 to 5 columns (x, y, z, intensity, lag), not {array.dtype} {array.shape}"
        )
    check_size(len(array), MAX_MERGED_POINTS)
    points = np.zeros((len(array), 5), np.float32)
    with np.errstate(over="ignore"):
        points[:, : array.shape[1]] = array
    points = finite_rows(points)
    lag = points[:, 4]
    if len(lag) and (lag.min() < 0 or lag.max() > 10 or _is_ring(lag)):
        raise InputError(
            f"the fifth column ({lag.min():g} to {lag.max():g}) is not a "
            f"time lag in seconds; if it is a ring or a stamp, leave it out"
        )
    return points


class PointFile:
    def __init__(self, path: Path, intensity_scale: float = 0.0) -> None:
        self.path, self.intensity_scale = path, intensity_scale

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Callable[[], Frame]]:
        yield self.frame

    def frame(self) -> Frame:
        read = {".bin": _read_bin, ".pcd": _read_pcd, ".npy": _read_npy}[self.path.suffix.lower()]
        try:
            points = IntensityScale(self.intensity_scale)(as_points(read(self.path)))
        except InputError as error:
            raise InputError(f"{self.path}: {str(error).removeprefix(f'{self.path} ')}") from error
        return Frame(str(self.path), 0.0, points, drive=str(self.path))
