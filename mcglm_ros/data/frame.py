"""The frame that every reader gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from mcglm_ros.geometry import Array, transform_boxes


@dataclass(frozen=True)
class Labels:
    boxes: Array  # [n, 9] in the cloud's frame; velocity is NaN where unknown
    names: Array  # [n] class names
    point_counts: Array  # [n] returns of the newest sweep inside the box
    instances: Array  # [n] the same for one object throughout a scene

    def __getitem__(self, rows: Array) -> "Labels":
        return Labels(self.boxes[rows], self.names[rows], self.point_counts[rows], self.instances[rows])

    def moved(self, pose: Array) -> "Labels":
        return Labels(transform_boxes(pose, self.boxes), self.names, self.point_counts, self.instances)


@dataclass(frozen=True)
class Frame:
    name: str
    stamp: float
    points: Array  # [n, 5] float32: x, y, z, intensity 0..255, lag in seconds
    mount: Array | None = None  # sensor to vehicle (x forward, z up, origin on the ground), where known
    pose: Array | None = None  # sensor to a fixed frame, where known
    labels: Callable[[], Labels] | None = None  # read on demand: most jobs need none
    drive: str = ""  # frames of one drive are not independent


class Source(Protocol):
    """Frames in time order. Each comes as a function that loads it, so that skipping one costs little."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Callable[[], Frame]]: ...
