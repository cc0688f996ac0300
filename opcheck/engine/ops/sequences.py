"""Sequences, which are lists of tensors, and optionals, which are their element or None."""

from opcheck.engine.ops.arguments import ints
from opcheck.engine.registry import Value, operator
from opcheck.engine.tensor import Tensor, concat, constant, stack
from opcheck.spec.dtypes import BOOL, INT64
from opcheck.support.errors import InvalidModelError


@operator("SequenceEmpty")
def sequence_empty(*, dtype: int | None) -> list[Tensor]:
    return []


@operator("SequenceConstruct")
def sequence_construct(*tensors: Tensor) -> list[Tensor]:
    return list(tensors)


@operator("SequenceLength")
def sequence_length(sequence: list[Tensor]) -> Tensor:
    return constant(len(sequence), INT64)


@operator("SequenceAt")
def sequence_at(sequence: list[Tensor], position: Tensor) -> Tensor:
    return sequence[_index(position.item(), len(sequence), len(sequence) - 1)]


@operator("SequenceInsert")
def sequence_insert(sequence: list[Tensor], tensor: Tensor, position: Tensor | None = None) -> list[Tensor]:
    if sequence and sequence[0].dtype is not tensor.dtype:
        raise InvalidModelError(f"cannot insert {tensor.dtype} into a sequence of {sequence[0].dtype}")
    index = len(sequence) if position is None else _index(position.item(), len(sequence), len(sequence))
    return [*sequence[:index], tensor, *sequence[index:]]


@operator("SequenceErase")
def sequence_erase(sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    index = _index(-1 if position is None else position.item(), len(sequence), len(sequence) - 1)
    return [*sequence[:index], *sequence[index + 1 :]]


def _index(position: int, length: int, highest: int) -> int:
    if not -length <= position <= highest:
        raise InvalidModelError(f"position {position} is out of range for a sequence of {length} tensors")
    return position + length if position < 0 else position


@operator("SplitToSequence")
def split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int) -> list[Tensor]:
    if split is not None and split.ndim:
        return x.split(ints(split), axis)
    chunk = 1 if split is None else split.item()
    if chunk < 1:
        raise InvalidModelError(f"split is {chunk}, but must be positive")
    starts = range(0, x.shape[x.axis(axis)], chunk)
    squeezed = split is None and not keepdims
    return [x.along(axis, start if squeezed else slice(start, start + chunk)) for start in starts]


@operator("ConcatFromSequence")
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int) -> Tensor:
    return stack(sequence, axis) if new_axis else concat(sequence, axis)


@operator("Optional")
def optional(element: Value = None, *, type: object) -> Value:
    return element


@operator("OptionalHasElement")
def optional_has_element(element: Value = None) -> Tensor:
    return constant(element is not None, BOOL)


@operator("OptionalGetElement")
def optional_get_element(element: Value) -> Value:
    if element is None:
        raise InvalidModelError("the optional is empty")
    return element
