"""The convex solids that everything in a simulated world is made of."""

import itertools
import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from mcglm_ros.geometry import Array


class Shape(IntEnum):
    """Each fills the cube from -0.5 to 0.5 before it is scaled."""

    BOX = 0
    HULL = 1  # a box with its corners and upper edges cut, like a car's body
    CABIN = 2  # sloped front and back, and leaning sides
    COLUMN = 3
    WHEEL = 4  # a cylinder about y
    BALL = 5
    CONE = 6
    VAN = 7  # a sloped front only


class Surface(NamedTuple):
    intensity: float  # head-on, 0..255
    clear: float = 0.0  # share of rays that pass through
    dropped: float = 0.0  # share of rays that stop without a return
    depth_m: float = 0.0  # mean path into foliage before a ray hits a leaf


Triple = tuple[float, float, float]
Part = tuple[float, ...]


def part(shape: Shape, centre: Triple, size: Triple, surface: Surface, pitch: float = 0.0) -> Part:
    """One row of the ray caster's table, in its body's frame: x forward, z up from the ground."""
    return (shape, *centre, *size, pitch, *surface)


def slab(
    shape: Shape, x: tuple[float, float], width: float, z: tuple[float, float], surface: Surface, y: float = 0.0
) -> Part:
    """A part given by its extent along x and z."""
    return part(shape, ((x[0] + x[1]) / 2, y, (z[0] + z[1]) / 2), (x[1] - x[0], width, z[1] - z[0]), surface)


def rod(
    start: tuple[float, float], end: tuple[float, float], thickness: float, surface: Surface, y: float = 0.0
) -> Part:
    """A column between two (x, z) points."""
    dx, dz = end[0] - start[0], end[1] - start[1]
    centre = (start[0] + dx / 2, y, start[1] + dz / 2)
    return part(Shape.COLUMN, centre, (thickness, thickness, math.hypot(dx, dz)), surface, math.atan2(dx, dz))


def _cuts() -> tuple[Array, Array]:
    """The planes n . p <= d that cut each shape out of the cube, and how many each has."""
    signs = list(itertools.product((-1, 1), repeat=2))
    ring = [(math.cos(a), math.sin(a)) for a in np.arange(12) * math.pi / 6]
    slanted = [(c, s) for c, s in ring if abs(c * s) > 0.01]
    ball = [np.array(n) / np.linalg.norm(n) for n in itertools.product((-1, 0, 1), repeat=3) if np.abs(n).sum() > 1]
    corners = [(x, 0.35 * y, 0, 0.61) for x, y in signs]
    cuts: dict[Shape, list[Any]] = {
        Shape.BOX: [],
        Shape.HULL: [*corners, (1, 0, 0.35, 0.55), (-1, 0, 0.1, 0.51), (0, 1, 0.2, 0.55), (0, -1, 0.2, 0.55)],
        Shape.CABIN: [(1, 0, 0.3, 0.35), (-1, 0, 0.17, 0.415), (0, 1, 0.13, 0.435), (0, -1, 0.13, 0.435), *corners],
        Shape.COLUMN: [(c, s, 0, 0.5) for c, s in slanted],
        Shape.WHEEL: [(c, 0, s, 0.5) for c, s in slanted],
        Shape.BALL: [(*n, 0.5) for n in ball],
        Shape.CONE: [(c, s, 0.42, 0.29) for c, s in ring],
        Shape.VAN: [(1, 0, 0.17, 0.415), (0, 1, 0.07, 0.465), (0, -1, 0.07, 0.465)],
    }
    table = np.zeros((len(Shape), max(map(len, cuts.values())), 4))
    for shape, planes in cuts.items():
        table[shape, : len(planes)] = np.reshape(planes, (-1, 4))
    return table, np.array([len(cuts[shape]) for shape in Shape])


CUTS, CUT_COUNTS = _cuts()
