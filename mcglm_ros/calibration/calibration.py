"""From the epistemic covariance and the evidence to the published covariance."""

import math
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np
from torch import Tensor

from mcglm_ros.calibration.evidence import Evidence
from mcglm_ros.calibration.noise import default_sigmas, speed_spread
from mcglm_ros.calibration.variance_head import head_sigmas
from mcglm_ros.geometry import Array, box_axes, in_box_axes

MAX_YAW_SIGMA = math.pi / math.sqrt(3)  # a heading that could be anything
MIN_SIGMA = 1e-3
LEVELS = np.linspace(0.005, 0.995, 199)


def well_conditioned(covariances: Array) -> Array:
    """Symmetric, and lifted just enough to be positive definite after rounding."""
    lifted = (covariances + covariances.transpose(0, 2, 1)) / 2
    diagonal = np.einsum("nii->ni", lifted)
    diagonal += 1e-6 * np.abs(diagonal) + 1e-12
    return lifted


def _rescaled(covariances: Array, scales: Array) -> Array:
    return covariances * scales[:, :, None] * scales[:, None, :]


@dataclass(frozen=True)
class Calibration:
    """Each part is optional, and with none this is the uncalibrated default. The tensors:

    head.*              the variance head
    temperatures        [classes, 2, 9] weights on the epistemic and the aleatoric variance, in the box's axes
    score_map           [2, knots] isotonic map from score to the probability of a true object
    error_quantiles     [9, LEVELS] isotonic map of each marginal CDF, as quantiles of error / sigma
    radius_quantiles    [LEVELS] the same for the Mahalanobis radius of the ground position
    """

    tensors: dict[str, Tensor] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)

    @property
    def state(self) -> str:
        return f"calibrated ({self.report['method']})" if self.report else "uncalibrated"

    def aleatoric_sigmas(self, evidence: Evidence) -> Array:
        """[n, 9] in the box's axes, before temperatures."""
        sigmas = default_sigmas(evidence.boxes, evidence.names, evidence.scores, evidence.spans)
        head = {name.removeprefix("head."): tensor for name, tensor in self.tensors.items() if name.startswith("head.")}
        return head_sigmas(head, evidence, len(self.report["classes"]), sigmas) if head else sigmas

    def covariance(self, evidence: Evidence, epistemic: Array, sigmas: Array | None = None) -> Array:
        """[n, 9, 9]. Both parts are scaled by diagonal matrices, which keeps correlations and definiteness."""
        axes, aleatoric = box_axes(evidence.boxes), (self.aleatoric_sigmas(evidence) if sigmas is None else sigmas) ** 2
        total = in_box_axes(evidence.boxes, epistemic)
        if "temperatures" in self.tensors:
            temperatures = self.tensors["temperatures"].double().numpy()[evidence.labels]
            total, aleatoric = _rescaled(total, np.sqrt(temperatures[:, 0])), aleatoric * temperatures[:, 1]
        blind = evidence.spans == 0  # no motion was seen, so there is no estimate to calibrate
        aleatoric[blind, 7:] = speed_spread(evidence.names[blind])[:, None] ** 2
        np.einsum("nii->ni", total)[:] += np.maximum(aleatoric, MIN_SIGMA**2)
        scales = np.ones((len(total), 9))
        scales[:, 6] = np.minimum(MAX_YAW_SIGMA / np.sqrt(total[:, 6, 6]), 1)
        return well_conditioned(axes @ _rescaled(total, scales) @ axes.transpose(0, 2, 1))

    def probability(self, scores: Array) -> Array:
        if "score_map" not in self.tensors:
            return scores
        knots, values = self.tensors["score_map"].double().numpy()
        return np.interp(scores, knots, values)

    def error_quantile(self, dimension: int, level: Array | float) -> Array:
        """The value of error / sigma, in the box's axes, that a share `level` of errors lie below."""
        if "error_quantiles" not in self.tensors:
            return np.vectorize(NormalDist().inv_cdf)(level)
        return np.asarray(np.interp(level, LEVELS, self.tensors["error_quantiles"][dimension].numpy()))

    def ellipse_radius(self, confidence: Array | float) -> Array:
        """The Mahalanobis radius of the ellipse that holds the true centre with that probability."""
        if "radius_quantiles" not in self.tensors:
            return np.asarray(np.sqrt(-2 * np.log1p(-confidence)))
        return np.asarray(np.interp(confidence, LEVELS, self.tensors["radius_quantiles"].numpy()))
