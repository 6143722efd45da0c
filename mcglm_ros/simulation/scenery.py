"""Unlabelled things beside the road, many of them about the size of a car or a person."""

from itertools import pairwise
from random import Random

from mcglm_ros.simulation.objects import Model, matte
from mcglm_ros.simulation.parts import Shape, Surface, part, rod, slab


def _leaves(rng: Random, low: float, high: float) -> Surface:
    return Surface(rng.uniform(8, 50), dropped=0.05, depth_m=rng.uniform(low, high))


def tree(rng: Random) -> Model:
    u = rng.uniform
    trunk, fork, crown = u(0.1, 0.7), u(1.2, 4.5), u(1.5, 7)
    leaves = _leaves(rng, 0.4, 2.5)
    parts = [rod((0, -0.3), (u(-0.3, 0.3), fork + 1), trunk, matte(rng))]
    for _ in range(3):
        centre = (u(-0.25, 0.25) * crown, u(-0.25, 0.25) * crown, fork + crown * u(0.3, 0.6))
        parts.append(part(Shape.BALL, centre, (crown * u(0.6, 1), crown * u(0.6, 1), crown * u(0.6, 1)), leaves))
    return Model((trunk, trunk, fork + crown), parts)


def bush(rng: Random) -> Model:
    u = rng.uniform
    scale = 0.5 + 3.5 * rng.random() ** 2
    length, width, height = scale * u(0.8, 1.6), scale * u(0.6, 1), u(0.4, 1.6) + scale * u(0, 0.5)
    leaves = _leaves(rng, 0.06, 0.6)
    parts = [
        part(
            rng.choice([Shape.BALL, Shape.BALL, Shape.CONE]),
            (u(-0.2, 0.2) * length, u(-0.15, 0.15) * width, 0.35 * height),
            (length * u(0.6, 1), width * u(0.6, 1), height * u(0.8, 1.4)),
            leaves,
        )
        for _ in range(3)
    ]
    return Model((length, width, height), parts)


def shrub(rng: Random) -> Model:
    """Upright, and about as large as a person."""
    u = rng.uniform
    width, height, stem = u(0.4, 1.1), u(1.0, 2.6), rng.choice([0, u(0.2, 0.6)])
    shape, crown = rng.choice([Shape.BALL, Shape.CONE, Shape.COLUMN]), (1 - stem) * height
    parts = [
        rod((0, 0), (0, height * 0.7), u(0.04, 0.15), matte(rng)),
        part(shape, (0, 0, height - crown / 2), (width, width, crown), _leaves(rng, 0.08, 0.6)),
    ]
    return Model((width, width, height), parts)


def post(rng: Random) -> Model:
    """A gatepost, a stump, a pump or a phone: a stack of solids about as tall and wide as a person."""
    u = rng.uniform
    height, width, lean, shape = u(1.0, 2.4), u(0.12, 0.65), rng.gauss(0, 0.04), rng.choice([Shape.BOX, Shape.COLUMN])
    joints, parts = sorted([0, height, *(u(0.2, 1) * height for _ in range(rng.randint(0, 2)))]), []
    for low, high in pairwise(joints):
        size, z = (width * u(0.4, 1.2), width * u(0.6, 1.3), high - low), (low + high) / 2
        parts.append(part(shape, (lean * z, 0, z), size, matte(rng), lean))
    return Model((width, width, height), parts)


def heap(rng: Random) -> Model:
    """Solids and posts at random: stands, chairs, machines and whatever else no other kind covers."""
    u = rng.uniform
    length, width, height = u(0.4, 2.2), u(0.4, 1.2), u(0.6, 2.4)
    parts = [
        rod((x, 0), (x, height * u(0.5, 1)), u(0.05, 0.2), matte(rng)) for x in (u(-0.5, 0.5) * length for _ in "ab")
    ]
    for _ in range(rng.randint(1, 4)):
        centre = (u(-0.3, 0.3) * length, u(-0.3, 0.3) * width, u(0.1, 0.8) * height)
        size = (length * u(0.1, 0.8), width * u(0.1, 0.8), height * u(0.1, 0.6))
        parts.append(part(rng.choice(list(Shape)), centre, size, matte(rng)._replace(clear=rng.choice([0, 0, 0.5]))))
    return Model((length, width, height), parts[rng.randint(0, 2) :])


