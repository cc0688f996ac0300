"""Finds a tensor's elements in a table made from attributes."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from opcheck.engine.tensor import Tensor, constant, full, on_host, where
from opcheck.spec.dtypes import INT64, STRING, UINT64, Array, DType

_SEARCHED_WHOLE_UP_TO = 16  # keys
_BUCKETS_FOR_EACH_KEY = 16
_LOOKUPS_FOR_EACH_KEY = 32  # that repay a sparser table of strings


def find(x: Tensor, keys: Sequence[Any] | Array) -> Tensor:
    """The position of the last key that equals each element, or -1. Only strings leave the target."""
    if x.dtype is STRING:
        return _find_texts(x, keys)
    if not len(keys):
        return full(x.shape, -1, INT64)
    x = x.cast(INT64) if x.dtype.is_integer else x
    given = np.asarray(keys, x.dtype.numpy)
    if x.dtype is INT64 and int(given.max()) - int(given.min()) < _BUCKETS_FOR_EACH_KEY * len(keys):
        return _find_by_offset(x, given)
    order = np.argsort(given, kind="stable")
    table, first, candidates = constant(given[order]), full(x.shape, 0, INT64), len(keys)
    if x.dtype is INT64 and len(keys) > _SEARCHED_WHOLE_UP_TO:
        first, candidates = _bucket(x, given[order])
    places = last_not_above(table, x, first, candidates)
    return where(table.take(places).eq(x), constant(order, INT64).take(places), -1)


def _find_texts(x: Tensor, keys: Sequence[Any] | Array) -> Tensor:
    """Positions are kept as bytes, since joining those is quicker than converting integers one by one."""
    absent, *places = np.arange(-1, len(keys), dtype=np.int64).view("V8").tolist()
    known = dict(zip(keys, places, strict=True))
    if x.size >= _LOOKUPS_FOR_EACH_KEY * len(keys):
        # Fillers make the table grow, and the keys, which go in first, then seldom collide.
        for filler in range(2 * len(keys)):
            known.setdefault(str(filler), absent)

    def look_up(texts: Array) -> Array:
        found = bytearray().join(map(known.get, texts.flat, repeat(absent)))
        return np.frombuffer(found, np.int64).reshape(texts.shape)

    return on_host(look_up, [x], INT64)[0]


def _find_by_offset(x: Tensor, keys: Array) -> Tensor:
    """Keys that lie close together index a table. It ends in -1, for all that is outside their range."""
    offsets = keys - keys.min()
    table = np.full(offsets.max() + 2, -1)
    np.maximum.at(table, offsets, np.arange(len(keys)))
    return constant(table, INT64).take((x - int(keys.min())).cast(UINT64).minimum(len(table) - 1))


def last_not_above(ascending: Tensor, x: Tensor, places: Tensor, candidates: int) -> Tensor:
    """Moves each place along the last axis, by less than `candidates`, to the last value not above `x`."""
    for bit in reversed(range((candidates - 1).bit_length())):
        probe = places + constant(1 << bit, INT64)  # past the end, it reads the last value
        places = where(ascending.take_along(probe, -1) <= x, probe, places).materialize()
    return places


def _bucket(x: Tensor, ascending: Array) -> tuple[Tensor, int]:
    """Cuts the keys' range into equal parts. Gives the first key of each element's, and the most in any."""
    least, span = int(ascending[0]), int(ascending[-1]) - int(ascending[0])
    shift = (span // (_BUCKETS_FOR_EACH_KEY * len(ascending))).bit_length()
    sizes = np.bincount(((ascending - least).view(np.uint64) >> shift).astype(np.int64))
    buckets = (x - least).cast(UINT64) >> shift  # one out of range finds no equal key, wherever it lands
    return constant(sizes.cumsum() - sizes, INT64).take(buckets), int(sizes.max())


def pick(values: Array, places: Tensor) -> Tensor:
    """The value at each place. A place of -1 gives the last value."""
    if values.dtype == object:
        return on_host(lambda places: values[places.ravel()].reshape(places.shape), [places], STRING)[0]
    return constant(values).take(where(places < 0, len(values) - 1, places))


def mapped(function: Callable[[str], Any], texts: Array, dtype: DType) -> Array:
    """The function of each string. For a built-in one, no Python code runs in the loop."""
    return np.fromiter(map(function, texts.flat), dtype.numpy, texts.size).reshape(texts.shape)
