"""Isotonic recalibration of scores and of error distributions."""

import numpy as np

from mcglm_ros.calibration.calibration import LEVELS
from mcglm_ros.geometry import Array

SCORE_BINS = 60
MIN_BIN = 25
CONFIDENCES = np.linspace(0.01, 0.99, 50)


def fit_score_map(scores: Array, hit: Array) -> Array:
    """[2, knots]: pool-adjacent-violators over bins of equal size. No bin is ever quite 0 or 1."""
    pools: list[Array] = []  # sum of scores, hits, count
    for rows in np.array_split(np.argsort(scores), int(np.clip(len(scores) // MIN_BIN, 1, SCORE_BINS))):
        pools.append(np.array([scores[rows].sum(), hit[rows].sum(), len(rows)], float))
        while len(pools) > 1 and pools[-2][1] / pools[-2][2] >= pools[-1][1] / pools[-1][2]:
            pools[-2:] = [pools[-2] + pools[-1]]
    total, hits, count = np.array(pools).T
    return np.stack([np.r_[0, total / count], np.r_[0, np.maximum.accumulate((hits + 0.5) / (count + 1))]])


def fit_quantiles(values: Array) -> Array:
    """The isotonic regression of the empirical CDF on the predicted one passes through the sorted values."""
    return np.quantile(values[np.isfinite(values)], LEVELS)


def coverage_curve(cdf_values: Array, centred: bool = True) -> Array:
    """How often the truth lies in the predicted region of each of CONFIDENCES, from its predicted CDF values."""
    needed = np.sort(np.abs(2 * cdf_values - 1) if centred else cdf_values)
    needed = needed[np.isfinite(needed)]
    return (
        np.searchsorted(needed, CONFIDENCES, side="right") / len(needed)
        if len(needed)
        else np.full(len(CONFIDENCES), np.nan)
    )


def miscalibration_area(cdf_values: Array, centred: bool = True) -> float:
    return float(np.abs(coverage_curve(cdf_values, centred) - CONFIDENCES).mean())
