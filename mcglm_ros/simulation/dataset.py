"""`mcglm simulate`: simulated drives, written in the nuScenes v1.0 layout."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from mcglm_ros.data.frame import Labels
from mcglm_ros.data.nuscenes import CHANNEL, CLASS_OF_CATEGORY
from mcglm_ros.geometry import Array, pose_from_euler, quaternion_of
from mcglm_ros.simulation.drive import Drive
from mcglm_ros.simulation.lidar import Lidar
from mcglm_ros.storage import replacing, require_new

FIRST_STAMP_US = 1_600_000_000_000_000
KEYFRAME_RATE_HZ = 2
CATEGORY_OF_CLASS = {name: category for category, name in reversed(CLASS_OF_CATEGORY.items())}
TABLES = ("sensor", "category", "attribute", "visibility", "map", "log", "scene", "sample", "sample_data", "ego_pose")
TABLES += ("calibrated_sensor", "instance", "sample_annotation")  # type: ignore[assignment]
Row = dict[str, Any]


@dataclass(frozen=True)
class Simulation:
    drives: int
    duration_s: float
    seed: int = 0
    rate_hz: float = 20.0
    lidar: Lidar = Lidar()  # noqa: RUF009
    sensor_height_m: float = 1.84
    novel_shapes: bool = False

    @property
    def sweeps(self) -> int:
        return max(round(self.duration_s * self.rate_hz), 1)


def _token(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _placed(pose: Array) -> Row:
    return {"translation": pose[:3, 3].tolist(), "rotation": quaternion_of(pose).tolist()}


def _linked(rows: list[Row]) -> list[Row]:
    tokens = ["", *(row["token"] for row in rows), ""]
    return [row | {"prev": before, "next": after} for row, before, after in zip(rows, tokens, tokens[2:])]


def _annotations(labels: Labels, sample: str, scene: str) -> list[Row]:
    return [
        {
            "token": _token(sample, int(instance)),
            "sample_token": sample,
            "instance_token": _token(scene, int(instance)),
            "visibility_token": "4",
            "attribute_tokens": [],
            **_placed(pose_from_euler(box[:3], yaw=box[6])),
            "size": box[[4, 3, 5]].tolist(),
            "num_lidar_pts": int(count),
            "num_radar_pts": 0,
        }
        for box, count, instance in zip(labels.boxes, labels.point_counts, labels.instances)
    ]


def _write_drive(
    root: Path, simulation: Simulation, number: int, tables: dict[str, list[Row]], progress: "tqdm[Any]"
) -> None:
    name = f"sim-{simulation.seed}-{number:04d}"
    drive = Drive(name, simulation.duration_s, simulation.lidar, simulation.sensor_height_m, simulation.novel_shapes)
    scene, log, mount = (_token(name, table) for table in ("scene", "log", "mount"))
    start_us = FIRST_STAMP_US + number * round(1e6 * (simulation.duration_s + 10))
    # As in nuScenes, a keyframe comes after the sweeps that belong to it.
    period, count = max(round(simulation.rate_hz / KEYFRAME_RATE_HZ), 1), simulation.sweeps
    samples, scans, tracks = [], [], defaultdict(list)
    for index in range(count):
        time, keyframe = index / simulation.rate_hz, min(index // period * period + period, count) - 1
        stamp, sample, token = (
            start_us + round(1e6 * time),
            _token(name, "sample", keyframe),
            _token(name, "scan", index),
        )
        rows, labels = drive.sweep(time)
        filename = f"{'samples' if index == keyframe else 'sweeps'}/{CHANNEL}/{name}__{CHANNEL}__{stamp}.pcd.bin"
        rows.tofile(root / filename)
        tables["ego_pose"].append({"token": token, "timestamp": stamp, **_placed(drive.ego_pose(time))})
        links = {"token": token, "sample_token": sample, "ego_pose_token": token, "calibrated_sensor_token": mount}
        scans.append(
            links
            | {
                "timestamp": stamp,
                "fileformat": "pcd",
                "is_key_frame": index == keyframe,
                "height": 0,
                "width": 0,
                "filename": filename,
            }
        )
        if index == keyframe:
            samples.append({"token": sample, "timestamp": stamp, "scene_token": scene})
            for annotation, label in zip(_annotations(labels, sample, scene), labels.names):
                tracks[annotation["instance_token"], CATEGORY_OF_CLASS[label]].append(annotation)
        progress.update()

    for (instance, category), track in tracks.items():
        ends = {"first_annotation_token": track[0]["token"], "last_annotation_token": track[-1]["token"]}
        tables["instance"].append(
            {"token": instance, "category_token": _token(category), "nbr_annotations": len(track), **ends}
        )
        tables["sample_annotation"] += _linked(track)
    tables["sample"] += _linked(samples)
    tables["sample_data"] += _linked(scans)
    ends = {"first_sample_token": samples[0]["token"], "last_sample_token": samples[-1]["token"]}
    tables["scene"].append(
        {
            "token": scene,
            "log_token": log,
            "nbr_samples": len(samples),
            **ends,
            "name": name,
            "description": "simulated",
        }
    )
    tables["log"].append(
        {"token": log, "logfile": name, "vehicle": "simulated", "date_captured": "2020-09-13", "location": "simulated"}
    )
    tables["calibrated_sensor"].append(
        {"token": mount, "sensor_token": _token(CHANNEL), **_placed(drive.mount), "camera_intrinsic": []}
    )


def write_simulation(simulation: Simulation, path: Path) -> None:
    require_new(path)
    tables: dict[str, list[Row]] = {name: [] for name in TABLES}
    tables["sensor"] = [{"token": _token(CHANNEL), "channel": CHANNEL, "modality": "lidar"}]
    tables["category"] = [
        {"token": _token(name), "name": name, "description": ""} for name in CATEGORY_OF_CLASS.values()
    ]
    tables["visibility"] = [{"token": "4", "level": "v80-100", "description": "not simulated"}]
    with (
        replacing(path) as root,
        tqdm(desc="simulate", total=simulation.drives * simulation.sweeps, unit="sweep") as progress,
    ):
        for folder in (f"samples/{CHANNEL}", f"sweeps/{CHANNEL}", "maps", "v1.0-mini"):
            (root / folder).mkdir(parents=True)
        for number in range(simulation.drives):
            _write_drive(root, simulation, number, tables, progress)
        Image.fromarray(np.zeros((8, 8), np.uint8)).save(root / "maps/blank.png")  # the devkit insists on a map
        logs = [row["token"] for row in tables["log"]]
        tables["map"] = [
            {"token": _token("map"), "category": "semantic_prior", "filename": "maps/blank.png", "log_tokens": logs}
        ]
        for name, rows in tables.items():
            (root / "v1.0-mini" / f"{name}.json").write_text(json.dumps(rows))
