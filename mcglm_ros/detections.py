"""What the detector gives for one cloud."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mcglm_ros.calibration.calibration import well_conditioned
from mcglm_ros.geometry import Array, transform_boxes, transform_covariances

_COLUMNS = ("labels", "scores", "probabilities", "boxes", "covariances", "epistemic")


@dataclass(frozen=True)
class Detections:
    """A row for each box, best first. A box is x, y, z, length, width, height, yaw, vx, vy."""

    labels: Array  # [n] class names
    scores: Array  # [n] the detector's own
    probabilities: Array  # [n] of a true object within 2 m; the score itself until calibrated
    boxes: Array  # [n, 9]
    covariances: Array  # [n, 9, 9] calibrated(epistemic + aleatoric)
    epistemic: Array  # [n, 9, 9] the linearised Laplace covariance alone
    warnings: tuple[str, ...] = ()  # caps that this cloud ran into, and doubts about the mounting
    stages_ms: dict[str, float] = field(default_factory=dict)

    @classmethod
    def none(cls) -> "Detections":
        return cls(
            np.zeros(0, str), np.zeros(0), np.zeros(0), np.zeros((0, 9)), np.zeros((0, 9, 9)), np.zeros((0, 9, 9))
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Array) -> "Detections":
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    def moved(self, pose: Array) -> "Detections":
        """In another frame. Yaw and velocity are projected onto its xy plane."""
        if np.array_equal(pose, np.eye(4)):
            return self
        covariances, epistemic = (
            well_conditioned(transform_covariances(pose, self.boxes, c)) for c in (self.covariances, self.epistemic)
        )
        return replace(self, boxes=transform_boxes(pose, self.boxes), covariances=covariances, epistemic=epistemic)

    def to_json(self) -> list[dict[str, Any]]:
        keys = "label", "score", "probability", "box", "covariance", "epistemic"
        return [dict(zip(keys, row)) for row in zip(*(getattr(self, name).tolist() for name in _COLUMNS))]
