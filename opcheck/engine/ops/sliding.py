"""The geometry of a kernel that slides over the spatial axes, shared by pooling and convolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from opcheck.engine.ops.arguments import one_of
from opcheck.engine.sizes import larger, same, typical
from opcheck.engine.target import Shape
from opcheck.engine.tensor import Tensor, constant
from opcheck.spec.dtypes import BOOL, STRING, Array
from opcheck.support.errors import InvalidModelError

Ints = Sequence[int] | None
AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")

_SHIFTED_FROM = 4096  # elements
_MOST_SHIFTS = 8  # as many as a compiled target unrolls


@dataclass(frozen=True)
class Slide:
    """How a kernel moves along one axis of an image."""

    size: int  # of the image, without padding
    taps: int
    stride: int
    dilation: int
    before: int  # the padding in front
    count: int  # of places where the kernel stops

    @property
    def reach(self) -> int:
        """The length that the windows cover together."""
        return (self.count - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def coordinates(self) -> Array:
        """Where in the image each tap of each window falls, as `(taps, count)`."""
        starts = np.arange(self.count) * self.stride - self.before
        return np.add.outer(np.arange(self.taps) * self.dilation, starts)


def spatial_shape(x: Tensor) -> Shape:
    if x.ndim < 3:
        raise InvalidModelError(f"its input has shape {x.shape}, but needs batch, channel and spatial axes")
    return x.shape[2:]


def per_axis(name: str, values: Ints, count: int, least: int) -> list[int]:
    """An attribute with `count` entries, which default to the least value that they may have."""
    if values is None:
        return [least] * count
    if len(values) != count or min(values) < least:
        raise InvalidModelError(f"{name} is {list(values)}, but needs {count} values of at least {least}")
    return list(values)


def _leading_pad(total: int, auto_pad: str) -> int:
    total = larger(total, 0)
    return total // 2 if auto_pad == "SAME_UPPER" else total - total // 2


def _steps(
    rank: int, kernel: Sequence[int], strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> list[tuple[int, int, int, int, int]]:
    """The taps, stride, dilation and two pads of each axis."""
    one_of("auto_pad", auto_pad, AUTO_PADS)
    widths = per_axis("pads", pads, 2 * rank, 0)
    if auto_pad != "NOTSET" and any(widths):
        raise InvalidModelError(f"pads cannot be given together with auto_pad={auto_pad}")
    return list(
        zip(
            per_axis("the kernel's shape", kernel, rank, 1),
            per_axis("strides", strides, rank, 1),
            per_axis("dilations", dilations, rank, 1),
            widths[:rank],
            widths[rank:],
            strict=True,
        )
    )


def slides_over(
    image: Sequence[int],
    kernel: Sequence[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Slide]:
    """The windows that fit an image."""
    slides = []
    steps = _steps(len(image), kernel, strides, dilations, pads, auto_pad)
    for size, (taps, stride, dilation, before, after) in zip(image, steps, strict=True):
        extent = (taps - 1) * dilation + 1
        room = size + before + after - extent
        if auto_pad.startswith("SAME"):
            count = -(-size // stride)
            before = _leading_pad((count - 1) * stride + extent - size, auto_pad)
        elif ceil_mode:
            count = -(-room // stride) + 1
            count -= (count - 1) * stride >= size + before  # such a window would start in the padding
        else:
            count = room // stride + 1
        if count < 0:
            raise InvalidModelError(f"a kernel of extent {extent} does not fit an axis of size {size}")
        slides.append(Slide(size, taps, stride, dilation, before, count))
    return slides


def slides_from(
    counts: Sequence[int],
    kernel: Sequence[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    output_padding: Ints = None,
    output_shape: Ints = None,
) -> list[Slide]:
    """The image that a given number of windows came from."""
    rank, slides = len(counts), []
    extras = per_axis("output_padding", output_padding, rank, 0)
    sizes = None if output_shape is None else per_axis("output_shape", output_shape, rank, 0)
    steps = _steps(rank, kernel, strides, dilations, pads, auto_pad)
    for axis, (taps, stride, dilation, before, after) in enumerate(steps):
        whole = (counts[axis] - 1) * stride + (taps - 1) * dilation + 1 + extras[axis]
        size = whole - before - after
        if sizes or auto_pad.startswith("SAME"):
            size = sizes[axis] if sizes else counts[axis] * stride
            before = _leading_pad(whole - size, auto_pad)
        if size < 0:
            raise InvalidModelError(f"pads of {before} and {after} exceed an output axis of size {whole}")
        slides.append(Slide(size, taps, stride, dilation, before, counts[axis]))
    return slides


def windows(x: Tensor, slides: Sequence[Slide], fill: float = 0) -> Tensor:
    """`(..., *image)` as `(..., *counts, *taps)`."""
    padded = x.pad([(s.before, larger(s.reach - s.size - s.before, 0)) for s in slides], fill)
    return padded.window([s.taps for s in slides], [s.stride for s in slides], [s.dilation for s in slides])


def fold(columns: Tensor, slides: Sequence[Slide]) -> Tensor:
    """Adds windows back into an image: `(N, C, *taps, *counts)` becomes `(N, C, *image)`."""
    rank = len(slides)
    order = [2 + axis + half for axis in range(rank) for half in (0, rank)]
    image = columns.permute([0, 1, *order]).reshape([*columns.shape[:2], *(s.taps * s.count for s in slides)])
    for axis, slide in enumerate(slides, 2):
        regular = 1 in (slide.stride, slide.dilation) and slide.taps <= _MOST_SHIFTS * slide.stride
        if (
            regular
            and typical(columns.size) >= _SHIFTED_FROM
            and slide.size
            and columns.dtype not in (STRING, BOOL)
        ):
            image = _fold_by_shifts(image, axis, slide)
            continue
        sources = _sources(slide)
        zero_at_end = [(0, 1)] + [(0, 0)] * (image.ndim - axis - 1)
        terms = image.pad(zero_at_end).take(constant(sources), axis)
        if len(sources) == 1:
            image = terms.squeeze(axis)
        elif columns.dtype is STRING:
            raise InvalidModelError("blocks of strings overlap, and strings cannot be added")
        else:
            image = terms.max(axis) if columns.dtype is BOOL else terms.sum(axis)
    return image


def _fold_by_shifts(image: Tensor, axis: int, slide: Slide) -> Tensor:
    """Needs no gather. The taps of one stride tile the axis, and those of the next tile it one window on."""
    lead, trail, stride = image.shape[:axis], image.shape[axis + 1 :], slide.stride
    shifts, tiles = -(-slide.taps // stride), larger(slide.count, -(-(slide.before + slide.size) // stride))
    step, rest = slide.dilation if stride == 1 else 1, prod(trail)
    margin, length = (shifts - 1) * step, shifts * step + tiles
    pairs = image.reshape((prod(lead), slide.taps, slide.count, rest))
    pairs = pairs.pad([(0, -slide.taps % stride), (margin, length - margin - slide.count), (0, 0)])
    tilings = pairs.reshape((-1, shifts, stride, length, rest)).moveaxis(2, 1)
    # Read back in rows that are one step shorter, each tiling starts one step later than the one before.
    flat = tilings.reshape((-1, stride, shifts * length, rest))[:, :, margin : shifts * length - step]
    terms = flat.reshape((-1, stride, shifts, length - step, rest))[:, :, :, :tiles]
    image = terms.sum(2).moveaxis(1, 2).reshape((*lead, tiles * stride, *trail))
    if shifts > 3 or (stride > 1 and not same(tiles * stride, slide.size)):
        image = image.materialize()  # or the next axis would multiply the borders, and cropping would divide
    return image.along(axis, slice(slide.before, slide.before + slide.size))


def _sources(slide: Slide) -> Array:
    """For each pixel, the flat `(tap, window)` pairs that fall on it, filled up with their count."""
    nothing = slide.taps * slide.count
    taps = np.arange(slide.taps)[:, None]
    window, rest = np.divmod(np.arange(slide.size) + slide.before - taps * slide.dilation, slide.stride)
    hits = (rest == 0) & (window >= 0) & (window < slide.count)
    sources = np.sort(np.where(hits, taps * slide.count + window, nothing), axis=0)
    return sources[: hits.sum(axis=0).max(initial=1)]


def tap_count(slides: Sequence[Slide]) -> int:
    return prod(slide.taps for slide in slides)
