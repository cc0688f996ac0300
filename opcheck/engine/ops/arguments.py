"""Reads and checks the values that steer an operator."""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from opcheck.engine.sizes import whole
from opcheck.engine.target import active_target
from opcheck.engine.tensor import Tensor, where
from opcheck.spec import dtypes
from opcheck.spec.dtypes import INT64, DType
from opcheck.support.errors import InvalidModelError

Choice = TypeVar("Choice")

WIDE_FLOATS = [dtype for dtype in dtypes.ALL if dtype.is_float and not dtype.is_narrow]


def ints(values: Tensor | Iterable[int]) -> list[int]:
    """Sizes or axes, whether a version gives them as an input or as an attribute."""
    if isinstance(values, Tensor):
        values = values.reshape((values.size,)).tolist()
    return [whole(value) for value in values]


def require(condition: Tensor, message: str) -> None:
    """Fails the run, naming the node, unless every element holds. Does not make a target flush."""
    if condition.size:
        active_target().require(condition.min().data, message)


def checked_indices(indices: Tensor, size: int) -> Tensor:
    """A model's indices into an axis of `size`, as non-negative int64. One out of range fails the run."""
    indices = indices.cast(INT64)
    require((indices >= -size) & (indices < size), f"an index is out of range for an axis of size {size}")
    return where(indices < 0, indices + size, indices)


def one_of(name: str, value: Choice, choices: Collection[Choice]) -> Choice:
    """The attribute's value, if the spec allows it."""
    if value not in choices:
        raise InvalidModelError(f"{name} is {value!r}, but must be one of {', '.join(map(str, choices))}")
    return value


def scalar(name: str, x: Tensor) -> Tensor:
    """An input that holds one value, without its axes."""
    if x.size != 1:
        raise InvalidModelError(f"{name} has shape {x.shape}, but must hold one value")
    return x.reshape(())


def element_type(name: str, code: int, among: Sequence[DType] = ()) -> DType:
    """The type that an attribute gives by its number."""
    if among:
        one_of(name, code, sorted(dtype.code for dtype in among))
    try:
        return dtypes.from_code(code)
    except ValueError:
        raise InvalidModelError(f"{name} is {code}, which is not an element type") from None


def check_shape(name: str, x: Tensor | None, sizes: Sequence[int | None]) -> None:
    """An absent input passes, and a size of None allows any."""
    if x is None:
        return
    if x.ndim != len(sizes) or any(size not in (None, got) for size, got in zip(sizes, x.shape, strict=True)):
        wanted = ", ".join("?" if size is None else str(size) for size in sizes)
        raise InvalidModelError(f"its input {name} has shape {x.shape}, but must have ({wanted})")
