"""Whether the uncertain boxes are the inaccurate ones."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from mcglm_ros.calibration.matched import Matched
from mcglm_ros.geometry import Array, footprint_overlap

ACCURATE_DISTANCE_M = 0.5
ACCURATE_IOU = 0.5
CERTAIN_SHARES = np.linspace(0.05, 0.95, 19)


def accurate_by(matched: Matched) -> dict[str, Array]:
    """Both criteria. A false detection is inaccurate."""
    a, b = matched.evidence.boxes[matched.hit], matched.truth[matched.hit]
    height = np.minimum(a[:, 2] + a[:, 5] / 2, b[:, 2] + b[:, 5] / 2) - np.maximum(
        a[:, 2] - a[:, 5] / 2, b[:, 2] - b[:, 5] / 2
    )
    shared = footprint_overlap(a, b) * height.clip(min=0)
    accurate = {"distance": np.zeros(len(matched), bool), "iou": np.zeros(len(matched), bool)}
    accurate["distance"][matched.hit] = np.hypot(*(a - b)[:, :2].T) <= ACCURATE_DISTANCE_M
    accurate["iou"][matched.hit] = shared / (a[:, 3:6].prod(axis=1) + b[:, 3:6].prod(axis=1) - shared) >= ACCURATE_IOU
    return accurate


def position_sigma(covariances: Array) -> Array:
    """The one number by which boxes are ranked: the root mean square ground error that they predict."""
    return np.sqrt(covariances[:, 0, 0] + covariances[:, 1, 1])


def auroc(uncertainty: Array, accurate: Array) -> float:
    """The chance that an inaccurate box is more uncertain than an accurate one."""
    bad, good = int((~accurate).sum()), int(accurate.sum())
    return (
        float((rankdata(uncertainty)[~accurate].sum() - bad * (bad + 1) / 2) / (bad * good)) if bad and good else np.nan
    )


def threshold_curves(uncertainty: Array, accurate: Array) -> dict[str, Any]:
    """P(A|C), P(U|I) and AvU, at thresholds that call each of CERTAIN_SHARES of the boxes certain."""
    thresholds = np.quantile(uncertainty, CERTAIN_SHARES)
    certain = uncertainty <= thresholds[:, None]
    good, bad = (certain & accurate).sum(axis=1), (~certain & ~accurate).sum(axis=1)
    curves = {
        "p_accurate_certain": good / certain.sum(axis=1),
        "p_uncertain_inaccurate": bad / max((~accurate).sum(), 1),
    }
    return {"certain_share": CERTAIN_SHARES, "thresholds": thresholds, **curves, "avu": (good + bad) / len(accurate)}


def ranking_summary(uncertainty: Array, matched: Matched, accurate: dict[str, Array]) -> dict[str, float]:
    """The paper's three figures are taken by IoU, at the median uncertainty."""
    curves, middle = threshold_curves(uncertainty, accurate["iou"]), len(CERTAIN_SHARES) // 2
    summary = {"auroc": auroc(uncertainty[matched.hit], accurate["distance"][matched.hit])}
    summary["auroc_with_false_boxes"] = auroc(uncertainty, accurate["distance"])
    return summary | {
        name: float(curves[name][middle]) for name in ("p_accurate_certain", "p_uncertain_inaccurate", "avu")
    }
