"""Convolutions, and Col2Im."""

import math
from dataclasses import replace

from opcheck.runner.suites.matrix.draft import Draft, layer
from opcheck.runner.suites.matrix.families.pooling import (
    LONG,
    Geometry,
    geometry,
    long_terms,
    require_fit,
    with_one,
)
from opcheck.runner.suites.matrix.real_uses import timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes


def _filters_for(channels: int) -> int:
    """A large case fills a tile of filters and leaves some over, as does a layer with odd channels."""
    return 3 if channels < 6 else 19 if channels < 32 else min(channels, 64) + channels % 16


def _channels(c: Draft, channels: int) -> tuple[int, int]:
    """Choose how an even number of channels is grouped. Returns the groups and the output channels."""
    options = {
        "one": (1, _filters_for(channels)),
        "two": (2, 6),
        "depthwise": (channels, channels),
        "fanned": (channels, 2 * channels),
    }
    group, filters = c.choose("group", options)
    c.set("group", group if group > 1 else None)
    return group, filters


def _kernel_geometry(c: Draft, rank: int) -> Geometry:
    slide = geometry(c, rank)
    if (c.op, c.version) == ("ConvTranspose", 1) and slide.auto_pad.startswith("SAME"):
        slide = replace(slide, kernel=[size | 1 for size in slide.kernel])  # both sides get equal pads
    c.option("kernel_shape", {"inferred": None, "given": slide.kernel})
    # The first versions say that SAME keeps the size, whatever the stride.
    c.require(c.version > 1 or not slide.auto_pad.startswith("SAME") or max(slide.strides) == 1)
    return slide


def _operands(c: Draft, shape: Shape, weights: Shape, filters: int, edge: str) -> None:
    low, high = (0.5, 1.0) if edge == "long" else (None, None)
    values = c.draw(shape, low, high, edge=edge if edge == "past_float16" else "")
    c.set(0, with_one(c, values, math.nan) if edge == "nan" else values)
    if edge == "long":
        c.set(1, long_terms(c, weights, weights.index(filters)))
    else:
        c.tensor(1, weights)
    if c.present("B"):
        c.tensor("B", (filters,))


def _image(c: Draft, edge: str) -> Shape:
    if edge == "long":
        return (1, LONG + 1, 3)
    return c.shape(
        (2, 4, 7, 10),
        line=(2, 4, 12),
        volume=(1, 4, 6, 7, 5),
        empty=(0, 4, 7, 10),
        large=(1, 6, 13, 17),
        huge=(1, 18, 37, 41),
        layer=layer((1, 64, 14, 14), kernel="3_stride_1", with_B=True),
        layer_odd=layer((4, 67, 7, 9), kernel="3_stride_2"),
        layer_pointwise=layer((4, 256, 7, 7), kernel="point", with_B=True),
        layer_depthwise=layer((1, 144, 14, 14), group="depthwise", kernel="3_stride_1", with_B=True),
    )


