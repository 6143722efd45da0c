"""Whether the stated probabilities come true."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtr

from mcglm_ros.calibration.calibration import LEVELS, Calibration
from mcglm_ros.calibration.isotonic import CONFIDENCES, coverage_curve
from mcglm_ros.calibration.matched import Matched
from mcglm_ros.calibration.residuals import box_errors, squared_distances, standardised
from mcglm_ros.geometry import Array

GROUPS = {"position": slice(0, 3), "size": slice(3, 6), "yaw": slice(6, 7), "velocity": slice(7, 9)}
RESAMPLES = 200
ECE_BINS = 10
MIN_CLASS_BOXES = 30


def interval(statistic: Callable[[Array], float], drives: Array) -> list[float]:
    """A 95% bootstrap interval that resamples whole drives; `statistic` takes row indices."""
    members = [np.flatnonzero(drives == drive) for drive in np.unique(drives)]
    if len(members) < 2:
        return [np.nan, np.nan]
    draws = np.random.default_rng(0).integers(len(members), size=(RESAMPLES, len(members)))
    values = np.array([statistic(np.concatenate([members[index] for index in draw])) for draw in draws])
    return (
        list(np.percentile(values[np.isfinite(values)], [2.5, 97.5])) if np.isfinite(values).any() else [np.nan, np.nan]
    )


def estimate(statistic: Callable[[Array], float], drives: Array) -> dict[str, Any]:
    return {"value": statistic(np.arange(len(drives))), "interval": interval(statistic, drives)}


def gaussian_nll(hits: Matched, covariances: Array, dimensions: int) -> Array:
    """Of each box's first `dimensions` values, in nats, with no allowance for outliers."""
    errors, block = (
        box_errors(hits.evidence.boxes, hits.truth)[:, :dimensions],
        covariances[:, :dimensions, :dimensions],
    )
    return np.asarray((squared_distances(errors, block) + np.linalg.slogdet(2 * np.pi * block)[1]) / 2)


def best_constant(hits: Matched, labels: Array) -> Array:
    """For each of `labels`, its class's maximum-likelihood covariance on these very boxes; pooled for a rare class."""
    errors = box_errors(hits.evidence.boxes, hits.truth)

    def second_moment(rows: Array) -> Array:
        moment = np.eye(9)
        moment[:7, :7] = rows[:, :7].T @ rows[:, :7] / len(rows)
        if len(moving := rows[np.isfinite(rows[:, 7]), 7:]):
            moment[7:, 7:] = moving.T @ moving / len(moving)
        return moment + 1e-6 * np.eye(9)

    own = [errors[hits.evidence.labels == label] for label in range(labels.max() + 1)]
    return np.stack([second_moment(rows if len(rows) >= MIN_CLASS_BOXES else errors) for rows in own])[labels]


def covariance_summary(hits: Matched, covariances: Array) -> dict[str, float]:
    radii = standardised(hits.evidence.boxes, hits.errors(), covariances)[1]
    return {
        "position_nll": float(gaussian_nll(hits, covariances, 2).mean()),
        "box_nll": float(gaussian_nll(hits, covariances, 7).mean()),
        "coverage_90": float((radii <= Calibration().ellipse_radius(0.9)).mean()),
    }


def reliability(hits: Matched, covariances: Array, maps: Calibration) -> dict[str, Any]:
    """Calibration curves and areas for the Gaussian, or through the isotonic maps if `maps` has them."""
    z, radii = standardised(hits.evidence.boxes, hits.errors(), covariances)
    isotonic = "error_quantiles" in maps.tensors
    cdf = (
        np.stack([np.interp(z[:, d], maps.error_quantile(d, LEVELS), LEVELS) for d in range(9)], axis=1)
        if isotonic
        else ndtr(z)
    )

    def curves(rows: Array, group: slice) -> Array:
        return np.stack([coverage_curve(column) for column in cdf[rows, group].T])

    def area(group: slice) -> dict[str, Any]:
        return estimate(lambda rows: float(np.abs(curves(rows, group) - CONFIDENCES).mean()), hits.drives)

    def mean(values: Array) -> dict[str, Any]:
        return estimate(lambda rows: float(values[rows].mean()), hits.drives)

    return {
        "curves": {name: curves(np.arange(len(z)), group).mean(axis=0) for name, group in GROUPS.items()}
        | {"ellipse": (radii[:, None] <= maps.ellipse_radius(CONFIDENCES)).mean(axis=0)},
        "miscalibration_area": {name: area(group) for name, group in GROUPS.items()},
        "ellipse_coverage": {str(level): mean(radii <= maps.ellipse_radius(level)) for level in (0.5, 0.9, 0.95)},
        "position_nll": mean(gaussian_nll(hits, covariances, 2)),
    }


def score_reliability(probabilities: Array, hit: Array, drives: Array) -> dict[str, Any]:
    bins = np.minimum((probabilities * ECE_BINS).astype(int), ECE_BINS - 1)

    def ece(rows: Array) -> float:
        return float(np.abs(np.bincount(bins[rows], probabilities[rows] - hit[rows])).sum() / len(rows))

    used = np.unique(bins)
    return {
        "ece": estimate(ece, drives),
        "stated": [probabilities[bins == b].mean() for b in used],
        "observed": [hit[bins == b].mean() for b in used],
    }


def binned(values: Array, by: Array, bins: int = 8) -> dict[str, list[float]]:
    """The root mean square of each column of `values` [n, 3] in bins of equal size along `by`."""
    groups = np.array_split(np.argsort(by), min(bins, len(by)))
    columns = np.array([np.sqrt((values[rows] ** 2).mean(axis=0)) for rows in groups]).T.tolist()
    return {"x": [float(np.median(by[rows])) for rows in groups], **dict(zip(("error", "sigma", "epistemic"), columns))}
