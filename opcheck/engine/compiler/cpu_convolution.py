"""Large convolutions on the CPU. Images lie channels-last, so that a window is a few long runs."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from opcheck.engine.compiler import quantised, winograd
from opcheck.engine.compiler.layout import is_pending
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.quantised import ByteRoutine, Quantised
from opcheck.engine.sizes import larger, same_shape, typical
from opcheck.engine.target import Shape, Sliding
from opcheck.engine.tensor import Operand, Tensor
from opcheck.spec.dtypes import FLOAT32, INT32, DType

_FEWEST_WINOGRAD_CHANNELS = 16
_FEWEST_TRANSPOSED_FILTERS = 5
_NARROWEST_PLANE = 8  # along whose rows vectors pay


def convolve(x: Tensor, w: Tensor, sliding: Sliding, multiplies_bytes: bool) -> Tensor | None:
    """None where the plain definition is as good."""
    if sliding.transposed:
        pays = max(sliding.dilations) == 1 and w.shape[1] >= _FEWEST_TRANSPOSED_FILTERS
        return _transposed(x, w, sliding) if pays else None
    a, b = bytes_under(x, w)
    if sliding.group > 1 and w.shape[1] == 1:
        if w.shape[0] != sliding.group:
            return None
        if a and b:
            return _depthwise_of_bytes(a, b, sliding, x.dtype)
        is_narrow = typical(x.shape[-1]) < _NARROWEST_PLANE <= x.shape[1]
        return _depthwise(_windows(x, w, sliding), w) if is_narrow or lies_channels_last(x) else None
    if a and b and multiplies_bytes:
        return of_bytes(a, b, sliding, x.dtype, quantised.ON_CPU)
    if _is_plain_product(x, w.shape[2:], sliding.counts):
        return None
    return _dense(x, w, sliding).moveaxis(-1, 1)


def bytes_under(x: Tensor, w: Tensor) -> tuple[Quantised | None, Quantised | None]:
    """The image's zero point and scale come as scalars."""
    if prod(w.shape[1:]) > quantised.MOST_DEPTH:
        return None, None
    found = quantised.quantised(x, range(x.ndim))
    image = found and found.each(lambda part: part if part is found.codes else part.reshape(()))
    return image, quantised.quantised(w, range(1, w.ndim))


def lies_channels_last(x: Tensor) -> bool:
    return not is_pending(x.moveaxis(1, -1).data)


def _is_plain_product(x: Tensor, kernel: Sequence[int], counts: Shape) -> bool:
    """Whether the filters times the image, as it lies, is all there is to do."""
    return max(kernel) == 1 and same_shape(counts, x.shape[2:]) and not lies_channels_last(x)


def _channels_last(x: Tensor) -> Tensor:
    return x.moveaxis(1, -1).materialize().moveaxis(-1, 1)


def _windows(x: Tensor, w: Tensor, sliding: Sliding, fill: Operand = 0) -> Tensor:
    """`(N, C, *counts, *taps)`."""
    kernel, x = w.shape[2:], _channels_last(x)
    axes = zip(
        x.shape[2:], kernel, sliding.befores, sliding.strides, sliding.dilations, sliding.counts, strict=True
    )
    widths = [
        (before, larger((n - 1) * s + (k - 1) * d + 1 - size - before, 0))
        for size, k, before, s, d, n in axes
    ]
    windows = x.pad(widths, fill).window(kernel, sliding.strides, sliding.dilations)
    return windows[(slice(None), slice(None), *map(slice, sliding.counts))]


def _depthwise(windows: Tensor, w: Tensor) -> Tensor:
    rank = w.ndim - 2
    filters = w.moveaxis(0, -1).materialize().moveaxis(-1, 0).reshape((-1, *(1,) * rank, *w.shape[2:]))
    return (windows * filters).sum(range(-rank, 0))


def _depthwise_of_bytes(x: Quantised, w: Quantised, sliding: Sliding, dtype: DType) -> Tensor:
    """The image stays in bytes, and its zero point comes out of the sum."""
    image, along_channels = x.codes, (-1, *(1,) * (w.codes.ndim - 2))
    steps = w.codes.cast(INT32) - quantised.as_int32(w.zero)
    sums = _depthwise(_windows(image, steps, sliding, x.zero).cast(INT32), steps)
    offsets = steps.flatten(1).sum(1) * quantised.as_int32(x.zero)
    sums = sums - offsets.materialize().reshape(along_channels)
    scale = None if w.scale is None else w.scale.reshape(along_channels)
    return quantised.scaled(sums.cast(dtype), x.scale, scale)


def _patches(x: Tensor, w: Tensor, sliding: Sliding, fill: Operand = 0) -> Tensor:
    """`(group, pixels, depth)`, with the channels last in the depth."""
    windows = _windows(x, w, sliding, fill)
    windows = windows.reshape((x.shape[0], sliding.group, -1, *windows.shape[2:]))
    return windows.permute([1, 0, *range(3, windows.ndim), 2]).reshape((sliding.group, -1, prod(w.shape[1:])))


