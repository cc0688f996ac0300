"""Pooling, and the choices of geometry that it shares with convolution."""

import math
from dataclasses import dataclass

import numpy as np

from opcheck.runner.suites.matrix.draft import Draft, layer
from opcheck.runner.suites.matrix.real_uses import IMAGES, timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array

LONG = 4099  # a float16 running sum of values under 1 stalls at 2048

# The kernel, stride and pad of the layers for which runtimes keep code of their own.
_COMMON_LAYERS = {"3_stride_1": (3, 1, 1), "3_stride_2": (3, 2, 1), "2_stride_2": (2, 2, 0)}


@dataclass(frozen=True)
class Geometry:
    """How a kernel slides. Every axis has other numbers, so that a swap shows."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]
    auto_pad: str

    def extent(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def room(self, axis: int, size: int) -> int:
        """How far the kernel can move."""
        return size + sum(self.pads[axis :: len(self.kernel)]) - self.extent(axis)

    def counts(self, image: Shape) -> Shape:
        return tuple(self.room(axis, size) // self.strides[axis] + 1 for axis, size in enumerate(image))


def geometry(c: Draft, rank: int, *, strided: bool = False, padded: bool = False) -> Geometry:
    """Choose and set strides, dilations and padding. `strided` and `padded` rule out going without."""
    kernels = {"usual": [3, 2, 2, 2], "wide": [4, 5, 3, 2], "point": [1, 1, 1, 1]}
    name = c.choose("kernel", [*kernels, *(_COMMON_LAYERS if c.cell.is_lead or c.cell.is_latest else ())])
    if name in _COMMON_LAYERS:
        size, stride, pad = _COMMON_LAYERS[name]
        c.require((stride > 1 or not strided) and (pad or not padded))
        slide = Geometry([size] * rank, [stride] * rank, [1] * rank, [pad] * 2 * rank, "NOTSET")
        c.set("strides", slide.strides)
        c.set("pads", slide.pads)
        return slide
    kernel = kernels[name][:rank]
    strides = c.option("strides", {"uneven": [2, 3, 2, 1][:rank]} if strided else _steps(rank, [2, 3, 2, 1]))
    dilations = c.option("dilations", _steps(rank, [2, 3, 1, 1])) if max(kernel) > 1 else None
    paddings: dict[str, list[int] | str | None] = {} if padded else {"none": None}
    paddings |= {"uneven": [2, 0, 1, 0][:rank] + [1, 1, 0, 1][:rank], "even": [1] * (2 * rank)}
    if c.has("auto_pad"):
        paddings |= {mode: mode for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")}
    padding = c.choose("padding", paddings)
    c.set("auto_pad" if isinstance(padding, str) else "pads", padding)
    pads, auto_pad = ([], padding) if isinstance(padding, str) else (padding, "NOTSET")
    return Geometry(kernel, strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank, auto_pad)


def _steps(rank: int, uneven: list[int]) -> dict[str, list[int] | None]:
    return {"none": None, "uneven": uneven[:rank]}


def require_fit(c: Draft, slide: Geometry, image: Shape) -> None:
    """The kernel fits, and SAME padding is not negative, which the spec does not provide for."""
    for axis, size in enumerate(image):
        if slide.auto_pad.startswith("SAME"):
            c.require((size - 1) % slide.strides[axis] < slide.extent(axis))
        else:
            c.require(slide.room(axis, size) >= 0)


def float16_edge(c: Draft, name: str) -> list[str]:
    """An edge whose sums or squares overflow float16, though its results do not."""
    return [name] if c.dtype is dtypes.FLOAT16 else []


def with_one(c: Draft, values: Array, special: float) -> Array:
    """One special value, so that most results of a sum over neighbours stay ordinary."""
    if values.size:
        values.flat[c.rng.integers(values.size)] = special
    return values


def long_terms(c: Draft, shape: Shape, axis: int, low: float = 0.5, high: float = 1.0) -> Array:
    """Terms of long sums, halved at every other place along an axis so that the sums differ."""
    values = c.draw(shape, low, high)
    np.moveaxis(values, axis, 0)[1::2] /= 2
    return values


def _pooled_values(c: Draft, shape: Shape, edge: str, terms: int) -> Array:
    match edge:
        case "long":
            return long_terms(c, shape, 1)
        case "bright":
            return c.draw(shape, *((30000, 60000) if "Average" in c.op else (300, 60000 / terms**0.5)))
        case "nan":
            return with_one(c, c.draw(shape), math.nan)
        case "inf":
            return with_one(c, c.draw(shape), math.inf)
        case "lowest":
            values = c.draw(shape)
            values[:, :1] = -math.inf if c.dtype.is_float else c.dtype.min
            return values
    values = c.draw(shape, edge=edge)
    if not edge and values.size > 1000:  # the peak comes last, so that a loop which stops short of it shows
        values.flat[-1] = 99
    return values


def _pooling_edge(c: Draft) -> str:
    if "Max" in c.op:  # the spec does not say whether NaN wins
        return c.edge("negative", "close", "lowest", "vast" if c.dtype.is_float else "extremes")
    return c.edge("nan", "inf", "long", "past_float16", *float16_edge(c, "bright"))


def _norm_order(c: Draft, edge: str) -> None:
    if c.has("p") and edge != "bright":
        c.option("p", [None, 1, 3, 1.5] if c.version == 1 else [None, 1, 3])


def require_decided_windows(c: Draft, slide: Geometry, image: Shape, ceil: bool, counts_pads: bool) -> None:
    require_fit(c, slide, image)
    if slide.auto_pad != "NOTSET":
        c.require(not ceil)  # the text and shape inference disagree
        return
    for axis, size in enumerate(image):
        stride, room = slide.strides[axis], slide.room(axis, size)
        starts = np.arange(0, room + (stride if ceil else 1), stride) - slide.pads[axis]
        if ceil and "right padded region" in str(c.cell.schema.doc):
            starts = starts[starts < size]
        taps = np.add.outer(starts, np.arange(slide.kernel[axis]) * slide.dilations[axis])
        c.require(((taps >= 0) & (taps < size)).any(axis=1).all())  # no window holds padding alone
        c.require(not counts_pads or starts[-1] + slide.pads[axis] <= room)  # nor counts an overhang


@declare("MaxPool", "AveragePool", "LpPool")
@timed((4, 64, 112, 112), only="MaxPool LpPool", kernel="3_stride_2")
@timed(IMAGES, only="AveragePool", kernel="3_stride_1")
@timed(IMAGES, name="2 x 2", only="MaxPool AveragePool", kernel="2_stride_2")
def pool(c: Draft) -> None:
    edge = _pooling_edge(c)
    _norm_order(c, edge)
    if edge == "long":
        c.set("kernel_shape", [LONG])
        c.set(0, _pooled_values(c, (1, 2, LONG + 2), edge, LONG))
        return
    shape: Shape = c.shape(
        (2, 3, 8, 13),
        line=(2, 3, 12),
        volume=(1, 2, 6, 7, 5),
        empty=(0, 3, 8, 13),
        large=(1, 3, 19, 23),
        huge=(1, 5, 67, 71),
        layer=layer((4, 64, 8, 8), kernel="3_stride_2"),
        layer_odd=layer((1, 131, 14, 14), kernel="2_stride_2"),
    )
    # Ties leave the index open, and so does column-major order across channels.
    if edge in ("", "negative") and c.optional_outputs() and c.option("storage_order", [None, 1]):
        shape = (min(shape[0], 1), 1, *shape[2:])
    ceil, counts_pads = c.option("ceil_mode", [None, 1]), c.option("count_include_pad", [None, 1])
    if ceil and "right padded region" in str(c.cell.schema.doc) and c.flag("last_window_in_padding"):
        shape = (*shape[:2], 5, 8)
        slide = Geometry([2, 2], [2, 3], [1, 1], [1, 0, 1, 1], "NOTSET")
        c.set("strides", slide.strides)
        c.set("pads", slide.pads)
    else:
        slide = geometry(
            c, len(shape) - 2, strided=bool(ceil), padded=bool(counts_pads) or edge == "negative"
        )
    require_decided_windows(c, slide, shape[2:], bool(ceil), bool(counts_pads))
    c.set("kernel_shape", slide.kernel)
    c.set(0, _pooled_values(c, shape, edge, math.prod(slide.kernel)))


@declare("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
@timed((16, 2048, 7, 7))
def global_pool(c: Draft) -> None:
    edge = _pooling_edge(c)
    _norm_order(c, edge)
    shape: Shape = (1, 2, 3, LONG)
    if edge != "long":
        shape = c.shape(
            (2, 3, 4, 5),
            line=(2, 3, 7),
            volume=(2, 3, 2, 3, 4),
            rank6=(2, 3, 2, 1, 3, 2),
            ones=(2, 3, 1, 1),
            empty=(0, 3, 4, 5),
            large=(3, 45, 5, 7),
            wide=(1, 3, 19, 23),
            huge=(1, 5, 67, 71),
            layer=(4, 256, 7, 7),
        )
    values = _pooled_values(c, shape, edge, math.prod(shape[2:]))
    if c.op == "GlobalMaxPool" and values.size and not edge:
        values.flat[-1] = 5  # a maximum in the tail of a vector loop
    c.set(0, values)


@declare("MaxUnpool")
@timed((8, 64, 28, 28), kernel="2_stride_2")
def unpool(c: Draft) -> None:
    edge = c.edge("negative", "extremes")
    shape = c.shape((2, 3, 3, 4), line=(2, 3, 5), volume=(1, 2, 2, 3, 2), large=(1, 3, 19, 23))
    slide = geometry(c, len(shape) - 2, strided=not c.flag("may_overlap"))
    c.set("kernel_shape", slide.kernel)
    image = [(count - 1) * slide.strides[axis] - slide.room(axis, 0) for axis, count in enumerate(shape[2:])]
    if c.present("output_shape"):
        image = [size + 1 for size in image]
        c.set("output_shape", [*shape[:2], *image])
    pixels, count, planes = math.prod(image), math.prod(shape[2:]), math.prod(shape[:2])
    c.require(min(image) > 0 and pixels >= count)
    indices = [plane * pixels + c.rng.permutation(pixels)[:count] for plane in range(planes)]
    c.set("I", np.reshape(indices, shape))
    c.tensor("X", shape, edge=edge)
