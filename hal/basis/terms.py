"""Basis functions as tables of factors, and their values on rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hal.jit import Array, inner, kernel

CHUNK = 256  # rows handled at once, so that a working set's values stay in the processor's cache


class Terms(NamedTuple):
    """Products of factors ``1(x >= knot) (x - knot)^power / power!``, one product a row.

    A factor with its knot at 0 and a positive power is a plain power, not truncated below 0.
    An axis of -1 ends a row. ``channel`` is 0 in a regression; in a hazard it names the function
    of the bin that multiplies the product.
    """

    axis: Array
    knot: Array
    power: Array
    channel: Array

    def take(self, rows: Array) -> "Terms":
        return Terms(self.axis[rows], self.knot[rows], self.power[rows], self.channel[rows])


class Product(NamedTuple):
    """The functions of one section: ``knot`` and ``power`` have a column for each of ``axes``."""

    axes: tuple[int, ...]
    knot: Array
    power: Array
    channel: int = 0


def stack(products: Sequence[Product]) -> Terms:
    sizes = [len(product.knot) for product in products]
    shape = (sum(sizes), max(1, *(len(product.axes) for product in products)))
    channel = np.repeat(np.array([product.channel for product in products], np.int32), sizes)
    terms = Terms(np.full(shape, -1, np.int32), np.zeros(shape), np.zeros(shape, np.int8), channel)
    start = 0
    for product, size in zip(products, sizes, strict=True):
        place = np.s_[start : start + size, : len(product.axes)]
        terms.axis[place], terms.knot[place], terms.power[place] = product[:3]
        start += size
    return terms


def combine(terms: Terms, coef: Array, x: Array, n_channels: int = 1) -> Array:
    """The sum of ``coef * term`` in each channel, on the rows of ``x`` (covariates by rows)."""
    out = np.zeros((n_channels, x.shape[1]))
    accumulate(terms, np.arange(len(coef)), coef, np.ascontiguousarray(x), np.empty(CHUNK), out)
    return out


def columns(terms: Terms, x: Array) -> Array:
    """Each term's values: terms by rows."""
    count = len(terms.axis)
    return combine(
        terms._replace(channel=np.arange(count, dtype=np.int32)), np.ones(count), x, count
    )


@inner
def bits_of(value: float) -> int:
    """A float's bits. Those of non-negative floats are in the order of their values."""
    return np.int64(np.float64(value).view(np.int64))  # type: ignore[return-value]


@inner
def clear(values: Array) -> None:
    for i in range(len(values)):
        values[i] = 0.0


@inner
def add_scaled(scale: float, values: Array, out: Array) -> None:
    for i in range(len(values)):
        out[i] += scale * values[i]


@inner
def fill(terms: Terms, term: int, x: Array, start: int, out: Array) -> None:
    """Write one term's values on the ``len(out)`` rows from ``start``."""
    if terms.axis[term, 0] < 0:
        for i in range(len(out)):
            out[i] = 1.0
    for j in range(terms.axis.shape[1]):
        if terms.axis[term, j] < 0:
            break
        values = x[terms.axis[term, j], start:]
        knot, power = terms.knot[term, j], terms.power[term, j]
        if power == 0:
            if j == 0:
                for i in range(len(out)):
                    out[i] = 1.0 if values[i] >= knot else 0.0
            else:
                for i in range(len(out)):
                    out[i] = out[i] if values[i] >= knot else 0.0
            continue
        floor = 0.0 if knot > 0 else -np.inf
        for k in range(1, power + 1):
            scale = 1.0 / k
            if j == 0 and k == 1:
                for i in range(len(out)):
                    excess = values[i] - knot
                    out[i] = excess if excess > floor else floor
            else:
                for i in range(len(out)):
                    excess = values[i] - knot
                    out[i] *= scale * (excess if excess > floor else floor)


@kernel
def accumulate(terms: Terms, ids: Array, coef: Array, x: Array, chunk: Array, out: Array) -> None:
    n = out.shape[1]
    for start in range(0, n, CHUNK):
        values = chunk[: min(CHUNK, n - start)]
        for j in range(len(ids)):
            if coef[j] != 0.0:
                fill(terms, ids[j], x, start, values)
                add_scaled(coef[j], values, out[terms.channel[ids[j]], start:])
