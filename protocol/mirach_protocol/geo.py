"""Distances as chords of the unit sphere, which has no special case at the poles or the date line."""

import math

EARTH_RADIUS_M = 6_371_008.8


def unit_vector(lat: float, lon: float) -> tuple[float, float, float]:
    lat, lon = math.radians(lat), math.radians(lon)
    return math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)


def squared_chord(radius_m: float) -> float:
    """A point is inside a circle when its squared distance from the centre is at most this."""
    # The micrometre lets one place match itself when it is spelt two ways, such as longitude 180 and -180.
    angle = (radius_m + 1e-6) / EARTH_RADIUS_M
    return (2 * math.sin(angle / 2)) ** 2 if angle < math.pi else 5.0
