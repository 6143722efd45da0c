"""How inputs are read."""

from dataclasses import dataclass

from mcglm_ros.geometry import Array


@dataclass(frozen=True)
class ReadOptions:
    sweeps: int = 10
    scenes: tuple[str, ...] = ()  # shell patterns for nuScenes scenes or logs
    exclude: tuple[str, ...] = ()
    topic: str = ""
    fixed_frame: str = ""
    base_frame: str = ""
    base_height_m: float = 0.0  # of the base frame above the ground
    intensity_scale: float = 0.0  # zero finds it from the data
    mount: Array | None = None  # overrides the input's own
