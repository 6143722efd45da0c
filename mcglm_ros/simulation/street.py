"""Laying out a random street: lanes of traffic, parked vehicles, pavements, road works and what stands behind."""

import math
from collections.abc import Callable
from random import Random

import numpy as np

from mcglm_ros.simulation import objects, scenery
from mcglm_ros.simulation.objects import Model
from mcglm_ros.simulation.terrain import make_terrain
from mcglm_ros.simulation.world import Body, World

VIEW_M = 60.0
LANE_M = 3.4
CELL_M = 0.25
TRAFFIC = {"car": 60, "truck": 11, "bus": 8, "motorcycle": 10, "bicycle": 7, "trailer": 2, "construction_vehicle": 2}
PARKED = {"car": 72, "truck": 9, "bus": 3, "motorcycle": 5, "trailer": 6, "construction_vehicle": 5}


class Street:
    """The vehicle with the sensor starts at the origin and drives along +x.

    As `evenness` goes from 0 to 1, the rare kinds of vehicle become as common as cars.
    """

    def __init__(self, rng: Random, speed: float, duration_s: float, novel_shapes: bool, evenness: float) -> None:
        self.evenness = evenness
        self.rng, self.speed, self.duration_s, self.novel_shapes = rng, speed, duration_s, novel_shapes
        self.end = speed * duration_s + VIEW_M
        self.bodies: list[Body] = []
        self.taken = np.zeros((int((self.end + VIEW_M) / CELL_M), int(2 * VIEW_M / CELL_M)), bool)

    def build(self) -> World:
        rng, u = self.rng, self.rng.uniform
        lanes = range(-rng.choice([0, 0, 1, 2]), rng.choice([0, 1, 1, 2, 3]) + 1)
        edges = ((lanes[0] - 0.5) * LANE_M, (lanes[-1] + 0.5) * LANE_M)
        parking = [rng.choice([0.3, 2.4, 2.4, 2.4, 5.5]) for _ in edges]
        kerbs = (edges[0] - parking[0], edges[1] + parking[1])
        pavements = (kerbs[0] - u(1.8, 6), kerbs[1] + u(1.8, 6))
        crossings = [(x, x + u(7, 14)) for x in np.arange(u(-50, 60), self.end, u(70, 150))]

        self._reserve(-VIEW_M, self.end, *edges)
        for lane in lanes:
            self._lane(lane)
        for start, end in crossings:
            for side, kerb in zip((-1, 1), kerbs):
                for x, heading in ((start + 1.8, 1), (end - 1.8, -1)):
                    y = kerb + side * u(3, 25)
                    while abs(y) < VIEW_M:
                        self._object(self._pick(TRAFFIC), x, y, heading * math.pi / 2 + rng.gauss(0, 0.08))
                        y += side * u(6, 40)
            self._reserve(start, end, -VIEW_M, VIEW_M)
        for side, edge, kerb, pavement in zip((-1, 1), edges, kerbs, pavements):
            self._road_works(side, edge)
            self._parked_row(-VIEW_M, self.end, edge + side * 0.3, side, abs(kerb - edge))
            self._pavement(kerb, pavement)
            self._frontage(side, pavement)
        return World(self.bodies, make_terrain(rng, self.end - VIEW_M, kerbs, pavements, crossings))

    def _pick(self, shares: dict[str, int]) -> str:
        return self.rng.choices(list(shares), [share ** (1 - self.evenness) for share in shares.values()])[0]

    def _model(self, name: str, moving: bool) -> Model:
        model = objects.make(name, self.rng, moving)
        return objects.reshaped(model, self.rng) if self.novel_shapes else model

    def _cells(self, x0: float, x1: float, y0: float, y1: float) -> tuple[slice, slice]:
        i0, i1, j0, j1 = (max(round((value + VIEW_M) / CELL_M), 0) for value in (x0, x1, y0, y1))
        return slice(i0, i1), slice(j0, j1)

    def _reserve(self, x0: float, x1: float, y0: float, y1: float) -> None:
        self.taken[self._cells(x0, x1, y0, y1)] = True

    def _place(self, body: Body) -> None:
        """Adds the body if its ground is free."""
        length, width, _ = body.model.size
        cos, sin = abs(math.cos(body.yaw)), abs(math.sin(body.yaw))
        dx, dy = (length * cos + width * sin) / 2, (length * sin + width * cos) / 2
        ground = self.taken[self._cells(body.x - dx, body.x + dx, body.y - dy, body.y + dy)]
        if ground.size and not ground.any():
            ground[:] = True
            self.bodies.append(body)

    def _object(self, name: str, x: float, y: float, yaw: float, speed: float = 0.0) -> None:
        self._place(Body(name, self._model(name, speed > 0), x, y, yaw, speed))

    def _scenery(self, make: Callable[[Random], Model], x: float, y: float, yaw: float | None = None) -> None:
        self._place(Body("", make(self.rng), x, y, self.rng.uniform(0, 6.28) if yaw is None else yaw))

    def _along(self, mean_gap_m: float) -> list[float]:
        return [self.rng.uniform(-VIEW_M, self.end) for _ in range(int((self.end + VIEW_M) / mean_gap_m))]

    def _lane(self, lane: int) -> None:
        """One lane moves at one speed, so that nothing in it collides."""
        rng, u = self.rng, self.rng.uniform
        direction = -1 if lane > 0 and rng.random() < 0.75 else 1
        speed = self.speed if lane == 0 else rng.choice([0, u(1, 6), u(4, 12), u(6, 18)])
        drift = (self.speed - direction * speed) * self.duration_s
        x, gap = -VIEW_M + min(drift, 0), u(8, 45)
        while x < VIEW_M + max(drift, 0):
            name = self._pick(TRAFFIC)
            if name == "bicycle" and speed > 8:
                name = "motorcycle"
            model = self._model(name, moving=True)
            x += u(1.2, gap) + model.size[0] / 2
            if lane or abs(x) > model.size[0] / 2 + 4:
                yaw = (direction < 0) * math.pi + rng.gauss(0, 0.03) * (speed == 0)
                self.bodies.append(Body(name, model, x, lane * LANE_M + u(-0.35, 0.35), yaw, speed))
            x += model.size[0] / 2

    def _parked_row(self, x: float, end: float, edge: float, side: int, depth: float) -> None:
        rng, u = self.rng, self.rng.uniform
        full, across = u(0.15, 0.9), depth > 4
        while depth > 2 and x < end:
            if rng.random() > full:
                x += u(3, 9)
                continue
            name = self._pick(PARKED)
            model = self._model(name, moving=False)
            along, out = model.size[1::-1] if across else model.size[:2]
            yaw = across * math.pi / 2 + rng.choice([0, math.pi]) + rng.gauss(0, 0.03)
            self._place(Body(name, model, x + along / 2, edge + side * (out / 2 + u(0, 0.4)), yaw))
            x += along + u(0.5, 1.6)

    def _road_works(self, side: int, edge: float) -> None:
        rng, u = self.rng, self.rng.uniform
        for x in self._along(u(50, 160)):
            name, y = rng.choice(["barrier", "traffic_cone"]), edge + side * u(0.6, 2)
            if rng.random() < 0.5:
                self._object("construction_vehicle", x + u(0, 10), y + side * u(2.5, 5), rng.gauss(0, 0.4))
            for _ in range(rng.randint(3, 8)):
                model = self._model(name, moving=False)
                self._place(
                    Body(name, model, x + model.size[1] / 2, y + u(-0.1, 0.1), side * math.pi / 2 + rng.gauss(0, 0.04))
                )
                x += model.size[1] + (u(0.1, 0.4) if name == "barrier" else u(1, 4))

    def _pavement(self, kerb: float, back: float) -> None:
        rng, u = self.rng, self.rng.uniform
        for x in self._along(u(7, 35)):
            y, walking = u(kerb, back), rng.random() < 0.65
            yaw, speed = (rng.choice([0, math.pi]) + rng.gauss(0, 0.05), u(0.7, 1.8)) if walking else (u(0, 6.28), 0)
            for member in range(rng.choice([1, 1, 1, 2, 2, 4])):
                self._object("pedestrian", x + member * u(-0.9, 0.9), y + member * u(-0.8, 0.8), yaw, speed)
        for x in self._along(u(25, 70)):
            name, speed = rng.choice([("bicycle", 0), ("bicycle", u(2, 6)), ("motorcycle", 0)])
            self._object(name, x, u(kerb, back), rng.choice([0, math.pi]) if speed else u(0, 6.28), speed)
        for make, gap in (
            (scenery.pole, u(6, 25)),
            (scenery.tree, u(7, 60)),
            (scenery.furniture, u(10, 50)),
            (scenery.bush, u(10, 80)),
        ):
            for x in self._along(gap):
                self._scenery(make, x, u(kerb, back), rng.gauss(0, 0.2))

    def _frontage(self, side: int, edge: float) -> None:
        rng, u = self.rng, self.rng.uniform
        x = -VIEW_M
        while x < self.end:
            kind = rng.choices(["building", "green", "car park"], [5, 3, 2])[0]
            model = scenery.building(rng)
            length, setback = model.size[0], rng.choice([0.3, u(1, 8), u(5, 20)])
            if kind == "building":
                self._place(Body("", model, x + length / 2, edge + side * (setback + model.size[1] / 2), 0))
            if kind == "car park":
                for row in range(rng.randint(1, 3)):
                    self._parked_row(x, x + length, edge + side * (1.5 + 11 * row), side, 5)
            if rng.random() < 0.6:
                self._scenery(rng.choice([scenery.wall, scenery.hedge]), x + length / 2, edge + side * u(0.4, 1.5), 0)
            for _ in range(int(length * (0.7 if kind == "green" else 0.2))):
                make = rng.choice(
                    [
                        scenery.tree,
                        scenery.tree,
                        scenery.bush,
                        scenery.bush,
                        scenery.pole,
                        scenery.furniture,
                        scenery.wall,
                        scenery.hedge,
                    ]
                )
                self._scenery(make, x + u(0, length), edge + side * 35 * rng.random() ** 1.7)
            x += length + rng.choice([0.3, u(1, 8)])
        for x in self._along(25):
            self._scenery(scenery.building, x, side * u(30, 55), rng.gauss(0, 0.3))
            self._object(
                rng.choice(["car", "pedestrian", "truck", "trailer"]), x + 12, edge + side * u(2, 25), u(0, 6.28)
            )
