"""Takes by a constant table that has a pattern, as views. A take moves one element at a time."""

import numpy as np

from opcheck.engine.tensor import Tensor, full, where
from opcheck.spec.dtypes import BOOL, Array

_SHORTEST_RUN = 8


def take_by_pattern(x: Tensor, indices: Tensor, axis: int, table: Array) -> Tensor:
    """`table` holds the values of `indices`, a vector."""
    size, count = x.shape[axis], len(table)
    if count % size == 0 and np.array_equal(table, np.arange(size).repeat(count // size)):
        repeated = x.unsqueeze(axis + 1).broadcast_to(
            (*x.shape[: axis + 1], count // size, *x.shape[axis + 1 :])
        )
        return repeated.reshape((*x.shape[:axis], count, *x.shape[axis + 1 :]))
    # As a matrix, the indices do not come here again.
    picked = x.take(indices[None], axis).squeeze(axis)
    if size < _SHORTEST_RUN or axis < x.ndim - 1:
        return picked
    for start in np.flatnonzero((table[:-1] == 0) & (table[1:] == 1)).tolist():
        if np.array_equal(table[start : start + size], np.arange(size)):
            # A loop splits at the borders of a pad, and then copies the run with no choice to make.
            margins = [(start, count - size - start)]
            in_run = full((size,), True, BOOL).pad(margins, False)
            return where(in_run, x.pad(margins, full((), 0, x.dtype)), picked)
    return picked
