"""The aleatoric part where there are no labels: a trained CenterPoint's errors by class, range, score and size.

Standard deviations are in the box's own axes: along, across, z, length, width, height, yaw, and velocity along and
across.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np

from mcglm_ros.geometry import Array

NOISE_MODEL = Path(__file__).parents[1] / "bundled" / "noise_model.json"

# The residuals behind the model have no velocities, so these are assumptions: at ten sweeps, about the velocity error
# published for CenterPoint; with no history, the spread of speeds in town.
VELOCITY_NOISE_M_S, VELOCITY_NOISE_SHARE, TRAINED_SPAN_S = 0.3, 0.1, 0.45
SPEED_SPREAD_M_S = {"pedestrian": 1.2, "barrier": 0.3, "traffic_cone": 0.3, "bicycle": 4.0}
VEHICLE_SPEED_SPREAD_M_S = 8.0


def noise_inputs(boxes: Array, scores: Array) -> Array:
    """log sigma is linear in these, plus an offset for the class."""
    ranges, diagonals = np.hypot(boxes[:, 0], boxes[:, 1]), np.hypot(boxes[:, 3], boxes[:, 4])
    return np.stack(
        [np.ones(len(boxes)), ranges.clip(0, 100) / 50, scores - 0.5, np.log(diagonals.clip(0.3, 20) / 3)], axis=1
    )


@cache
def _fitted() -> tuple[Array, dict[str, list[float]]]:
    model = json.loads(NOISE_MODEL.read_text())
    return np.array(model["weights"]), model["class_offsets"]


def speed_spread(names: Array) -> Array:
    return np.array([SPEED_SPREAD_M_S.get(name.lower(), VEHICLE_SPEED_SPREAD_M_S) for name in names.tolist()])


def default_sigmas(boxes: Array, names: Array, scores: Array, spans: Array) -> Array:
    """[n, 9]. A class that the model was not fitted on goes by its size alone."""
    weights, offsets = _fitted()
    by_class = np.array([offsets.get(name.lower(), [0.0] * 7) for name in names.tolist()]).reshape(-1, 7)
    measured = VELOCITY_NOISE_M_S + VELOCITY_NOISE_SHARE * np.hypot(boxes[:, 7], boxes[:, 8])
    velocity = np.minimum(measured * np.maximum(TRAINED_SPAN_S / np.maximum(spans, 1e-6), 1), speed_spread(names))
    return np.column_stack([np.exp(noise_inputs(boxes, scores) @ weights + by_class), velocity, velocity])
