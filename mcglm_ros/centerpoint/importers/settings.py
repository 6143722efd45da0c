"""Looking things up in a framework's config, with errors that name the key."""

import math
from pathlib import Path
from typing import Any

import yaml

from mcglm_ros.errors import InputError

UNKNOWN = object()  # a value that only running the config would give
_REQUIRED = object()


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict) and not value.get("_delete_"):
            value = merged(base[key], value)
        result[key] = value
    return result


class Settings:
    def __init__(self, values: dict[str, Any], prefix: str = "") -> None:
        self.values, self.prefix = values, prefix

    def __call__(self, path: str, default: Any = _REQUIRED) -> Any:
        """The value at a dotted path. Lists come as tuples."""
        value: Any = self.values
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else value if value is UNKNOWN else None
        if value is UNKNOWN or (isinstance(value, list) and any(item is UNKNOWN for item in value)):
            raise InputError(
                f"the config computes {self.prefix}{path} by code, which is never run; write its value out"
            )
        if value is None and default is _REQUIRED:
            raise InputError(f"the config has no {self.prefix}{path}")
        return default if value is None else tuple(value) if isinstance(value, list) else value

    def section(self, *paths: str) -> "Settings":
        """The first of `paths` that exists."""
        path = next((path for path in paths if self(path, None) is not None), paths[0])
        return Settings(self(path), f"{self.prefix}{path}.")

    def require(self, path: str, *supported: Any, default: Any = _REQUIRED) -> Any:
        if (value := self(path, default)) not in supported:
            raise InputError(
                f"{self.prefix}{path} = {value} is not supported; only {' or '.join(map(str, supported))} is"
            )
        return value


def at_test_time(limit: Any) -> int:
    """Voxel caps come as one number, as (train, test) or as a dict of the two. A negative one is no cap."""
    return max(int(limit["test"] if isinstance(limit, dict) else limit[1] if isinstance(limit, tuple) else limit), 0)


def trained_sensor(dataset: str, features: tuple[str, ...], stated: Settings) -> tuple[dict[str, Any], float]:
    """The trained sensor's pose as model settings, and the full scale of its intensity.

    They follow from the data set, or from a section that the user adds to the config.
    """
    dataset = dataset.lower()
    if "waymo" in dataset:
        raise InputError("Waymo models are not supported: they need the sensor's elongation channel")
    known = (1.84, 90, 255) if "nusc" in dataset else (1.73, 0, 1) if "kitti" in dataset else None
    height, yaw, scale = known or (None, 0, 255 if "lag" in features or "intensity" not in features else None)
    if (scale := stated("intensity_scale", scale)) is None:
        raise InputError(
            f"the intensity scale of data set '{dataset}' is not known; "
            f"set {stated.prefix}intensity_scale in the config to 1 or 255"
        )
    return {
        "sensor_height_m": stated("sensor_height_m", height),
        "forward_yaw": math.radians(stated("forward_deg", yaw)),
    }, scale


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} holds no settings")
    return values
