"""Spinning LiDARs, and one sweep of a world."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcglm_ros.geometry import Array, transform_xyz
from mcglm_ros.simulation.parts import CUT_COUNTS, CUTS
from mcglm_ros.simulation.raycast import MAX_RANGE_M, cast_parts, cast_terrain
from mcglm_ros.simulation.world import World

# By beam count: lowest and highest elevation in degrees, and firings a turn. 32 is nuScenes' HDL-32E at 20 Hz.
BEAM_PATTERNS = {16: (-15.0, 15.0, 1800), 32: (-30.67, 10.67, 1084), 64: (-24.8, 2.0, 1800), 128: (-22.5, 22.5, 1024)}


def elevation(points: Array) -> Array:
    return np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1]))


@dataclass(frozen=True)
class Lidar:
    beams: int = 32
    range_noise_m: float = 0.015
    visibility_m: float = np.inf  # in fog
    pattern: tuple[float, float, int] | None = None  # in place of the usual one for its beams

    @classmethod
    def like(cls, rows: Array) -> "Lidar":
        """With evenly spaced beams, and about the resolution and field of view of a sweep's rows [n, 5]."""
        rows = rows[np.hypot(rows[:, 0], rows[:, 1]) > 3]
        azimuth = np.arctan2(rows[:, 1], rows[:, 0])
        steps = np.diff(azimuth[np.lexsort((azimuth, rows[:, 4]))])
        if np.count_nonzero(steps > 1e-4) < 100:
            return cls()
        low, high = np.percentile(np.degrees(elevation(rows)), (0.1, 99.9)).tolist()
        columns = np.clip(2 * np.pi / np.median(steps[steps > 1e-4]), 512, 2400)
        beams = np.clip(len(np.unique(rows[:, 4])), 16, 128)
        return cls(int(beams), pattern=(min(low, high - 10), high, int(columns)))

    def thinned(self, ring_step: int, column_step: int) -> "Lidar":
        low, high, columns = self._pattern
        return replace(self, beams=self.beams // ring_step, pattern=(low, high, columns // column_step))

    @property
    def _pattern(self) -> tuple[float, float, int]:
        return self.pattern or BEAM_PATTERNS[self.beams]

    @property
    def columns(self) -> int:
        return self._pattern[2]

    @cached_property
    def elevations(self) -> Array:
        return np.radians(np.linspace(*self._pattern[:2], self.beams))

    def _rays(self, phase: float) -> Array:
        azimuth = (np.arange(self.columns)[:, None] + phase) * (2 * np.pi / self.columns)
        level = np.cos(self.elevations)
        return np.stack(
            np.broadcast_arrays(level * np.cos(azimuth), level * np.sin(azimuth), np.sin(self.elevations)), axis=-1
        )

    def resampled(self, points: Array, phase: float) -> Array:
        """Of a denser sensor's returns, the nearest to each ray. `phase` shifts the beams by a share of their pitch."""
        angles, columns = elevation(points), self.columns
        in_view = angles <= self.elevations[-1]
        points, beam = points[in_view], angles[in_view] / (self.elevations[1] - self.elevations[0]) + phase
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
