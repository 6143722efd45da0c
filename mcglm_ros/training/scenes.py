"""Whole training scenes: simulated drives, labelled real frames, and real clouds with point classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.data.clouds import IntensityScale
from mcglm_ros.data.nuscenes import NuScenes
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import Array, pose_from_euler
from mcglm_ros.mounting import to_model_frame
from mcglm_ros.simulation.drive import Drive
from mcglm_ros.simulation.lidar import Lidar
from mcglm_ros.sweeps import MAX_LAG_S, Sweep, merge_sweeps
from mcglm_ros.training.backgrounds import read_background
from mcglm_ros.training.bank import ObjectBank
from mcglm_ros.training.example import SCENE_HEIGHT_M, Example
from mcglm_ros.training.paste import paste

BANK_FRAMES = 1000


def _sweep_times(rng: Random) -> list[float]:
    """Lags of 2 to 10 sweeps at 2 to 20 Hz; most often nuScenes' ten at 20 Hz."""
    count, rate = (10, 20) if rng.random() < 0.6 else (rng.randint(2, 10), rng.choice([2, 5, 10, 10, 10, 20]))
    return [index / rate for index in range(count) if index / rate <= MAX_LAG_S]


def simulated_scene(rng: Random, bank: ObjectBank, evenness: float) -> Example:
    lags = [0.0] if rng.random() < 0.25 else _sweep_times(rng)
    beams = rng.choices([16, 32, 64, 128], [7, 80, 10, 3] if len(lags) > 1 else [10, 60, 25, 5])[0]
    lags = lags[: 10 if beams <= 32 else 3]
    height = SCENE_HEIGHT_M if rng.random() < 0.7 else rng.uniform(1.2, 2.6)
    lidar = Lidar(beams, rng.uniform(0.008, 0.035))
    drive = Drive(f"train {rng.random()}", lags[-1], lidar, height, evenness=evenness)
    frame = drive.frame([lags[-1] - lag for lag in lags])
    assert frame.labels is not None
    example = Example.of(frame.points, frame.labels())
    if height != SCENE_HEIGHT_M:  # the pipeline brings any sensor to the model's height
        shift = np.eye(4)
        shift[2, 3] = height - SCENE_HEIGHT_M
        example = example.moved(shift)
    if len(lags) > 1:
        return example
    return _standing(paste(example, bank, 20, 14, lidar, rng))


def _standing(example: Example) -> Example:
    """A single sweep shows no motion, so the answer to learn is zero."""
    return replace(example, boxes=np.pad(example.boxes[:, :7], ((0, 0), (0, 2))))


def _thinned(clouds: list[Array], lidar: Lidar, rng: Random) -> tuple[list[Array], Lidar]:
    """As a sensor with fewer rings, fewer firings a turn or more lost echoes would have seen them."""
    ring_step = rng.choice([1, 1, 1, 2, 3, 3] if lidar.beams > 40 else [1, 1, 1, 1, 2])
    column_step = rng.choice([2] if ring_step == 3 else [1, 1, 2]) if lidar.columns > 1500 else 1
    phase, share, noise = rng.randrange(6), rng.choice([1, 1, 1, 0.7]), np.random.default_rng(rng.getrandbits(64))

    def kept(rows: Array) -> Array:
        ring = np.unique(rows[:, 4], return_inverse=True)[1]
        column = np.floor(np.arctan2(rows[:, 1], rows[:, 0]) * (lidar.columns / (2 * np.pi)))
        return ((ring + phase) % ring_step == 0) & (column % column_step == 0) & (noise.random(len(rows)) < share)

    return [rows.compress(kept(rows), axis=0) for rows in clouds], lidar.thinned(ring_step, column_step)


