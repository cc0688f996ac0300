"""Conversions between element types."""

import math

import numpy as np
from onnx import helper

from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.choices import typical_first
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.families.unary import elementwise_shape
from opcheck.runner.suites.matrix.real_uses import TOKENS, timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array, DType

_E8M0 = dtypes.FLOAT8E8M0
_FNUZ = (dtypes.FLOAT8E4M3FNUZ, dtypes.FLOAT8E5M2FNUZ)
_LITERALS = (
    "INF",
    "+INF",
    "-INF",
    "NaN",
    "inf",
    "-inf",
    "nan",
    "+Inf",
    "1e-2",
    "1E3",
    "-2.5e1",
    "3.141592653589793",
)


@declare("Cast", "CastLike")
@timed(TOKENS, to="float16")
@timed(TOKENS, name="to int32", only="Cast", to="int32")
def cast(c: Draft) -> None:
    source = c.dtype
    # The spec does not fix the digits of a number as text, except that an integer has only one plain form.
    targets = [t for t in c.allowed("output") if t is not dtypes.STRING or source is t or source.is_integer]
    if source is dtypes.STRING:
        targets = [t for t in targets if t is source or (t.kind != "bool" and not t.is_narrow)]
    elif c.op == "CastLike" and not (c.cell.is_latest or c.cell.is_main):
        targets = [dtypes.FLOAT32, dtypes.INT32, source]
    target = c.choose("to", typical_first(targets), crossed=True)
    c.bind("output", target)
    c.set(
        *(
            ("to", target)
            if c.op == "Cast"
            else ("target_type", np.zeros((2,), target.numpy) if target is not dtypes.STRING else ["", ""])
        )
    )

    thorough = c.cell.is_main or (c.cell.is_latest and c.op == "Cast")
    edge = c.edge(*_edges(c, source, target)) if thorough else ""
    if target.is_float and target.bits == 8 and edge in ("overflow", "infinite", "not_a_number"):
        saturate = saturation(c, target, edge)
        if target is _E8M0 and not saturate:  # the only unsaturated column of the spec's table
            c.set("round_mode", "nearest")
    if target is _E8M0 and not edge and source.bits >= 16:
        c.option("round_mode", [None, "down", "nearest", "up"], crossed=True)
    # CastLike's function body drops `round_mode`, against its text.
    c.require(c.op == "Cast" or c.attributes.get("round_mode", "up") == "up")
    shape = elementwise_shape(c) if target is dtypes.FLOAT32 and not edge else c.shape((5, 7))
    if edge == "printed":
        _print_numbers(c, target)
    else:
        c.set(0, _special(c, source, target, edge) if edge else _in_range(c, source, target, shape))


def _print_numbers(c: Draft, dtype: DType) -> None:
    """Feeds text that a Cast has made. Whatever its digits, a short decimal reads back as itself."""
    numbers = samples.as_array(c.draw((5, 7), -250, 250, dtype=dtypes.INT32) / 4, dtype)
    c.before(helper.make_node("Cast", ["numbers"], ["text"], to=dtypes.STRING.code), numbers=numbers)
    c.feed(0, "text")


def saturation(c: Draft, target: DType, edge: str) -> bool:
    """Choose whether a conversion to a float8 type saturates."""
    saturate = c.option("saturate", [None, 0], crossed=True)
    # The table of these versions gives NaN here, and was later revised.
    c.require(not (saturate and edge == "infinite" and target in _FNUZ and c.version < 24))
    return bool(saturate)


def _edges(c: Draft, source: DType, target: DType) -> list[str]:
    if source is dtypes.STRING:
        floats = ["literals", *["printed"] * (c.op == "Cast")]
        return floats if target.is_float else ["limits"] if target.is_integer else []
    edges = []
    ruled = c.version >= 13  # the rules for values out of range came with this version
    if (
        source.is_integer
        and not source.is_narrow
        and (target.is_integer or target.kind in ("string", "bool"))
    ):
        edges += ["limits"] + (["wrapping"] if ruled and target.is_integer and not target.is_narrow else [])
    elif (samples.is_wide_float(source) and target.is_integer and not target.is_narrow) or (
        source.is_integer and not source.is_narrow and samples.is_wide_float(target)
    ):
        edges.append("limits")
    if source.is_float and target.kind == "bool":
        edges.append("nonzero")
    if source.is_float and samples.has_nan(target):
        edges += ["not_a_number"] * samples.has_nan(source) + ["infinite"] * (
            samples.has_infinity(source) and not (source is target and source.is_narrow)
        )
        if samples.is_wide_float(source) and target is not _E8M0:
            edges += ["halfway"] * (source.eps < target.eps / 2)
            edges += ["subnormal"] * (target.is_narrow or (target is dtypes.FLOAT16 and source.bits > 16))
    if source.is_narrow and target is dtypes.FLOAT32 and source is not _E8M0:
        edges.append("every_value")
    if ruled and samples.has_nan(target) and source.kind != "bool" and source.max > 4 * target.max:
        edges += ["overflow"] * (not source.is_narrow)
    return edges


