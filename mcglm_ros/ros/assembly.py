"""From received clouds and tf to the model's input, and to the frame that its boxes are published in."""

import time
from dataclasses import dataclass, field

import numpy as np
from std_msgs.msg import Header

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.data.transforms import BASE_FRAMES, FIXED_FRAMES, frame_name
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import Array, pose_from_euler
from mcglm_ros.mounting import stated_mount, to_model_frame
from mcglm_ros.ros.parameters import Settings
from mcglm_ros.ros.poses import Poses
from mcglm_ros.sweeps import Sweep, merge_sweeps, placeable


@dataclass
class Cloud:
    header: Header
    points: Array
    received: float  # time.perf_counter
    parse_ms: float
    placed: dict[str, Sweep] = field(default_factory=dict)  # by fixed frame, once tf has given its pose

    @property
    def stamp_ns(self) -> int:
        return int(self.header.stamp.sec * 10**9 + self.header.stamp.nanosec)


@dataclass(frozen=True)
class Assembled:
    points: Array  # in the model's frame
    sweeps: int
    header: Header  # of the output
    to_output: Array  # from the model's frame
    mounting: str
    warnings: list[str]


class Assembler:
    def __init__(self, poses: Poses, settings: Settings, config: ModelConfig) -> None:
        self.poses, self.settings, self.config = poses, settings, config
        self.sweeps = settings.sweeps or config.sweeps
        self._fixed = (frame_name(settings.fixed_frame),) if settings.fixed_frame else FIXED_FRAMES
        self._base = (frame_name(settings.base_frame),) if settings.base_frame else BASE_FRAMES
        self._stated = stated_mount(
            settings.sensor_height_m, settings.sensor_roll_deg, settings.sensor_pitch_deg, settings.sensor_yaw_deg
        )

    def _older(self, cloud: Cloud, fixed: str, frame: str) -> Sweep:
        if fixed not in cloud.placed:
            if (pose := self.poses.exact(fixed, frame, cloud.stamp_ns)) is None:
                return Sweep(cloud.points, cloud.stamp_ns / 1e9, self.poses.estimate(fixed, frame, cloud.stamp_ns, 0))
            cloud.placed[fixed] = Sweep(cloud.points, cloud.stamp_ns / 1e9, pose)
        return cloud.placed[fixed]

    def __call__(self, clouds: list[Cloud]) -> Assembled:
        """`clouds` are newest first, and share a frame."""
        newest, warnings = clouds[0], []
        frame, deadline = frame_name(newest.header.frame_id), time.monotonic() + self.settings.tf_wait_ms / 1e3

        def pose_in(target: str | None) -> Array | None:
            return self.poses.estimate(target, frame, newest.stamp_ns, deadline) if target else None

        fixed = self.poses.connected(self._fixed, frame) if self.sweeps > 1 else None
        sweeps = [Sweep(newest.points, newest.stamp_ns / 1e9, pose_in(fixed))]
        if fixed and sweeps[0].pose is not None:
            sweeps += [self._older(cloud, fixed, frame) for cloud in clouds[1:]]
        elif self.sweeps > 1 and (len(clouds) > 1 or not fixed):
            when = " at the cloud's stamp" if fixed else ""
            warnings.append(
                f"no tf from '{frame}' to {fixed or ' or '.join(self._fixed)}{when}: single sweeps, no velocity"
            )

        mount, mounting = self._stated, "parameters"
        if mount is None:
            base = self.poses.connected(self._base, frame)
            if (mount := pose_in(base)) is not None:
                mount, mounting = pose_from_euler((0, 0, self.settings.base_height_m)) @ mount, f"tf from {base}"
            elif self.settings.base_frame:
                raise InputError(f"no tf from '{frame}' to base_frame '{self.settings.base_frame}'")
            else:
                mounting = "unknown; taken to be the model's own"
        to_model = to_model_frame(mount, self.config)

        header, to_output = newest.header, np.linalg.inv(to_model)
        if (output := frame_name(self.settings.output_frame)) and output != frame:
            if (pose := pose_in(output)) is None:
                raise InputError(f"no tf from '{frame}' to output_frame '{output}'")
            header, to_output = Header(stamp=header.stamp, frame_id=output), pose @ to_output
        return Assembled(merge_sweeps(sweeps, to_model), len(placeable(sweeps)), header, to_output, mounting, warnings)
