"""Sums over the rows that dominate scattered knots, by divide and conquer.

The plan is made once for a section. With it, the sums for all knots take one cumulative sum and
one difference per query: ``O(n log^(d-1) n)`` steps for ``d`` covariates.
"""

from collections.abc import Iterator

import numpy as np

from hal.jit import Array


def plan_dominance(row_codes: Array, knot_codes: Array) -> tuple[Array, Array]:
    """Return ``sequence`` and ``queries``, from integer codes (covariates by points).

    The rows at or above a knot in every covariate are the disjoint union of
    ``sequence[start:stop]`` over that knot's queries ``(knot, start, stop)``.
    """
    rows, knots = np.arange(row_codes.shape[1]), np.arange(knot_codes.shape[1])
    sequences, queries, length = [rows[:0]], [np.empty((0, 3), np.int64)], 0
    for sequence, knot, start, stop in _split(
        row_codes.astype(np.int64) + 1,
        knot_codes.astype(np.int64),
        rows,
        knots,
        0 * rows,
        0 * knots,
    ):
        sequences.append(sequence)
        queries.append(np.column_stack([knot, start + length, stop + length])[stop > start])
        length += len(sequence)
    return np.concatenate(sequences).astype(np.uint32), np.concatenate(queries).astype(np.uint32)


def _split(
    row_codes: Array, knot_codes: Array, rows: Array, knots: Array, row_group: Array, group: Array
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Pair each knot with the rows of its group whose codes are all strictly larger."""
    row_code, code = row_codes[0, rows], knot_codes[0, knots]
    span = int(max(row_code.max(), code.max())) + 1
    if len(row_codes) == 1:
        key = row_group * span + row_code
        order = np.argsort(key, kind="stable")
        start = np.searchsorted(key[order], group * span + code, side="right")
        yield rows[order], knots, start, np.searchsorted(key[order], (group + 1) * span)
        return
    # One number exceeds another exactly when it has a 1 at the highest bit where they differ.
    for bit in range(span.bit_length()):
        high, low = (row_code >> bit) & 1 == 1, (code >> bit) & 1 == 0
        row_key = (row_group * span + (row_code >> (bit + 1)))[high]
        key = (group * span + (code >> (bit + 1)))[low]
        shared = np.intersect1d(row_key, key)
        if len(shared):
            row_kept, kept = np.isin(row_key, shared), np.isin(key, shared)
            yield from _split(
                row_codes[1:],
                knot_codes[1:],
                rows[high][row_kept],
                knots[low][kept],
                np.searchsorted(shared, row_key[row_kept]),
                np.searchsorted(shared, key[kept]),
            )
