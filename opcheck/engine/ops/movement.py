"""Operators that repeat, join, cut, pad and mask tensors."""

from typing import Any

import numpy as np

from opcheck.engine.ops.arguments import ints, one_of, require, scalar
from opcheck.engine.ops.tables import tables
from opcheck.engine.registry import Node, operator
from opcheck.engine.shapes import broadcast_shapes, has_negative, normalize_axes
from opcheck.engine.sizes import is_open, larger, smaller
from opcheck.engine.tensor import Operand, Tensor, concat, constant, positions, where
from opcheck.spec.dtypes import FLOAT8E8M0, INT64, Array
from opcheck.support.errors import InvalidModelError

Ints = Tensor | list[int]  # an input, or the attribute that it once was

_LONG_AXIS = 2048  # from which copying it whole beats looking each place up


@operator("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return x.broadcast_to(broadcast_shapes(x.shape, tuple(ints(shape))))


@operator("Tile", since=6)
def tile(x: Tensor, repeats: Ints) -> Tensor:
    counts = ints(repeats)
    if len(counts) != x.ndim or has_negative(counts):
        raise InvalidModelError(f"repeats is {counts}, but must hold a count for each axis of {x.shape}")
    pairs = list(zip(counts, x.shape, strict=True))
    spread = x.unsqueeze(range(0, 2 * x.ndim, 2)).broadcast_to(size for pair in pairs for size in pair)
    return spread.reshape(count * size for count, size in pairs)


@operator("Tile", until=6)
def tile_one_axis(x: Tensor, tiles: Tensor, axis: Tensor) -> Tensor:
    counts = [1] * x.ndim
    counts[x.axis(int(axis.item()))] = int(tiles.item())
    return tile(x, counts)


@operator("Concat")
def concatenate(*pieces: Tensor, axis: int = 1) -> Tensor:
    """An empty piece may have any shape, as PyTorch's and onnxruntime's may."""
    return concat([piece for piece in pieces if piece.size] or pieces, axis)


@operator("Split")
def split(
    x: Tensor,
    lengths: Tensor | None = None,
    *,
    split: list[int] | None = None,
    axis: int = 0,
    num_outputs: int | None = None,
    node: Node,
) -> tuple[Tensor, ...]:
    size, count = x.shape[x.axis(axis)], len(node.outputs)
    sizes = split if lengths is None else ints(lengths)
    if num_outputs is not None and (sizes or num_outputs != count):
        raise InvalidModelError(f"num_outputs must be {count}, as the node has, and come without split")
    if not sizes:
        if size % count and num_outputs is None:
            raise InvalidModelError(f"an axis of size {size} does not split into {count} equal parts")
        chunk = -(-size // count)
        sizes = [chunk] * (count - 1) + [size - chunk * (count - 1)]
    if len(sizes) != count:
        raise InvalidModelError(f"split has {len(sizes)} lengths, but the node has {count} outputs")
    return tuple(x.split(sizes, axis))


def _named_axes(x: Tensor, axes: Ints | None, count: int) -> list[int]:
    """The distinct axes that an operator's `count` parameters apply to, in their order."""
    named = list(range(x.ndim)) if axes is None else ints(axes)
    if len(normalize_axes(named, x.ndim)) != count:
        raise InvalidModelError(f"it has parameters for {count} axes, but applies to the axes {named}")
    return [x.axis(axis) for axis in named]


@operator("Slice")
def slice_tensor(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Tensor | None = None
) -> Tensor:
    firsts, lasts = ints(starts), ints(ends)
    strides = [1] * len(firsts) if steps is None else ints(steps)
    if not len(firsts) == len(lasts) == len(strides):
        raise InvalidModelError("starts, ends and steps must have one length")
    if 0 in strides:
        raise InvalidModelError("a step cannot be 0")
    named = _named_axes(x, list(range(len(firsts))) if axes is None else axes, len(firsts))
    subscripts = [slice(None)] * x.ndim
    for axis, start, end, step in zip(named, firsts, lasts, strides, strict=True):
        # Python clamps alike, but for a start before the axis, from which it steps back over nothing.
        subscripts[axis] = slice(larger(start, -x.shape[axis]), end, step)
    return x[tuple(subscripts)]


def _crop(x: Tensor, widths: list[tuple[int, int]]) -> Tensor:
    """Removes what the negative widths stand for."""
    spans = [(larger(-a, 0), size + smaller(b, 0)) for size, (a, b) in zip(x.shape, widths, strict=True)]
    if any(start > end for start, end in spans):
        raise InvalidModelError("negative pads remove more elements than an axis has")
    return x[tuple(slice(*span) for span in spans)]


def pad_or_crop(
    x: Tensor, widths: list[tuple[int, int]], mode: str = "constant", fill: Operand = 0
) -> Tensor:
    """`widths` is (before, after) for each axis, and a negative one crops."""
    added = [(larger(before, 0), larger(after, 0)) for before, after in widths]
    if mode == "constant":
        return _crop(x.pad(added, fill), widths)
    x = _crop(x, widths)
    for axis, pair in enumerate(added):
        if any(pair):
            if x.shape[axis] == 0:
                raise InvalidModelError(f"axis {axis} is empty, so {mode} padding has nothing to copy")
            x = _pad_with_own(x, axis, *pair, mode)
    return x


def _pad_with_own(x: Tensor, axis: int, before: int, after: int, mode: Any) -> Tensor:
    size = x.shape[axis]
    if not is_open(size) and size < _LONG_AXIS:
        return x.take(constant(np.pad(np.arange(size), (before, after), mode), INT64), axis)

    def margins(size: int, before: int, after: int) -> list[Array]:
        return [np.delete(np.pad(np.arange(size), (before, after), mode), slice(before, before + size))]

    (sources,) = tables(margins, (size, before, after), before + after, INT64)
    front, back = (x.take(margin, axis) for margin in sources.split([before, after], 0))
    return concat([front, x, back], axis)


@operator("Pad", since=2)
def pad(
    x: Tensor,
    pads: Ints,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str,
    value: float = 0,
    node: Node,
) -> Tensor:
    one_of("mode", mode, ("constant", "reflect", "edge", "wrap")[: 4 if node.version >= 19 else 3])
    amounts = ints(pads)
    count, odd = divmod(len(amounts), 2)
    if odd:
        raise InvalidModelError(f"pads is {amounts}, but must hold two values for each axis")
    widths = [(0, 0)] * x.ndim
    for position, axis in enumerate(_named_axes(x, axes, count)):
        widths[axis] = (amounts[position], amounts[count + position])
    if fill is not None and mode == "constant":
        return pad_or_crop(x, widths, mode, scalar("constant_value", fill))
    return pad_or_crop(x, widths, mode, x.dtype.min if x.dtype is FLOAT8E8M0 else value)  # which has no 0


@operator("Pad", until=2)
def pad_by_paddings(x: Tensor, *, paddings: list[int], mode: str, value: float, node: Node) -> Tensor:
    return pad(x, paddings, mode=mode, value=value, node=node)


@operator("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: list[int] | None) -> Tensor:
    sizes, widths = ints(shape), [(0, 0)] * x.ndim
    for axis, size in zip(_named_axes(x, axes, len(sizes)), sizes, strict=True):
        change = size - x.shape[axis]
        before = change // 2 if change > 0 else -(-change // 2)
        widths[axis] = (before, change - before)
    return pad_or_crop(x, widths)


def _require_matrices(x: Tensor) -> None:
    if x.ndim < 2:
        raise InvalidModelError(f"the input has shape {x.shape}, but needs at least 2 axes")


@operator("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    _require_matrices(x)
    diagonal = positions(x.shape, -1) - positions(x.shape, -2)
    boundary = 0 if k is None else scalar("k", k)
    return where(diagonal >= boundary if upper else diagonal <= boundary, x, 0)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    _require_matrices(x)
    if {batch_axis, time_axis} != {0, 1}:
        raise InvalidModelError("one of batch_axis and time_axis must be 0, and the other 1")
    if lengths.shape != (x.shape[batch_axis],):
        raise InvalidModelError(
            f"sequence_lens has shape {lengths.shape}, for a batch of {x.shape[batch_axis]}"
        )
    steps = x.shape[time_axis]
    require((lengths >= 0) & (lengths <= steps), f"a sequence length is not between 0 and {steps}")
    lengths, time = lengths.reshape(positions(x.shape, batch_axis).shape), positions(x.shape, time_axis)
    sources = where(time < lengths, lengths - 1 - time, time)
    return x.take_along(sources, time_axis)
