"""A colour for each class, the same in RViz and in pictures."""

import colorsys
import zlib
from functools import cache

_HUES = {"car": 0.55, "truck": 0.1, "bus": 0.15, "pedestrian": 0.33, "bicycle": 0.78, "motorcycle": 0.86}


@cache
def class_colour(name: str) -> tuple[float, float, float]:
    return colorsys.hsv_to_rgb(_HUES.get(name, zlib.crc32(name.encode()) % 100 / 100), 0.7, 1.0)