def _in_range(c: Draft, source: DType, target: DType, shape: Shape) -> Array:
    """Values that the target can hold, but for rounding."""
    if source is dtypes.STRING:
        if target is source:
            return c.draw(shape)
        numbers = c.draw(shape, 0 if target.kind == "uint" else -100, 100, dtype=dtypes.INT32)
        texts = [str(number / 8 if target.is_float else number) for number in numbers.flat]
        return np.array(texts, object).reshape(shape)
    if source.kind == "bool":
        return np.ones(shape, bool) if target is _E8M0 else c.draw(shape)
    if target.kind in ("bool", "string"):
        values = c.draw(shape)
        return values if source is _E8M0 else samples.sprinkled(c.rng, values, [0])
    low = max(source.min, target.min, -100)
    high = min(source.max, target.max, 100)
    if target is _E8M0:
        low = 1 if source.is_integer else 0.01
    elif source is _E8M0:
        low = 1 if target.is_integer else 0.5
    if (
        source.is_float and target.is_integer and target.is_narrow
    ):  # runtimes differ on rounding or truncating
        pool = np.arange(math.ceil(low), math.floor(high) + 1.0)
        return samples.from_pool(c.rng, source, shape, pool[np.isin(pool, _held(source, pool))])
    return c.draw(shape, low, high)


def _held(dtype: DType, values: Array) -> Array:
    return samples.finite_values(dtype) if dtype.is_narrow else values


def _special(c: Draft, source: DType, target: DType, edge: str) -> Array:
    shape = (5, 7)
    match edge:
        case "literals":
            return samples.from_pool(c.rng, source, shape, _LITERALS)
        case "wrapping":
            c.require(source.min < target.min or source.max > target.max)
            return samples.extremes(c.rng, source, shape)
        case "limits":
            return samples.from_pool(c.rng, source, shape, _limits(source, target))
        case "every_value":
            return samples.bit_patterns(source)
        case "subnormal":
            normal = samples.smallest_normal(target)
            return samples.magnitudes(c.rng, source, shape, max(normal * target.eps / 4, 2**-24), 2 * normal)
        case "halfway":
            return _halfway(c, source, target, shape)
        case "nonzero":
            pool = [samples.smallest_normal(source), source.max, *([math.nan] * samples.has_nan(source))]
            return samples.from_pool(c.rng, source, shape, pool + [0.0, -0.0, -0.5] * (source is not _E8M0))
        case "overflow":
            pool = [2 * target.max, 3.5 * target.max, source.max]
            pool = [int(value) for value in pool] if source.is_integer else pool
            pool += [-value for value in pool] * (source.min < 0 and target is not _E8M0)
        case "infinite":
            pool = [math.inf] + [-math.inf] * (target is not _E8M0)
        case _:
            pool = [math.nan]
    return samples.sprinkled(c.rng, _in_range(c, source, target, shape), pool)


def _limits(source: DType, target: DType) -> list[object]:
    """The largest values that both types hold, and those that a detour through another type would change."""
    if source is dtypes.STRING:
        return [str(value) for value in samples.landmarks(target)]
    if target.kind in ("bool", "string"):
        return [*samples.landmarks(source), *(1 << bits for bits in (8, 16, 32) if 1 << bits < source.max)]
    if source.is_integer:
        return [value for value in samples.landmarks(source) if target.min <= value <= target.max]
    marks = [0.75 * value for value in samples.landmarks(target) if abs(value) <= source.max]
    return [value for value in marks if value >= 0 or target.kind == "int"]


def _halfway(c: Draft, source: DType, target: DType, shape: Shape) -> Array:
    """Values midway between two neighbours in the target, which round to the even one, and values just past
    that.
    """
    steps = c.draw(shape, 0, min(int(1 / target.eps) - 1, 500), dtype=dtypes.INT64)
    nudge = samples.from_pool(c.rng, dtypes.FLOAT64, shape, [0, 0, 1, -1]) * max(
        source.eps, dtypes.FLOAT32.eps
    )
    sign = samples.from_pool(c.rng, dtypes.FLOAT64, shape, [1, -1])
    return samples.as_array(sign * (1 + (steps + 0.5) * target.eps + nudge), source)


@declare("BitCast")
@timed(TOKENS)
def bit_cast(c: Draft) -> None:
    source = c.dtype
    targets = [dtype for dtype in c.allowed("output") if dtype.bits == source.bits]
    target = c.choose("to", sorted(targets, key=lambda dtype: dtype is source), crossed=True)
    c.set("to", target)
    c.bind("output", target)
    shape = elementwise_shape(c)
    if dtypes.BOOL in (source, target):  # no other byte is a boolean
        c.feed(0, c.draw(shape, dtype=dtypes.BOOL).view(source.numpy))
    elif source.bits <= 8:
        c.feed(0, samples.from_pool(c.rng, source, shape, samples.bit_patterns(source)))
    # Drawn as floats where one side is a float, so that no pattern is a NaN, whose bits may not survive.
    else:
        drawn = min((source, target), key=lambda dtype: dtype.is_integer)
        c.feed(0, c.draw(shape, edge="big", dtype=drawn).view(source.numpy))
