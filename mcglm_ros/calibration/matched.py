"""Boxes beside the labels that they matched."""

from dataclasses import dataclass

import numpy as np

from mcglm_ros.calibration.evidence import Evidence, Table
from mcglm_ros.calibration.residuals import errors_in_box_axes
from mcglm_ros.geometry import Array


@dataclass(frozen=True)
class Matched(Table):
    evidence: Evidence
    truth: Array  # [n, 9]; NaN for a false detection, and for a velocity that is not labelled
    instances: Array  # [n] the labelled object; empty for a false detection
    drives: Array  # [n]
    frames: Array  # [n] ascending

    @property
    def hit(self) -> Array:
        return np.asarray(np.isfinite(self.truth[:, 0]))

    def errors(self) -> Array:
        """[n, 9] in the box's axes. NaN also stands where the detector had no history to take a velocity from."""
        errors = errors_in_box_axes(self.evidence.boxes, self.truth)
        errors[self.evidence.spans == 0, 7:] = np.nan
        return errors
