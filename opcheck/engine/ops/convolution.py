"""Convolutions: plain, transposed, integer and deformable."""

from collections.abc import Sequence
from math import prod

from opcheck.engine.ops.arguments import ints
from opcheck.engine.ops.sampling import linear_taps, weighted_neighbours
from opcheck.engine.ops.sliding import (
    Ints,
    Slide,
    fold,
    per_axis,
    slides_from,
    slides_over,
    spatial_shape,
    tap_count,
    windows,
)
from opcheck.engine.registry import operator
from opcheck.engine.target import Shape, Sliding
from opcheck.engine.tensor import Tensor, constant, iota, shortcut
from opcheck.spec.dtypes import INT32
from opcheck.support.errors import InvalidModelError


def _kernel(x: Tensor, w: Tensor, kernel_shape: Ints, group: int, channels: int) -> Shape:
    """The kernel's shape, once the weights are known to suit an input of that many channels."""
    if w.ndim != x.ndim or group < 1 or w.shape[0] % group or x.shape[1] != channels:
        raise InvalidModelError(f"weights of shape {w.shape} do not suit input {x.shape} with group={group}")
    if kernel_shape is not None and tuple(kernel_shape) != w.shape[2:]:
        raise InvalidModelError(f"kernel_shape is {list(kernel_shape)}, but the weights have shape {w.shape}")
    return w.shape[2:]


