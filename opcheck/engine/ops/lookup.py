"""Finds a tensor's elements in a table made from attributes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opcheck.engine.tensor import Tensor, constant, from_host, full, where
from opcheck.spec.dtypes import INT64, STRING, Array


def find(x: Tensor, keys: Sequence[Any] | Array) -> Tensor:
    """The position of the last key that equals each element, or -1. Only strings leave the target."""
    if x.dtype is STRING:
        places = {key: position for position, key in enumerate(keys)}
        return from_host([places.get(text, -1) for text in x.to_host().flat], INT64).reshape(x.shape)
    if not len(keys):
        return full(x.shape, -1, INT64)
    x = x.cast(INT64) if x.dtype.is_integer else x
    given = np.asarray(keys, x.dtype.numpy)
    order = np.argsort(given, kind="stable")
    rounds = (len(keys) - 1).bit_length()
    order = np.pad(order, (0, (1 << rounds) - len(keys)), mode="edge")
    table = constant(given[order])
    last_not_above = full(x.shape, 0, INT64)
    for bit in reversed(range(rounds)):
        probe = last_not_above + constant(1 << bit, INT64)
        last_not_above = where(table.take(probe) <= x, probe, last_not_above).materialize()
    return where(table.take(last_not_above).eq(x), constant(order, INT64).take(last_not_above), -1)


def pick(values: Array, places: Tensor) -> Tensor:
    """The value at each place. A place of -1 gives the last value."""
    if values.dtype == object:
        return from_host(values[places.to_host().ravel()], STRING).reshape(places.shape)
    return constant(values).take(where(places < 0, len(values) - 1, places))