def _filters(w: Tensor, group: int) -> Tensor:
    """`(group, depth, filters)`."""
    return w.moveaxis(1, -1).reshape((group, w.shape[0] // group, -1)).transposed()


def _as_image(sums: Tensor, batch: int, counts: Sequence[int]) -> Tensor:
    pixels = sums.moveaxis(0, 1)
    pixels = pixels.materialize() if sums.shape[0] > 1 else pixels
    return pixels.reshape((batch, *counts, -1)).moveaxis(-1, 1)


def _dense(x: Tensor, w: Tensor, sliding: Sliding) -> Tensor:
    """`(N, *counts, filters)`."""
    if (
        x.dtype is FLOAT32
        and sliding.group == max(sliding.strides) == 1
        and min(w.shape[:2]) >= _FEWEST_WINOGRAD_CHANNELS
        and (schemes := winograd.best_schemes(x, w, sliding.dilations, sliding.counts))
    ):
        return winograd.convolve(_channels_last(x), w, sliding.befores, schemes)
    sums = _patches(x, w, sliding) @ _filters(w, sliding.group)
    return _as_image(sums, x.shape[0], sliding.counts).moveaxis(1, -1)


def of_bytes(x: Quantised, w: Quantised, sliding: Sliding, dtype: DType, routine: ByteRoutine) -> Tensor:
    """The GPU's routine for bytes wants this layout too."""
    x = x.stored_as(routine.left_type)
    image, filters = x.codes, w.codes
    if sliding.group == 1:  # so that the channels come in fours
        widths = [(0, -image.shape[1] % 4)] + [(0, 0)] * (image.ndim - 2)
        image, filters = _channels_last(image).pad(widths, x.zero), filters.pad(widths)
        w = replace(w, codes=filters)
    left = replace(x, codes=_patches(image, filters, sliding, x.zero))
    right = w.each(lambda part: _filters(part, sliding.group if part.shape[0] > 1 else 1))

    def row_sums() -> Tensor:
        """Over each pixel's channels first, which all its windows share."""
        batch, channels, *sizes = image.shape
        grouped = _channels_last(image).reshape((batch, sliding.group, -1, *sizes))
        pixels = grouped.cast(INT32).sum(2)
        fill = quantised.as_int32(x.zero) * (channels // sliding.group)
        totals = _windows(pixels, filters, sliding, fill).sum(range(-len(sizes), 0))
        return totals.moveaxis(1, 0).reshape((sliding.group, -1, 1))

    sums = quantised.multiply(left, right, (sliding.group,), dtype, row_sums, routine)
    return _as_image(sums, image.shape[0], sliding.counts)


def _transposed(x: Tensor, w: Tensor, sliding: Sliding) -> Tensor:
    """Each phase of the stride is a plain convolution, with every so many of the taps."""
    group, strides, rank = sliding.group, sliding.strides, w.ndim - 2
    taps = [ceil_div(size, stride) for size, stride in zip(w.shape[2:], strides, strict=True)]
    filters = w.pad([(0, -size % stride) for size, stride in zip(w.shape[2:], strides, strict=True)])
    filters = filters.reshape(
        (group, -1, w.shape[1], *(n for pair in zip(taps, strides, strict=True) for n in pair))
    )
    filters = filters.permute([0, *range(4, 4 + 2 * rank, 2), 2, 1, *range(3, 3 + 2 * rank, 2)])
    filters = filters[(..., *[slice(None, None, -1)] * rank)].reshape((-1, w.shape[0] // group, *taps))
    ends = [before + count for before, count in zip(sliding.befores, sliding.counts, strict=True)]
    counts, ones = tuple(map(ceil_div, ends, strides)), (1,) * rank
    interleaved = [k for axis in range(rank) for k in (1 + axis, 2 + rank + axis)]
    if _is_plain_product(x, taps, counts):
        y = filters.reshape((group, -1, filters.shape[1])) @ x.reshape((x.shape[0], group, -1, prod(counts)))
        y = y.materialize().moveaxis(-1, 1)
        order = [0, 1 + rank, -1, *interleaved]
    else:
        y = _dense(x, filters, Sliding(group, tuple(size - 1 for size in taps), ones, ones, counts))
        order = [0, *interleaved, 1 + rank, -1]
    y = y.reshape((x.shape[0], *counts, group, *strides, -1)).permute(order).materialize()
    y = y.permute([order.index(k) for k in (0, 1 + rank, -1, *interleaved)])
    y = y.reshape((x.shape[0], -1, *map(prod, zip(counts, strides, strict=True))))
    return y[(..., *map(slice, sliding.befores, ends))]
