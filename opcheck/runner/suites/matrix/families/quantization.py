"""Quantisation and bit packing."""

import math

import numpy as np

from opcheck.engine.ops.gguf import FORMATS
from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.choices import typical_first
from opcheck.runner.suites.matrix.draft import Draft, layer
from opcheck.runner.suites.matrix.families.casts import saturation
from opcheck.runner.suites.matrix.real_uses import TOKENS, timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes
from opcheck.spec.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, UINT8, UINT32, Array, DType

_E8M0 = dtypes.FLOAT8E8M0


def _quantized_shape(c: Draft) -> Shape:
    return c.shape(
        (3, 4, 5), scalar=(), empty=(3, 0, 5), large=(3, 6, 71), layer=layer((4, 131, 7, 7), per="axis")
    )


def _granularity(c: Draft, shape: Shape, crossed: bool) -> tuple[Shape, int, int]:
    """Chooses and sets how scales are shared. Gives their shape, their axis, and how often each repeats."""
    # As the axis, left out if None, and the block size.
    layouts: dict[str, tuple[int | None, int] | None] = {"tensor": None}
    if c.has("axis") and shape:
        layouts |= {"axis": (None, 0), "first_axis": (0, 0), "last_axis": (-1, 0)}
    if c.has("block_size") and shape:
        layouts |= {"block": (None, 2), "short_last_block": (-1, 3)}
    if crossed:  # a few for each quantised type, since packed ones are indexed by code of their own
        layouts = {name: layouts[name] for name in ("tensor", "axis", "short_last_block") if name in layouts}
    layout = c.choose("scale_per" if crossed else "per", layouts, crossed=crossed)
    if layout is None:
        return (), 0, 0
    c.set("axis", layout[0])
    c.set("block_size", layout[1] or None)
    axis, block = (1 if layout[0] is None else layout[0]) % len(shape), layout[1]
    if not block:
        return (shape[axis],), axis, 0
    return (*shape[:axis], math.ceil(shape[axis] / block), *shape[axis + 1 :]), axis, block


