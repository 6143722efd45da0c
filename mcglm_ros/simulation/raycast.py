"""Ray casting for a spinning LiDAR, compiled by Numba.

Both casters take unit ray directions [columns, beams, 3] in the sensor's frame and update, where they find a nearer
hit, `hits` [columns, beams, 3]: range, intensity (negative where the ray stops without a return) and body index.
Their np.random is Numba's own, apart from NumPy's; Ubuntu 22.04's Numba takes no Generator.
"""

import math

import numpy as np
from numba import njit

from mcglm_ros.geometry import Array
from mcglm_ros.simulation.terrain import REACH_M, STEP_M

MAX_RANGE_M = 75.0


@njit(cache=True, fastmath=True, inline="always")
def _cell(value: float, table: Array) -> int:
    return min(max(int((value + REACH_M) * (1 / STEP_M) + 0.5), 0), table.shape[1] - 1)


@njit(cache=True, fastmath=True)
def cast_terrain(hits: Array, rays: Array, pose: Array, x_tables: Array, y_tables: Array, seed: int) -> None:
    np.random.seed(seed)
    r, (ox, oy, oz) = pose[:3, :3], pose[:3, 3]
    for column in range(rays.shape[0]):
        cleared = 0.0  # beams ascend, so each gets at least as far over the ground as the one below it
        for beam in range(rays.shape[1]):
            a, b, c = rays[column, beam, 0], rays[column, beam, 1], rays[column, beam, 2]
            dx, dy = r[0, 0] * a + r[0, 1] * b + r[0, 2] * c, r[1, 0] * a + r[1, 1] * b + r[1, 2] * c
            dz = r[2, 0] * a + r[2, 1] * b + r[2, 2] * c
            t, clearance, j = cleared, 1.0, 0
            while t < MAX_RANGE_M:
                i, j = _cell(ox + t * dx, x_tables), _cell(oy + t * dy, y_tables)
                clearance = oz + t * dz - (x_tables[0, i] + y_tables[0, j] + y_tables[1, j] * x_tables[1, i])
                if clearance < 0.004:
                    break
                cleared = t
                t += max(clearance / (0.25 + max(-dz, 0.0)), 0.015 + 0.004 * t)
            if t >= MAX_RANGE_M:
                break
            t -= abs(np.random.standard_normal()) * y_tables[2, j] / max(abs(dz), 0.08)
            if t < hits[column, beam, 0]:
                hits[column, beam, 0], hits[column, beam, 2] = t, -1
                hits[column, beam, 1] = y_tables[3, j] * min(0.45 + 3 * abs(dz), 1.0)


@njit(cache=True, fastmath=True)
def _window(centre: Array, axes: Array, elevations: Array, columns: int) -> tuple[int, int, int, int]:
    """Columns and beams that can reach the box `centre + axes @ [-0.5, 0.5]^3`."""
    distance = max(math.hypot(centre[0], centre[1]), 1e-6)
    ux, uy = centre[0] / distance, centre[1] / distance
    depth = breadth = height = 0.0
    for k in range(3):
        depth += abs(axes[0, k] * ux + axes[1, k] * uy) / 2
        breadth += abs(axes[1, k] * ux - axes[0, k] * uy) / 2
        height += abs(axes[2, k]) / 2
    near, far = distance - depth, math.hypot(distance + depth, breadth)
    if near < 0.1:
        return 0, columns, 0, len(elevations)
    bearing, spread, step = math.atan2(uy, ux), math.atan2(breadth, near), 2 * math.pi / columns
    low, high = centre[2] - height, centre[2] + height
    first = np.searchsorted(elevations, math.atan2(low, near if low < 0 else far))
    last = np.searchsorted(elevations, math.atan2(high, near if high > 0 else far))
    return (
        math.floor((bearing - spread) / step) - 1,
        math.ceil((bearing + spread) / step) + 1,
        int(first),
        int(last),
    )


@njit(cache=True, fastmath=True)
def cast_parts(
    hits: Array,
    rays: Array,
    elevations: Array,
    centres: Array,
    axes: Array,
    inverses: Array,
    parts: Array,
    owners: Array,
    cuts: Array,
    cut_counts: Array,
    seed: int,
) -> None:
    """Part n is its shape's unit solid under `p -> centres[n] + axes[n] @ p`; `inverses` are those of `axes`."""
    np.random.seed(seed)
    columns = rays.shape[0]
    origin, d = np.empty(3), np.empty(3)
    for n in range(len(parts)):
        shape, m = int(parts[n, 0]), inverses[n]
        intensity, clear, dropped, depth = parts[n, 8], parts[n, 9], parts[n, 10], parts[n, 11]
        for k in range(3):
            origin[k] = -(m[k, 0] * centres[n, 0] + m[k, 1] * centres[n, 1] + m[k, 2] * centres[n, 2])
        start, stop, first, last = _window(centres[n], axes[n], elevations, columns)
        for unwrapped in range(start, stop):
            column = unwrapped % columns
            for beam in range(first, last):
                enter, leave, facing = 0.0, hits[column, beam, 0], 1.0
                for k in range(3):
                    d[k] = (
                        m[k, 0] * rays[column, beam, 0]
                        + m[k, 1] * rays[column, beam, 1]
                        + m[k, 2] * rays[column, beam, 2]
                        + 1e-12
                    )
                    a, b = (-0.5 - origin[k]) / d[k], (0.5 - origin[k]) / d[k]
                    if min(a, b) > enter:
                        enter, facing = min(a, b), abs(d[k]) * parts[n, 4 + k]
                    leave = min(leave, max(a, b))
                for c in range(cut_counts[shape]):
                    if enter >= leave:
                        break
                    nx, ny, nz = cuts[shape, c, 0], cuts[shape, c, 1], cuts[shape, c, 2]
                    rate = nx * d[0] + ny * d[1] + nz * d[2] + 1e-12
                    t = (cuts[shape, c, 3] - nx * origin[0] - ny * origin[1] - nz * origin[2]) / rate
                    if rate < 0:
                        enter = max(enter, t)
                    else:
                        leave = min(leave, t)
                if enter >= leave or (enter == 0 and depth == 0) or (clear > 0 and np.random.random() < clear):
                    continue
                if depth > 0:
                    enter, facing = enter + depth * np.random.standard_exponential(), np.random.random()
                if enter < leave:
                    lost = np.random.random() < dropped * (1.3 - 0.6 * facing)
                    hits[column, beam, 0], hits[column, beam, 2] = enter, owners[n]
                    hits[column, beam, 1] = -1.0 if lost else intensity * (0.3 + 0.7 * facing)
