"""What a user gains: a constant-velocity Kalman filter over the matched boxes of each object."""

from itertools import pairwise

import numpy as np

from mcglm_ros.calibration.residuals import squared_distances
from mcglm_ros.geometry import Array
from mcglm_ros.outcomes import Outcomes

STATE = [0, 1, 7, 8]  # x, y, vx, vy
ACCELERATION_DENSITIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # m^2/s^3; each covariance gets its best
MIN_TRACK = 3
UNUSED_VELOCITY = np.diag([0, 0, 1e3, 1e3])


def _filter(steps: list[Array], stamps: Array, measured: Array, noise: Array, density: float) -> tuple[Array, Array]:
    """Positions and their covariances after each update. steps[i] holds the i-th row of every track that has one."""
    positions, covariances = np.zeros((len(measured), 2)), np.zeros((len(measured), 2, 2))
    state, covariance = measured[steps[0], :, None], noise[steps[0]]
    for before, rows in pairwise(steps):
        dt = (stamps[rows] - stamps[before[: len(rows)]])[:, None, None]
        motion = np.eye(4) + dt * np.eye(4, k=2)
        process = density * np.kron(np.block([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]), np.eye(2))
        state, covariance = (
            motion @ state[: len(rows)],
            motion @ covariance[: len(rows)] @ motion.transpose(0, 2, 1) + process,
        )
        gain = covariance @ np.linalg.inv(covariance + noise[rows])
        state, covariance = state + gain @ (measured[rows, :, None] - state), covariance - gain @ covariance
        positions[rows], covariances[rows] = state[:, :2, 0], covariance[:, :2, :2]
    return positions, covariances


def track(outcomes: Outcomes, covariances: Array) -> dict[str, float] | None:
    """Root mean square position error and mean NEES (2 is consistent), from each track's second box on."""
    matched, hits = outcomes.matched, np.flatnonzero(outcomes.matched.hit)
    _, owner, lengths = np.unique(matched.instances[hits], return_inverse=True, return_counts=True)
    tracks = np.split(hits[np.argsort(owner, kind="stable")], lengths.cumsum()[:-1])
    tracks = sorted((rows for rows in tracks if len(rows) >= MIN_TRACK), key=len, reverse=True)
    if not tracks:
        return None
    steps = [np.array([rows[i] for rows in tracks if len(rows) > i]) for i in range(len(tracks[0]))]

    poses = np.stack([frame.to_world for frame in outcomes.frames])[matched.frames]
    stamps = np.array([frame.stamp for frame in outcomes.frames])[matched.frames]
    turn = np.kron(np.eye(2), poses[:, :2, :2])
    measured = (turn @ matched.evidence.boxes[:, STATE, None])[..., 0]
    measured[:, :2], truth = (
        (poses[:, :2, :3] @ b[:, :3, None])[..., 0] + poses[:, :2, 3] for b in (matched.evidence.boxes, matched.truth)
    )
    noise, scored = turn @ covariances[:, STATE][:, :, STATE] @ turn.transpose(0, 2, 1), np.concatenate(steps[1:])

    def run(density: float, with_velocity: bool) -> dict[str, float]:
        used = noise if with_velocity else noise + UNUSED_VELOCITY
        positions, spreads = _filter(steps, stamps, measured, used, density)
        errors = (positions - truth)[scored]
        nees = float(squared_distances(errors, spreads[scored]).mean())
        return {
            "position_error_m": float(np.sqrt((errors**2).sum(axis=1).mean())),
            "nees": nees,
            "acceleration_density": density,
            "uses_velocity": with_velocity,
        }

    unfiltered = float(np.sqrt(((measured[:, :2] - truth)[scored] ** 2).sum(axis=1).mean()))
    runs = (run(density, with_velocity) for density in ACCELERATION_DENSITIES for with_velocity in (True, False))
    best = min(runs, key=lambda result: result["position_error_m"])
    return best | {"unfiltered_error_m": unfiltered, "tracks": len(tracks)}
