"""CenterPoint with a calibrated covariance on every box."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mcglm_ros.errors import InputError

if TYPE_CHECKING:
    from mcglm_ros.detections import Detections
    from mcglm_ros.pipeline import Detector
    from mcglm_ros.sweeps import Sweep, merge_sweeps

__all__ = ["Detections", "Detector", "InputError", "Sweep", "merge_sweeps"]
_HOMES = {"Detections": "detections", "Detector": "pipeline", "Sweep": "sweeps", "merge_sweeps": "sweeps"}


def __getattr__(name: str) -> Any:
    """PyTorch takes a second to import, and several commands do without it."""
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
