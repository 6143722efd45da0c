"""The nuScenes submission format."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mcglm_ros.calibration.evidence import Table
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import Array, pose_from_quaternion
from mcglm_ros.storage import replacing

MAX_BOXES = 500  # a sample
MOVING_M_S = 0.2
# An object's attribute when it moves and when it does not. CenterPoint predicts none, so speed decides.
_ATTRIBUTES = {
    **dict.fromkeys(("car", "truck", "trailer", "construction_vehicle"), ("vehicle.moving", "vehicle.parked")),
    **dict.fromkeys(("bicycle", "motorcycle"), ("cycle.with_rider", "cycle.without_rider")),
    "bus": ("vehicle.moving", "vehicle.stopped"),
    "pedestrian": ("pedestrian.moving", "pedestrian.standing"),
}


@dataclass(frozen=True)
class WorldBoxes(Table):
    """One sample's boxes in the world frame."""

    boxes: Array
    names: Array
    scores: Array
    attributes: Array

    @classmethod
    def of(cls, boxes: Array, names: Array, scores: Array) -> "WorldBoxes":
        still = (np.hypot(boxes[:, 7], boxes[:, 8]) < MOVING_M_S).tolist()
        attributes = np.array([_ATTRIBUTES.get(name, ("", ""))[index] for name, index in zip(names, still)], str)
        return cls(boxes, names, scores, attributes)[np.argsort(-scores, kind="stable")[:MAX_BOXES]]


def write_results(results: dict[str, WorldBoxes], path: Path) -> None:
    entries = {
        sample: [
            {
                "sample_token": sample,
                "translation": box[:3].tolist(),
                "size": box[[4, 3, 5]].tolist(),
                "rotation": [np.cos(box[6] / 2), 0.0, 0.0, np.sin(box[6] / 2)],
                "velocity": box[7:].tolist(),
                "detection_name": name,
                "detection_score": score,
                "attribute_name": attribute,
            }
            for box, name, score, attribute in zip(found.boxes, found.names, found.scores, found.attributes)
        ]
        for sample, found in results.items()
    }
    meta = {"use_camera": False, "use_lidar": True, "use_radar": False, "use_map": False, "use_external": False}
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({"meta": meta, "results": entries}))


def read_results(path: Path) -> dict[str, WorldBoxes]:
    results = {}
    try:
        for sample, entries in json.loads(path.read_bytes())["results"].items():
            boxes = np.zeros((len(entries), 9))
            for box, entry in zip(boxes, entries):
                pose, (width, length, height) = (
                    pose_from_quaternion(entry["translation"], entry["rotation"]),
                    entry["size"],
                )
                box[:] = *pose[:3, 3], length, width, height, np.arctan2(pose[1, 0], pose[0, 0]), *entry["velocity"]
            columns = ("detection_name", str), ("detection_score", float), ("attribute_name", str)
            results[sample] = WorldBoxes(
                boxes, *(np.array([entry[key] for entry in entries], kind) for key, kind in columns)
            )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a nuScenes results file: {error!r}") from error
    return results
