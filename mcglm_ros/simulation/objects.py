"""Random objects of the ten nuScenes classes."""

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from mcglm_ros.simulation.parts import Part, Shape, Surface, Triple, part, rod, slab

TYRE = Surface(4, dropped=0.15)


class Model(NamedTuple):
    size: Triple
    parts: list[Part]


def paint(rng: Random) -> Surface:
    if rng.random() < 0.25:
        return Surface(rng.uniform(1, 5), dropped=rng.uniform(0.15, 0.6))
    return Surface(math.exp(rng.uniform(1.2, 4.1)), dropped=rng.uniform(0, 0.15))


def matte(rng: Random) -> Surface:
    return Surface(math.exp(rng.uniform(1.8, 4.3)), dropped=rng.uniform(0, 0.08))


def _glass(rng: Random) -> Surface:
    return Surface(rng.uniform(1, 10), clear=rng.uniform(0.15, 0.7), dropped=rng.uniform(0.3, 0.9))


def _wheels(axles: list[float], width: float, diameter: float, thickness: float = 0.25) -> list[Part]:
    size, y = (diameter, thickness, diameter), (width - thickness) / 2
    return [part(Shape.WHEEL, (x, side * y, diameter / 2), size, TYRE) for x in axles for side in (-1, 1)]


def _plates(rng: Random, length: float, z: float) -> list[Part]:
    surface = Surface(rng.uniform(60, 255))
    return [part(Shape.BOX, (end * length / 2, 0, z), (0.04, 0.45, 0.13), surface) for end in (-1, 1)]


def car(rng: Random) -> Model:
    u = rng.uniform
    # Ranges of length and height, and where the cabin starts and ends as shares of the length.
    lengths, heights, back, front = rng.choices(
        [
            ((4.1, 5.1), (1.38, 1.55), u(-0.38, -0.3), u(0.2, 0.28)),  # saloon
            ((3.3, 4.4), (1.4, 1.62), -0.49, u(0.24, 0.33)),  # hatchback
            ((4.2, 5.1), (1.45, 1.9), -0.49, u(0.2, 0.28)),  # estate or SUV
            ((4.3, 5.6), (1.75, 2.3), -0.5, u(0.3, 0.42)),  # van
            ((2.6, 3.5), (1.45, 1.7), -0.49, u(0.3, 0.4)),  # city car
        ],
        [30, 28, 27, 12, 3],
    )[0]
    length, height = u(*lengths), u(*heights)
    width = 1.08 + 0.15 * length + u(-0.1, 0.14)
    body, waist, floor = paint(rng), min(height * u(0.58, 0.68), 1.25), u(0.16, 0.3)
    cabin, tall = (back * length, front * length), height > 1.9
    span = cabin[1] - cabin[0]
    roof = (cabin[0] + (0 if tall else 0.16) * span, cabin[1] - (0.17 if tall else 0.29) * span)
    parts = [
        slab(Shape.HULL, (-length / 2, length / 2), width, (floor, waist), body),
        slab(
            Shape.VAN if tall else Shape.CABIN,
            cabin,
            width * 0.95,
            (waist, height - 0.03),
            body if tall and rng.random() < 0.5 else _glass(rng),
        ),
        slab(Shape.HULL, roof, width * 0.73, (height - 0.1, height), body),
        *_wheels([-0.3 * length, 0.31 * length], width, u(0.58, 0.74)),
        *_plates(rng, length, u(0.4, 0.7)),
    ]
    for side in (-1, 1):
        y = side * width * 0.39
        parts += [rod((foot, waist), (top, height - 0.05), 0.13, body, y) for foot, top in zip(cabin, roof)]
        parts.append(rod((sum(roof) / 2, waist), (sum(roof) / 2, height - 0.05), 0.13, body, y))
        parts.append(part(Shape.BALL, (roof[1] - 0.45, side * 0.36, waist + 0.08), (0.3, 0.45, 0.6), Surface(8)))
        parts.append(
            part(Shape.BOX, (cabin[1] - 0.35, side * (width / 2 + 0.05), waist + 0.05), (0.1, 0.18, 0.12), body)
        )
    return Model((length, width, height), parts)


