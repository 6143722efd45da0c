"""Spinning LiDARs, and one sweep of a world."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcglm_ros.geometry import Array, transform_xyz
from mcglm_ros.simulation.parts import CUT_COUNTS, CUTS
from mcglm_ros.simulation.raycast import MAX_RANGE_M, cast_parts, cast_terrain
from mcglm_ros.simulation.world import World

# By beam count: lowest and highest elevation in degrees, and firings a turn. 32 is nuScenes' HDL-32E at 20 Hz.
BEAM_PATTERNS = {16: (-15.0, 15.0, 1800), 32: (-30.67, 10.67, 1084), 64: (-24.8, 2.0, 1800), 128: (-22.5, 22.5, 1024)}


@dataclass(frozen=True)
class Lidar:
    beams: int = 32
    range_noise_m: float = 0.015
    visibility_m: float = np.inf  # in fog

    @cached_property
    def elevations(self) -> Array:
        low, high, _ = BEAM_PATTERNS[self.beams]
        return np.radians(np.linspace(low, high, self.beams))

    def _rays(self, phase: float) -> Array:
        columns = BEAM_PATTERNS[self.beams][2]
        azimuth = (np.arange(columns)[:, None] + phase) * (2 * np.pi / columns)
        level = np.cos(self.elevations)
        return np.stack(
            np.broadcast_arrays(level * np.cos(azimuth), level * np.sin(azimuth), np.sin(self.elevations)), axis=-1
        )

    def resampled(self, points: Array, phase: float) -> Array:
        """Of a denser sensor's returns, the nearest to each ray. `phase` shifts the beams by a share of their pitch."""
        pitch, columns = self.elevations[1] - self.elevations[0], BEAM_PATTERNS[self.beams][2]
        beam = np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1])) / pitch + phase
        ray = beam.round() * 2 * columns + np.round(np.arctan2(points[:, 1], points[:, 0]) * columns / (2 * np.pi))
        order = np.argsort(np.abs(beam - beam.round()))
        return points[order[np.unique(ray[order], return_index=True)[1]]]

    def sweep(
        self, world: World, time: float, pose: Array, rng: np.random.Generator, ground: bool = True
    ) -> tuple[Array, Array]:
        """Rows [n, 5] of x, y, z, intensity and ring in the sensor's frame, and the body that each hit (-1: none)."""
        rays = self._rays(rng.uniform(-0.5, 0.5))
        hits = np.full(rays.shape, (MAX_RANGE_M, -1.0, -1.0))
        if ground:
            cast_terrain(hits, rays, pose, world.terrain.x_tables, world.terrain.y_tables, int(rng.integers(2**31)))
        cast_parts(
            hits, rays, self.elevations, *_placed_parts(world, time, pose), CUTS, CUT_COUNTS, int(rng.integers(2**31))
        )

        distance, intensity, body = hits.reshape(-1, 3).T
        if np.isfinite(self.visibility_m):
            extinction = 3 / self.visibility_m
            droplet = 1 + rng.exponential(4, len(distance))
            scattered = (droplet < distance) & (rng.random(len(distance)) < 2 * extinction)
            intensity = np.where(scattered, 3, intensity * np.exp(-2 * extinction * distance))
            distance, body = np.where(scattered, droplet, distance), np.where(scattered, -1, body)
        intensity = intensity * np.exp(0.3 * rng.standard_normal(len(distance), np.float32))
        (kept,) = np.nonzero(intensity > (distance / 36) ** 2)  # weak echoes fade with range
        rows = np.empty((len(kept), 5), np.float32)
        distance = distance[kept] + self.range_noise_m * rng.standard_normal(len(kept), np.float32)
        rows[:, :3] = rays.reshape(-1, 3).take(kept, axis=0) * distance[:, None]
        rows[:, 3], rows[:, 4] = intensity[kept].clip(0, 255).round(), kept % self.beams
        return rows, body[kept].astype(int)


def _placed_parts(world: World, time: float, pose: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Centres, axes, inverse axes, rows and owners of the parts within range, in the sensor's frame."""
    boxes = world.boxes(time)
    near = (np.hypot(*(boxes[:, :2] - pose[:2, 3]).T) < MAX_RANGE_M)[world.owners]
    parts, owners = world.parts[near], world.owners[near]
    boxes, zero, one = boxes[owners], np.zeros(len(parts)), np.ones(len(parts))
    cy, sy, cp, sp = np.cos(boxes[:, 6]), np.sin(boxes[:, 6]), np.cos(parts[:, 7]), np.sin(parts[:, 7])
    yaw = np.stack([cy, -sy, zero, sy, cy, zero, zero, zero, one], axis=1).reshape(-1, 3, 3)
    pitch = np.stack([cp, zero, sp, zero, one, zero, -sp, zero, cp], axis=1).reshape(-1, 3, 3)
    centres = boxes[:, :3] + (yaw @ parts[:, 1:4, None])[..., 0]
    centres[:, 2] -= boxes[:, 5] / 2
    rotations, sizes = pose[:3, :3].T @ yaw @ pitch, parts[:, None, 4:7]
    inverses = np.ascontiguousarray((rotations / sizes).transpose(0, 2, 1))
    return transform_xyz(np.linalg.inv(pose), centres), rotations * sizes, inverses, parts, owners
