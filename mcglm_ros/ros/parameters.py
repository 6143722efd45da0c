"""The node's parameters: one definition for their types, ranges, descriptors and documentation."""

import difflib
from dataclasses import dataclass, field, fields, replace
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter

from mcglm_ros.choices import CONVENTIONS, DEFAULT_K, MAX_K, MAX_SWEEPS, METHODS, choose, to_number
from mcglm_ros.errors import InputError


def _parameter(
    default: Any,
    text: str,
    limits: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
    live: bool = False,
) -> Any:
    return field(default=default, metadata={"text": text, "limits": limits, "choices": choices, "live": live})


@dataclass(frozen=True)
class Settings:
    points_topic: str = _parameter("/LIDAR_TOP", "The PointCloud2 topic.")
    model: str = _parameter("", "A checkpoint or an Autoware bundle. Empty is the bundled model.")
    model_config: str = _parameter("", "The framework's config file, if the checkpoint holds none.")
    convention: str = _parameter(
        "", "The box convention, if an mmdetection3d checkpoint does not show it.", choices=CONVENTIONS
    )
    factors: str = _parameter("", "The file from `mcglm fit`. Empty is the bundled model's.")
    method: str = _parameter("mcglm", "How the epistemic covariance is computed.", choices=METHODS)
    k: int = _parameter(DEFAULT_K, "Perturbed passes.", (1, MAX_K))
    device: str = _parameter("auto", "auto, cpu, cuda or cuda:N.")
    threads: int = _parameter(0, "CPU threads for inference. 0 is one a core.", (0, 1024))
    sweeps: int = _parameter(0, "Sweeps to merge. 0 is as many as the model was trained with.", (0, MAX_SWEEPS))
    intensity_scale: float = _parameter(0.0, "The sensor's full intensity. 0 finds it from the data.", (0, 1e9))

    fixed_frame: str = _parameter("", "The frame that old sweeps are moved through. Empty tries odom, map and world.")
    base_frame: str = _parameter("", "The vehicle's frame: x forward, z up. Empty tries base_footprint and base_link.")
    base_height_m: float = _parameter(0.0, "The height of that frame above the ground.", (-10, 10))
    sensor_height_m: float = _parameter(
        0.0, "Above the ground. With the three angles it replaces tf for the mounting; 0 uses tf.", (0, 100)
    )
    sensor_roll_deg: float = _parameter(0.0, "The sensor's roll on the vehicle.", (-360, 360))
    sensor_pitch_deg: float = _parameter(0.0, "The sensor's pitch on the vehicle; positive is nose down.", (-360, 360))
    sensor_yaw_deg: float = _parameter(0.0, "The sensor's yaw on the vehicle; 0 is x forward.", (-360, 360))
    output_frame: str = _parameter("", "The frame to publish in. Empty is the cloud's own.")
    tf_wait_ms: float = _parameter(50.0, "How long to wait for the newest cloud's tf before extrapolating.", (0, 1000))

    score_threshold: float = _parameter(
        -1.0, "Boxes must score above this. Negative is the model's own.", (-1, 1), live=True
    )
    classes: str = _parameter("", "The classes to publish, as a list or with commas. Empty is all.", live=True)
    marker_confidence: float = _parameter(
        0.9, "The probability inside each ellipse and heading wedge.", (0.01, 0.99), live=True
    )
    marker_min_score: float = _parameter(0.3, "Boxes below this score get no markers.", (0, 1), live=True)
    marker_labels: bool = _parameter(True, "Whether to draw class and score.", live=True)
    marker_lifetime_s: float = _parameter(
        1.0, "Markers go after this long, or after twice the latency if that is longer.", (0.05, 60), live=True
    )
    deadline_ms: float = _parameter(100.0, "Diagnostics warns when the latency is above this.", (1, 600_000), live=True)
    silence_s: float = _parameter(
        2.0, "Diagnostics gives an error after this long with no cloud.", (0.1, 3600), live=True
    )


FIELDS = {setting.name: setting for setting in fields(Settings)}


def _checked(name: str, value: Any) -> Any:
    """A value as people type it, in the parameter's own type."""
    default, about = FIELDS[name].default, FIELDS[name].metadata
    if value is None:
        return default
    if isinstance(default, bool):
        return choose(name, str(value), ("true", "false", "1", "0")) in ("true", "1")
    if about["limits"]:
        return to_number(name, value, type(default), *about["limits"])
    if name == "classes" and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if not isinstance(value, str):
        raise InputError(f"{name} must be text, not {value!r}")
    if not value.strip():
        return default
    return choose(name, value, about["choices"]) if about["choices"] else value


def _descriptor(name: str) -> ParameterDescriptor:
    about = FIELDS[name].metadata
    descriptor = ParameterDescriptor(
        description=about["text"], read_only=not about["live"], dynamic_typing=about["live"]
    )
    descriptor.additional_constraints = ", ".join(about["choices"])
    if about["limits"] and isinstance(FIELDS[name].default, int):
        descriptor.integer_range = [IntegerRange(from_value=about["limits"][0], to_value=about["limits"][1], step=1)]
    elif about["limits"]:
        descriptor.floating_point_range = [
            FloatingPointRange(from_value=float(about["limits"][0]), to_value=float(about["limits"][1]))
        ]
    return descriptor


def changed(settings: Settings, parameters: list[Parameter]) -> Settings:
    return replace(settings, **{p.name: _checked(p.name, p.value) for p in parameters if p.name in FIELDS})


def declare(node: Node) -> Settings:
    """rclpy would refuse 1 for 1.0, so the overrides are converted before they are declared."""
    overrides = node._parameter_overrides
    for name in (
        overrides.keys() - FIELDS.keys()
    ):  # a file for several nodes holds other names too; only near misses are typos
        if close := difflib.get_close_matches(name.lower(), FIELDS, 1, cutoff=0.85):
            raise InputError(f"there is no parameter {name}; did you mean {close[0]}?")
    settings = changed(Settings(), list(overrides.values()))
    for name in FIELDS:
        node.declare_parameter(name, getattr(settings, name), _descriptor(name), ignore_override=True)
    return settings