def truck(rng: Random) -> Model:
    u = rng.uniform
    body, kind = paint(rng), rng.choices(["box", "open", "pickup"], [5, 3, 1.5])[0]
    if kind == "pickup":
        length, width, height = u(5.3, 6.3), u(1.9, 2.2), u(1.8, 2.05)
        parts = [
            slab(Shape.HULL, (-length / 2, length / 2), width, (0.4, height * 0.68), body),
            slab(
                Shape.CABIN,
                (-0.13 * length, 0.27 * length),
                width * 0.95,
                (height * 0.68, height),
                body._replace(dropped=0.5),
            ),
        ]
        return Model((length, width, height), parts + _wheels([-0.28 * length, 0.33 * length], width, 0.82))
    length = 4.8 + 6 * rng.random() ** 1.6
    width, cab_height = min(1.35 + 0.125 * length + u(0, 0.2), 2.6), min(1.3 + 0.16 * length + u(0, 0.3), 3.3)
    cab, deck = length / 2 - u(1.5, 2.2), 0.55 + 0.06 * length
    load_height = cab_height + u(0.2, 0.9) if kind == "box" else deck + u(0.35, 1.3)
    parts = [
        slab(Shape.BOX, (cab, length / 2), width * 0.93, (0.35, cab_height * 0.6), body),
        slab(Shape.VAN, (cab, length / 2), width * 0.93, (cab_height * 0.6, cab_height - 0.15), _glass(rng)),
        slab(Shape.BOX, (cab, length / 2 - 0.3), width * 0.85, (cab_height - 0.2, cab_height), body),
        slab(Shape.BOX, (cab, cab + 0.4), width * 0.9, (0.5, cab_height), body),
        slab(Shape.BOX, (-length / 2, cab - u(0.1, 0.35)), width, (deck, load_height), matte(rng)),
        slab(Shape.BOX, (-length / 2 + 0.1, cab), width * u(0.4, 0.9), (0.4, deck), TYRE),
        *_wheels([-0.27 * length, length / 2 - 1.1], width, deck - 0.15, 0.4),
        *_plates(rng, length, 0.6),
    ]
    return Model((length, width, max(cab_height, load_height)), parts)


def bus(rng: Random) -> Model:
    u = rng.uniform
    length, width, height = u(9, 13), u(2.45, 2.75), u(2.95, 3.7)
    body, x, sill = paint(rng), (-length / 2, length / 2), u(1.2, 1.7)
    parts = [
        slab(Shape.BOX, x, width, (0.28, sill), body),
        slab(Shape.BOX, (x[0] + 0.3, x[1] - 0.03), width - 0.04, (sill, sill + 1.1), _glass(rng)),
        slab(Shape.BOX, (x[0], x[0] + 0.3), width, (sill, sill + 1.1), body),
        slab(Shape.HULL, x, width, (sill + 1.1, height), body),
        *(
            slab(Shape.BOX, (x[0] + i * length / 7, x[0] + i * length / 7 + 0.14), width, (sill, sill + 1.1), body)
            for i in range(1, 7)
        ),
        *_wheels([-0.24 * length, 0.29 * length], width + 0.02, 1.0, 0.35),
    ]
    return Model((length, width, height), parts)


def trailer(rng: Random) -> Model:
    u = rng.uniform
    if rng.random() < 0.2:
        length, width, height = u(3.2, 5.5), u(1.6, 2.2), u(1.0, 2.4)
        parts = [
            slab(Shape.BOX, (-length / 2, length / 2 - 1.2), width - 0.4, (0.5, height), matte(rng)),
            slab(Shape.BOX, (0, length / 2), 0.2, (0.4, 0.55), matte(rng)),
        ]
        return Model((length, width, height), parts + _wheels([-0.6], width, 0.65))
    length, width, height, deck = u(9, 14), u(2.45, 2.7), u(3.3, 4.1), u(1.1, 1.35)
    parts = [
        slab(Shape.BOX, (-length / 2, length / 2), width, (deck, height), matte(rng)),
        slab(Shape.BOX, (-length / 2, -length / 2 + 0.1), width - 0.2, (0.5, 0.65), matte(rng)),
        *(rod((0.25 * length, 0), (0.25 * length, deck), 0.2, TYRE, y) for y in (-0.7, 0.7)),
        *_wheels([-length / 2 + 1.5 + 1.3 * i for i in range(rng.randint(2, 3))], width, 1.0, 0.5),
    ]
    return Model((length, width, height), parts)


