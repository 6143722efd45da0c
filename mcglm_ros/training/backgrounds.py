"""Real clouds that have a class for each point, and no boxes."""

from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import fclusterdata

from mcglm_ros.data.point_files import read_float_rows
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import Array
from mcglm_ros.training.example import Example, with_lag

POLE_BARRIER_OR_CONE, PERSON, ROAD_USERS = 3, 5, (5, 6, 7, 8, 9)
PERSON_SIZE = (0.72, 0.68, 1.75)


def _people(rows: Array) -> list[Example]:
    """Those who stand apart and show most of their height get a box of the usual size. Vehicles vary too much."""
    groups = fclusterdata(rows[:, :2], 0.5, "distance") if len(rows) > 1 else np.zeros(len(rows))
    found = []
    for group in np.unique(groups):
        points = rows[groups == group]
        low, high = points[:, :3].min(axis=0), points[:, :3].max(axis=0)
        if len(points) >= 8 and (high - low)[:2].max() < 1.1 and (high - low)[2] > 0.9:
            box = np.array([[*(low + high) / 2, *PERSON_SIZE, 0, 0, 0]])
            found.append(Example(with_lag(points), box, np.array(["pedestrian"]), np.array([len(points)])))
    return found


def read_background(path: Path) -> Example:
    """Without the road users that get no box, and the low things of class 3, which may be barriers or cones."""
    rows = read_float_rows(path, 5)
    classes = np.fromfile(path.with_name(path.name.replace(".pcd.bin", ".classes.bin")), np.uint8)
    if len(classes) != len(rows):
        raise InputError(f"{path} has {len(rows):,} points but {len(classes):,} point classes")
    cell = np.floor(rows[:, 0]) * 1000 + np.floor(rows[:, 1])
    furniture = classes == POLE_BARRIER_OR_CONE
    low = furniture & ~np.isin(cell, cell[furniture & (rows[:, 2] > -0.3)])
    scenery = Example.unlabelled(with_lag(rows[~(np.isin(classes, ROAD_USERS) | low)]))
    return Example.joined([scenery, *_people(rows[classes == PERSON])])
