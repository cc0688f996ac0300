"""Pooling over windows and over whole images, and its partial inverse."""

from collections.abc import Sequence
from math import prod

from opcheck.engine.ops.arguments import ints, one_of, require
from opcheck.engine.ops.normalization import lp_norm
from opcheck.engine.ops.sliding import (
    Ints,
    Slide,
    slides_from,
    slides_over,
    spatial_shape,
    tap_count,
    windows,
)
from opcheck.engine.ops.tables import tables
from opcheck.engine.registry import Node, operator
from opcheck.engine.target import identity_of
from opcheck.engine.tensor import Tensor, full, iota, where
from opcheck.spec.dtypes import FLOAT32, Array
from opcheck.support.errors import InvalidModelError


def _tap_axes(x: Tensor) -> range:
    return range(x.ndim, 2 * x.ndim - 2)


def _is_separable(slides: Sequence[Slide]) -> bool:
    """Whether a pass for each axis does far less, or windows overlap so little that those passes fuse."""
    barely = len(slides) > 1 and all(1 < slide.stride < slide.taps <= 2 * slide.stride for slide in slides)
    return barely or tap_count(slides) > 3 * sum(slide.taps * slide.stride for slide in slides)


def _max_axis_by_axis(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    for axis, slide in enumerate(slides, 2):
        others = [Slide(size, 1, 1, 1, 0, size) for size in x.shape]
        alone = [*others[2:axis], slide, *others[axis + 1 :]]
        x = windows(x, alone, identity_of("max", x.dtype)).max(_tap_axes(x))
    return x


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    node: Node,
    kernel_shape: Sequence[int],
    strides: Ints,
    pads: Ints,
    auto_pad: str,
    dilations: Ints = None,
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> tuple[Tensor, ...]:
    one_of("storage_order", storage_order, (0, 1))
    image, taps = spatial_shape(x), _tap_axes(x)
    slides = slides_over(image, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if not node.wants(1) and _is_separable(slides):
        return (_max_axis_by_axis(x, slides),)
    values = windows(x, slides, identity_of("max", x.dtype))
    peaks = values.max(taps, keepdims=True)
    if not node.wants(1):
        return (peaks.squeeze(taps),)
    # Padding has the highest number, so it loses even to a value that equals its fill.
    pixels = prod(image)
    numbers = windows(iota(pixels).reshape(image), slides, pixels)
    first = where(values.eq(peaks) | values.isnan(), numbers, pixels).min(taps).minimum(pixels - 1)
    if storage_order:
        column_major = iota(pixels).reshape(image[::-1]).permute(reversed(range(len(image))))
        first = column_major.reshape((pixels,)).take(first)
    planes = iota(prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(image))
    return peaks.squeeze(taps), planes * pixels + first


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Ints,
    pads: Ints,
    auto_pad: str,
    dilations: Ints = None,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    slides = slides_over(spatial_shape(x), kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    divisor: Tensor | int = 1
    for axis, slide in enumerate(slides):
        if count_include_pad or (not slide.before and slide.reach <= slide.size):
            divisor = divisor * slide.taps
        else:
            counted = _taps_inside(slide).reshape((-1,) + (1,) * (len(slides) - axis - 1))
            divisor = divisor * counted.to(x.dtype)
    return windows(x, slides).sum(_tap_axes(x)) / divisor


def _taps_inside(slide: Slide) -> Tensor:
    """How many of each window's taps are not in the padding."""

    def counted(*geometry: int) -> list[Array]:
        places = (sized := Slide(*geometry)).coordinates()
        return [((places >= 0) & (places < sized.size)).sum(axis=0)]

    return tables(counted, list(vars(slide).values()), slide.count, FLOAT32)[0]


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    p: float,
    kernel_shape: Ints,
    strides: Ints,
    pads: Ints,
    auto_pad: str,
    dilations: Ints = None,
    ceil_mode: int = 0,
) -> Tensor:
    if kernel_shape is None:
        raise InvalidModelError("it needs the attribute kernel_shape")
    slides = slides_over(spatial_shape(x), kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return lp_norm(windows(x, slides), p, _tap_axes(x)).squeeze(_tap_axes(x))


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(range(2, x.ndim), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(range(2, x.ndim), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float) -> Tensor:
    return lp_norm(x, p, range(2, x.ndim))


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Ints,
    pads: Ints,
) -> Tensor:
    if indices.shape != x.shape:
        raise InvalidModelError(f"indices of shape {indices.shape} do not suit data of shape {x.shape}")
    if output_shape is None:
        slides = slides_from(spatial_shape(x), kernel_shape, strides, pads=pads)
        shape = [*x.shape[:2], *(slide.size for slide in slides)]
    else:
        shape = ints(output_shape)
        if len(shape) != x.ndim:
            raise InvalidModelError(f"output_shape is {shape}, but needs {x.ndim} values")
    size = prod(shape)
    require((indices >= 0) & (indices < size), f"an index is out of range for an output of shape {shape}")
    return (
        full((size,), 0, x.dtype).scatter(indices.reshape((x.size,)), x.reshape((x.size,)), 0).reshape(shape)
    )
