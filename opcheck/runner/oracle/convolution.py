"""What a convolution loses when it is computed through a transform, as Winograd's and Fourier's are.

Their errors follow the size of the pixels that share a transform, even those outside the window.
"""

from math import prod, sqrt
from typing import Any

import numpy as np

from opcheck.engine.ops.sliding import Slide, slides_from, slides_over
from opcheck.runner.oracle.bounded import Bounded, Precision, together, wide
from opcheck.spec.dtypes import Array

_TILE = 8  # pixels along an axis, in the largest tile in use: F(6, 3), or F(4, 5)
_MOST_TAPS = 5  # a longer filter is cut into pieces
# In steps of the accumulator, for pixels of size 1 and a filter of length 1. The tests hold kernels to these.
_FOURIER = 6.0
_WINOGRAD = (0.0, 28.0, 140.0, 700.0)  # by the number of axes that are transformed
_CHANNELS_PER_STEP = 16  # adding up this many channels loses as much again as the transforms do
_COHERENT = 1 / 2  # of the square of the result's swings, which counts as the pixels' squares do


def with_transforms(
    x: Bounded, w: Bounded, y: Bounded, attributes: dict[str, Any], costs: Precision, transposed: bool
) -> Array:
    """The error of the convolution `y`, widened to what a transform of `x` and `w` may give."""
    group, (batch, channels, *image), kernel = attributes["group"], x.value.shape, w.value.shape[2:]
    (pixels, lost_pixels), (taps, lost_taps) = _finite_part(x), _finite_part(w)
    pixel_unit, tap_unit = (a.max() or 1.0 for a in (pixels, taps))  # so that their powers stay in range
    # Means of fourth powers, since one large pixel costs more than its share of a mean square.
    powers = np.square(np.square(pixels / pixel_unit)).reshape(batch, group, -1, *image)
    scaled = _by_group(taps / tap_unit, group, transposed)
    filters = np.einsum("gfct,gfct->gfc", scaled, scaled)

    everywhere = filters @ np.sqrt(powers.reshape(*powers.shape[:3], -1).mean(-1, keepdims=True))
    squares = _FOURIER**2 * everywhere
    if axes := sum(size > 1 for size in kernel):
        for axis, (first, last) in enumerate(_spans(image, kernel, attributes, transposed), 3):
            powers = _tile_means(powers, axis, first, last)
        nearby = filters @ np.sqrt(powers.reshape(*powers.shape[:3], -1))
        swings = _swings(y, pixel_unit, tap_unit, kernel, attributes.get("dilations"))
        nearby += _COHERENT * swings.reshape(nearby.shape)
        squares = squares + _WINOGRAD[min(axes, 3)] ** 2 * nearby
    pieces = prod(-(-size // _MOST_TAPS) for size in kernel)  # which are added up as channels are
    # A half type has too few digits for these transforms, so they are done in the accumulator's type.
    step = costs.accumulator * sqrt(1 + channels * pieces / group / _CHANNELS_PER_STEP)
    extra = np.sqrt(squares) * step * pixel_unit * tap_unit

    # One infinity or NaN turns a whole Fourier transform into NaN. Only a NaN is then the same either way.
    spoilt = lost_pixels.reshape(batch, group, 1, -1).any(-1, keepdims=True)
    spoilt = spoilt | _by_group(lost_taps, group, transposed).any(-1).any(-1, keepdims=True)
    value, error = (a.reshape(*spoilt.shape[:3], -1) for a in (wide(y.value), y.signed_error()))
    error = np.where(np.isfinite(value) & (extra > 0), together(error, extra, y.dtype), error)
    return (np.where(spoilt & ~np.isnan(value), np.inf, error) if spoilt.any() else error).reshape(
        y.value.shape
    )


def _swings(y: Bounded, pixel_unit: float, tap_unit: float, kernel: tuple[int, ...], dilations: Any) -> Array:
    """The squared steps between neighbouring outputs, in the mean over each tile.

    Where a filter matches its pixels, as trained ones do, the channels add up and do not cancel. Their sums
    round at that larger size, and the last transform magnifies the error. A level result does not suffer so.
    """
    value = wide(y.value) / pixel_unit / tap_unit
    value[~np.isfinite(value)] = 0
    axes = [axis for axis, size in enumerate(kernel, 2) if size > 1]
    squares = np.zeros(value.shape)
    for axis in axes:
        np.moveaxis(squares, axis, 0)[1:] += np.square(np.diff(np.moveaxis(value, axis, 0), axis=0))
    for axis in axes:
        places, margin = np.arange(value.shape[axis]), (_TILE - 3) * (dilations[axis - 2] if dilations else 1)
        squares = _tile_means(squares, axis, places - margin, places + margin)
    return squares / len(axes)


def _finite_part(x: Bounded) -> tuple[Array, Array]:
    """The sizes of the elements that are surely finite, and where the others are."""
    size = np.abs(wide(x.saturated()))
    lost = ~np.isfinite(size) if x.error is None else ~np.isfinite(size) | (x.error == np.inf)
    return np.where(lost, 0, size) if lost.any() else size, lost


def _by_group(w: Array, group: int, transposed: bool) -> Array:
    """Weights as `(group, filters, channels, taps)`."""
    w = w.reshape(group, -1, w.shape[1], prod(w.shape[2:]))
    return w.swapaxes(1, 2) if transposed else w


def _spans(
    image: list[int], kernel: tuple[int, ...], attributes: dict[str, Any], transposed: bool
) -> list[tuple[Array, Array]]:
    """Along each axis, the first and the last pixel that may share a tile with each output."""
    geometry = {
        name: attributes[name] for name in ("strides", "dilations", "pads", "auto_pad") if name in attributes
    }
    if not transposed:
        return [_span(slide) for slide in slides_over(image, kernel, **geometry)]
    sizes = attributes["output_shape"] and attributes["output_shape"][-len(image) :]
    slides = slides_from(
        image, kernel, **geometry, output_padding=attributes["output_padding"], output_shape=sizes
    )
    return [_transposed_span(slide) for slide in slides]


def _span(slide: Slide) -> tuple[Array, Array]:
    places = slide.coordinates()
    margin = (_TILE - 3) * slide.stride * slide.dilation
    return places[0] - margin, places[-1] + margin


def _transposed_span(slide: Slide) -> tuple[Array, Array]:
    last = np.arange(slide.size) + slide.before
    first = last - (slide.taps - 1) * slide.dilation
    margin = (_TILE - 3) * slide.dilation
    return first // slide.stride - margin, last // slide.stride + margin


def _tile_means(powers: Array, axis: int, first: Array, last: Array) -> Array:
    """The most that the mean over a tile within each span can be."""
    size = powers.shape[axis]
    totals = np.zeros((*powers.shape[:axis], size + 1, *powers.shape[axis + 1 :]))
    np.cumsum(powers, axis, out=totals[(*[slice(None)] * axis, slice(1, None))])
    sums = totals.take(np.clip(last + 1, 0, size), axis) - totals.take(np.clip(first, 0, size), axis)
    return np.asarray(sums / min(size, _TILE))