class RealScenes:
    """Draws real scenes. Frames of a long scene are near copies, so a scene counts as the root of its length."""

    def __init__(self, datasets: Sequence[NuScenes], backgrounds: Sequence[Path], config: ModelConfig) -> None:
        self.bank = ObjectBank()
        self.config = config if config.sensor_height_m is None else replace(config, sensor_height_m=SCENE_HEIGHT_M)
        self.frames: list[tuple[NuScenes, int] | Path] = []
        weights: list[float] = []

        def add_source(frames: Sequence[tuple[NuScenes, int] | Path], scenes: list[str]) -> None:
            lengths = Counter(scenes)
            shares = np.array([lengths[scene] ** -0.5 for scene in scenes])
            self.frames += frames
            weights.extend(shares / np.sqrt(shares.sum()))

        for data in datasets:
            add_source([(data, index) for index in range(len(data))], [scene.name for scene, _ in data.keyframes])
        for folder in backgrounds:
            if not (clouds := sorted(folder.glob("*.pcd.bin"))):
                raise InputError(f"{folder} has no *.pcd.bin clouds")
            add_source(clouds, [cloud.name.partition(".")[0][:-2] for cloud in clouds])
        self._cumulative = np.cumsum(weights).tolist()
        rng = Random(0)
        for index in dict.fromkeys(self._draw(rng, BANK_FRAMES)) if self.frames else ():
            if isinstance(frame := self.frames[index], Path):
                example = read_background(frame)[0]
                identities = np.array([f"{frame} {number}" for number in range(len(example.boxes))])
            else:
                example, (scene, scan) = self._labelled(*frame, sweeps=1)[0], frame[0].keyframes[frame[1]]
                identities = frame[0].labels(scene.scans[scan]).instances
            self.bank.add(example, identities, config.classes, rng)

    def _draw(self, rng: Random, count: int) -> list[int]:
        return rng.choices(range(len(self.frames)), cum_weights=self._cumulative, k=count)

    def _labelled(self, data: NuScenes, keyframe: int, sweeps: int, rng: Random | None = None) -> tuple[Example, Lidar]:
        scans = data.history(*data.keyframes[keyframe], sweeps)
        clouds = [data.rows(scan) for scan in scans]
        lidar = Lidar.like(clouds[0])
        if rng is not None:
            clouds, lidar = _thinned(clouds, lidar, rng)
        points = merge_sweeps([Sweep(rows[:, :4], s.stamp_us / 1e6, data.pose(s)) for rows, s in zip(clouds, scans)])
        example = Example.of(IntensityScale()(points), data.labels(scans[0]))
        return example.moved(to_model_frame(data.mount(scans[0]), self.config)), lidar

    def _filled(self, example: Example, lidar: Lidar, pasting: bool, rng: Random) -> Example:
        counts = (22, rng.randint(6, 28)) if pasting else (0, 0)
        return _standing(paste(example, self.bank, *counts, lidar, rng))

    def _widened(self, example: Example, data: NuScenes, pasting: bool, rng: Random) -> Example:
        """A cloud that is cut to a camera's view leaves most of a crop empty, so it gets another on each side."""
        bearings = example.points[:, 0] + 1j * example.points[:, 1]
        if not len(bearings) or (view := np.ptp(np.angle(bearings * bearings.sum().conjugate()))) > 2:
            return example
        drawn = (self.frames[index] for index in self._draw(rng, 20))
        others = (frame for frame in drawn if not isinstance(frame, Path) and frame[0] is data)
        beside = [
            self._filled(*self._labelled(*frame, 1, rng), pasting, rng).moved(
                pose_from_euler((0, 0, 0), yaw=side * view)
            )
            for side, frame in zip((-1, 1), others)
        ]
        return Example.joined([example, *beside])

    def draw(self, rng: Random, pasting: bool) -> Example:
        frame = self.frames[self._draw(rng, 1)[0]]
        if isinstance(frame, Path):
            example = self._filled(*read_background(frame), pasting, rng)
        else:
            example, lidar = self._labelled(*frame, rng.randint(2, 10) if rng.random() < 0.3 else 1, rng)
            if example.points[:, 4].any():
                return example
            example = self._widened(self._filled(example, lidar, pasting, rng), frame[0], pasting, rng)
        if rng.random() < 0.2:  # as a vehicle at rest would see it over several sweeps
            noise, lags = np.random.default_rng(rng.getrandbits(64)), _sweep_times(rng)
            older = np.tile(example.points, (2, 1))
            older[:, :3] += noise.normal(0, 0.025, (len(older), 3))
            older[:, 4] = noise.choice(lags[1:], len(older))
            return replace(example, points=np.concatenate([example.points, older]))
        return example
