"""The paper's ablations: k, step size, Fisher depth and data fraction."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from mcglm_ros.choices import DEPTHS
from mcglm_ros.data.frame import Frame, Source
from mcglm_ros.evaluation.ranking import accurate_by, position_sigma, ranking_summary
from mcglm_ros.factor_file import Factors
from mcglm_ros.fitting import FitSettings, fit_factors
from mcglm_ros.laplace.methods import Method, make_method
from mcglm_ros.outcomes import collect
from mcglm_ros.pipeline import Detector

KS = (2, 5, 10, 20, 50)
STEPS = (1e-7, 1e-5, 1e-3, 1e-1)
FRACTIONS = (0.05, 0.25, 1.0)


def ablations(
    detector: Detector, factors: Factors, frames: Sequence[Callable[[], Frame]], fit_data: Source | None
) -> dict[str, Any]:
    """Every row is the epistemic part alone. Depth and fraction need `fit_data` to fit again on."""
    model, k = detector.model, max(detector.k, 2)
    head = {name: layer for name, layer in factors.posterior().items() if name not in model.trunk_layers()}
    tables: dict[str, dict[str, Method]] = {
        "reference": {"exact": make_method("exact", model, head, k)},
        "k": {
            f"{name}, k = {n}": make_method(name, model, head, n) for name in ("mcglm", "finite-difference") for n in KS
        },
        "step": {
            f"{step:g}, {str(dtype).removeprefix('torch.')}": make_method(
                "finite-difference", model, head, k, step=step, dtype=dtype
            )
            for dtype in (torch.float32, torch.float64)
            for step in STEPS
        },
    }
    deepest = factors
    if fit_data is not None:
        tables["depth"], tables["fraction"] = {}, {}
        for depth in DEPTHS:
            deepest = fit_factors(model, fit_data, FitSettings(depth), factors.prior_precision)
            tables["depth"][depth] = make_method("mcglm", model, deepest.posterior(), k)
        for fraction in FRACTIONS:
            for title, size in (("scaled to the whole", None), ("on its own", max(round(fraction * len(fit_data)), 1))):
                fitted = fit_factors(model, fit_data, FitSettings(fraction=fraction), factors.prior_precision, size)
                tables["fraction"][f"{fraction:.0%}, {title}"] = make_method("exact", model, fitted.posterior(), k)

    recording = Detector(model, deepest, score_threshold=detector.score_threshold)
    outcomes = collect(
        recording, frames, {name: method for table in tables.values() for name, method in table.items()}, "ablations"
    )
    accurate, exact = accurate_by(outcomes.matched), np.einsum("nii->ni", outcomes.epistemic["exact"])

    def row(name: str) -> dict[str, float]:
        covariances = outcomes.epistemic[name]
        sigma, error = position_sigma(covariances), np.abs(np.sqrt(np.einsum("nii->ni", covariances) / exact) - 1)
        figures = {
            "sigma_error": float(np.median(error)),
            "median_sigma_m": float(np.median(sigma)),
            "time_ms": outcomes.times_ms[name],
        }
        return figures | ranking_summary(sigma, outcomes.matched, accurate)

    return {
        "frames": len(frames),
        "tables": {title: {name: row(name) for name in table} for title, table in tables.items()},
    }
