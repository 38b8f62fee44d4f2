"""Gram entries of step functions, by counting the bits that two terms share.

Rows of nearly equal curvature are packed into the same 64-bit words and given their mean
curvature. That is exact for equal weights, and otherwise within 12%, which a Hessian can afford.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from hal.basis.layout import Basis
from hal.basis.terms import bits_of, clear, fill
from hal.jit import Array, inner

CLASSES = 512  # eight to each halving of the curvature
TILE = 8  # new terms that stay in the processor's cache while the others pass by


class Bitsets(NamedTuple):
    bits: Array  # slots by words
    owner: Array  # the term whose bits each slot holds, or -1; then the words in use, or -1
    rows: Array  # the row of each bit; spare bits point one past the last row
    weight: Array  # of each word
    classes: Array  # each class's count, total curvature and next free bit


def make_bitsets(basis: Basis, capacity: int) -> Bitsets:
    n = basis.x.shape[1] if basis.only_steps and not len(basis.lattice) else 0
    words = n // 64 + min(n, CLASSES)
    return Bitsets(
        np.empty((capacity, words), np.uint64),
        np.full(capacity + 1, -1),
        np.empty(64 * words, np.uint32),
        np.empty(words),
        np.empty((3, min(n * CLASSES, CLASSES))),
    )


def _population_count(context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


_count_bits: Any = intrinsic(_population_count)


@inner
def _class_of(value: float, top: int) -> int:
    """The distance below ``top`` in the exponent and the first three bits of the fraction."""
    return min(top - (bits_of(value) >> 49), CLASSES - 1)


@inner
def _lay_out(curvature: Array, sets: Bitsets) -> None:
    """Give each row of positive curvature a bit, class by class."""
    count, total, place = sets.classes[0], sets.classes[1], sets.classes[2]
    clear(count)
    clear(total)
    top = words = 0
    for value in curvature:
        top = max(top, bits_of(value) >> 49)
    for value in curvature:
        count[_class_of(value, top)] += value > 0
        total[_class_of(value, top)] += value
    for k in range(CLASSES):
        place[k] = 64 * words
        for _ in range((int(count[k]) + 63) // 64):
            sets.weight[words] = total[k] / count[k]
            words += 1
    for i in range(64 * words):
        sets.rows[i] = len(curvature)
    for i in range(len(curvature)):
        if curvature[i] > 0:
            k = _class_of(curvature[i], top)
            sets.rows[int(place[k])] = i
            place[k] += 1
    for slot in range(len(sets.bits)):
        sets.owner[slot] = -1
    sets.owner[-1] = words


@inner
def _load(basis: Basis, term: int, slot: int, values: Array, sets: Bitsets) -> None:
    """Put a term's bits in its slot: from the later slot that it has left, or from its values."""
    bits = sets.bits[slot, : sets.owner[-1]]
    sets.owner[slot] = term
    for source in range(slot + 1, len(sets.bits)):
        if sets.owner[source] == term:
            for word in range(len(bits)):
                bits[word] = sets.bits[source, word]
            return
    fill(basis.terms, term, basis.x, 0, values[:-1])
    values[-1] = 0.0
    for word in range(len(bits)):
        rows, packed = sets.rows[64 * word :], np.uint64(0)
        for i in range(64):
            packed |= np.uint64(values[rows[i]] != 0.0) << np.uint64(i)
        bits[word] = packed


@inner
def count_gram(
    basis: Basis,
    ids: Array,
    known: int,
    curvature: Array,
    values: Array,
    sets: Bitsets,
    gram: Array,
) -> None:
    """The lower triangle from row ``known`` on. ``values`` has room for the rows and one more."""
    if known == 0 or sets.owner[-1] < 0:
        _lay_out(curvature, sets)
    for slot in range(len(ids)):
        if sets.owner[slot] != ids[slot]:
            _load(basis, ids[slot], slot, values, sets)
    weight = sets.weight[: sets.owner[-1]]
    for first in range(known, len(ids), TILE):
        last = min(first + TILE, len(ids))
        for a in range(last):
            for b in range(max(first, a), last):
                one, other, total = sets.bits[a], sets.bits[b], 0.0
                for word in range(len(weight)):
                    total += weight[word] * np.int32(_count_bits(one[word] & other[word]))
                gram[b, a] = total