def construction_vehicle(rng: Random) -> Model:
    u = rng.uniform
    length, width = u(4.5, 8), u(2.1, 3.0)
    body, back, deck, cab = matte(rng), -length / 2, u(0.7, 1.0), u(2.5, 3.2)
    nose, elbow = back + length * u(0.5, 0.62), (length * u(0.25, 0.35), u(2.2, 4.0))
    tracks = [
        slab(Shape.HULL, (back + 0.2, nose), 0.55, (0, deck), TYRE, side * (width - 0.55) / 2) for side in (-1, 1)
    ]
    parts = [
        *(tracks if rng.random() < 0.6 else _wheels([back + 1, nose - 0.6], width, 1.35, 0.5)),
        slab(Shape.HULL, (back, nose - 0.2), width * 0.9, (deck, deck + u(0.8, 1.2)), body),
        slab(Shape.VAN, (nose - 1.6, nose - 0.1), 1.1, (deck, cab), body._replace(clear=0.3), width * u(0, 0.22)),
        rod((nose - 0.6, deck + 0.5), elbow, 0.45, body, -0.3),
        rod(elbow, (length / 2 - 0.4, 0.6), 0.35, body, -0.3),
        slab(Shape.WHEEL, (length / 2 - 1, length / 2), width * u(0.35, 0.95), (0, 0.9), matte(rng)),
    ]
    return Model((length, width, max(cab, elbow[1])), parts)


def _upper_body(rng: Random, hip: tuple[float, float], stature: float, lean: float) -> list[Part]:
    girth, cloth = rng.uniform(0.9, 1.45) * stature / 1.75, matte(rng)
    torso = 0.36 * stature
    neck = (hip[0] + torso * math.sin(lean), hip[1] + torso * math.cos(lean))
    middle = ((hip[0] + neck[0]) / 2, 0, (hip[1] + neck[1]) / 2)
    parts = [
        part(Shape.COLUMN, middle, (0.26 * girth, 0.38 * girth, torso), cloth, lean),
        part(Shape.BALL, (neck[0] + 0.02, 0, neck[1] + 0.07 * stature), (0.21, 0.18, 0.14 * stature), matte(rng)),
    ]
    swing = rng.uniform(-0.22, 0.22)
    for side in (-1, 1):
        hand = (neck[0] + (0.35 if lean > 0.15 else side * swing), neck[1] - rng.uniform(0.4, 0.62))
        parts.append(rod((neck[0], neck[1] - 0.04), hand, 0.1, cloth, side * 0.23 * girth))
    if rng.random() < 0.3:
        bag = (middle[0] - 0.2, 0, middle[2]) if rng.random() < 0.6 else (0, 0.3, hip[1] - 0.2)
        parts.append(part(Shape.BALL, bag, (0.3, 0.26, 0.45), matte(rng)))
    return parts


def pedestrian(rng: Random) -> Model:
    stature = rng.uniform(1.1, 1.5) if rng.random() < 0.05 else rng.gauss(1.72, 0.09)
    stride, cloth, hip = rng.uniform(-0.42, 0.42) * (rng.random() < 0.75), matte(rng), (0.0, 0.5 * stature)
    legs = [rod((side * stride, 0), hip, rng.uniform(0.14, 0.22), cloth, side * 0.1) for side in (-1, 1)]
    if rng.random() < 0.15:  # a coat or skirt
        legs.append(part(Shape.COLUMN, (0, 0, 0.42 * stature), (0.36, 0.44, 0.3 * stature), cloth))
    return Model(
        (max(0.6, 2 * abs(stride) + 0.25), 0.64, stature),
        legs + _upper_body(rng, hip, stature, rng.uniform(-0.03, 0.12)),
    )


def _ridden(rng: Random, size: Triple, parts: list[Part], saddle: float) -> Model:
    cloth, hip, knee = matte(rng), (-0.22, saddle), (0.15, saddle - 0.15)
    for y in (-0.17, 0.17):
        parts += [rod(hip, knee, 0.16, cloth, y), rod(knee, (0, rng.uniform(0.15, 0.4)), 0.13, cloth, y)]
    lean = rng.uniform(0.16, 0.65)
    return Model(
        (size[0], max(size[1], 0.62), saddle + 0.63 * math.cos(lean) + 0.24), parts + _upper_body(rng, hip, 1.75, lean)
    )


