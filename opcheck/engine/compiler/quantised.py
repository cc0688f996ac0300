"""Finds the bytes under the operands of a product, so that a routine for bytes can multiply them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opcheck.engine.compiler import cpu_matmul
from opcheck.engine.compiler.nodes import Primitive, tensor_of
from opcheck.engine.compiler.walks import changes_along, walks_of
from opcheck.engine.tensor import Tensor, apply, full, where
from opcheck.spec.dtypes import FLOAT32, FLOAT64, INT8, INT32, UINT8, UINT32, DType

MOST_DEPTH = (1 << 31) // 255**2  # up to which no sum overflows
_VIEWS = ("reshape", "permute", "broadcast", "slice")


@dataclass(frozen=True)
class Quantised:
    """Stands for `(codes - zero) * scale`."""

    codes: Tensor
    zero: Tensor | int = 0
    scale: Tensor | None = None

    def each(self, change: Callable[[Tensor], Tensor]) -> Quantised:
        zero = self.zero if isinstance(self.zero, int) else change(self.zero)
        return Quantised(change(self.codes), zero, None if self.scale is None else change(self.scale))

    def stored_as(self, dtype: DType) -> Quantised:
        """The same values, with codes that are signed or not."""
        if self.codes.dtype is dtype:
            return self

        def shifted(x: Tensor) -> Tensor:
            return (x.bitcast(UINT8) ^ 128).bitcast(dtype)

        zero = (
            self.zero + (128 if dtype is UINT8 else -128)
            if isinstance(self.zero, int)
            else shifted(self.zero)
        )
        return Quantised(shifted(self.codes), zero, self.scale)


def beneath(node: Primitive) -> Quantised | None:
    """All parts have the node's shape."""
    if node.dtype in (INT8, UINT8):
        return Quantised(tensor_of(node))
    if node.dtype not in (INT32, FLOAT32, FLOAT64) or not node.operands:
        return None
    if node.op not in ("cast", "sub", "mul", *_VIEWS):
        return None
    first, last = node.operands[0], node.operands[-1]
    if node.op == "mul" and (not node.dtype.is_float or last.size == first.size):
        return None
    if (found := beneath(first)) is None:
        return None
    if node.op in _VIEWS:
        return found.each(lambda x: apply(node.op, [x], node.params, node.shape, x.dtype, x.dtype))
    if found.scale is not None or first.shape != node.shape:
        return None
    if node.op == "mul":
        return Quantised(found.codes, found.zero, tensor_of(last).broadcast_to(node.shape))
    if node.op == "cast":
        return found if found.zero == 0 or first.dtype.is_integer else None
    return Quantised(found.codes, tensor_of(last).broadcast_to(node.shape)) if found.zero == 0 else None


def _shared(parameter: Tensor, summed: Sequence[int]) -> Tensor | None:
    """With size 1 along each axis that it does not change along, which the summed ones must be."""
    moves = changes_along(parameter.data)
    if any(moves[axis] for axis in summed):
        return None
    return parameter[tuple(slice(None if moving else 1) for moving in moves)]


def _zero(found: Quantised, summed: Sequence[int]) -> Tensor | int | None:
    """As a code."""
    if isinstance(found.zero, int):
        return found.zero
    inner = beneath(found.zero.data)
    if inner is None or inner != Quantised(inner.codes) or inner.codes.dtype is not found.codes.dtype:
        return None
    zero = inner.codes
    base = walks_of(zero.data, zero.shape)[0]
    if not base.varies and base.folded is not None and base.folded.min() == base.folded.max():
        return int(base.folded.min())
    return _shared(zero, summed)


def quantised(x: Tensor, summed: Sequence[int]) -> Quantised | None:
    """Only if the zero point is a code, and it and the scale are the same along the summed axes."""
    if x.dtype.bits == 8 or (found := beneath(x.data)) is None:
        return None
    zero, scale = _zero(found, summed), None if found.scale is None else _shared(found.scale, summed)
    if zero is None or (scale is None) != (found.scale is None):
        return None
    return Quantised(found.codes, zero, scale)


def as_int32(zero: Tensor | int) -> Tensor | int:
    return zero if isinstance(zero, int) else zero.cast(INT32)


def in_words(codes: Tensor, bits: int) -> Tensor:
    """Rows of codes joined in int32, the first in the lowest bits."""
    count, wide = 32 // bits, codes.bitcast(UINT8).cast(UINT32)
    first, *others = (wide[..., k::count, :] << bits * k for k in range(count))
    return sum(others, first).bitcast(INT32)


def _byte_product(a: Tensor, b: Tensor, batch: tuple[int, ...]) -> Tensor:
    sums = cpu_matmul.multiply(a, in_words(b.pad([(0, -b.shape[-2] % 4), (0, 0)]), 8), batch)
    assert sums is not None
    return sums


@dataclass(frozen=True)
class ByteRoutine:
    """A device's product of codes, summed in int32. Those on the right are int8."""

    left_type: DType
    depth_step: int  # the left comes padded to a multiple of this
    multiply: Callable[[Tensor, Tensor, tuple[int, ...]], Tensor]


ON_CPU = ByteRoutine(UINT8, 4, _byte_product)


def multiply(
    a: Quantised,
    b: Quantised,
    batch: tuple[int, ...],
    dtype: DType,
    row_sums: Callable[[], Tensor] | None = None,
    routine: ByteRoutine = ON_CPU,
) -> Tensor:
    """The zero points come out of the sum: (a - p)(b - q) = a b - q a - p (b - q).

    `row_sums` gives the sum of each row of `a`'s codes in the routine's type, if there is a quick way.
    """
    a, b = a.stored_as(routine.left_type), b.stored_as(INT8)
    depth = a.codes.shape[-1]
    left = a.codes.pad([(0, -depth % routine.depth_step)])
    p, q = as_int32(a.zero), as_int32(b.zero)
    corrections = []
    if q != 0:
        rows = row_sums() if row_sums else routine.multiply(left, full((depth, 1), 1, INT8), batch)
        corrections.append(rows.materialize() * q)
    if p != 0:
        corrections.append(_once((b.codes.cast(INT32).sum(-2, keepdims=True) - q * depth).materialize() * p))
    sums = routine.multiply(left, b.codes, batch)
    for correction in corrections:
        sums = sums - correction
    return scaled(sums.cast(dtype), a.scale, b.scale)


def _once(x: Tensor) -> Tensor:
    """A constant is computed ahead, and not for each row of sums."""
    return x if x.data.varies else x.materialize()


def scaled(sums: Tensor, first: Tensor | None, second: Tensor | None) -> Tensor:
    """By the lesser scale first, so that nothing overflows unless the result does."""
    if first is not None and second is not None:
        in_order = first.abs() < second.abs()
        first, second = _once(where(in_order, first, second)), _once(where(in_order, second, first))
    for scale in (first, second):
        sums = sums if scale is None else sums * scale
    return sums