def biased(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    if bias.shape != y.shape[1:2]:
        raise InvalidModelError(f"a bias of shape {bias.shape} does not suit {y.shape[1]} output channels")
    return y + bias.reshape(bias.shape + (1,) * (y.ndim - 2))


def _by_shortcut(
    x: Tensor, w: Tensor, slides: Sequence[Slide], group: int, transposed: bool = False
) -> Tensor | None:
    axes = [(s.before, s.stride, s.dilation, s.size if transposed else s.count) for s in slides]
    befores, strides, dilations, counts = zip(*axes, strict=True)
    shape = (x.shape[0], w.shape[1] * group if transposed else w.shape[0], *counts)
    sliding = Sliding(group, befores, strides, dilations, counts, transposed)
    return shortcut("convolve", [x.widened(), w.widened()], (sliding,), shape, x.dtype)


@operator("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
) -> Tensor:
    """Serves integers too."""
    image, rank = spatial_shape(x), x.ndim - 2
    kernel = _kernel(x, w, kernel_shape, group, prod(w.shape[1:2]) * group)
    slides = slides_over(image, kernel, strides, dilations, pads, auto_pad)
    if (y := _by_shortcut(x, w, slides, group)) is not None:
        return biased(y, bias)
    patches = windows(x, slides)
    if group > 1 and w.shape[1] == 1:  # depthwise: the matrices would be too thin to pay
        filters = w.reshape((group, w.shape[0] // group, *(1,) * rank, *kernel))
        y = (patches.unsqueeze(2) * filters).sum(range(-rank, 0))
        return biased(y.reshape((x.shape[0], w.shape[0], *y.shape[3:])), bias)
    columns = patches.permute([0, 1, *range(-rank, 0), *range(2, 2 + rank)])
    batch, depth, counts = x.shape[0], prod(w.shape[1:]), [slide.count for slide in slides]
    y = w.reshape((group, w.shape[0] // group, depth)) @ columns.reshape((batch, group, depth, prod(counts)))
    return biased(y.reshape((batch, w.shape[0], *counts)), bias)


@operator("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    group: int,
    kernel_shape: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
) -> Tensor:
    x, w = x.cast(INT32), w.cast(INT32)
    if x_zero_point is not None:
        x = x - x_zero_point.cast(INT32).reshape(())
    if w_zero_point is not None:
        w = w - w_zero_point.cast(INT32).reshape((-1,) + (1,) * (w.ndim - 1)).broadcast_to(w.shape)
    return conv(
        x,
        w,
        group=group,
        kernel_shape=kernel_shape,
        strides=strides,
        dilations=dilations,
        pads=pads,
        auto_pad=auto_pad,
    )


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    kernel_shape: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    output_padding: Ints,
    output_shape: Ints,
) -> Tensor:
    counts = spatial_shape(x)
    kernel = _kernel(x, w, kernel_shape, group, prod(w.shape[:1]))
    if (
        output_shape is not None and len(output_shape) == x.ndim
    ):  # as exporters for the first version wrote it
        output_shape = output_shape[2:]
    slides = slides_from(counts, kernel, strides, dilations, pads, auto_pad, output_padding, output_shape)
    if (y := _by_shortcut(x, w, slides, group, transposed=True)) is not None:
        return biased(y, bias)
    batch, depth = x.shape[0], x.shape[1] // group
    filters = w.reshape((group, depth, prod(w.shape[1:]))).transposed()
    columns = filters @ x.reshape((batch, group, depth, prod(counts)))
    return biased(fold(columns.reshape((batch, group * w.shape[1], *kernel, *counts)), slides), bias)


@operator("Col2Im")
def col2im(
    columns: Tensor, image_shape: Tensor, block_shape: Tensor, *, strides: Ints, dilations: Ints, pads: Ints
) -> Tensor:
    image, block = per_axis("image_shape", ints(image_shape), max(image_shape.size, 1), 0), ints(block_shape)
    slides = slides_over(image, block, strides, dilations, pads)
    counts = [slide.count for slide in slides]
    if columns.ndim != 3 or columns.shape[1] % prod(block) or columns.shape[2] != prod(counts):
        raise InvalidModelError(f"shape {columns.shape} does not hold {prod(counts)} blocks of shape {block}")
    return fold(columns.reshape((columns.shape[0], columns.shape[1] // prod(block), *block, *counts)), slides)


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
) -> Tensor:
    image, rank = spatial_shape(x), x.ndim - 2
    kernel = _kernel(x, w, kernel_shape, group, prod(w.shape[1:2]) * group)
    slides = slides_over(image, kernel, strides, dilations, pads)
    counts, (batch, channels) = [slide.count for slide in slides], x.shape[:2]
    if offset_group < 1 or channels % offset_group:
        raise InvalidModelError(f"offset_group={offset_group} does not divide {channels} channels")
    for name, given, per_tap in ("offset", offset, rank), ("mask", mask, 1):
        needed = (batch, offset_group * tap_count(slides) * per_tap, *counts)
        if given is not None and given.shape != needed:
            raise InvalidModelError(f"{name} has shape {given.shape}, but needs {needed}")
    # Each offset group is sampled as an image of its own.
    images = batch * offset_group
    shifts = offset.reshape((images, *kernel, rank, *counts))
    taps = []
    for axis, slide in enumerate(slides):
        shape = [1] * (2 * rank)
        shape[axis], shape[rank + axis] = slide.taps, slide.count
        places = shifts.along(1 + rank, axis) + constant(slide.coordinates().reshape(shape)).to(x.dtype)
        taps.append(linear_taps(places.clip(-2, slide.size + 1)))
    planes = x.reshape((images, channels // offset_group, *image))
    which = iota(images).reshape((images,) + (1,) * (2 * rank))
    samples = weighted_neighbours(planes, which, taps).sum(range(rank))
    if mask is not None:
        samples = samples * mask.reshape((images, *kernel, *counts, 1))
    # The channels stay last, as they were sampled.
    sizes = (batch, offset_group, tap_count(slides), prod(counts), channels // offset_group)
    rows = samples.reshape(sizes).permute((0, 3, 2, 1, 4)).materialize()
    rows = rows.reshape((batch, prod(counts), tap_count(slides), group, w.shape[1])).moveaxis(3, 1)
    filters = w.moveaxis(1, -1).reshape((group, w.shape[0] // group, prod(w.shape[1:])))
    y = (rows.reshape((*rows.shape[:3], filters.shape[2])) @ filters.transposed()).transposed()
    return biased(y.reshape((batch, w.shape[0], *counts)), bias)
