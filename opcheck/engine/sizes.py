"""Sizes that a trace leaves open, so that what it builds serves many of them.

An open size stands in for an int. It holds one value for each *candidate*: each size that the inputs might
have in another run. Arithmetic is done for all candidates at once. Any use that needs a plain answer, such as
a comparison or `range`, gets that of the run being traced, and drops the candidates that would answer
otherwise. So code that knows nothing of this stays right, and at worst serves fewer sizes.

The functions below drop no candidate. They take plain ints too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import floor, gcd, prod
from typing import Any, cast

import numpy as np

from opcheck.spec.dtypes import Array

AXES = 3  # of the grid of candidates: how many sizes can vary independently
NAME = "open"  # and a number: how an open size is written, as in generated code

_LONGEST_AXIS, _SHORTEST_AXIS, _MOST_CANDIDATES = 1024, 16, 1 << 17
_REACH = 3  # how many times as large or as small as the traced size a candidate may be
_LARGEST = 2.0**62


class Diverged(BaseException):
    """The program cannot go the way that was planned. No operator may catch this."""


class Candidates:
    def __init__(self) -> None:
        self.chosen: list[int | None] = [None] * AXES  # the place on each axis of the run that is under way
        self.is_compiling = False
        self._by_name: dict[str, Size] = {}
        self._lengths: list[int] = []
        self._kept: dict[tuple[int, ...], Array] = {}  # a mask for each set of axes that a decision was about
        self._by_values: dict[tuple[tuple[int, ...], bytes], Size] = {}
        self._answers: dict[tuple[Any, ...], Any] | None = {}
        self._bounds: dict[str, tuple[int, int]] = {}

    def opened(self, value: int) -> int:
        """The value as a size that varies by itself, if the grid has room."""
        axis, room = len(self._lengths), min(_LONGEST_AXIS, _MOST_CANDIDATES // prod(self._lengths))
        if axis == AXES or room < _SHORTEST_AXIS:
            return value
        first = max(value // _REACH, value - room // _REACH, 2)
        values = np.arange(first, min(_REACH * value + 2 * _SHORTEST_AXIS, first + room))
        self.chosen[axis] = value - first
        self._lengths.append(values.size)
        return self.size(values.reshape([-1 if other == axis else 1 for other in range(AXES)]))

    def size(self, values: Array) -> int:
        """A plain int if all candidates agree, and the same object for the same values."""
        low, high = self._range(values := narrowed(values))
        if low == high:
            return low
        key = values.shape, values.astype(np.int64).tobytes()
        if key not in self._by_values:
            size = Size(self, np.frombuffer(key[1], np.int64).reshape(key[0]), f"{NAME}{len(self._by_name)}")
            self._by_values[key] = self._by_name[size.name] = size
        return cast(int, self._by_values[key])

    def named(self, name: str) -> int:
        return cast(int, self._by_name[name])

    def place_in(self, values: Array) -> tuple[Any, ...]:
        """Of the chosen candidate."""
        return tuple([at if length > 1 else 0 for at, length in zip(self.chosen, values.shape, strict=False)])

    def current(self, values: Array) -> Any:
        return values.item(self.place_in(values))

    def decide(self, values: Array) -> Any:
        """The traced run's value. Only the candidates that have the same are kept."""
        if self._answers is None:
            raise Diverged
        value, kept = self.current(values), self._kept.get(values.shape, True)
        if (kept & (values != value)).any():
            self._kept[values.shape] = kept & (values == value)
            self._bounds.clear()
            if self.is_one():
                raise Diverged
        return value

    def is_one(self) -> bool:
        """Whether only the traced run is left."""
        shapes = [
            tuple(length if other == axis else 1 for other in range(AXES))
            for axis, length in enumerate(self._lengths)
        ]
        return all(self._mask(shape).sum() == 1 for shape in shapes)

    def bounds(self, size: Size) -> tuple[int, int]:
        if size.name not in self._bounds:
            self._bounds[size.name] = self._range(size.values)
        return self._bounds[size.name]

    def _range(self, values: Array) -> tuple[int, int]:
        kept = values[self._mask(values.shape)]
        return int(kept.min()), int(kept.max())

    def _mask(self, shape: tuple[int, ...]) -> Array:
        mask = np.ones(shape, bool)
        for other, kept in self._kept.items():
            if all(map(operator.le, other, shape)):
                mask &= kept
        return mask

    def answer(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        if self._answers is None:  # a function that outlasts the trace has held on to a size
            raise Diverged
        key = function, getattr(a, "name", a), getattr(b, "name", b)
        if key not in self._answers:
            self._answers[key] = self._computed(function, a, b)
        return self._answers[key]

    def _computed(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        x, y = getattr(a, "values", a), getattr(b, "values", b)
        if function in _COMPARISONS:
            return self.decide(function(x, y))
        grows = function in (operator.add, operator.sub, operator.mul)
        overflows = grows and np.abs(function(x * 1.0, y)).max() > _LARGEST
        if overflows or (function in (operator.floordiv, operator.mod) and b == 0):
            return function(int(a), int(b))
        with np.errstate(divide="ignore"):  # as a dropped candidate may
            return self.size(function(x, y))

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Meanwhile, hashing a size drops no candidate. To the compiler, an absent key only costs time."""
        usual, self.is_compiling = self.is_compiling, True
        try:
            yield
        finally:
            self.is_compiling = usual

    def close(self) -> None:
        self._answers, self._by_values, self._by_name, self._bounds = None, {}, {}, {}

    def choose(self, expected: Sequence[int], actual: Sequence[int]) -> bool:
        """Whether a candidate has these values, and those given before. An axis's first size counts up."""
        for size, value in zip(cast(Sequence[Any], expected), actual, strict=True):
            if type(size) is Size:
                if self.chosen[axis := size.values.shape.index(size.values.size)] is None:
                    self.chosen[axis] = min(max(value - size.values.item(0), 0), size.values.size - 1)
                size = self.current(size.values)
            if size != value:
                return False
        return all(
            self.current(kept)
            for shape, kept in self._kept.items()
            if all(at is not None or length == 1 for at, length in zip(self.chosen, shape, strict=True))
        )


def narrowed(values: Array) -> Array:
    """Without the axes that they do not change along."""
    for axis in range(AXES):
        if values.shape[axis] > 1 and (values == (first := values.take([0], axis))).all():
            values = first
    return values


_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def _binary(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(size: Size, other: Any) -> Any:
        if other is size and function in _COMPARISONS:
            return function(0, 0)
        if isinstance(other, np.integer):
            other = int(other)
        if not isinstance(other, int) and not isinstance(other, float):
            return NotImplemented
        a, b = (other, size) if reflected else (size, other)
        if function in _COMPARISONS or (function in _ARITHMETIC and not isinstance(other, float)):
            return size.candidates.answer(function, a, b)
        return function(*(int(x) if x is size else x for x in (a, b)))

    return method


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _binary(function), _binary(function, reflected=True)


_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)


class Size:
    __slots__ = ("candidates", "name", "traced", "values")

    def __init__(self, candidates: Candidates, values: Array, name: str) -> None:
        self.candidates, self.values, self.name = candidates, values, name
        self.traced: int = candidates.current(values)

    __class__ = int  # type: ignore[assignment]  # for `isinstance`

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_binary, _COMPARISONS)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return larger(cast(int, self), -self)

    def __lshift__(self, count: int) -> Any:
        return self * (1 << count)

    def __rshift__(self, count: int) -> Any:
        return self // (1 << count)

    def __divmod__(self, other: int) -> tuple[Any, Any]:
        return self // other, self % other

    def __bool__(self) -> bool:
        return self != 0

    def bit_length(self) -> int:
        return self.candidates.decide(np.frexp(self.values)[1])

    def __index__(self) -> int:
        return self.candidates.decide(self.values)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(int(self), dtype)

    def __hash__(self) -> int:
        return id(self) if self.candidates.is_compiling else hash(int(self))

    def __repr__(self) -> str:
        return self.name


def is_open(size: object) -> bool:
    return type(size) is Size


def whole(number: Any) -> int:
    """As `int`, but an open size stays open."""
    return number if type(number) is Size else int(number)  # type: ignore[return-value]


def typical(size: Any) -> int:
    """For a choice that is right at any size, and only quicker at some."""
    return size.traced if type(size) is Size else size


def lowest(size: Any) -> int:
    return size.candidates.bounds(size)[0] if type(size) is Size else size


def highest(size: Any) -> int:
    return size.candidates.bounds(size)[1] if type(size) is Size else size


def same(a: int, b: int) -> bool:
    """Whether they are equal for every candidate."""
    difference: Any = a - b
    return type(difference) is not Size and not difference


def same_shape(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    return a is b or (len(a) == len(b) and all(map(same, a, b)))


def below(a: int, b: int) -> bool:
    """Whether the first is less for every candidate."""
    difference: Any = a - b
    return (difference.candidates.bounds(difference)[1] if type(difference) is Size else difference) < 0


def divides(divisor: int, size: int) -> bool:
    """Whether it does for every candidate."""
    rest: Any = size % divisor
    return type(rest) is not Size and not rest


def _for_each(of_ints: Callable[[int, int], int], of_arrays: Any) -> Callable[[int, int], int]:
    def function(a: Any, b: Any) -> int:
        size = a if type(a) is Size else b
        return size.candidates.answer(of_arrays, a, b) if type(size) is Size else of_ints(a, b)

    return function


larger, smaller = _for_each(max, np.maximum), _for_each(min, np.minimum)
common_divisor = _for_each(gcd, np.gcd)


def scaled_down(size: int, factor: float) -> int:
    """The floor of their product in float64."""
    open_size: Any = size
    if is_open(size) and highest(size) * factor < _LARGEST:
        return open_size.candidates.size(np.floor(open_size.values * factor))
    return floor(size * factor)


class Numbers:
    """An array of some ints, in which the open ones follow the candidate that is chosen."""

    def __init__(self, numbers: Sequence[Any]) -> None:
        places = [place for place, number in enumerate(numbers) if type(number) is Size]
        self.array = np.array(list(map(typical, numbers)) if places else numbers, np.int64)
        self.is_open = bool(places)
        self._groups = []  # of those that change along the same axes
        for shape in {numbers[place].values.shape for place in places}:
            own = [place for place in places if numbers[place].values.shape == shape]
            distinct = {numbers[place].name: numbers[place].values for place in own}
            ranks = {name: rank for rank, name in enumerate(distinct)}
            table = np.stack(list(distinct.values()), -1)
            self._groups.append((np.array(own), table, np.array([ranks[numbers[at].name] for at in own])))
            self._candidates: Candidates = numbers[own[0]].candidates

    def updated(self) -> Array:
        for places, table, ranks in self._groups:
            self.array[places] = table[self._candidates.place_in(table)][ranks]
        return self.array
