"""Other sizes and ranks than a declaration offers, made by editing what its calls of `Draft.shape` return.

An edit is a guess. It counts only if the declaration, the oracle and the checker all accept the result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Path = tuple[Any, ...]  # to a number: which call of `shape`, then indices and keys
Axis = tuple[Path, ...]  # numbers that change together

_NEW_AXES = (3, 2, 2, 3, 2, 2)


@dataclass(frozen=True)
class Stretch:
    """Multiplies sizes by whole numbers, so that whatever divided them still does."""

    factors: tuple[tuple[Axis, int], ...] = ()

    def __call__(self, sizes: Any, path: Path) -> Any:
        if type(sizes) is int:
            return sizes * next((factor for axis, factor in self.factors if path in axis), 1)
        if isinstance(sizes, dict):
            return {key: self(part, (*path, key)) for key, part in sizes.items()}
        if type(sizes) in (tuple, list):
            return type(sizes)(self(part, (*path, key)) for key, part in enumerate(sizes))
        return sizes


@dataclass(frozen=True)
class Lift:
    """Adds axes to every shape, or to the first of several."""

    count: int
    in_front: bool
    first_only: bool

    def __call__(self, sizes: Any, path: Path) -> Any:
        if type(sizes) not in (tuple, list) or (self.first_only and any(path)):
            return sizes
        if not all(type(size) is int for size in sizes):
            return type(sizes)(self(part, (*path, key)) for key, part in enumerate(sizes))
        added = type(sizes)(_NEW_AXES[: self.count])
        return added + sizes if self.in_front else sizes + added


Resize = Stretch | Lift


def lifts(count: int) -> list[Lift]:
    return [Lift(count, front, first) for first in (False, True) for front in (False, True)]


def numbers(sizes: Any, path: Path = ()) -> Iterator[tuple[Path, int]]:
    if type(sizes) is int:
        yield path, sizes
    elif isinstance(sizes, dict) or type(sizes) in (tuple, list):
        for key, part in sizes.items() if isinstance(sizes, dict) else enumerate(sizes):
            yield from numbers(part, (*path, key))


def axes(sizes: Sequence[Any]) -> Iterator[tuple[int, list[Axis]]]:
    """Each size, with the ways to change it: with all that equal it, or alone."""
    found = list(numbers(list(sizes)))
    for path, size in sorted(found, key=lambda number: number[1] == 1):
        alike = tuple(other for other, equal in found if equal == size)
        if size:
            yield size, list(dict.fromkeys([alike, (path,)] if size > 1 else [(path,)]))
