"""The names that users choose between. This module imports nothing heavy, so that `mcglm --help` is quick."""

import math
from collections.abc import Collection
from typing import Any

from mcglm_ros.errors import InputError

METHODS = ("mcglm", "exact", "finite-difference", "sampling", "dropout")
DEPTHS = ("head", "neck", "backbone")
CONVENTIONS = ("mmdet3d-0.x", "mmdet3d-1.x")
RECALIBRATIONS = ("default", "temperature", "head", "head+temperature")
DEFAULT_K = 10
MAX_K = 4096
MAX_SWEEPS = 50


def choose(setting: str, value: str, choices: Collection[str]) -> str:
    """The choice that `value` spells, in any letter case and with _ for -."""
    for choice in choices:
        if choice.lower().replace("_", "-") == value.strip().lower().replace("_", "-"):
            return choice
    raise InputError(f"{setting} must be one of {', '.join(choices)}, not '{value}'")


def to_number(setting: str, value: object, kind: type, low: float, high: float) -> Any:
    """`kind` is int or float. 1, 1.0 and "1" are the same to both."""
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not (math.isfinite(number) and low <= number <= high) or (kind is int and not number.is_integer()):
        limits = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{setting} must be a {'whole ' if kind is int else ''}number {limits}, not '{value}'")
    return kind(number)
