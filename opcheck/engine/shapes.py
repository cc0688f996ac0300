"""Arithmetic on shapes and axes, with the errors that an invalid model deserves."""

from collections.abc import Iterable
from math import prod

from opcheck.engine.sizes import larger, same_shape, smaller, whole
from opcheck.engine.target import Shape
from opcheck.support.errors import InvalidModelError


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidModelError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def normalize_axes(axes: int | Iterable[int] | None, rank: int) -> tuple[int, ...]:
    """Sorted and counted from the front. `None` is every axis."""
    if axes is None:
        return tuple(range(rank))
    given = list(axes) if isinstance(axes, Iterable) else [axes]
    distinct = {normalize_axis(axis, rank) for axis in given}
    if len(distinct) != len(given):
        raise InvalidModelError(f"axes {given} name an axis twice")
    return tuple(sorted(distinct))


def has_negative(sizes: Iterable[int]) -> bool:
    return any(size < 0 for size in sizes)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = max(shapes, key=len)
    for shape in shapes:
        if shape and not same_shape(shape, result):
            lead = len(result) - len(shape)
            pairs = list(zip(result[lead:], shape, strict=True))
            if any(a != 1 and b != 1 and a != b for a, b in pairs):
                raise InvalidModelError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
            result = result[:lead] + tuple(b if a == 1 else a for a, b in pairs)
    return result


def resolve_reshape(old: Shape, new: Iterable[int]) -> Shape:
    """The new shape, with a size of -1 worked out."""
    asked = sizes = tuple(map(whole, new))
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes = tuple(prod(old) // -prod(asked) if size == -1 else size for size in asked)
    if prod(sizes) != prod(old) or has_negative(sizes):
        raise InvalidModelError(f"cannot reshape {old} to {asked}")
    return sizes


def span_of(subscript: slice, size: int) -> tuple[int, int, int]:
    """The start, step and length of a slice of an axis, by Python's rules."""
    step = 1 if subscript.step is None else int(subscript.step)
    first, last = (0, size) if step > 0 else (-1, size - 1)

    def placed(end: int | None, default: int) -> int:
        if end is None:
            return default
        return larger(whole(end), first - size) + size if end < 0 else smaller(whole(end), last)

    start = placed(subscript.start, first if step > 0 else last)
    return start, step, larger(-((start - placed(subscript.stop, last if step > 0 else first)) // step), 0)


def strides_of(shape: Shape) -> Shape:
    """In elements, for row-major order."""
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
