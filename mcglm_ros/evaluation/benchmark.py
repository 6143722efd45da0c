"""`mcglm bench`: the time of each stage, and what the covariance costs."""

import resource
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcglm_ros.calibration.evidence import on_host
from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.engine import Engine
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.centerpoint.shapes import EXACT, Shapes
from mcglm_ros.centerpoint.voxels import voxelize
from mcglm_ros.errors import InputError
from mcglm_ros.evaluation.floors import floors
from mcglm_ros.geometry import Array
from mcglm_ros.pipeline import Detector
from mcglm_ros.replay import Replay

VOXEL_MODEL = ModelConfig(
    voxel_size=(0.1, 0.1, 0.2),
    max_points=10,
    max_cells=120_000,
    pillar_widths=(),
    sparse_widths=(16, 32, 64, 128, 128),
    block_widths=(128, 256),
    block_depths=(5, 5),
    block_strides=(1, 2),
    neck_widths=(256, 256),
    neck_scales=(1, 2),
)
ARCHITECTURES = {
    "pillar": ModelConfig(),
    "voxel-0.1": VOXEL_MODEL,
    "voxel-0.075": replace(VOXEL_MODEL, voxel_size=(0.075, 0.075, 0.2), point_range=(-54, -54, -5, 54, 54, 3)),
}


@torch.no_grad()
def seeded_model(config: ModelConfig, points: Array, seed: int = 0) -> CenterPoint:
    """Random weights, normalised on a cloud so that the maps are not flat. They cost what trained ones do."""
    torch.manual_seed(seed)
    model = CenterPoint(config)
    layers = [*model.trunk_layers().values(), model.shared]
    for layer in layers:
        layer.norm = torch.nn.BatchNorm2d(len(layer.bias), momentum=1.0)
    model.shared(model.trunk(model.canvas(voxelize(torch.from_numpy(points), config))))
    for layer in layers:
        layer.fold()
    return model.eval().requires_grad_(False)


@torch.no_grad()
def threshold_for(model: CenterPoint, points: Array, boxes: int) -> float:
    """The score threshold that leaves about that many boxes. It lies between two scores, so rounding moves none."""
    if (seen := Engine(model)(torch.from_numpy(points), 0.0)) is None:
        raise InputError("no point of the cloud is in the model's range")
    scores = seen.joined("scores").sort(descending=True).values
    return float(scores[boxes - 1 : boxes + 1].mean()) if len(scores) > boxes else 0.0


def percentiles(values: list[float]) -> dict[str, float]:
    return dict(zip(("p50", "p90", "p99"), np.percentile(values, [50, 90, 99]).round(1).tolist()))


def benchmark(detector: Detector, points: Array, repeats: int) -> dict[str, Any]:
    """Detection alone and with covariance take turns, so that both see the same machine."""
    times: dict[str, list[float]] = defaultdict(list)

    def find(points: Tensor, threshold: float | Tensor, shapes: Shapes) -> dict[str, Tensor]:
        seen = detector.engine(points, threshold, shapes=shapes)
        return {"boxes": seen.joined("boxes")} if seen else {}

    replay = detector.replay and Replay(find, detector.model.device)

    def detect_only(passes: int) -> float:
        start = time.perf_counter()
        for _ in range(passes):
            if replay:
                replay(points, detector.score_threshold)
            else:
                on_host(find(torch.from_numpy(points), detector.score_threshold, EXACT))
        return 1e3 * (time.perf_counter() - start)

    detect_only(1)
    detections = detector.in_model_frame(points)
    for _ in range(repeats):
        times["detection alone"].append(detect_only(1))
        start = time.perf_counter()
        detections = detector.in_model_frame(points)
        times["with covariance"].append(1e3 * (time.perf_counter() - start))
        for stage, value in detections.stages_ms.items():
            times[f"stage: {stage}"].append(value)
    times["eleven full passes"].append(detect_only(11))
    summary = {name: percentiles(values) for name, values in times.items()}
    total = summary["with covariance"]["p50"]
    return {
        "device": torch.cuda.get_device_name(detector.model.device) if detector.model.device.type == "cuda" else "cpu",
        "threads": torch.get_num_threads(),
        "method": detector.method,
        "k": detector.k,
        "points": len(points),
        "boxes": len(detections),
        "times_ms": summary,
        "cost_over_detection": total / summary["detection alone"]["p50"],
        "speed_over_eleven_passes": summary["eleven full passes"]["p50"] / total,
        "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "work": floors(detector, points),
    }
