"""`mcglm bag`: nuScenes scenes as a rosbag2 in MCAP."""

from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from tqdm import tqdm

from mcglm_ros.data.frame import Labels
from mcglm_ros.data.nuscenes import CHANNEL, NuScenes
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import Array, pose_from_euler, quaternion_of
from mcglm_ros.storage import replacing, require_new

SCENE_GAP_US = 2_000_000  # longer than any sweep history, so that scenes are never merged
METADATA_VERSION = 8  # Humble cannot read version 9
TOPICS = {
    f"/{CHANNEL}": "sensor_msgs/msg/PointCloud2",
    "/tf": "tf2_msgs/msg/TFMessage",
    "/tf_static": "tf2_msgs/msg/TFMessage",
    "/ground_truth": "visualization_msgs/msg/MarkerArray",
}


class _Messages:
    def __init__(self) -> None:
        self.store = get_typestore(Stores.ROS2_HUMBLE)
        self._types: dict[str, Any] = {
            name.rsplit("/", 1)[1]: kind for name, kind in self.store.types.items() if not name.startswith("std_msgs")
        }
        self._types |= {name: self.store.types[f"std_msgs/msg/{name}"] for name in ("Header", "ColorRGBA")}
        self._types |= {name: self.store.types[f"builtin_interfaces/msg/{name}"] for name in ("Time", "Duration")}

    def make(self, name: str, *values: Any, **fields: Any) -> Any:
        return self._types[name](*values, **fields)

    def header(self, stamp_ns: int, frame: str) -> Any:
        return self.make("Header", self.make("Time", *divmod(stamp_ns, 10**9)), frame)

    def quaternion(self, pose: Array) -> Any:
        return self.make("Quaternion", *np.roll(quaternion_of(pose), -1))

    def tf(self, stamp_ns: int, parent: str, child: str, pose: Array) -> Any:
        transform = self.make("Transform", self.make("Vector3", *pose[:3, 3]), self.quaternion(pose))
        return self.make("TFMessage", [self.make("TransformStamped", self.header(stamp_ns, parent), child, transform)])

    def cloud(self, stamp_ns: int, rows: Array) -> Any:
        fields = [
            self.make("PointField", name, 4 * i, 7, 1) for i, name in enumerate(("x", "y", "z", "intensity", "ring"))
        ]
        data = rows.view(np.uint8).ravel()
        return self.make(
            "PointCloud2", self.header(stamp_ns, CHANNEL), 1, len(rows), fields, False, 20, len(data), data, True
        )

    def markers(self, stamp_ns: int, labels: Labels) -> Any:
        header, empty = self.header(stamp_ns, "map"), np.zeros(0, np.uint8)
        unused = {
            "points": [],
            "colors": [],
            "texture_resource": "",
            "uv_coordinates": [],
            "text": "",
            "mesh_resource": "",
        }
        unused |= {
            "texture": self.make("CompressedImage", header, "", empty),
            "mesh_file": self.make("MeshFile", "", empty),
        }

        def marker(name: str, number: int, action: int, box: Array) -> Any:
            return self.make(
                "Marker",
                header=header,
                ns=name,
                id=number,
                type=self._types["Marker"].CUBE,
                action=action,
                pose=self.make(
                    "Pose", self.make("Point", *box[:3]), self.quaternion(pose_from_euler(box[:3], yaw=box[6]))
                ),
                scale=self.make("Vector3", *box[3:6]),
                color=self.make("ColorRGBA", 1.0, 1.0, 1.0, 0.2),
                lifetime=self.make("Duration", 1, 0),
                frame_locked=False,
                mesh_use_embedded_materials=False,
                **unused,
            )

        kind = self._types["Marker"]
        boxes = [marker(str(name), i, kind.ADD, box) for i, (name, box) in enumerate(zip(labels.names, labels.boxes))]
        return self.make("MarkerArray", [marker("", 0, kind.DELETEALL, np.ones(9)), *boxes])


def _qos(latched: bool) -> Qos:
    durability, unset = QosDurability.TRANSIENT_LOCAL if latched else QosDurability.VOLATILE, QosTime(0, 0)
    return Qos(
        QosHistory.KEEP_LAST,
        10,
        QosReliability.RELIABLE,
        durability,
        unset,
        unset,
        QosLiveliness.AUTOMATIC,
        unset,
        False,
    )


def write_bag(data: NuScenes, path: Path) -> int:
    """Returns the number of sweeps. Scenes may be months apart, so each after the first is shifted to follow on."""
    require_new(path)
    scenes = sorted((scene for scene in data.scenes if scene.scans), key=lambda scene: scene.scans[0].stamp_us)
    if not (total := sum(len(scene.scans) for scene in scenes)):
        raise InputError(f"{data.root} has no {CHANNEL} sweeps in the chosen scenes")
    messages, start_us = _Messages(), scenes[0].scans[0].stamp_us
    with (
        replacing(path) as scratch,
        Writer(scratch, version=METADATA_VERSION, storage_plugin=StoragePlugin.MCAP) as writer,  # type: ignore[arg-type]
        tqdm(desc="bag", total=total, unit="sweep") as progress,
    ):
        connections = {
            topic: writer.add_connection(
                topic, kind, typestore=messages.store, offered_qos_profiles=[_qos(topic == "/tf_static")]
            )
            for topic, kind in TOPICS.items()
        }

        def write(topic: str, stamp_ns: int, message: Any) -> None:
            writer.write(connections[topic], stamp_ns, messages.store.serialize_cdr(message, TOPICS[topic]))

        for scene in scenes:
            shift_us = start_us - scene.scans[0].stamp_us
            write(
                "/tf_static",
                1000 * start_us,
                messages.tf(1000 * start_us, "base_link", CHANNEL, data.mount(scene.scans[0])),
            )
            for scan in scene.scans:
                stamp = 1000 * (scan.stamp_us + shift_us)
                write("/tf", stamp, messages.tf(stamp, "map", "base_link", data.ego_pose(scan)))
                write(f"/{CHANNEL}", stamp, messages.cloud(stamp, data.rows(scan)))
                if scan.is_keyframe:
                    write("/ground_truth", stamp, messages.markers(stamp, data.labels(scan, world=True)))
                progress.update()
            start_us = scene.scans[-1].stamp_us + shift_us + SCENE_GAP_US
    return total
