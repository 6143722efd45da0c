"""Everything about a detector that is not a weight."""

import math
from dataclasses import dataclass, fields
from typing import Any

from mcglm_ros.errors import InputError

NUSCENES_TASKS = (
    ("car",),
    ("truck", "construction_vehicle"),
    ("bus", "trailer"),
    ("barrier",),
    ("motorcycle", "bicycle"),
    ("pedestrian", "traffic_cone"),
)
NUSCENES_CLASSES = tuple(name for task in NUSCENES_TASKS for name in task)
MAX_GRID_CELLS = 4096**2


@dataclass(frozen=True)
class ModelConfig:
    """The defaults are mmdetection3d's nuScenes pillar model with circle NMS."""

    tasks: tuple[tuple[str, ...], ...] = NUSCENES_TASKS
    sweeps: int = 10
    # The sensor that the model was trained on: its height, and the vehicle's forward direction in its frame.
    # A height of zero is the vehicle's own frame. With None it is unknown, and clouds are taken as they come.
    sensor_height_m: float | None = 1.84
    forward_yaw: float = math.pi / 2

    point_range: tuple[float, ...] = (-51.2, -51.2, -5.0, 51.2, 51.2, 3.0)
    voxel_size: tuple[float, ...] = (0.2, 0.2, 8.0)
    clip_z: bool = True
    max_points: int = 20  # a cell; 0 is no limit
    sampled_points: int = 0  # in its place: so many, spread evenly over a cell's points, and no padded slots
    max_cells: int = 40000  # occupied pillars or voxels; 0 is no limit

    pillar_widths: tuple[int, ...] = (64,)  # empty for a voxel model
    slices: int = 0  # of a pillar, for the slice encoder; 0 is the frameworks' encoder
    slice_range: tuple[float, ...] = (-2.9, 1.3)  # the heights that they share; the end slices take all beyond
    sparse_widths: tuple[int, ...] = ()  # the sparse encoder's four stages and its output
    block_widths: tuple[int, ...] = (64, 128, 256)
    block_depths: tuple[int, ...] = (3, 5, 5)  # convs after the strided one
    block_strides: tuple[int, ...] = (2, 2, 2)
    neck_widths: tuple[int, ...] = (128, 128, 128)
    neck_scales: tuple[float, ...] = (0.5, 1, 2)
    shared_width: int = 64
    branch_width: int = 64
    velocity: bool = True

    score_threshold: float = 0.1
    centre_range: tuple[float, ...] = (-61.2, -61.2, -10.0, 61.2, 61.2, 10.0)
    max_candidates: int = 500  # a task, before NMS
    best_class_only: bool = False  # one candidate a cell, instead of one a class and cell
    min_heading_norms: tuple[float, ...] = ()  # a class: boxes whose (sin, cos) is shorter are dropped; empty is off
    nms_distance_m: tuple[float, ...] = tuple(math.sqrt(d) for d in (4, 12, 10, 1, 0.85, 0.175))  # a task; empty is off
    nms_iou: float = 1.0  # 1 is off
    max_boxes: int = 83  # a task, after NMS

    def __post_init__(self) -> None:
        if len(self.point_range) != 6 or len(self.voxel_size) != 3 or min(self.voxel_size) <= 0 or min(self.grid) < 1:
            raise InputError(f"point range {self.point_range} and voxel size {self.voxel_size} do not make a grid")
        if self.grid[0] * self.grid[1] > MAX_GRID_CELLS:
            raise InputError(f"a grid of {self.grid[0]} x {self.grid[1]} cells is past the limit of 4096 x 4096")
        if self.slices < 0 or len(self.slice_range) != 2 or self.slice_range[0] >= self.slice_range[1]:
            raise InputError(f"the heights {self.slice_range} cannot be cut into {self.slices} slices")
        if len(self.min_heading_norms) not in (0, len(self.classes)):
            raise InputError(f"{len(self.min_heading_norms)} heading thresholds for {len(self.classes)} classes")
        if len(self.nms_distance_m) not in (0, len(self.tasks)):
            raise InputError(f"{len(self.nms_distance_m)} NMS distances for {len(self.tasks)} tasks")

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "ModelConfig":
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        if unknown := values.keys() - {field.name for field in fields(cls)}:
            raise InputError(f"unknown model settings: {', '.join(sorted(unknown))}")
        return cls(**{name: frozen(value) for name, value in values.items()})

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(name for task in self.tasks for name in task)

    @property
    def grid(self) -> tuple[int, ...]:
        """Cells along x, y and z."""
        return tuple(round((self.point_range[i + 3] - self.point_range[i]) / self.voxel_size[i]) for i in range(3))

    @property
    def head_stride(self) -> int:
        return round((8 if self.sparse_widths else 1) * self.block_strides[0] / self.neck_scales[0])

    @property
    def head_cell_m(self) -> tuple[float, float]:
        return self.voxel_size[0] * self.head_stride, self.voxel_size[1] * self.head_stride

    @property
    def branch_of_output(self) -> tuple[int, ...]:
        """The regression branch behind each raw output: offset x y, z, log l w h, sin, cos, vx, vy."""
        return (0, 0, 1, 2, 2, 2, 3, 3, 4, 4)[: 10 if self.velocity else 8]
