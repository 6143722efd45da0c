"""Bringing a sensor, however it is mounted, into the pose that a model was trained in."""

import math

import numpy as np

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import Array, pose_from_euler

# nuScenes' own sensors lean by up to 2.7 degrees, and its models were trained on them as they are.
TRAINED_ANGLE_TOLERANCE = math.radians(4)
TRAINED_HEIGHT_TOLERANCE_M = 0.03


def to_model_frame(mount: Array | None, config: ModelConfig) -> Array:
    """Sensor frame to the model's: level, above the same spot as the sensor, at the trained height and heading.

    `mount` is sensor to vehicle (x forward, z up, origin on the ground). A sensor that is already mounted like
    the trained one, or whose mounting is unknown, is left exactly as it is.
    """
    if mount is None or config.sensor_height_m is None:
        return np.eye(4)
    if config.sensor_height_m == 0:
        return pose_from_euler((0, 0, 0), yaw=config.forward_yaw) @ mount
    trained = pose_from_euler((mount[0, 3], mount[1, 3], config.sensor_height_m), yaw=-config.forward_yaw)
    transform = np.linalg.solve(trained, mount)
    aligned = (np.trace(transform[:3, :3]) - 1) / 2 > math.cos(TRAINED_ANGLE_TOLERANCE)
    return np.eye(4) if aligned and abs(transform[2, 3]) < TRAINED_HEIGHT_TOLERANCE_M else transform


def stated_mount(height_m: float, roll_deg: float, pitch_deg: float, yaw_deg: float) -> Array | None:
    """The mounting that the user typed. A height of zero means that they typed none."""
    if not height_m and (roll_deg or pitch_deg or yaw_deg):
        raise InputError("the sensor's angles are given, so sensor_height_m is needed too")
    return pose_from_euler((0, 0, height_m), *np.radians([roll_deg, pitch_deg, yaw_deg])) if height_m else None


def ground_error_m(points: Array, config: ModelConfig) -> float:
    """How far above its trained place the nearby ground is, in the model's frame; zero if too little shows."""
    sample = points[:: len(points) // 2000 + 1]
    z = sample[np.abs(np.hypot(sample[:, 0], sample[:, 1]) - 9) < 6, 2]
    if len(z) < 100 or config.sensor_height_m is None:
        return 0.0
    return float(np.percentile(z, 20)) + config.sensor_height_m
