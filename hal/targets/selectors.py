"""Rules that choose an IPW estimate from a path of weights, which starts at the CV fit.

They follow Hejazi, Benkeser, Diaz and van der Laan (2022). Each returns a place on the path, or
None when no fit meets it.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from hal.jit import Array

Z = float(ndtri(0.975))
PLATEAU_NORM_RATIO = 10


class Trace(NamedTuple):
    n: int
    norm: Array
    estimate: Array
    se: Array  # from D_IPW
    mean_dcar: Array


def dcar_min(trace: Trace) -> int:
    """The smallest ``|P_n D_CAR|``."""
    return int(np.abs(trace.mean_dcar).argmin())


def lepski(trace: Trace) -> int | None:
    """The first step with ``|change in psi| <= z / log10(n) |change in se|``."""
    bound = Z / math.log10(trace.n) * np.abs(np.diff(trace.se))
    return _first(np.abs(np.diff(trace.estimate)) <= bound)


def plateau(trace: Trace, through: int = 0) -> int | None:
    """The first turning point of the smoothed estimate, among the fits of moderate norm that lie
    inside the CV fit's interval, and all those up to ``through``."""
    window = trace.norm <= PLATEAU_NORM_RATIO * trace.norm[0]
    window &= np.abs(trace.estimate - trace.estimate[0]) <= Z * trace.se[0]
    window[: through + 1] = True
    places = np.flatnonzero(window)
    if len(places) < 4:
        return None
    slope = np.diff(local_quadratic(trace.norm[places], trace.estimate[places]))
    turn = _first(slope[:-1] * slope[1:] < 0)
    return None if turn is None else int(places[turn + 1])


def hybrid(trace: Trace) -> int | None:
    return plateau(trace, through=dcar_min(trace))


def local_quadratic(x: Array, y: Array, span: float = 0.4) -> Array:
    """Cleveland's loess at the points themselves: degree 2, tricube weights."""
    smooth = np.empty(len(x))
    for i, centre in enumerate(x):
        distance = np.abs(x - centre)
        radius = np.sort(distance)[min(max(int(span * len(x)), 4), len(x)) - 1] or 1.0
        root = np.clip(1 - (distance / radius) ** 3, 0, None) ** 1.5
        design = np.vander((x - centre) / radius, 3) * root[:, None]
        smooth[i] = np.linalg.lstsq(design, y * root)[0][-1]
    return smooth


def _first(holds: Array) -> int | None:
    return int(holds.argmax()) if holds.any() else None


RULES = {"dcar_min": dcar_min, "lepski": lepski, "plateau": plateau, "hybrid": hybrid}
