"""Points in, boxes with covariance out: the one path that the node, the CLI and the benchmark share."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mcglm_ros.calibration.calibration import Calibration
from mcglm_ros.calibration.evidence import Evidence, measure, on_host
from mcglm_ros.centerpoint.engine import Engine, Pass
from mcglm_ros.centerpoint.loading import BUNDLED_MODEL, load_model
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.centerpoint.shapes import EXACT, Shapes
from mcglm_ros.choices import DEFAULT_K, METHODS, choose
from mcglm_ros.data.point_files import as_points
from mcglm_ros.detections import Detections
from mcglm_ros.devices import choose_device, full_precision
from mcglm_ros.errors import InputError
from mcglm_ros.factor_file import Factors, load_factors
from mcglm_ros.geometry import Array, transform_points
from mcglm_ros.laplace.methods import Method, checked, make_method
from mcglm_ros.mounting import ground_error_m, to_model_frame
from mcglm_ros.replay import Replay
from mcglm_ros.stopwatch import Stopwatch

BUNDLED_FACTORS = BUNDLED_MODEL.with_name("factors.safetensors")
MAX_GROUND_ERROR_M = 0.8
NO_FACTORS = "no factor file, so the covariance is the default noise model alone; run `mcglm fit` for this model"


class Detector:
    """A CenterPoint with its factors. Use `load`, then call it on an array of points."""

    def __init__(
        self,
        model: CenterPoint,
        factors: Factors | None,
        method: str = "mcglm",
        k: int = DEFAULT_K,
        score_threshold: float | None = None,
        seed: int = 0,
    ) -> None:
        self.model, self.config, self.factors = model, model.config, factors
        self.engine, self.method, self.k = Engine(model), choose("method", method, METHODS), k
        self.score_threshold = self.config.score_threshold if score_threshold is None else score_threshold
        if not 0 <= self.score_threshold <= 1:
            raise InputError(f"score_threshold must be from 0 to 1, not {score_threshold}")
        self.calibration = factors.calibration if factors else Calibration()
        self.propagate: Method | None = (
            make_method(self.method, model, factors.posterior(), k, seed) if factors else None
        )
        self._layers = set(factors.layers if factors else ())
        loops_over_boxes = self.method == "exact" and factors is not None and factors.depth != "head"
        self.replay = (
            Replay(self.on_device, model.device) if model.device.type == "cuda" and not loops_over_boxes else None
        )

    @classmethod
    def load(
        cls,
        model: str | Path | None = None,
        factors: str | Path | None = None,
        *,
        config: str | Path | None = None,
        convention: str | None = None,
        device: str = "auto",
        method: str = "mcglm",
        k: int = DEFAULT_K,
        score_threshold: float | None = None,
    ) -> "Detector":
        """`model` is a checkpoint as its framework saved it. With neither it nor `factors`, the bundled ones serve."""
        network = load_model(model, config, convention).to(choose_device(device))
        factors = factors or (None if model else BUNDLED_FACTORS)
        if not factors:
            logging.getLogger(__name__).warning(NO_FACTORS)
        return cls(
            network, load_factors(Path(factors).expanduser(), network) if factors else None, method, k, score_threshold
        )

    def __call__(self, points: Array, mount: Array | None = None) -> Detections:
        """Boxes in the frame of `points`, which is [n, 3 to 5]: x, y, z, intensity 0..255, lag in seconds.

        `mount` is the 4x4 pose of the sensor on the vehicle (x forward, z up, origin on the ground). Without it the
        sensor is taken to be mounted as the model's was.
        """
        if mount is not None and (np.shape(mount) != (4, 4) or not np.isclose(np.linalg.det(mount), 1, atol=1e-3)):
            raise InputError("mount must be a 4x4 rigid pose")
        to_model = to_model_frame(mount, self.config)
        return self.in_model_frame(transform_points(to_model, as_points(np.asarray(points)))).moved(
            np.linalg.inv(to_model)
        )

    def in_model_frame(self, points: Array) -> Detections:
        """For finite float32 points [n, 5] that are already where `to_model_frame` puts them."""
        watch, detections = Stopwatch(), Detections.none()
        if self.replay:
            results = self.replay(points, self.score_threshold)
            watch.lap("graph")
        else:
            results = on_host(self.on_device(torch.from_numpy(points), self.score_threshold, EXACT, watch))
        if not results.get("occupied"):
            reason = "no point is in the model's range" if len(points) else "the cloud is empty"
            return replace(detections, warnings=(reason,))
        if (real := results["cells"] >= 0).any():
            evidence = Evidence.of(results, self.config)[real]
            epistemic = results["epistemic"][real] if self.propagate else np.zeros((len(evidence), 9, 9))
            detections = self.describe(evidence, checked(epistemic))
        watch.lap("covariance")
        return replace(detections, warnings=tuple(self._warnings(points, results)), stages_ms=watch.stages_ms)

    def _warnings(self, points: Array, results: dict[str, Array]) -> Iterator[str]:
        if 0 < (cap := self.config.max_cells) < results["occupied"]:
            yield f"{results['occupied'] - cap:.0f} cells past the model's cap of {cap}"
        for names in compress(self.config.tasks, results["capped"]):
            yield f"more {' and '.join(names)} boxes than the model's cap"
        if abs(error := ground_error_m(points, self.config)) > MAX_GROUND_ERROR_M:
            yield (
                f"the ground is {error:+.1f} m from where the mounting puts it; "
                f"check tf, base_height_m or sensor_height_m"
            )

    def forward(self, points: Array) -> Pass | None:
        """The detector alone."""
        return self.engine(torch.from_numpy(points), self.score_threshold, self._layers)

    @torch.no_grad()
    def on_device(
        self, points: Tensor, threshold: float | Tensor, shapes: Shapes, watch: Stopwatch | None = None
    ) -> dict[str, Tensor]:
        """All of a frame's work but the calibration."""
        if (seen := self.engine(points, threshold, self._layers, watch, shapes)) is None:
            return {}
        results = measure(seen, self.config) | {"cells": seen.joined("cells"), "occupied": seen.voxels.occupied}
        if self.propagate and len(results["cells"]):
            with full_precision():
                results["epistemic"] = self.propagate(seen)
        return results | {"capped": torch.stack([task.capped for task in seen.tasks])}

    def describe(self, evidence: Evidence, epistemic: Array) -> Detections:
        covariances = self.calibration.covariance(evidence, epistemic)
        probabilities = self.calibration.probability(evidence.scores)
        detections = Detections(evidence.names, evidence.scores, probabilities, evidence.boxes, covariances, epistemic)
        return detections[np.argsort(-evidence.scores, kind="stable")]

    def warm_up(self) -> None:
        """Runs the detector once, so that the first real cloud is not the slow one."""
        points = np.random.default_rng(0).uniform((-20, -20, -2, 0, 0), (20, 20, 0, 50, 0.4), (20_000, 5))
        self.in_model_frame(points.astype(np.float32))