def _forward(c: Draft, edge: str) -> tuple[Shape, Shape]:
    """Choose a convolution. Returns the shapes of its input and weights."""
    shape = _image(c, edge)
    if edge == "long":
        return shape, (2, shape[1], 2)
    group, filters = _channels(c, shape[1])
    slide = _kernel_geometry(c, len(shape) - 2)
    require_fit(c, slide, shape[2:])
    return shape, (filters, shape[1] // group, *slide.kernel)


@declare("Conv")
@timed((4, 64, 56, 56), kernel="3_stride_1", with_B=True)
@timed((4, 256, 28, 28), name="pointwise", kernel="point", group=(1, 512), with_B=True)
@timed((4, 144, 56, 56), name="depthwise", kernel="3_stride_1", group="depthwise", with_B=True)
def conv(c: Draft) -> None:
    edge = c.edge("nan", "long", "past_float16")
    shape, weights = _forward(c, edge)
    _operands(c, shape, weights, weights[0], edge)


@declare("ConvInteger")
@timed((2, 64, 56, 56), data="uint8", w="int8", kernel="3_stride_1", with_x_zero_point=True)
def conv_integer(c: Draft) -> None:
    edge = c.edge("long")
    shape, weights = _forward(c, edge)
    for name, sizes in ("x", shape), ("w", weights):
        dtype = c.dtype_of(name)
        # Sums beyond 2^24, of pairs of products beyond 2^15.
        c.tensor(name, sizes, dtype.max - 20 if edge else dtype.min, dtype.max)
    if c.present("x_zero_point"):
        c.tensor("x_zero_point", (), 3, 60)
    if c.present("w_zero_point"):
        c.tensor("w_zero_point", weights[:1] if c.flag("per_channel") else (), 3, 60)


@declare("ConvTranspose")
@timed((4, 128, 28, 28), kernel="2_stride_2", with_B=True)
def conv_transpose(c: Draft) -> None:
    edge = c.edge("long")
    if edge:
        _operands(c, _image(c, edge), (LONG + 1, 2, 2), 2, edge)
        return
    shape = c.shape(
        (2, 4, 4, 5),
        line=(2, 4, 6),
        volume=(1, 4, 4, 3, 2),
        empty=(0, 4, 4, 5),
        large=(1, 6, 11, 13),
        huge=(1, 18, 23, 29),
        layer=layer((1, 64, 7, 7), kernel="2_stride_2", with_B=True),
        layer_odd=(4, 67, 4, 5),
    )
    rank = len(shape) - 2
    group, filters = _channels(c, shape[1])
    slide = _kernel_geometry(c, rank)
    same, extras = slide.auto_pad.startswith("SAME"), [0] * rank
    if max(slide.strides) > 1:
        uneven = [extra % stride for extra, stride in zip([1, 2, 0, 1], slide.strides, strict=False)]
        extras = c.option("output_padding", {"none": None, "uneven": uneven}) or extras
    whole = [(n - 1) * slide.strides[i] + slide.extent(i) + extras[i] for i, n in enumerate(shape[2:])]
    cuts = [size - n * stride for size, n, stride in zip(whole, shape[2:], slide.strides, strict=True)]
    c.require(not same or min(cuts) >= 0)
    c.require(all(size > sum(slide.pads[axis::rank]) for axis, size in enumerate(whole)))  # pads leave pixels
    # The first version's formula and its attribute's text put an odd pad on opposite sides.
    if not any(slide.pads) and slide.auto_pad != "VALID" and c.flag("output_shape"):
        cuts = ([2, 0, 0, 0] if c.version == 1 else [1, 1, 0, 0])[:rank]
        c.require(c.version > 1 or not same)
        c.set("output_shape", [size - cut for size, cut in zip(whole, cuts, strict=True)])
        # Shape inference gives up on an output that is smaller than the input.
        c.require(all(size - cut >= n for size, cut, n in zip(whole, cuts, shape[2:], strict=True)))
    _operands(c, shape, (shape[1], filters // group, *slide.kernel), filters, edge)


@declare("DeformConv")
@timed((1, 64, 38, 38), kernel="3_stride_1", with_mask=True)
def deform_conv(c: Draft) -> None:
    shape = c.shape(
        (2, 4, 6, 7), line=(2, 4, 9), volume=(1, 4, 5, 4, 3), large=(1, 6, 11, 13), layer=(1, 64, 6, 7)
    )
    rank = len(shape) - 2
    group, filters = _channels(c, shape[1])
    slide = _kernel_geometry(c, rank)
    require_fit(c, slide, shape[2:])
    taps = (c.option("offset_group", [None, 2])) * math.prod(slide.kernel)
    counts = slide.counts(shape[2:])
    offsets = c.draw((shape[0], taps * rank, *counts), -1.75, 1.75)
    c.set("offset", offsets.astype(float).round() if c.flag("whole_offsets") else offsets)
    if c.present("mask"):
        c.tensor("mask", (shape[0], taps, *counts), 0, 1)
    _operands(c, shape, (filters, shape[1] // group, *slide.kernel), filters, "")


@declare("Col2Im")
@timed((56, 56), (2, 32), kernel="3_stride_1")
def col2im(c: Draft) -> None:
    image = c.shape((6, 8), volume=(5, 4, 3), large=(13, 17))
    if c.dtype in (dtypes.STRING, dtypes.BOOL):  # these have no sum, so their blocks tile the image
        image, slide = (6, 8), Geometry([3, 2], [3, 2], [1, 1], [0] * 4, "NOTSET")
        c.set("strides", slide.strides)
    else:
        slide = geometry(c, len(image))
        require_fit(c, slide, image)
    c.set("image_shape", image)
    c.set("block_shape", slide.kernel)
    taps = math.prod(slide.kernel)
    reach = int(c.dtype.max) // taps if c.dtype.is_integer else 4
    batch, channels = c.shape((2, 2))
    c.tensor("input", (batch, channels * taps, math.prod(slide.counts(image))), -reach, reach)
