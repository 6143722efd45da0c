"""One vehicle driving down one simulated street."""

import math
from functools import partial
from random import Random

import numpy as np

from mcglm_ros.data.frame import Frame, Labels
from mcglm_ros.geometry import Array, pose_from_euler
from mcglm_ros.simulation.lidar import Lidar
from mcglm_ros.simulation.street import Street
from mcglm_ros.sweeps import Sweep, merge_sweeps

LABEL_RANGE_M = 60.0


class Drive:
    """The sensor is mounted as nuScenes' is: x to the right, y forward."""

    def __init__(
        self,
        seed: str,
        duration_s: float,
        lidar: Lidar,
        height_m: float = 1.84,
        novel_shapes: bool = False,
        evenness: float = 0.0,
    ) -> None:
        rng = Random(seed)
        self.lidar, self.speed = lidar, 0.0 if rng.random() < 0.2 else rng.uniform(2, 13)
        self.mount = pose_from_euler((0.94, 0, height_m), rng.gauss(0, 0.008), rng.gauss(0, 0.008), -math.pi / 2)
        self.world = Street(rng, self.speed, duration_s, novel_shapes, evenness).build()
        self._noise = np.random.default_rng(rng.getrandbits(64))

    def ego_pose(self, time: float) -> Array:
        x = self.speed * time
        y, yaw = 0.3 * math.sin(x / 12), 0.3 / 12 * math.cos(x / 12)
        rear, front, left = self.world.terrain.height(np.array([x, x + 2.6, x]), np.array([y, y, y + 1]))
        return pose_from_euler((x, y, rear), left - rear, (rear - front) / 2.6, yaw)

    def pose(self, time: float) -> Array:
        return self.ego_pose(time) @ self.mount

    def sweep(self, time: float) -> tuple[Array, Labels]:
        """Rows of x, y, z, intensity and ring in the sensor's frame, and the objects in range in the world's."""
        pose = self.pose(time)
        rows, bodies = self.lidar.sweep(self.world, time, pose, self._noise)
        boxes, names = self.world.boxes(time), self.world.names
        counts = np.bincount(bodies + 1, minlength=len(names) + 1)[1:]
        near = np.hypot(*(boxes[:, :2] - pose[:2, 3]).T) < LABEL_RANGE_M
        return rows, Labels(boxes, names, counts, np.arange(len(names)))[near & (names != "")]

    def frame(self, times: list[float]) -> Frame:
        """The sweeps at these times, newest first, merged and labelled."""
        scans, pose = [self.sweep(time) for time in times], self.pose(times[0])
        points = merge_sweeps([Sweep(rows[:, :4], time, self.pose(time)) for (rows, _), time in zip(scans, times)])
        return Frame("simulated", times[0], points, self.mount, pose, partial(scans[0][1].moved, np.linalg.inv(pose)))
