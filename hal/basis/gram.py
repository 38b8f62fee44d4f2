"""Gram entries ``sum(curvature * term_a * term_b)`` of a working set."""

import numpy as np

from hal.basis.bitsets import count_gram
from hal.basis.layout import Basis, Staircase
from hal.basis.scores import Scratch, histogram, locate, sum_upwards
from hal.basis.terms import CHUNK, add_scaled, clear, fill
from hal.jit import Array, inner


def curvature_size(basis: Basis) -> int:
    """One value for each record, then room for their sums over the lattice."""
    return int(basis.stairs.heights.sum() + (basis.table_size if len(basis.lattice) else 0))


@inner
def extend_gram(
    basis: Basis, ids: Array, known: int, curvature: Array, scratch: Scratch, gram: Array
) -> None:
    """Fill the rows and columns of ``gram`` from ``known`` on. New curvature needs ``known=0``."""
    if len(basis.lattice):
        _look_up(basis, ids, known, curvature, scratch.cell, gram)
    elif basis.only_steps:
        count_gram(basis, ids, known, curvature, scratch.moment, scratch.bitsets, gram)
    else:
        for b in range(known, len(ids)):
            clear(gram[b, : b + 1])
        n = basis.x.shape[1]
        for start in range(0, n, CHUNK):
            size = min(CHUNK, n - start)
            for a in range(len(ids)):
                fill(basis.terms, ids[a], basis.x, start, scratch.chunks[a, :size])
            _add_chunk(
                basis.stairs, basis.terms.channel, ids, known, curvature, start, size, scratch, gram
            )
    for b in range(known, len(ids)):
        for a in range(b):
            gram[a, b] = gram[b, a]


@inner
def _look_up(
    basis: Basis, ids: Array, known: int, curvature: Array, cell: Array, gram: Array
) -> None:
    above, lattice = curvature[len(cell) : len(cell) + basis.blocks[0].cells], basis.lattice
    if known == 0:
        clear(above)
        locate(basis.codes, basis.axes, cell)
        histogram(cell, curvature, above)
        sum_upwards(basis.axes, above)
    for b in range(known, len(ids)):
        row = gram[b, : b + 1]
        clear(row)
        for j in range(lattice.shape[1]):
            own = lattice[ids[b], j]
            for a in range(len(row)):
                row[a] += max(own, lattice[np.uint64(ids[a]), j])
        for a in range(len(row)):
            row[a] = above[np.uint32(row[a])]


@inner
def _add_chunk(
    stairs: Staircase,
    channel: Array,
    ids: Array,
    known: int,
    curvature: Array,
    start: int,
    size: int,
    scratch: Scratch,
    gram: Array,
) -> None:
    """Add one chunk of rows to the lower triangle, a pair of channels at a time."""
    picks, weight = scratch.picks, scratch.mixed[0, :size]
    for old in range(len(stairs.profiles)):
        count = 0
        for a in range(len(ids)):
            if channel[ids[a]] == old:
                picks[count] = a
                count += 1
        for new in range(len(stairs.profiles) if count else 0):
            waiting, summed = -1, False
            for b in range(max(known, picks[0]), len(ids)):
                if channel[ids[b]] != new:
                    continue
                if not summed:
                    _sum_steps(stairs, old, new, curvature, start, weight)
                    summed = True
                if waiting < 0:
                    waiting = b
                else:
                    _add_two_rows(waiting, b, picks[:count], weight, scratch, gram)
                    waiting = -1
            if waiting >= 0:
                _add_two_rows(waiting, waiting, picks[:count], weight, scratch, gram)


@inner
def _sum_steps(
    stairs: Staircase, one: int, other: int, curvature: Array, start: int, out: Array
) -> None:
    """Each row's sum over its records of the curvature times two channels' profiles."""
    clear(out)
    record = start
    for t in range(len(stairs.heights) - 1):
        size = min(len(out), stairs.heights[t] - start)
        scale = stairs.profiles[one, t] * stairs.profiles[other, t]
        if size > 0 and scale != 0.0:
            add_scaled(scale, curvature[record : record + size], out)
        record += stairs.heights[t]


@inner
def _add_two_rows(
    b: int, c: int, picks: Array, weight: Array, scratch: Scratch, gram: Array
) -> None:
    """Products of terms ``b <= c`` with the picked terms, in tiles that fit the registers."""
    chunks, u, v = scratch.chunks, scratch.mixed[1], scratch.mixed[2]
    for i in range(len(weight)):
        u[i] = weight[i] * chunks[b, i]
        v[i] = weight[i] * chunks[c, i]
    end = len(picks) - 1
    for j in range(0, len(picks), 4):
        if picks[j] > c:
            break
        p, q = chunks[picks[j]], chunks[picks[min(j + 1, end)]]
        r, s = chunks[picks[min(j + 2, end)]], chunks[picks[min(j + 3, end)]]
        up = uq = ur = us = vp = vq = vr = vs = 0.0
        for i in range(len(weight)):
            up += u[i] * p[i]
            uq += u[i] * q[i]
            ur += u[i] * r[i]
            us += u[i] * s[i]
            vp += v[i] * p[i]
            vq += v[i] * q[i]
            vr += v[i] * r[i]
            vs += v[i] * s[i]
        for k in range(min(4, end + 1 - j)):
            gram[c, picks[j + k]] += (vp, vq, vr, vs)[k]
            if b != c:
                gram[b, picks[j + k]] += (up, uq, ur, us)[k]
