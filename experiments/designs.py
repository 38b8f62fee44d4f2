"""The papers' data-generating designs, with their true values by quadrature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import expit, roots_jacobi

from pipeline import Truth

Array = NDArray[Any]


class Data(NamedTuple):
    W: Array
    A: Array
    Y: Array
    groups: Array | None = None


# The treatment-specific mean: van der Laan, Benkeser and Cai (2019), first simulation.

NOISE = 0.25


def treatment_probability(W: Array) -> Array:
    """Both the propensity and the outcome regression."""
    return expit(W[:, 0] - 2 * W[:, 0] * W[:, 1])


def draw_treatment(rng: np.random.Generator, n: int) -> Data:
    W = np.column_stack([4 * rng.beta(0.85, 0.85, n) - 2, rng.integers(0, 2, n)])
    p = treatment_probability(W)
    return Data(W, rng.binomial(1, p), p + rng.normal(0, NOISE, n))


def treatment_truth() -> Truth:
    nodes, weights = roots_jacobi(40, -0.15, -0.15)
    p = treatment_probability(np.column_stack([np.tile(2 * nodes, 2), np.repeat([0, 1], 40)]))
    share = np.tile(weights, 2) / (2 * weights.sum())
    psi = share @ p
    return Truth(float(psi), float(share @ (NOISE**2 / p + (p - psi) ** 2)))


# The squared density: the same paper's second simulation.

NORMAL = stats.norm(-4, 5 / 3)


def squared_density_truth() -> Truth:
    """``integral of p^k = (2 pi sd^2)^((1 - k) / 2) / sqrt(k)``, and the bound ``4 var p(X)``."""
    second, third = ((2 * np.pi * NORMAL.var()) ** ((1 - k) / 2) / k**0.5 for k in (2, 3))
    return Truth(float(second), float(4 * (third - second**2)))


# Shifted doses: Hejazi, Benkeser, Diaz and van der Laan (2022).

DELTA = 1.0


@dataclass(frozen=True)
class ShiftDesign:
    dose: Callable[[Array, Array], Any]  # (W1, W2) -> a scipy distribution
    log_odds: Callable[[Array, Array, Array, Array], Array]  # (A, W1, W2, W3)


SHIFT_DESIGNS = {
    "1a": ShiftDesign(
        lambda u, v: stats.norm(2 * u + v - 2 * (1 - u) * v, np.sqrt(2)),
        lambda a, u, v, w: 3 * (a - 1) + u + 1.5 * v**2 - w - 3 * (1 - u) * v,
    ),
    "1b": ShiftDesign(
        lambda u, v: stats.norm(u + 2 * v - 2 * (1 - u) * v, np.sqrt(2 * u + 0.5 * (1 - u) + v)),
        lambda a, u, v, w: 5 * (a - 2) + u + 3 * v**4 - 2 * w - 4 * (1 - u) * v,
    ),
    "2a": ShiftDesign(
        lambda u, v: stats.poisson((1 - u) + 0.25 * v**3 + 2 * u * v + 4),
        lambda a, u, v, w: a + 2 * (1 - u) + 0.5 * v + 0.5 * w + 2 * u * v - 7,
    ),
}


def shift_design(name: str) -> ShiftDesign:
    if name not in SHIFT_DESIGNS:
        raise ValueError(f"There is no design {name!r}; the designs are {list(SHIFT_DESIGNS)}.")
    return SHIFT_DESIGNS[name]


def draw_shift(rng: np.random.Generator, n: int, design: str) -> Data:
    chosen = shift_design(design)
    W = np.column_stack([rng.binomial(1, 0.6, n), rng.uniform(0.5, 1.5, n), rng.poisson(2, n)])
    A = chosen.dose(W[:, 0], W[:, 1]).rvs(random_state=rng)
    return Data(W, A, rng.binomial(1, expit(chosen.log_odds(A, *W.T))))


@cache
def shift_truth(design: str) -> Truth:
    """The bound is ``E[H^2 Q (1 - Q)] + var Q(A + delta, W)``."""
    chosen = shift_design(design)
    nodes, weights = np.polynomial.legendre.leggauss(24)
    u, v, w, a = np.ix_(np.arange(2), 1 + nodes / 2, np.arange(20), np.arange(60))
    share = np.where(u, 0.6, 0.4) * (weights / 2)[None, :, None, None] * stats.poisson(2).pmf(w)
    dose = chosen.dose(u, v)
    if hasattr(dose.dist, "pmf"):
        g, before = dose.pmf(a), dose.pmf(a - DELTA)
    else:
        a = np.arange(-14, 20, 0.1)
        g, before = 0.1 * dose.pdf(a), 0.1 * dose.pdf(a - DELTA)
    q, shifted = (expit(chosen.log_odds(a + by, u, v, w)) for by in (0, DELTA))
    psi = (share * g * shifted).sum()
    bound = (share * (before**2 / g * q * (1 - q) + g * (shifted - psi) ** 2)).sum()
    return Truth(float(psi), float(bound))