def bicycle(rng: Random, ridden: bool = False) -> Model:
    length, metal, spokes = rng.uniform(1.6, 1.85), paint(rng), Surface(10, clear=rng.uniform(0.45, 0.75))
    hub = length / 2 - 0.34
    tubes = [
        ((-hub, 0.34), (-0.22, 0.9)),
        ((-0.1, 0.3), (-0.24, 0.98)),
        ((-0.1, 0.3), (0.38, 0.85)),
        ((-0.2, 0.8), (0.38, 0.88)),
        ((hub, 0.34), (0.35, 1.05)),
    ]
    parts = [
        *(part(Shape.WHEEL, (x, 0, 0.34), (0.68, 0.06, 0.68), spokes) for x in (-hub, hub)),
        *(rod(start, end, 0.06, metal) for start, end in tubes),
        part(Shape.BOX, (0.35, 0, 1.05), (0.06, 0.56, 0.06), metal),
        part(Shape.BALL, (-0.25, 0, 0.98), (0.28, 0.16, 0.1), TYRE),
    ]
    size = (length, 0.56, 1.1)
    return _ridden(rng, size, parts, rng.uniform(0.88, 1.02)) if ridden else Model(size, parts)


def motorcycle(rng: Random, ridden: bool = False) -> Model:
    u = rng.uniform
    length, width, height, body = u(1.9, 2.35), u(0.7, 0.9), u(1.1, 1.35), paint(rng)
    hub = length / 2 - 0.3
    parts = [
        *(part(Shape.WHEEL, (x, 0, 0.3), (0.6, 0.16, 0.6), TYRE) for x in (-hub, hub)),
        slab(Shape.HULL, (-0.45 * length, 0.25 * length), u(0.36, 0.55), (0.25, u(0.75, 0.88)), body),
        part(Shape.BALL, (0.26 * length, 0, 0.62 * height), (0.6, u(0.4, 0.6), 0.76 * height), body),
        part(Shape.BOX, (0.2 * length, 0, height - 0.15), (0.08, width, 0.08), body),
    ]
    if rng.random() < 0.4:
        parts.append(part(Shape.HULL, (0.22 - length / 2, 0, 1.0), (0.42, 0.48, 0.32), body))
    size = (length, width, height)
    return _ridden(rng, size, parts, u(0.75, 0.85)) if ridden else Model(size, parts)


def barrier(rng: Random) -> Model:
    """As in nuScenes, a barrier faces across its long side."""
    length, width, height, surface = rng.uniform(0.4, 0.7), rng.uniform(1.7, 3.0), rng.uniform(0.8, 1.15), matte(rng)
    parts = [
        part(Shape.BOX, (0, 0, 0.14), (length, width, 0.28), surface),
        part(
            Shape.BOX,
            (0, 0, height / 2),
            (length * rng.uniform(0.25, 0.5), width - 0.1, height),
            surface._replace(clear=rng.choice([0, 0, 0.25])),
        ),
        part(Shape.BOX, (0, 0, height - 0.2), (length * 0.52, width * 0.5, 0.15), Surface(rng.uniform(30, 220))),
    ]
    return Model((length, width, height), parts)


def traffic_cone(rng: Random) -> Model:
    width, height = rng.uniform(0.3, 0.48), rng.uniform(0.6, 1.05)
    parts = [
        part(Shape.CONE, (0, 0, height / 2), (width * 0.85, width * 0.85, height), Surface(rng.uniform(25, 90))),
        part(
            Shape.COLUMN,
            (0, 0, height * 0.62),
            (width * 0.48, width * 0.48, height * 0.25),
            Surface(rng.uniform(80, 255)),
        ),
        part(Shape.BOX, (0, 0, 0.03), (width, width, 0.06), TYRE),
    ]
    return Model((width, width, height), parts)


def make(name: str, rng: Random, moving: bool) -> Model:
    if name in ("bicycle", "motorcycle"):
        return (bicycle if name == "bicycle" else motorcycle)(rng, ridden=moving or rng.random() < 0.15)
    makers: list[Callable[[Random], Model]] = [
        car,
        truck,
        bus,
        trailer,
        construction_vehicle,
        pedestrian,
        barrier,
        traffic_cone,
    ]
    return next(maker for maker in makers if maker.__name__ == name)(rng)


def reshaped(model: Model, rng: Random) -> Model:
    """The same size of object with other solids for parts and a load on top: unlike anything in training."""
    length, width, height = model.size
    parts: list[Part] = [
        (rng.choice([Shape.BALL, Shape.CONE, Shape.WHEEL, Shape.BOX]), *row[1:]) for row in model.parts
    ]
    for _ in range(3):
        centre = (rng.uniform(-0.3, 0.3) * length, rng.uniform(-0.25, 0.25) * width, 0.75 * height)
        parts.append(part(rng.choice(list(Shape)), centre, (0.4 * length, 0.5 * width, 0.5 * height), matte(rng)))
    return Model(model.size, parts)
