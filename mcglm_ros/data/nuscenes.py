"""Reading the nuScenes v1.0 layout: LIDAR_TOP sweeps, poses and labels."""

import gc
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcglm_ros.data.clouds import IntensityScale
from mcglm_ros.data.frame import Frame, Labels
from mcglm_ros.data.point_files import read_float_rows
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import Array, pose_from_quaternion, transform_xyz
from mcglm_ros.sweeps import MAX_LAG_S, Sweep, merge_sweeps

CHANNEL = "LIDAR_TOP"
CLASS_OF_CATEGORY = {
    "vehicle.car": "car",
    "vehicle.truck": "truck",
    "vehicle.construction": "construction_vehicle",
    "vehicle.bus.rigid": "bus",
    "vehicle.bus.bendy": "bus",
    "vehicle.trailer": "trailer",
    "movable_object.barrier": "barrier",
    "vehicle.motorcycle": "motorcycle",
    "vehicle.bicycle": "bicycle",
    "human.pedestrian.adult": "pedestrian",
    "human.pedestrian.child": "pedestrian",
    "human.pedestrian.construction_worker": "pedestrian",
    "human.pedestrian.police_officer": "pedestrian",
    "movable_object.trafficcone": "traffic_cone",
}
MAX_VELOCITY_GAP_S = 1.5  # the devkit's limit for differencing two annotations


class Scan(NamedTuple):
    stamp_us: int
    filename: str
    sample: str
    is_keyframe: bool
    calibration: str
    ego_pose: str


class Annotation(NamedTuple):
    sample: str
    instance: str
    centre: list[float]
    size_wlh: list[float]
    rotation: list[float]
    point_count: int
    previous: str
    following: str
    radar_count: int
    attributes: list[str]


_SCAN_COLUMNS = itemgetter(
    "timestamp", "filename", "sample_token", "is_key_frame", "calibrated_sensor_token", "ego_pose_token"
)
_ANNOTATION_COLUMNS = itemgetter(
    "sample_token",
    "instance_token",
    "translation",
    "size",
    "rotation",
    "num_lidar_pts",
    "prev",
    "next",
    "num_radar_pts",
    "attribute_tokens",
)


class Scene(NamedTuple):
    name: str
    log: str
    scans: list[Scan]


def table_folders(path: Path) -> list[Path]:
    """`path` is a data root, or one version's folder inside it."""
    return (
        [path] if (path / "sample_data.json").is_file() else sorted(f.parent for f in path.glob("*/sample_data.json"))
    )


