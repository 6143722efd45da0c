"""The ground of a simulated street, which runs along x."""

from dataclasses import dataclass
from random import Random

import numpy as np

from mcglm_ros.geometry import Array

STEP_M = 0.1
REACH_M = 80.0


@dataclass(frozen=True)
class Terrain:
    """Height is along(x) + across(y) + verge(y) * beside(x), where beside is zero in a cross street."""

    x_tables: Array  # [2, n] along, beside; from x = -REACH_M
    y_tables: Array  # [4, m] across, verge, roughness, intensity; from y = -REACH_M

    def height(self, x: Array, y: Array) -> Array:
        xs, ys = (np.arange(table.shape[1]) * STEP_M - REACH_M for table in (self.x_tables, self.y_tables))
        along, beside = (np.interp(x, xs, table) for table in self.x_tables)
        across, verge = (np.interp(y, ys, table) for table in self.y_tables[:2])
        return along + across + verge * beside


FLAT = Terrain(np.zeros((2, 1)), np.zeros((4, 1)))


def make_terrain(
    rng: Random,
    length_m: float,
    kerbs: tuple[float, float],
    pavements: tuple[float, float],
    crossings: list[tuple[float, float]],
) -> Terrain:
    """`kerbs` and `pavements` are the y where road and pavement end, right then left; `crossings` are x spans."""
    u = rng.uniform
    x, y = np.arange(-REACH_M, length_m + REACH_M, STEP_M), np.arange(-REACH_M, REACH_M, STEP_M)

    def waves(at: Array, slope: float) -> Array:
        periods = [u(8, 15), u(25, 50), u(80, 300)]
        return np.sum(
            [
                share * slope * p / 6.28 * np.sin(6.28 * at / p + u(0, 6.28))
                for p, share in zip(periods, (0.3, 0.5, 1.5))
            ],
            axis=0,
        )

    beside = np.ones_like(x)
    for start, end in crossings:
        beside *= np.clip((np.abs(x - (start + end) / 2) - (end - start) / 2) / 0.6, 0, 1)
    verge, roughness, intensity = np.zeros_like(y), np.full_like(y, 0.004), np.full_like(y, u(2, 22))
    intensity[(y - kerbs[0]) % 3.4 < 0.12] = u(20, 110)  # lane markings
    for side, kerb, pavement in zip((-1, 1), kerbs, pavements):
        past_kerb, past_pavement = side * (y - kerb), side * (y - pavement)
        verge += u(0.03, 0.2) * (past_kerb > 0)
        intensity[past_kerb > 0] = u(6, 35)
        if rng.random() < 0.35:  # an embankment or a dip
            verge += u(-0.15, 0.35) * np.clip(past_pavement - u(0, 5), 0, u(2, 10))
        if rng.random() < 0.6:  # grass
            roughness[past_pavement > 0], intensity[past_pavement > 0] = u(0.01, 0.08), u(10, 45)
    hilly = 0.025 * rng.random() ** 2
    across = waves(y, hilly * 0.7) - 0.015 * np.abs(np.clip(y, *kerbs) - sum(kerbs) / 2)
    return Terrain(np.stack([waves(x, hilly), beside]), np.stack([across, verge, roughness, intensity]))
