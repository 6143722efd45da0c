"""Real clouds that have a class for each point, and no boxes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import fclusterdata

from mcglm_ros.data.point_files import read_float_rows
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import Array, to_box_axes
from mcglm_ros.simulation.lidar import Lidar
from mcglm_ros.training.example import Example, with_lag

ROAD, POLE_BARRIER_OR_CONE, PERSON, CAR, ROAD_USERS = 0, 3, 5, 7, (5, 6, 7, 8, 9)
PERSON_SIZE, CAR_SIZE = (0.72, 0.68, 1.75), (4.5, 1.9, 1.65)


def _groups(rows: Array, gap_m: float) -> list[Array]:
    groups = fclusterdata(rows[:, :2], gap_m, "distance") if len(rows) > 1 else np.zeros(len(rows))
    return [rows[groups == group] for group in np.unique(groups)]


def _boxed(points: Array, name: str, box: list[float]) -> Example:
    return Example(with_lag(points), np.array([[*box, 0, 0]]), np.array([name]), np.array([len(points)]))


def _people(rows: Array) -> Iterator[Example]:
    """Those who stand apart and show most of their height get a box of the usual size."""
    for points in _groups(rows, 0.5):
        low, high = points[:, :3].min(axis=0), points[:, :3].max(axis=0)
        if len(points) >= 8 and (high - low)[:2].max() < 1.1 and (high - low)[2] > 0.9:
            yield _boxed(points, "pedestrian", [*(low + high) / 2, *PERSON_SIZE, 0])


def _cars(rows: Array, ground: Array) -> Iterator[Example]:
    """Those that show a side get a box of the usual size, behind the two faces that fit their outline best."""
    yaws = np.radians(np.arange(0, 180, 2))
    for points in _groups(rows, 1.0):
        turned = to_box_axes(points[:, None], np.column_stack([np.zeros((len(yaws), 6)), yaws]))
        low, high = turned.min(axis=0), turned.max(axis=0)
        spans, misfit = high - low, np.minimum(turned - low, high - turned).min(axis=2).mean(axis=0)
        best = np.where(spans[:, 0] >= spans[:, 1], misfit, np.inf).argmin()
        if len(points) >= 15 and 2.6 < spans[best, 0] < 5.4 and spans[best, 1] < 2.3 and len(ground):
            size, middle = np.maximum(spans[best], CAR_SIZE[:2]), (low + high)[best] / 2
            centre = complex(*middle + np.sign(middle) * (size - spans[best]) / 2) * np.exp(1j * yaws[best])
            z = ground[np.abs(ground[:, :2] @ (1, 1j) - centre).argmin(), 2] + CAR_SIZE[2] / 2
            yield _boxed(points, "car", [centre.real, centre.imag, z, *size, CAR_SIZE[2], yaws[best]])


def read_background(path: Path) -> tuple[Example, Lidar]:
    """Without the road users that get no box, and the low things of class 3, which may be barriers or cones."""
    rows = read_float_rows(path, 5)
    classes = np.fromfile(path.with_name(path.name.replace(".pcd.bin", ".classes.bin")), np.uint8)
    if len(classes) != len(rows):
        raise InputError(f"{path} has {len(rows):,} points but {len(classes):,} point classes")
    cell = np.floor(rows[:, 0]) * 1000 + np.floor(rows[:, 1])
    furniture = classes == POLE_BARRIER_OR_CONE
    low = furniture & ~np.isin(cell, cell[furniture & (rows[:, 2] > -0.3)])
    scenery = Example.unlabelled(with_lag(rows[~(np.isin(classes, ROAD_USERS) | low)]))
    boxed = *_people(rows[classes == PERSON]), *_cars(rows[classes == CAR], rows[classes == ROAD])
    return Example.joined([scenery, *boxed]), Lidar.like(rows)
