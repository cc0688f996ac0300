"""Reads and checks the values that steer an operator."""

from collections.abc import Iterable

from opcheck.dtypes import INT64
from opcheck.engine.target import active_target
from opcheck.engine.tensor import Tensor, where


def ints(values: Tensor | Iterable[int]) -> list[int]:
    """Sizes or axes, whether a version gives them as an input or as an attribute."""
    if isinstance(values, Tensor):
        values = values.reshape((values.size,)).tolist()
    return [int(value) for value in values]


def require(condition: Tensor, message: str) -> None:
    """Fails the run, naming the node, unless every element holds. Does not make a target flush."""
    if condition.size:
        active_target().require(condition.min().data, message)


def checked_indices(indices: Tensor, size: int) -> Tensor:
    """A model's indices into an axis of `size`, as non-negative int64. One out of range fails the run."""
    indices = indices.cast(INT64)
    require((indices >= -size) & (indices < size), f"an index is out of range for an axis of size {size}")
    return where(indices < 0, indices + size, indices)
