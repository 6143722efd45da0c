"""Running the detector over labelled frames, and matching what it finds to the labels."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from tqdm import tqdm

from mcglm_ros.calibration.evidence import Evidence, measure, on_host
from mcglm_ros.calibration.matched import Matched
from mcglm_ros.calibration.residuals import match
from mcglm_ros.data.frame import Frame, Labels
from mcglm_ros.devices import full_precision
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import Array, transform_points
from mcglm_ros.laplace.methods import Method, checked
from mcglm_ros.mounting import to_model_frame
from mcglm_ros.pipeline import Detector


@dataclass(frozen=True)
class FrameRecord:
    name: str
    stamp: float
    labels: Labels  # in the model's frame
    to_world: Array  # from the model's frame


@dataclass(frozen=True)
class Outcomes:
    matched: Matched
    frames: list[FrameRecord]
    epistemic: dict[str, Array]  # [n, 9, 9] by method
    times_ms: dict[str, float] = field(default_factory=dict)  # median a frame: "detection", and each method on top

    def rows_by_frame(self) -> list[Array]:
        return np.split(
            np.arange(len(self.matched)), np.searchsorted(self.matched.frames, np.arange(1, len(self.frames)))
        )


def _match(evidence: Evidence, labels: Labels, frame: Frame, number: int) -> Matched:
    labels, count = labels[labels.point_counts > 0], len(evidence)
    rows = match(
        evidence.boxes, np.char.lower(evidence.names), np.argsort(-evidence.scores), labels.boxes, labels.names
    )
    truth, instances = np.vstack([labels.boxes, np.full(9, np.nan)])[rows], np.append(labels.instances, "")[rows]
    return Matched(evidence, truth, instances, np.full(count, frame.drive), np.full(count, number))


@torch.no_grad()
def collect(
    detector: Detector, source: Iterable[Callable[[], Frame]], methods: dict[str, Method | None], title: str
) -> Outcomes:
    tables, frames = [], []
    epistemic: dict[str, list[Array]] = {name: [] for name in methods}
    times: dict[str, list[float]] = {name: [] for name in ("detection", *methods)}
    for number, load in enumerate(tqdm(source, title, unit="frame")):
        frame = load()
        if frame.labels is None or frame.pose is None:
            raise InputError(f"{frame.name} has no labels; labelled data in the nuScenes layout is needed here")
        to_model = to_model_frame(frame.mount, detector.config)
        labels = frame.labels().moved(to_model)
        frames.append(FrameRecord(frame.name, frame.stamp, labels, frame.pose @ np.linalg.inv(to_model)))
        points, start = transform_points(to_model, frame.points), time.perf_counter()
        seen = detector.forward(points)
        times["detection"].append(time.perf_counter() - start)
        if seen is not None and len(seen.joined("cells")):
            tables.append(
                _match(Evidence.of(on_host(measure(seen, detector.config)), detector.config), labels, frame, number)
            )
            for name, method in methods.items():
                start = time.perf_counter()
                with full_precision():
                    covariances = method(seen).cpu().numpy() if method else np.zeros((len(tables[-1]), 9, 9))
                epistemic[name].append(checked(covariances).astype(np.float32))
                times[name].append(time.perf_counter() - start)
    if not any(table.hit.any() for table in tables):
        raise InputError("no box matched a label; check the model, the mounting and the class names")
    medians = {name: 1e3 * float(np.median(values)) for name, values in times.items()}
    return Outcomes(
        Matched.joined(tables), frames, {name: np.concatenate(parts) for name, parts in epistemic.items()}, medians
    )
