"""Takes by a constant table that has a pattern, as views. A take moves one element at a time."""

from math import prod

import numpy as np

from opcheck.engine.sizes import is_open
from opcheck.engine.tensor import Tensor, constant, full, where
from opcheck.spec.dtypes import BOOL, INT64, Array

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
    picked, inner = x.take(indices[None], axis).squeeze(axis), prod(x.shape[axis + 1 :])
    if size < _SHORTEST_RUN or is_open(inner) or inner >= _SHORTEST_RUN:
        return picked
    for start in np.flatnonzero((table[:-1] == 0) & (table[1:] == 1)).tolist():
        if np.array_equal(table[start : start + size], np.arange(size)):
            rows, shape = x.reshape((*x.shape[:axis], size * inner)), picked.shape
            if axis < x.ndim - 1:  # a few elements go together, and they join the run
                elements = table.clip(0, size - 1).reshape(1, -1, 1) * inner + np.arange(inner)
                picked = rows.take(constant(elements.reshape(1, -1), INT64), axis).squeeze(axis)
            # A loop splits at the borders of a pad, and then copies the run with no choice to make.
            margins = [(start * inner, (count - size - start) * inner)]
            in_run = full((size * inner,), True, BOOL).pad(margins, False)
            return where(in_run, rows.pad(margins, full((), 0, x.dtype)), picked).reshape(shape)
    return picked