def hedge(rng: Random) -> Model:
    length, width, height = rng.uniform(2, 18), rng.uniform(0.6, 2), rng.uniform(0.5, 2.4)
    return Model(
        (length, width, height),
        [slab(Shape.BOX, (-length / 2, length / 2), width, (-0.3, height), _leaves(rng, 0.05, 0.4))],
    )


def wall(rng: Random) -> Model:
    """A wall, a fence or a guard rail."""
    length, height, surface = rng.uniform(3, 25), rng.uniform(0.4, 2.6), matte(rng)
    x, kind = (-length / 2, length / 2), rng.random()
    if kind < 0.45:
        return Model((length, 0.3, height), [slab(Shape.BOX, x, 0.25, (-0.5, height), surface)])
    panel = slab(Shape.BOX, x, 0.04, (0, height), surface._replace(clear=rng.uniform(0.3, 0.85)))
    if kind > 0.8:
        height, panel = 0.75, slab(Shape.BOX, x, 0.08, (0.42, 0.75), surface)
    posts = [rod((x[0] + 2.5 * i, -0.3), (x[0] + 2.5 * i, height), 0.1, surface) for i in range(int(length / 2.5) + 1)]
    return Model((length, 0.3, height), [panel, *posts])


def pole(rng: Random) -> Model:
    """A bollard, a parking meter, a sign or a lamp post."""
    u = rng.uniform
    height, thickness = rng.choice([u(0.6, 1.3), u(1.3, 3.2), u(2.2, 3.5), u(4, 9)]), u(0.06, 0.3)
    parts = [rod((0, -0.2), (0, height), thickness, matte(rng))]
    if height > 1.3 and rng.random() < 0.7:
        plate = (u(0.04, 0.3), u(0.25, 0.9), u(0.3, 0.9))
        parts.append(part(Shape.BOX, (0, 0, min(height, 3.2) - plate[2] / 2), plate, Surface(u(20, 255))))
    return Model((0.3, 0.3, height), parts)


def furniture(rng: Random) -> Model:
    """A bin, a cabinet, a bench, a skip or a shelter."""
    u = rng.uniform
    size = rng.choice(
        [
            (u(0.4, 0.8), u(0.4, 0.8), u(0.7, 1.3)),
            (u(0.7, 2), u(0.3, 1.1), u(0.5, 1.9)),
            (u(2, 5), u(1.2, 2.4), u(0.5, 2.7)),
        ]
    )
    x, surface = (-size[0] / 2, size[0] / 2), matte(rng)
    if size[2] > 2:
        return Model(
            size,
            [
                slab(Shape.BOX, x, size[1], (size[2] - 0.15, size[2]), surface),
                slab(Shape.BOX, x, 0.1, (0, size[2]), surface._replace(clear=u(0, 0.8)), size[1] / 2),
            ],
        )
    return Model(size, [slab(rng.choice([Shape.BOX, Shape.BOX, Shape.COLUMN]), x, size[1], (-0.2, size[2]), surface)])


def building(rng: Random) -> Model:
    u = rng.uniform
    length, width, height = u(5, 30), u(5, 14), u(3, 14)
    surface, x = matte(rng)._replace(dropped=u(0, 0.3)), (-length / 2, length / 2)
    recess = rng.choice([0.0, u(0.1, 0.5), u(0.5, 2.0)])
    parts = [slab(Shape.BOX, x, width - 2 * recess, (-2, height), surface)]
    if recess:  # piers and an upper storey in front of windows or an arcade
        pitch, pier = u(2, 5), u(0.3, 1.5)
        parts += [
            slab(Shape.BOX, x, width, (u(2.3, 3), height), surface),
            slab(Shape.BOX, x, width, (-2, u(-0.5, 0.9)), surface),
        ]
        for i in range(int((length - pier) / pitch) + 1):
            for side in (-1, 1):
                parts.append(
                    slab(
                        Shape.BOX,
                        (x[0] + i * pitch, x[0] + i * pitch + pier),
                        0.5,
                        (-2, 3),
                        surface,
                        side * (width / 2 - 0.25),
                    )
                )
    return Model((length, width, height), parts)