class NuScenes:
    """`scenes` and `exclude` are shell patterns for the names of scenes or of their logs."""

    def __init__(
        self,
        path: Path,
        sweeps: int = 1,
        scenes: Sequence[str] = (),
        exclude: Sequence[str] = (),
        intensity_scale: float = 0.0,
    ) -> None:
        folders = table_folders(path)
        if len(folders) != 1:
            choices = ", ".join(map(str, folders))
            raise InputError(
                f"{path} holds several versions; give one of {choices}" if folders else f"{path} has no nuScenes tables"
            )
        self.tables, self.root, self.sweeps = folders[0], folders[0].resolve().parent, sweeps

        self._intensity_scale = intensity_scale
        lidars = {row["token"] for row in self._table("sensor") if row["channel"] == CHANNEL}
        self._mounts = {
            row["token"]: pose_from_quaternion(row["translation"], row["rotation"])
            for row in self._table("calibrated_sensor")
            if row["sensor_token"] in lidars
        }
        logs = {row["token"]: row["logfile"] for row in self._table("log")}
        every = {row["token"]: Scene(row["name"], logs[row["log_token"]], []) for row in self._table("scene")}
        self._samples = {row["token"]: (row["scene_token"], row["timestamp"]) for row in self._table("sample")}

        def lidar_scan(row: dict[str, Any]) -> Scan | None:
            return Scan(*_SCAN_COLUMNS(row)) if row["calibrated_sensor_token"] in self._mounts else None

        for scan in sorted(self._table("sample_data", lidar_scan)):
            every[self._samples[scan.sample][0]].scans.append(scan)

        def named(scene: Scene, patterns: Sequence[str]) -> bool:
            return any(fnmatchcase(name, pattern) for name in (scene.name, scene.log) for pattern in patterns)

        self.scenes = [s for s in every.values() if (not scenes or named(s, scenes)) and not named(s, exclude)]
        self.keyframes = [(s, index) for s in self.scenes for index, scan in enumerate(s.scans) if scan.is_keyframe]
        used = {scan.ego_pose for scene in self.scenes for scan in scene.scans}

        def used_pose(row: dict[str, Any]) -> tuple[str, list[float]] | None:
            return (row["token"], [*map(float, row["translation"] + row["rotation"])]) if row["token"] in used else None

        self._ego_poses = dict(self._table("ego_pose", used_pose, parse_float=str))

    def _table(
        self, name: str, keep: Callable[[dict[str, Any]], Any] | None = None, parse_float: type = float
    ) -> list[Any]:
        """`keep` shrinks or drops each row as it is parsed: trainval has millions of camera and radar rows."""
        path = self.tables / f"{name}.json"
        gc.disable()  # its passes over the growing table would take as long as the parsing
        try:
            rows = json.loads(path.read_text("utf-8-sig"), object_hook=keep, parse_float=parse_float)
            return [row for row in rows if row is not None]
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"cannot read the nuScenes table {path}: {error!r}") from error
        finally:
            gc.enable()

    def __len__(self) -> int:
        return len(self.keyframes)

    def __iter__(self) -> Iterator[Callable[[], Frame]]:
        return (partial(self.frame, scene, index, self.sweeps) for scene, index in self.keyframes)

    def mount(self, scan: Scan) -> Array:
        return self._mounts[scan.calibration]

    def ego_pose(self, scan: Scan) -> Array:
        values = self._ego_poses[scan.ego_pose]
        return pose_from_quaternion(values[:3], values[3:])

    def pose(self, scan: Scan) -> Array:
        return self.ego_pose(scan) @ self.mount(scan)

    def rows(self, scan: Scan) -> Array:
        """[n, 5] x, y, z, intensity, ring."""
        return read_float_rows(self.root / scan.filename, 5)

    def history(self, scene: Scene, index: int, sweeps: int) -> list[Scan]:
        """A scan and those before it that are recent enough to merge, newest first."""
        scans = scene.scans[max(index + 1 - sweeps, 0) : index + 1][::-1]
        return [scan for scan in scans if scans[0].stamp_us - scan.stamp_us <= MAX_LAG_S * 1e6]

    def frame(self, scene: Scene, index: int, sweeps: int) -> Frame:
        scans = self.history(scene, index, sweeps)
        points = merge_sweeps([Sweep(self.rows(s)[:, :4], s.stamp_us / 1e6, self.pose(s)) for s in scans])
        scan, points = scans[0], IntensityScale(self._intensity_scale)(points)
        return Frame(
            scan.sample,
            scan.stamp_us / 1e6,
            points,
            self.mount(scan),
            self.pose(scan),
            partial(self.labels, scan),
            scene.log,
        )

    @cached_property
    def _annotations(self) -> tuple[dict[str, Annotation], dict[str, list[Annotation]], dict[str, str]]:
        by_token = dict(self._table("sample_annotation", lambda r: (r["token"], Annotation(*_ANNOTATION_COLUMNS(r)))))
        by_sample = defaultdict(list)
        for annotation in by_token.values():
            by_sample[annotation.sample].append(annotation)
        classes = {row["token"]: CLASS_OF_CATEGORY.get(row["name"], row["name"]) for row in self._table("category")}
        return by_token, by_sample, {row["token"]: classes[row["category_token"]] for row in self._table("instance")}

    @cached_property
    def _attribute_names(self) -> dict[str, str]:
        return {row["token"]: row["name"] for row in self._table("attribute")}

    def attributes(self, scan: Scan) -> tuple[Array, Array]:
        """For each of `labels`, its attribute's name and its radar returns."""
        annotations = self._annotations[1][scan.sample]
        names = [self._attribute_names[a.attributes[0]] if a.attributes else "" for a in annotations]
        return np.array(names, str), np.array([a.radar_count for a in annotations], int)

    def labels(self, scan: Scan, world: bool = False) -> Labels:
        """A keyframe's labels in its sensor frame or the world's. Other categories keep their own names."""
        by_token, by_sample, class_of_instance = self._annotations
        annotations, to_sensor = by_sample[scan.sample], np.eye(4) if world else np.linalg.inv(self.pose(scan))
        boxes = np.full((len(annotations), 9), np.nan)
        for box, a in zip(boxes, annotations):
            pose = to_sensor @ pose_from_quaternion(a.centre, a.rotation)
            width, length, height = a.size_wlh
            box[:7] = *pose[:3, 3], length, width, height, np.arctan2(pose[1, 0], pose[0, 0])
            first, last = by_token.get(a.previous, a), by_token.get(a.following, a)
            elapsed = (self._samples[last.sample][1] - self._samples[first.sample][1]) / 1e6
            if 0 < elapsed <= MAX_VELOCITY_GAP_S * (bool(a.previous) + bool(a.following)):
                start, end = transform_xyz(to_sensor, np.array([first.centre, last.centre], float))
                box[7:] = (end - start)[:2] / elapsed
        names = np.array([class_of_instance[a.instance] for a in annotations], str)
        counts = np.array([a.point_count for a in annotations], int)
        return Labels(boxes, names, counts, np.array([a.instance for a in annotations], str))
