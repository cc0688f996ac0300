"""The tensor API that operators are written on. It follows NumPy, and checks what NumPy would let pass.

A tensor has a declared `dtype`, but arithmetic happens in the target's working type for it: float32 for the
half types, and float64 for every float in the oracle. Results stay in that type until `rounded` or `cast`
is called, which the session does for each node's outputs. So an operator needs no casts to be accurate.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from math import prod
from types import EllipsisType
from typing import Any, ClassVar, TypeAlias

import numpy as np

from opcheck.engine.shapes import (
    broadcast_shapes,
    has_negative,
    normalize_axes,
    normalize_axis,
    resolve_reshape,
    span_of,
)
from opcheck.engine.sizes import highest, is_open, larger, same, same_shape, whole
from opcheck.engine.target import COMPARISONS, FLOAT_FUNCTIONS, Params, Shape, active_target
from opcheck.spec import dtypes
from opcheck.spec.dtypes import BOOL, INT64, Array, DType
from opcheck.support.errors import InvalidModelError

Operand: TypeAlias = "Tensor | float | str"  # a Python scalar takes the type of the tensor beside it
Axes: TypeAlias = int | Iterable[int] | None
Subscript: TypeAlias = int | slice | EllipsisType | None

_ALL = slice(None)


def _unary(op: str) -> Callable[[Tensor], Tensor]:
    return lambda x: elementwise(op, x)


def _binary(op: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda x, y: elementwise(op, x, y)


def _reflected(op: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda x, y: elementwise(op, y, x)


class Tensor:
    """An immutable array on the active target. `==` is identity: compare elements with `eq` and `ne`."""

    __slots__ = ("data", "dtype", "shape", "stored")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the tensor

    through_narrow: ClassVar[Callable[[Tensor, DType], Tensor]]  # set by narrow.py

    def __init__(self, shape: Shape, dtype: DType, stored: DType, data: Any) -> None:
        self.shape = shape
        self.dtype = dtype
        self.stored = stored  # the type that `data` really has
        self.data = data

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}, {self.shape})"

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value: use `is None`, or `item()`")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def axis(self, axis: int) -> int:
        """The axis counted from the front. Refuses one that is out of range."""
        return normalize_axis(axis, len(self.shape))

    # Values. Reading one is for shapes, parameters and control flow; it may make a compiled target flush.

    def tolist(self) -> Any:
        return active_target().read(self.rounded().data).tolist()

    def item(self) -> Any:
        if self.size != 1:
            raise InvalidModelError(f"expected one value, but got a tensor of shape {self.shape}")
        return active_target().read(self.rounded().data).item()

    def to_host(self) -> Array:
        """The data, for an operator that computes off the target. It then shows in `host_ops`."""
        return active_target().fetch(self.rounded().data)

    def materialize(self) -> Tensor:
        """The same values, kept in memory and not fused further. For state that a loop carries."""
        return self._view("materialize", (), self.shape)

    # Types

    def cast(self, dtype: DType) -> Tensor:
        """Converts and rounds. Floats truncate to integers, saturating, and NaN gives 0; integers wrap."""
        if dtype is self.dtype and dtype is self.stored:
            return self
        return self._convert(dtype, dtype)

    def rounded(self) -> Tensor:
        """Rounds to the declared type now, where the spec asks for a rounding inside an operator."""
        return self.cast(self.dtype)

    def to(self, dtype: DType) -> Tensor:
        """Goes on as another type like `cast`, but keeps the working precision of a float."""
        return self if dtype is self.dtype else self._convert(dtype, active_target().working_type(dtype))

    def bitcast(self, dtype: DType) -> Tensor:
        """Reinterprets the bits as a type of equal storage size. Types under 8 bits fill a byte's low end."""
        if dtype.numpy.itemsize != self.dtype.numpy.itemsize or dtypes.STRING in (dtype, self.dtype):
            raise InvalidModelError(f"cannot reinterpret {self.dtype} as {dtype}")
        return apply("bitcast", [self.rounded()], (), self.shape, dtype, dtype)

    def _convert(self, dtype: DType, stored: DType) -> Tensor:
        x = self
        if x.stored is not stored and (x.stored.is_narrow or stored.is_narrow):
            x = Tensor.through_narrow(x, stored)
        return apply("cast", [x], (), x.shape, dtype, stored)

    def widened(self) -> Tensor:
        """The same values, stored in the working type."""
        working = active_target().working_type(self.dtype)
        return self if working is self.stored else self._convert(self.dtype, working)

    # Elementwise. On integers `/` truncates and `fmod` follows the dividend, while `//` and `%` floor, as in
    # Python; dividing by 0 gives 0. Shifts by a negative amount or by the width or more give 0 or -1.
    # `maximum` and `minimum` propagate NaN. `& | ^ ~` are logical on booleans and bitwise on integers.

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _binary("mod"), _reflected("mod")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __and__, __rand__ = _binary("and"), _reflected("and")
    __or__, __ror__ = _binary("or"), _reflected("or")
    __xor__, __rxor__ = _binary("xor"), _reflected("xor")
    __lshift__, __rlshift__ = _binary("shl"), _reflected("shl")
    __rshift__, __rrshift__ = _binary("shr"), _reflected("shr")
    __lt__, __gt__ = _binary("lt"), _reflected("lt")
    __le__, __ge__ = _binary("le"), _reflected("le")
    eq, ne = _binary("eq"), _binary("ne")
    maximum, minimum = _binary("max"), _binary("min")
    fmod, atan2, copysign = _binary("fmod"), _binary("atan2"), _binary("copysign")
    logaddexp = _binary("logaddexp")
    __neg__, __invert__, abs = _unary("neg"), _unary("not"), _unary("abs")
    exp, expm1, log, log1p = _unary("exp"), _unary("expm1"), _unary("log"), _unary("log1p")
    sqrt, erf = _unary("sqrt"), _unary("erf")
    floor, ceil, trunc = _unary("floor"), _unary("ceil"), _unary("trunc")
    rint = _unary("rint")  # halves go to the even neighbour
    sin, cos, tan = _unary("sin"), _unary("cos"), _unary("tan")
    asin, acos, atan = _unary("asin"), _unary("acos"), _unary("atan")
    sinh, cosh, tanh = _unary("sinh"), _unary("cosh"), _unary("tanh")
    asinh, acosh, atanh = _unary("asinh"), _unary("acosh"), _unary("atanh")
    real, imag = _unary("real"), _unary("imag")  # complex tensors have these, `+`, `*`, `eq` and `ne`

    def isnan(self) -> Tensor:
        return self.ne(self)

    def isinf(self) -> Tensor:
        return self.abs().eq(float("inf"))

    def clip(self, low: Operand, high: Operand) -> Tensor:
        return self.maximum(low).minimum(high)

    def sigmoid(self) -> Tensor:
        decay = (-self.abs()).exp()  # cannot overflow, and keeps the far negative tail accurate
        return where(self >= 0, 1, decay) / (1 + decay)

    # Views

    def _view(self, op: str, params: Params, shape: Shape) -> Tensor:
        return apply(op, [self], params, shape, self.dtype, self.stored)

    def reshape(self, shape: Iterable[int]) -> Tensor:
        """One size may be -1."""
        resolved = resolve_reshape(self.shape, shape)
        return self if same_shape(resolved, self.shape) else self._view("reshape", (), resolved)

    def flatten(self, axis: int) -> Tensor:
        """A matrix whose rows hold every axis from `axis` on."""
        return self.reshape((prod(self.shape[:axis]), prod(self.shape[axis:])))

    def squeeze(self, axes: Axes) -> Tensor:
        dropped = normalize_axes(axes, self.ndim)
        if any(self.shape[axis] != 1 for axis in dropped):
            raise InvalidModelError(f"cannot squeeze axes {list(dropped)} of shape {self.shape}")
        return self.reshape(size for axis, size in enumerate(self.shape) if axis not in dropped)

    def unsqueeze(self, axes: int | Sequence[int]) -> Tensor:
        """`axes` count in the result."""
        rank = self.ndim + (len(axes) if isinstance(axes, Sequence) else 1)
        added, sizes = normalize_axes(axes, rank), iter(self.shape)
        return self.reshape([1 if axis in added else next(sizes) for axis in range(rank)])

    def permute(self, order: Iterable[int]) -> Tensor:
        axes = tuple(self.axis(axis) for axis in order)
        if sorted(axes) != list(range(self.ndim)):
            raise InvalidModelError(f"{list(axes)} is not a permutation of {self.ndim} axes")
        if axes == tuple(range(self.ndim)):
            return self
        return self._view("permute", axes, tuple(self.shape[axis] for axis in axes))

    def moveaxis(self, source: int, destination: int) -> Tensor:
        order = [axis for axis in range(self.ndim) if axis != self.axis(source)]
        order.insert(self.axis(destination), source)
        return self.permute(order)

    def transposed(self) -> Tensor:
        """Swaps the last two axes."""
        return self.moveaxis(-1, -2)

    def broadcast_to(self, shape: Iterable[int]) -> Tensor:
        wanted = tuple(map(whole, shape))
        if same_shape(wanted, self.shape):
            return self
        if broadcast_shapes(self.shape, wanted) != wanted or has_negative(wanted):
            raise InvalidModelError(f"shape {self.shape} does not broadcast to {wanted}")
        return self._view("broadcast", (), wanted)

    def __getitem__(self, subscripts: Subscript | tuple[Subscript, ...]) -> Tensor:
        """NumPy's basic indexing: integers, slices, `...` and `None`."""
        items = list(subscripts) if isinstance(subscripts, tuple) else [subscripts]
        unnamed = self.ndim - sum(item is not None and item is not ... for item in items)
        if unnamed < 0:
            raise InvalidModelError(f"a tensor of shape {self.shape} has too few axes")
        gap = items.index(...) if ... in items else len(items)
        items[gap : gap + 1] = [slice(None)] * unnamed
        spans: list[tuple[int, int, int]] = []
        shape = []
        for item in items:
            if item is None or item is ...:
                shape.append(1)
                continue
            size = self.shape[len(spans)]
            if isinstance(item, slice):
                spans.append((0, 1, size) if item == _ALL else span_of(item, size))
                shape.append(spans[-1][2])
            elif -size <= item < size:
                spans.append((whole(item + size if item < 0 else item), 1, 1))
            else:
                raise InvalidModelError(f"index {item} is out of range for an axis of size {size}")
        params = tuple(
            (start if count else 0, step if highest(count) > 1 else 1) for start, step, count in spans
        )
        counts = tuple(count for _, _, count in spans)
        if same_shape(counts, self.shape) and all(step == 1 for _, step in params):
            return self.reshape(shape)
        return self._view("slice", params, counts).reshape(shape)

    def along(self, axis: int, subscript: int | slice) -> Tensor:
        """Indexes one axis."""
        return self[(slice(None),) * self.axis(axis) + (subscript,)]

    def flip(self, axis: int) -> Tensor:
        return self.along(axis, slice(None, None, -1))

    def split(self, sizes: Sequence[int], axis: int) -> list[Tensor]:
        if sum(sizes) != self.shape[self.axis(axis)] or has_negative(sizes):
            raise InvalidModelError(f"cannot split an axis of size {self.shape[axis]} into {list(sizes)}")
        ends = accumulate(sizes)
        return [self.along(axis, slice(end - size, end)) for size, end in zip(sizes, ends, strict=True)]

    def pad(self, widths: Sequence[tuple[int, int]], fill: Operand = 0) -> Tensor:
        """Adds `(before, after)` elements to each of the last `len(widths)` axes."""
        pairs = ((0, 0),) * (self.ndim - len(widths)) + tuple((whole(a), whole(b)) for a, b in widths)
        if len(pairs) != self.ndim or any(map(has_negative, pairs)):
            raise InvalidModelError(f"cannot pad shape {self.shape} by {list(widths)}")
        if same(sum(map(sum, pairs)), 0):
            return self
        x, filler = _alike([self, fill])
        shape = tuple(size + sum(pair) for size, pair in zip(self.shape, pairs, strict=True))
        return apply("pad", [x, filler.reshape(())], pairs, shape, x.dtype, x.stored)

    def window(self, sizes: Sequence[int], steps: Sequence[int], dilations: Sequence[int]) -> Tensor:
        """Slides over the last `len(sizes)` axes: `(..., H, W)` becomes `(..., H', W', *sizes)`."""
        first = self.ndim - len(sizes)
        if first < 0 or not len(sizes) == len(steps) == len(dilations):
            raise InvalidModelError(f"a window of {list(sizes)} does not suit shape {self.shape}")
        if min((*sizes, *steps, *dilations), default=1) < 1:
            raise InvalidModelError("window sizes, strides and dilations must be positive")
        params = tuple(zip(range(first, self.ndim), sizes, steps, dilations, strict=True))
        counts = [larger(0, (self.shape[a] - (k - 1) * d - 1) // step + 1) for a, k, step, d in params]
        return self._view("window", params, (*self.shape[:first], *counts, *sizes))

    # Indexing by tensors. Indices are clamped to the axis, so no access is ever out of bounds. Pass a
    # model's own indices through `ops.arguments.checked_indices` first.

    def take(self, indices: Tensor, axis: int = 0) -> Tensor:
        axis = self.axis(axis)
        shape = (*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :])
        if self.shape[axis] == 0 and 0 not in shape:
            raise InvalidModelError("cannot index an empty axis")
        return apply("take", [self, indices.cast(INT64)], (axis,), shape, self.dtype, self.stored)

    def take_along(self, indices: Tensor, axis: int) -> Tensor:
        """NumPy's `take_along_axis`: the other axes of `indices` broadcast against this tensor's."""
        axis = self.axis(axis)
        rank = self.ndim  # the axes after those that the indices vary along are taken whole, as rows
        while rank > axis + 1 and indices.shape[-1:] == (1,):
            rank, indices = rank - 1, indices.squeeze(-1)
        lead = self.shape[:rank]
        flat = indices.cast(INT64).clip(0, lead[axis] - 1) * prod(lead[axis + 1 :])
        for other, size in enumerate(lead):
            if other != axis and size != 1:
                flat = flat + positions(lead, other) * prod(lead[other + 1 :])
        return self.reshape((prod(lead), *self.shape[rank:])).take(flat)

    def scatter(self, indices: Tensor, updates: Tensor, axis: int, combiner: str | None = None) -> Tensor:
        """A copy with `updates` written along `axis` in order, or combined by add, mul, max or min.

        `updates` has this tensor's shape but for `axis`, and `indices` broadcasts to it.
        """
        axis = self.axis(axis)
        x, values = _alike([self, updates], widen=combiner is not None)
        if values.ndim != x.ndim or _with_size(values.shape, axis, 0) != _with_size(x.shape, axis, 0):
            raise InvalidModelError(f"updates of shape {values.shape} do not suit data of shape {x.shape}")
        if values.size == 0:
            return self
        if x.size == 0:
            raise InvalidModelError("cannot index an empty axis")
        operands = [x, indices.cast(INT64).broadcast_to(values.shape), values]
        return apply("scatter", operands, (axis, combiner), x.shape, x.dtype, x.stored)

    # Reductions. `None` means every axis and `()` none. Integers wrap, and an empty axis gives the identity.

    def reduce(self, combiner: str, axes: Axes = None, keepdims: bool = False) -> Tensor:
        reduced = normalize_axes(axes, self.ndim)
        if not reduced:
            return self
        x = self.widened()
        shape = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
        result = apply("reduce", [x], (combiner, reduced), shape, x.dtype, x.stored)
        return result if keepdims else result.squeeze(reduced)

    def sum(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.reduce("add", axes, keepdims)

    def prod(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.reduce("mul", axes, keepdims)

    def max(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        """On booleans, whether any is true."""
        return self.reduce("max", axes, keepdims)

    def min(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        """On booleans, whether all are true."""
        return self.reduce("min", axes, keepdims)

    def mean(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        reduced = normalize_axes(axes, self.ndim)
        return self.sum(reduced, keepdims) / prod(self.shape[axis] for axis in reduced)

    def arg_reduce(self, combiner: str, axis: int, keepdims: bool = False, last: bool = False) -> Tensor:
        """Where along `axis` the max or min first (or last) stands. A NaN counts as the extreme."""
        found = self.eq(self.reduce(combiner, axis, keepdims=True))
        if self.dtype.is_float:
            found = found | self.isnan()
        places = where(found, positions(self.shape, axis), 0 if last else self.shape[axis] - 1)
        return places.reduce("max" if last else "min", axis, keepdims)

    def scan(self, combiner: str, axis: int) -> Tensor:
        """The inclusive running add, mul, max, min or logaddexp."""
        x = self.widened()
        return apply("scan", [x], (combiner, x.axis(axis)), x.shape, x.dtype, x.stored)

    def argsort(self, axis: int, descending: bool = False, count: int | None = None) -> Tensor:
        """Stable in both directions. NaN is the largest value. It is quicker for the first `count`."""
        axis = self.axis(axis)
        shape = self.shape if count is None else _with_size(self.shape, axis, min(count, self.shape[axis]))
        return apply("argsort", [self.widened()], (axis, descending), shape, INT64, INT64)

    def __matmul__(self, other: Tensor) -> Tensor:
        """NumPy's `matmul`, for integers too."""
        if not self.ndim or not other.ndim or self.shape[-1] != other.shape[-min(other.ndim, 2)]:
            raise InvalidModelError(f"cannot multiply matrices of shapes {self.shape} and {other.shape}")
        if other.ndim == 1:
            return (self @ other.unsqueeze(1)).squeeze(-1)
        if self.ndim == 1:
            return (self.unsqueeze(0) @ other).squeeze(-2)
        a, b = _alike([self, other], widen=True)
        shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        return apply("matmul", [a, b], (), shape, a.dtype, a.stored)


def apply(
    op: str, operands: Sequence[Tensor], params: Params, shape: Shape, dtype: DType, stored: DType
) -> Tensor:
    """Hands one primitive to the active target."""
    target = active_target()
    target.declared = dtype
    result = Tensor(shape, dtype, stored, target.apply(op, [x.data for x in operands], params, shape, stored))
    if target.tape is not None:
        target.tape.append((op, operands, params, result))
    return result


def shortcut(
    op: str, operands: Sequence[Tensor], params: Params, shape: Shape, dtype: DType
) -> Tensor | None:
    """The target's own way to do what the caller otherwise composes, if it has one. None has a gradient."""
    target = active_target()
    if 0 in shape or not operands[0].size or (dtype.is_float and target.tape is not None):
        return None
    stored = target.working_type(dtype)
    data = target.shortcut(op, [x.data for x in operands], params, shape, stored)
    return None if data is None else Tensor(shape, dtype, stored, data)


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _alike(operands: Sequence[Operand], widen: bool = False) -> list[Tensor]:
    """Tensors of one declared and one stored type. Data that only moves is left as it is stored."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    dtype, stored = tensors[0].dtype, tensors[0].stored
    for x in tensors[1:]:
        if x.dtype is not dtype:
            raise InvalidModelError(f"operands have different types: {dtype} and {x.dtype}")
        widen = widen or x.stored is not stored
    if not widen and stored.is_float:
        widen = any(not isinstance(x, Tensor) and not _fits(x, stored) for x in operands)
    if widen:
        stored = active_target().working_type(dtype)
    return [
        (x.widened() if widen else x) if isinstance(x, Tensor) else _filled((), x, dtype, stored)
        for x in operands
    ]


def _fits(value: Any, dtype: DType) -> bool:
    return not is_open(value) and float(np.array(float(value)).astype(dtype.numpy)) == value


def _filled(shape: Shape, value: Any, dtype: DType, stored: DType) -> Tensor:
    if is_open(value) and stored.is_float:
        return apply("cast", [_filled(shape, value, INT64, INT64)], (), shape, dtype, stored)
    if stored.is_integer:
        if value != whole(value) or not stored.min <= value <= stored.max:
            raise InvalidModelError(f"{value} is not a value of {dtype}")
        value = whole(value)
    elif stored.is_float:
        value = float(value)
    elif stored is dtypes.STRING:
        value = value or ""
    return apply("full", [], (value,), shape, dtype, stored)


def elementwise(op: str, *operands: Operand) -> Tensor:
    tensors = _alike(operands, widen=True)
    dtype, stored = tensors[0].dtype, tensors[0].stored
    if op in FLOAT_FUNCTIONS and not dtype.is_float:
        raise TypeError(f"{op} needs a float tensor, not {dtype}")
    if op in COMPARISONS:
        dtype = stored = BOOL
    elif op in ("real", "imag"):
        dtype = stored = dtypes.FLOAT32 if dtype is dtypes.COMPLEX64 else dtypes.FLOAT64
    return apply(op, tensors, (), broadcast_shapes(*(x.shape for x in tensors)), dtype, stored)


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    """At least one of the two choices is a tensor."""
    if condition.dtype is not BOOL:
        raise InvalidModelError(f"a condition must be bool, not {condition.dtype}")
    x, y = _alike([if_true, if_false])
    shape = broadcast_shapes(condition.shape, x.shape, y.shape)
    return apply("where", [condition, x, y], (), shape, x.dtype, x.stored)


def concat(pieces: Sequence[Tensor], axis: int) -> Tensor:
    if not pieces:
        raise InvalidModelError("there is nothing to concatenate")
    first, axis = pieces[0], pieces[0].axis(axis)
    for piece in pieces:
        if piece.ndim != first.ndim or _with_size(piece.shape, axis, 0) != _with_size(first.shape, axis, 0):
            raise InvalidModelError(f"shapes {first.shape} and {piece.shape} do not join along axis {axis}")
    parts = [piece for piece in _alike(pieces) if piece.shape[axis]]
    if len(parts) < 2:
        return parts[0] if parts else first
    shape = _with_size(first.shape, axis, sum(piece.shape[axis] for piece in parts))
    return apply("concat", parts, (axis,), shape, first.dtype, parts[0].stored)


def stack(pieces: Sequence[Tensor], axis: int) -> Tensor:
    return concat([piece.unsqueeze(axis) for piece in pieces], axis)


def full(shape: Iterable[int], value: float | str, dtype: DType) -> Tensor:
    """A float keeps the working precision. On strings, 0 is the empty string."""
    sizes = tuple(map(whole, shape))
    if has_negative(sizes):
        raise InvalidModelError(f"shape {sizes} has a negative size")
    exact = not dtype.is_float or _fits(value, dtype)
    return _filled(sizes, value, dtype, dtype if exact else active_target().working_type(dtype))


def iota(count: int, dtype: DType = INT64) -> Tensor:
    """0, 1, ..., count - 1."""
    return apply("iota", [], (), (larger(whole(count), 0),), INT64, INT64).to(dtype)


def positions(shape: Shape, axis: int) -> Tensor:
    """Each element's index along `axis`, shaped to broadcast against `shape`."""
    axis = normalize_axis(axis, len(shape))
    return iota(shape[axis]).reshape(_with_size((1,) * len(shape), axis, shape[axis]))


def constant(values: Any, dtype: DType | None = None) -> Tensor:
    """A tensor from attributes, shapes or tables made from them. Never from the data of another tensor."""
    array = np.asarray(values, dtype.numpy if dtype else None)
    dtype = dtypes.from_numpy(array.dtype)
    return Tensor(array.shape, dtype, dtype, active_target().constant(array.astype(dtype.numpy, copy=False)))


def size_vector(sizes: Sequence[int]) -> Tensor:
    """As a constant of int64, but open sizes stay open."""
    if any(map(is_open, sizes)):
        return concat([full((1,), size, INT64) for size in sizes], 0)
    return constant(sizes, INT64)


def from_host(values: Any, dtype: DType | None = None) -> Tensor:
    """The result of an operator that computes off the target. It then shows in `host_ops`."""
    active_target().leave_to_host()
    return constant(values.copy() if isinstance(values, np.ndarray) else values, dtype)  # it may change later


def on_host(function: Callable[..., Any], operands: Sequence[Tensor], *types: DType) -> list[Tensor]:
    """What a function of arrays gives: one result of each type, in a tuple if there are several.

    Unlike `to_host` and `from_host`, this can be replayed: the function is called again in each run. So it
    may depend on attributes and shapes, but on no tensor other than its operands, and must not change them.
    """

    def call(*arrays: Array) -> list[Array]:
        results = function(*arrays) if len(types) > 1 else [function(*arrays)]
        return [np.asarray(result, dtype.numpy) for result, dtype in zip(results, types, strict=True)]

    made = active_target().call_host(call, [x.rounded().data for x in operands])
    return [Tensor(array.shape, dtype, dtype, data) for (array, data), dtype in zip(made, types, strict=True)]
