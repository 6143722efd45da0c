"""Bringing a sensor, however it is mounted, into the pose that a model was trained in."""

import math

import numpy as np

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.geometry import Array, pose_from_euler

# nuScenes' own sensors lean by up to 2.7 degrees, and its models were trained on them as they are.
TRAINED_ANGLE_TOLERANCE = math.radians(4)
TRAINED_HEIGHT_TOLERANCE_M = 0.03


def to_model_frame(mount: Array | None, config: ModelConfig) -> Array:
    """Sensor frame to the model's: level, above the same spot as the sensor, at the trained height and heading.

    `mount` is sensor to vehicle (x forward, z up, origin on the ground). A sensor that is already mounted like
    the trained one, or whose mounting is unknown, is left exactly as it is.
    """
    if mount is None:
        return np.eye(4)
    trained = pose_from_euler((mount[0, 3], mount[1, 3], config.sensor_height_m), yaw=-config.forward_yaw)
    transform = np.linalg.solve(trained, mount)
    aligned = (np.trace(transform[:3, :3]) - 1) / 2 > math.cos(TRAINED_ANGLE_TOLERANCE)
    return np.eye(4) if aligned and abs(transform[2, 3]) < TRAINED_HEIGHT_TOLERANCE_M else transform