def _spread(parameter: Array, shape: Shape, axis: int, block: int) -> Array:
    values = parameter.astype(np.float64)
    if block:
        return values.take(np.arange(shape[axis]) // block, axis)
    return values.reshape(-1, *(1,) * (len(shape) - 1 - axis)) if values.ndim else values


def _powers_of_two(c: Draft, dtype: DType, shape: Shape) -> Array:
    return samples.from_pool(c.rng, dtype, shape, [2, 4, 8] if dtype is INT32 else [0.25, 0.5, 2])


def _scales(c: Draft, dtype: DType, shape: Shape) -> Array:
    if dtype is _E8M0:
        return _powers_of_two(c, dtype, shape)
    return c.draw(shape, *((2, 9) if dtype is INT32 else (0.3, 0.9)), dtype=dtype)


def _zero_points(c: Draft, dtype: DType, shape: Shape) -> Array:
    """Odd ones too, which tell rounding before the addition from rounding after it."""
    if dtype.is_float or dtype is INT32:
        return samples.as_array(np.zeros(shape), dtype)
    middle, reach = (dtype.min + dtype.max + 1) // 2, min(dtype.max // 4 + 1, 20)
    values = c.draw(shape, middle - reach, middle + reach, dtype=dtypes.INT64)
    values.flat[:1] |= 1
    return samples.as_array(values, dtype)


@declare("QuantizeLinear")
@timed(TOKENS)
def quantize_linear(c: Draft) -> None:
    targets = c.allowed("y")
    if not (c.cell.is_lead or c.cell.is_latest):  # with one that `saturate` applies to
        targets = targets[:2] + [dtype for dtype in targets[2:] if dtype is dtypes.FLOAT8E4M3FN]
    target = c.choose("to", typical_first(targets), crossed=True)
    c.bind("y", target)
    edge = c.edge("halfway", "saturating", *(["infinite"] if c.dtype.is_float else []))
    usual = target in (UINT8, INT8) and not edge
    shape = _quantized_shape(c) if usual else c.shape((3, 4, 5))
    crossed = c.cell.is_lead and target is not UINT8
    scale_shape, axis, block = _granularity(c, shape, crossed) if not edge else ((), 0, 0)
    scale_type = (
        c.dtype_of("y_scale")
        if c.dtype.is_float or c.version < 23
        else c.dtype_of("y_scale", [FLOAT32, INT32])
    )
    # The spec does not say how to divide in a type that cannot hold a quotient, unless `precision` does.
    inexact_type = scale_type in (INT32, _E8M0)
    coarse = None
    if inexact_type and c.has("precision"):
        c.set("precision", FLOAT32)
    elif target is UINT8 and not edge and c.dtype is scale_type is FLOAT32:
        coarse = c.option("precision", [None, FLOAT16, BFLOAT16])
    exact = bool(edge or coarse) or scale_type is not c.dtype
    scale = (_powers_of_two if exact else _scales)(c, scale_type, scale_shape)
    c.feed("y_scale", scale)

    zero_point = 0.0
    optional = target is UINT8 or c.has("output_dtype")
    if optional and not edge and c.flag("output_dtype" if crossed else "without_zero_point", crossed=crossed):
        c.set("output_dtype", None if target is UINT8 else target)
    else:
        points = _zero_points(c, target, scale_shape)
        c.feed("y_zero_point", points)
        zero_point = float(np.mean(points.astype(np.float64))) if points.size else 0
    if target.is_float and target.bits == 8 and edge in ("saturating", "infinite"):
        saturation(c, target, edge)

    quotients = _quotients(c, target, shape, edge, zero_point)
    if coarse:  # just off a tie, and on it once rounded to the coarser type
        quotients = np.floor(quotients / 8) + 0.5 + c.rng.choice([-1, 1], shape) * 2.0**-14
    elif scale_type is not c.dtype and not edge:  # exact in any of the float types
        quotients = samples.as_array(quotients, BFLOAT16).astype(np.float64)
    x = quotients * _spread(scale, shape, axis, block)
    if c.dtype is INT32:
        x = np.clip(np.rint(x), -(2**24), 2**24)
        # Dividing integers may or may not truncate, so those quotients are whole.
        x = (
            np.rint(quotients) * _spread(scale, shape, axis, block)
            if scale_type is INT32 and not c.has("precision")
            else x
        )
        c.require(not (scale_type is INT32 and edge and not c.has("precision")))
    c.set("x", np.asarray(x))


def _quotients(c: Draft, target: DType, shape: Shape, edge: str, zero_point: float) -> Array:
    low, high = max(target.min - zero_point, -100), min(target.max - zero_point, 100)
    inside = c.draw(shape, low, high, dtype=FLOAT64)
    if edge == "halfway" and target.is_integer:
        return np.floor(inside) + 0.5
    if edge == "halfway":
        grid = samples.finite_values(target)
        grid = grid[(np.abs(grid) <= 64) & ((np.abs(grid) >= 2.0**-6) | (grid == 0))]
        return samples.from_pool(c.rng, FLOAT64, shape, (grid[1:] + grid[:-1]) / 2)
    if edge == "saturating":
        beyond = [target.max + 1, target.max * 1.5 + 2, 300, 70000, 5e9, 1e30]
        beyond = [value for value in beyond if value * 8 < c.dtype.max]
        return samples.sprinkled(c.rng, inside, [*beyond, *(-value for value in beyond)], 0.5)
    return samples.sprinkled(c.rng, inside, [math.inf, -math.inf]) if edge else inside


@declare("DequantizeLinear")
@timed(TOKENS, data="uint8")
def dequantize_linear(c: Draft) -> None:
    edge = c.edge("extremes")
    shape = _quantized_shape(c)
    scale_type = c.choose("scale", typical_first(c.allowed("x_scale")), crossed=True)
    c.bind("x_scale", scale_type)
    scale_shape, _, _ = _granularity(c, shape, not (c.cell.is_main or edge) and scale_type is FLOAT32)
    given = c.option(
        "output_dtype", [FLOAT32, FLOAT16] if scale_type is _E8M0 else [None, FLOAT16, FLOAT32, BFLOAT16]
    )
    result = given or scale_type
    c.bind("y", result)
    c.require(not (edge and result is FLOAT16 and c.dtype.max > FLOAT16.max / 2))
    # Near the zero point, or a result in 16 bits would be the same everywhere.
    middle = 1 << 15 if c.dtype is dtypes.UINT16 else 0
    c.feed("x", c.draw(shape, middle - 100, middle + 100, edge=edge))
    c.feed("x_scale", _scales(c, scale_type, scale_shape))
    if not c.flag("without_zero_point"):
        c.feed("x_zero_point", _zero_points(c, c.dtype, scale_shape))


@declare("DynamicQuantizeLinear")
@timed(TOKENS)
def dynamic_quantize_linear(c: Draft) -> None:
    shape = c.shape((3, 4, 5), vector=(7,), large=(3, 5, 71))
    edge = c.edge("negative", "positive", "all_zero", "halfway", "tiny")
    x = c.draw(shape, *{"positive": (0.5, 4)}.get(edge, (-3, 5)), edge=edge)
    if edge == "halfway":  # a range of 255 makes the scale exactly 1
        x = samples.sprinkled(c.rng, np.floor(x * 20) + 0.5, [-101, 154])
    c.set("x", x * (edge != "all_zero"))


def _quantized(c: Draft, name: str, shape: Shape, parameter_shape: Shape, edge: str) -> None:
    """An operand with its zero point, and scales of so few bits that any order of the arithmetic is exact."""
    dtype = c.dtype_of(
        name, typical_first(c.allowed(name)) if name in ("b", "w") and c.dtype is UINT8 else None
    )
    points = _zero_points(c, dtype, parameter_shape)
    middle = 128 if dtype is UINT8 else 0
    if dtype.is_float:
        values = samples.from_pool(c.rng, dtype, shape, [-24, -12, -7, -3, -1, 0, 2, 5, 6, 14, 20])
    elif edge == "full_range":  # pairs of these products overflow 16 bits
        values = samples.from_pool(c.rng, dtype, shape, [dtype.min, dtype.max, dtype.max - 1])
    else:
        values = c.draw(shape, middle - 30, middle + 30, dtype=dtype)
    c.feed(name, values)
    c.feed(f"{name}_zero_point", points)
    numerators = [1] if edge == "halfway" else [3, 5, 7]
    c.set(f"{name}_scale", samples.from_pool(c.rng, FLOAT64, parameter_shape, numerators) / 16)


def _requantized(c: Draft, edge: str) -> None:
    """QLinearConv does not say where a tie goes, so its scale is one that leaves no quotient exact."""
    dtype = c.dtype_of("y")
    scale = {"halfway": 2.0**-5, "saturating": 0.125, "full_range": 256}.get(edge, 8)
    c.set("y_scale", scale * (0.91 if c.op == "QLinearConv" else 1))
    c.feed("y_zero_point", _zero_points(c, dtype, ()))


@declare("QLinearMatMul")
@timed(((512, 768), (768, 768)), data="uint8", stored="b", b="int8", y="uint8")
def qlinear_matmul(c: Draft) -> None:
    left, right = c.shape(
        ((3, 4), (4, 5)),
        batched=((2, 3, 4), (2, 4, 5)),
        broadcast=((2, 1, 3, 4), (3, 4, 5)),
        large=((17, 37), (37, 19)),
        layer=((64, 256), (256, 128)),
        layer_odd=layer(((17, 263), (263, 67)), per_column=True),
    )
    # The spec does not say whether a float8 result saturates.
    edge = c.edge("halfway", "saturating", "full_range") if c.dtype.is_integer else ""
    per_row, per_column = c.flag("per_row"), c.flag("per_column")
    _quantized(c, "a", left, ((*left[:-1], 1) if len(left) > 2 else left[:1]) if per_row else (), edge)
    _quantized(
        c,
        "b",
        right,
        ((*right[:-2], 1, right[-1]) if len(right) > 2 else right[1:]) if per_column else (),
        edge,
    )
    _requantized(c, edge)
    c.require(not edge or c.dtype_of("y").is_integer)


@declare("QLinearConv")
@timed(((2, 64, 56, 56), (3, 3)), data="uint8", w="int8", y="uint8", with_B=True, pads=[1, 1, 1, 1])
def qlinear_conv(c: Draft) -> None:
    shape, kernel = c.shape(
        ((2, 4, 5, 6), (2, 3)),
        line=((2, 4, 9), (3,)),
        volume=((2, 4, 4, 5, 5), (2, 2, 3)),
        large=((2, 4, 13, 17), (3, 3)),
        layer=layer(((1, 64, 14, 14), (3, 3)), with_B=True),
        layer_odd=layer(((4, 67, 7, 7), (1, 1)), per_channel=True),
        layer_depthwise=layer(((1, 144, 9, 9), (3, 3)), group=4, per_channel=True, with_B=True),
    )
    channels, rank = shape[1], len(kernel)
    c.require(len(shape) == rank + 2)
    edge = c.edge("saturating", "full_range")
    groups = c.option("group", {"none": None, "2": 2, "4": channels})  # the last is depthwise
    _quantized(c, "x", shape, (), edge)
    _quantized(c, "w", (channels, channels // groups, *kernel), (), edge)
    if c.flag("per_channel"):
        c.set("w_scale", np.resize([3, 7, 5, 1], channels) / 16)
        points = _zero_points(c, c.dtype_of("w"), (channels,))
        c.feed("w_zero_point", points if c.flag("distinct_zero_points") else points[:1].repeat(channels))
    _requantized(c, edge)
    if c.present("B"):
        c.tensor("B", (channels,), -2000, 2000)
    auto_pad = c.option("auto_pad", [None, "SAME_UPPER", "SAME_LOWER", "VALID"])
    if auto_pad == "NOTSET":
        c.option("pads", {"none": None, "uneven": [1, 0, 2, 0][:rank] + [2, 1, 0, 1][:rank]})
        c.option("dilations", {"none": None, "uneven": [2, 1, 2, 1][:rank]})
    c.option("strides", {"none": None, "uneven": [2, 3, 1, 1][:rank]})
    c.option("kernel_shape", {"none": None, "given": list(kernel)})


_CODES = {f"bits{bits}": (bits, None, None) for bits in (3, 1, 2, 4, 5, 6, 7, 8)} | {
    f"radix{radix}_group{size}": (None, radix, size)
    for radix, size in ((3, 5), (5, 3), (6, 14), (3, 39), (256, 7))
}


@declare("Pack", "Unpack")
@timed((1024, 1024), data="uint8", codes="bits4")
def packing(c: Draft) -> None:
    bits, radix, size = c.choose("codes", _CODES, crossed=True)
    c.set("bits", bits)
    c.set("radix", radix)
    c.set("group_size", size)
    radix, size = radix or 1 << (bits or 0), size or 1
    shape = c.shape((3, 7, 11), vector=(43,), empty=(3, 0, 0), large=(3, 5, 71))
    axis = c.option("axis", [None, 0, -2] if len(shape) > 1 else [None, 0])
    if c.op == "Pack":
        c.bind("Y", UINT32 if c.option("output_type", [None, UINT32], crossed=True) is UINT32 else UINT8)
        c.tensor("X", shape, 0, radix - 1)
        return
    # Any bits are a valid stream if the radix is a power of two. Otherwise each group's top bit stays clear.
    count, width, word = shape[axis], (radix**size - 1).bit_length(), c.dtype.bits
    words = math.ceil(math.ceil(count / size) * width / word)
    stream = c.rng.integers(0, 2, (*np.delete(shape, axis), words * word))
    stream[..., width - 1 :: width] &= radix**size == 1 << width
    values = (stream.reshape(*stream.shape[:-1], words, word) << np.arange(word)).sum(-1)
    c.set("X", np.moveaxis(values, -1, axis))
    c.set("count", count)


@declare("DequantizePacked")
@timed(((1024,), 32))
def dequantize_packed(c: Draft) -> None:
    name = c.choose("format", {name.removeprefix("gguf:"): name for name in FORMATS}, crossed=True)
    elements, size, _ = FORMATS[name]
    rows, blocks = c.shape(((2,), 2), vector=((), 1), empty=((0,), 1), large=((3, 3), 5))
    dtype = c.option("output_dtype", [None, FLOAT16, BFLOAT16, FLOAT64])
    c.bind("y", dtype if isinstance(dtype, DType) else FLOAT32)
    c.set("format", name)
    c.set("shape", [*rows, blocks * elements])
    payload = c.rng.integers(0, 256, (math.prod(rows) * blocks, size), np.uint8)
    for position in _EXPONENT_BYTES.get(name.removeprefix("gguf:"), (1,)):
        payload[:, position] = payload[:, position] & 0x87 | 0x38  # a finite scale of ordinary size
    c.set("x", payload.ravel())


# The bytes of a block that hold the top bits of its float scales, where that is not byte 1 alone.
_EXPONENT_BYTES = {
    **dict.fromkeys(("q4_1", "q5_1", "q4_k", "q5_k"), (1, 3)),
    **dict.fromkeys(("q3_k", "q6_k", "tq1_0", "tq2_0", "iq1_m"), (-1,)),
    "q2_k": (-1, -3),
    "q8_k": (3,),
    "mxfp4": (),
}
