"""Matched boxes whose errors are drawn from a known model."""

import numpy as np

from mcglm_ros.calibration.calibration import Calibration
from mcglm_ros.calibration.evidence import Evidence
from mcglm_ros.calibration.matched import Matched
from mcglm_ros.geometry import box_axes

CLASSES = ("car", "truck", "bus")


def synthetic(seed, count=4000, heavy=False, feature_gain=0.0):
    """Trucks are twice as wrong as the default says, and buses are rare. The epistemic part counts nine-fold."""
    rng = np.random.default_rng(seed)
    labels, scores = rng.choice(3, count, p=[0.6, 0.397, 0.003]), rng.uniform(0.1, 1, count)
    boxes = rng.uniform((-40, -40, -1, 3, 1.5, 1.4, -3, -5, -5), (40, 40, 0, 6, 2.5, 2, 3, 5, 5), (count, 9))
    features = rng.normal(size=(count, 4))
    evidence = Evidence(
        boxes,
        labels,
        np.array(CLASSES)[labels],
        scores,
        np.ones(count),
        np.full(count, 50.0),
        np.full(count, 0.45),
        features,
    )
    aleatoric = (
        Calibration().aleatoric_sigmas(evidence)
        * np.where(labels == 1, 2, 1)[:, None]
        * np.exp(feature_gain * features[:, :1])
    )
    aleatoric[:, 6] /= 4
    spread, axes = rng.uniform(0, 0.1, (count, 1)) * np.ones(9), box_axes(boxes)
    noise = rng.standard_t(3, (count, 9)) if heavy else rng.normal(size=(count, 9))
    sigmas = np.hypot(aleatoric, 3 * spread)
    truth = boxes + (axes @ (sigmas * noise)[..., None])[..., 0]
    truth[rng.random(count) < 0.2, 6] += np.pi
    truth[rng.random(count) > scores**0.5] = np.nan
    matched = Matched(
        evidence, truth, np.arange(count).astype(str), (np.arange(count) % 12).astype(str), np.arange(count)
    )
    return matched, spread[:, :, None] ** 2 * np.eye(9), sigmas
