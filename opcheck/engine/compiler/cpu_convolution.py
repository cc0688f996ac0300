"""Large convolutions on the CPU. Images lie channels-last, so that a window is a few long runs."""

from collections.abc import Sequence
from math import prod

from opcheck.engine.compiler import quantised, winograd
from opcheck.engine.compiler.layout import is_pending
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.patches import (
    as_image,
    bytes_under,
    channels_last,
    filters_of,
    of_bytes,
    patches_of,
    windows_of,
)
from opcheck.engine.compiler.quantised import Quantised
from opcheck.engine.sizes import same_shape, typical
from opcheck.engine.target import Shape, Sliding
from opcheck.engine.tensor import Tensor
from opcheck.spec.dtypes import FLOAT32, INT32, DType

_FEWEST_WINOGRAD_CHANNELS = 16
_FEWEST_TRANSPOSED_FILTERS = 5
_FEWEST_PICKED_PIXELS = 512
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
        if is_narrow or lies_channels_last(x):
            return _depthwise(windows_of(channels_last(x), w, sliding), w)
        return None
    if a and b and multiplies_bytes:
        return of_bytes(a, b, sliding, x.dtype, quantised.ON_CPU)
    if _is_plain_product(x, w.shape[2:], sliding.counts, may_skip=True):
        return None
    return _dense(x, w, sliding).moveaxis(-1, 1)


def lies_channels_last(x: Tensor) -> bool:
    return not is_pending(x.moveaxis(1, -1).data)


def _is_plain_product(x: Tensor, kernel: Sequence[int], counts: Shape, may_skip: bool = False) -> bool:
    """Whether the filters times the image, as it lies, is all there is to do.

    With `may_skip`, picking out the pixels of a large strided image beats transposing them all.
    """
    if max(kernel) > 1:
        return False
    is_picked = may_skip and typical(prod(counts)) >= _FEWEST_PICKED_PIXELS
    return (is_picked or same_shape(counts, x.shape[2:])) and not lies_channels_last(x)


def _depthwise(windows: Tensor, w: Tensor) -> Tensor:
    rank = w.ndim - 2
    filters = w.moveaxis(0, -1).materialize().moveaxis(-1, 0).reshape((-1, *(1,) * rank, *w.shape[2:]))
    return (windows * filters).sum(range(-rank, 0))


def _depthwise_of_bytes(x: Quantised, w: Quantised, sliding: Sliding, dtype: DType) -> Tensor:
    """The image stays in bytes, and its zero point comes out of the sum."""
    image, along_channels = x.codes, (-1, *(1,) * (w.codes.ndim - 2))
    steps = w.codes.cast(INT32) - quantised.as_int32(w.zero)
    sums = _depthwise(windows_of(channels_last(image), steps, sliding, x.zero).cast(INT32), steps)
    offsets = steps.flatten(1).sum(1) * quantised.as_int32(x.zero)
    sums = sums - offsets.materialize().reshape(along_channels)
    scale = None if w.scale is None else w.scale.reshape(along_channels)
    return quantised.scaled(sums.cast(dtype), x.scale, scale)


def _dense(x: Tensor, w: Tensor, sliding: Sliding) -> Tensor:
    """`(N, *counts, filters)`."""
    if (
        x.dtype is FLOAT32
        and sliding.group == max(sliding.strides) == 1
        and min(w.shape[:2]) >= _FEWEST_WINOGRAD_CHANNELS
        and (schemes := winograd.best_schemes(x, w, sliding.dilations, sliding.counts))
    ):
        return winograd.convolve(channels_last(x), w, sliding.befores, schemes)
    sums = patches_of(x, w, sliding) @ filters_of(w, sliding.group)
    return as_image(sums, x.shape[0], sliding.counts).moveaxis(1, -1)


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
