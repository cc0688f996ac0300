"""Elementwise operators of several tensors, with each kind of broadcasting."""

import itertools
import math

import numpy as np

from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.choices import typical_first
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.families.unary import elementwise_shape
from opcheck.runner.suites.matrix.real_uses import IMAGES, TOKENS, timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array

_NONFINITE = (math.nan, math.inf, -math.inf, 2.0, -3.0, 0.5, 1.0)
_ZEROS = (0.0, -0.0, 2.0, -3.0, 0.5, -1.0)
_GRID = (5, 11)  # holds every pair of either, so that one model runs all special values


def _pair_shapes(c: Draft, edge: str) -> tuple[Shape, Shape]:
    """The shapes of two operands, under this version's rule of broadcasting."""
    if edge:
        return _GRID, _GRID
    if c.has("broadcast"):
        return _legacy_shapes(c)
    pairs: dict[str, tuple[Shape, Shape]] = {
        "none": ((5, 7), (5, 7)),
        "right": ((3, 4, 5), (5,)),
        "left": ((4, 1), (3, 4, 5)),
        "both": ((3, 1, 5), (4, 1)),
        "right_scalar": ((5, 7), ()),
        "left_scalar": ((), (5, 7)),
    }
    if (kind := c.choose("broadcast", list(pairs))) != "none":
        return pairs[kind]
    return c.shape(
        pairs[kind],
        scalar=((), ()),
        empty=((2, 0, 3), (1, 3)),
        rank6=((2, 1, 3, 1, 2, 3), (1, 2, 1, 2, 2, 1)),
        large=((1103,), (1103,)),
        huge=((263, 257), (257,)),
    )


def _legacy_shapes(c: Draft) -> tuple[Shape, Shape]:
    """Before opset 7, the right operand is one element or a run of the left one's axes."""
    # The axes are equally long, so that matching the wrong ones gives wrong values and not an error.
    forms: dict[str, tuple[Shape, int | None] | None] = {
        "none": None,
        "scalar": ((), None),
        "one_element": ((1, 1), None),
        "suffix": ((3, 3), None),
        "axis_0": ((3,), 0),
        "axis_1": ((3, 3), 1),
    }
    form = c.choose("broadcast", forms)
    if form is None:
        shape = elementwise_shape(c)
        return shape, shape
    c.set("broadcast", 1)
    c.set("axis", form[1])
    return (3, 3, 3, 3), form[0]


def _grid(c: Draft, pool: tuple[float, ...]) -> None:
    """Set both operands so that every value of the pool meets every other."""
    pairs = c.rng.permutation(np.array(list(itertools.product(pool, pool))))
    c.set(0, np.resize(pairs[:, 0], _GRID))
    c.set(1, np.resize(pairs[:, 1], _GRID))


def _float_edges(c: Draft) -> list[str]:
    return ["nonfinite", "zeros"] if c.dtype.is_float else []


def _nonzero(values: Array) -> Array:
    return np.where(values == 0, values.dtype.type(7), values)


@declare("Add", "Sub", "Mul", "Div")
@timed((TOKENS, TOKENS))
@timed((TOKENS, TOKENS[-1:]), name="bias", only="Add", stored="B")
@timed((IMAGES, (*IMAGES[:2], 1, 1)), name="channels", only="Mul")
def arithmetic(c: Draft) -> None:
    edge = c.edge("big", "vast", *_float_edges(c), *["lopsided"] * (c.op == "Mul" and c.dtype.is_integer))
    c.scores_sign_of_zero = edge == "zeros"
    left, right = _pair_shapes(c, edge)
    if edge in ("nonfinite", "zeros"):
        _grid(c, _NONFINITE if edge == "nonfinite" else _ZEROS)
        return
    a, b = c.draw(left, edge=edge), c.draw(right, edge=edge)
    if c.dtype.is_float:
        b = c.draw(right, 0.5, 4) if edge and c.op in ("Mul", "Div") else b
    elif edge == "lopsided":  # one factor needs more than half of the type's bits
        big, small = samples.big_integers(c.rng, c.dtype, left, terms=3), c.draw(left, -3, 3)
        first = c.draw(left, dtype=dtypes.BOOL)
        a, b = np.where(first, big, small), np.where(first, small, big)
    elif c.op == "Mul":
        root = math.isqrt(int(c.dtype.max))
        low, high = (root // 2, root) if edge else (-min(root, 60), min(root, 60))
        a, b = c.draw(left, low, high), c.draw(right, low, high)
    elif c.op == "Div":
        a, b = samples.big_integers(c.rng, c.dtype, left) if edge else a, _nonzero(c.draw(right, -9, 9))
    elif c.op == "Sub" and c.dtype.kind == "uint":
        a = np.asarray(a + c.dtype.numpy.type(int(c.dtype.max) // 2 if edge else 60))
    c.set(0, a)
    c.set(1, b)


@declare("Mod")
@timed((TOKENS, TOKENS))
def modulo(c: Draft) -> None:
    # Floats need fmod=1 until version 28. Version 13 also says that fmod=1 is for floats alone.
    modes = [1] if c.dtype.is_float else [None] if c.version == 13 else [None, 1]
    fmod = c.option("fmod", [None, 1] if c.version >= 28 else modes, crossed=True)
    edge = c.edge("big", "multiples", *(_float_edges(c) if c.version >= 13 else []))
    c.scores_sign_of_zero = edge == "zeros" and not fmod
    left, right = _pair_shapes(c, edge)
    if edge in ("nonfinite", "zeros"):
        _grid(c, _NONFINITE if edge == "nonfinite" else _ZEROS)
    elif edge == "multiples":
        divisor = _nonzero(c.draw(right, -9, 9, dtype=c.dtype if c.dtype.is_integer else dtypes.INT32))
        c.set(0, divisor * c.draw(left, 1, 9, dtype=dtypes.from_numpy(divisor.dtype)))
        c.set(1, divisor)
    else:
        c.set(0, samples.big_integers(c.rng, c.dtype, left) if edge else _nonzero(c.draw(left, -60, 60)))
        divisor = _nonzero(c.draw(right, -9, 9))
        c.set(1, samples.sprinkled(c.rng, divisor, list(c.draw((9,), edge=edge)), 0.5) if edge else divisor)


@declare("Pow")
@timed((TOKENS, TOKENS))
def power(c: Draft) -> None:
    own = ["whole", "halves", *_float_edges(c)] if c.dtype.is_float else ["big"]
    # These two have exponents that a cast to the base's type would change.
    mixed = ["parity" if c.dtype.is_float else "roots"] * (c.version >= 12)
    edge = c.edge(*own, *mixed)
    types = [{"parity": dtypes.INT64, "roots": dtypes.FLOAT32}.get(edge, c.dtype)]
    exponent = c.dtype_of(
        1, among=types if edge else [*types, *(t for t in c.allowed(1) if t is not c.dtype)]
    )
    left, right = _pair_shapes(c, edge)
    if edge in ("nonfinite", "zeros"):
        _grid(c, _NONFINITE if edge == "nonfinite" else _ZEROS)
    elif edge == "parity":
        c.set(0, np.full(left, -1.0))
        c.tensor(1, right, 2**24, 2**24 + 99)
    elif edge == "roots":
        c.set(0, 4 ** c.draw(left, 0, 5))
        c.set(1, samples.from_pool(c.rng, exponent, right, [0.5, 1.5]))
    elif edge == "big":
        root = int(int(c.dtype.max) ** (1 / 3)) - 1
        c.tensor(0, left, root // 2, root)
        c.set(1, np.full(right, 3))
    elif edge == "halves":  # kernels have shortcuts for one small exponent
        c.tensor(0, left, 0.25, 4)
        c.set(1, np.full(right if c.has("broadcast") else (), c.choose("exponent", [0.5, -0.5, 2, 3, -1])))
    elif edge == "whole" or not (c.dtype.is_float and exponent.is_float):
        # An integer's negative or fractional power is no integer, and the spec does not say how it is
        # rounded.
        c.tensor(0, left, *((-3, 3) if c.dtype.is_float else (-7, 7)))
        lowest = -2 if c.dtype.is_float and exponent.kind != "uint" else 0
        c.set(1, c.draw(right, lowest, 4, dtype=dtypes.INT64))
    else:
        c.tensor(0, left, 0.25, 4)
        c.tensor(1, right, -3, 3)


@declare("Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual")
@timed((TOKENS, TOKENS))
def comparison(c: Draft) -> None:
    edge = c.edge("close", *(_float_edges(c) or ["extremes"]))
    left, right = _pair_shapes(c, edge)
    if edge in ("nonfinite", "zeros"):
        _grid(c, _NONFINITE if edge == "nonfinite" else _ZEROS)
        return
    pool = c.draw((5,), edge=edge) if edge else c.draw((4,))  # few values, so that some pairs are equal
    if edge == "extremes" and c.dtype.is_integer:  # the last two differ in their upper half alone
        pool[:4] = c.dtype.min, c.dtype.max, 1, 1 + (1 << c.dtype.bits // 2)
    a, b = samples.from_pool(c.rng, c.dtype, left, pool), samples.from_pool(c.rng, c.dtype, right, pool)
    if a.size > 1000:  # the last result is true, so that a loop which stops short of it shows
        low, high = np.sort(pool, kind="stable")[[0, -1]]
        a.flat[-1], b.flat[-1] = {"Greater": (high, low), "Less": (low, high)}.get(c.op, (low, low))
    c.set(0, a)
    c.set(1, b)


@declare("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
@timed((TOKENS, TOKENS))
def logic(c: Draft) -> None:
    edge = c.edge("big", "extremes")
    for position, shape in enumerate(_pair_shapes(c, edge)):
        c.tensor(position, shape, edge=edge)


@declare("BitShift")
@timed((TOKENS, TOKENS), data="uint32")
def bit_shift(c: Draft) -> None:
    c.option("direction", ["LEFT", "RIGHT"], crossed=True)
    edge = c.edge("big", *(["past_width"] if c.version >= 28 else []))
    left, right = _pair_shapes(c, edge)
    bits = c.dtype.bits
    c.set(0, samples.big_integers(c.rng, c.dtype, left) if edge else c.draw(left, -15, 15))
    if edge == "past_width":
        amounts = [bits, bits + 1, 2 * bits - 1, 127, 1, *([-1, -bits] if c.dtype.kind == "int" else [])]
        c.set(1, samples.from_pool(c.rng, c.dtype, right, amounts))
    else:
        c.tensor(1, right, 0, bits - 1 if edge else 3)


@declare("Sum", "Mean", "Max", "Min")
@timed(TOKENS)
def variadic(c: Draft) -> None:
    edges = (
        ("nan", "inf", "past_float16")
        if c.op in ("Sum", "Mean")
        else ("negative", "close", "big", "nan", "extremes" if c.dtype.is_integer else "inf")
    )
    edge = c.edge(*edges)
    count = c.choose("inputs", [2, 1, 3, 4, 5])
    if c.version >= 8 and count > 1 and c.flag("broadcast"):
        shapes: list[Shape] = [(4, 1), (3, 1, 5), (), (2, 1, 1, 1), (5,)][:count]
    else:
        shapes = [elementwise_shape(c)] * count
    # A scalar NaN would reach every result.
    c.feed(0, *(c.draw(shape, edge=edge if shape or edge != "nan" else "") for shape in shapes))


@declare("PRelu")
@timed(IMAGES, slope=(IMAGES[1], 1, 1))
def parametric_relu(c: Draft) -> None:
    edge = c.edge("nan", "inf", "big", "past_float16")
    shape = c.shape((5, 3, 3), empty=(0, 3, 3), rank6=(2, 1, 3, 1, 3, 3), large=(119, 3, 3))
    # Before version 7 the text only says that one slope is shared.
    slopes = {"same": shape, "one": (1,)}
    if c.version >= 7:
        slopes |= {"last_axis": (3,), "channels": (3, 1), "scalar": ()}
    c.tensor("X", shape, edge=edge)
    slope = c.choose("slope", slopes)
    c.set("slope", c.draw(slope, 1, 2) if edge == "big" else _nonzero(c.draw(slope, -4, 4)))


@declare("SwiGLU", "GeGLU")
@timed(TOKENS)
def gated(c: Draft) -> None:
    edge = c.edge("wide", "nan")
    shape = elementwise_shape(c)
    c.option(
        *(("alpha", [None, 1.75, -0.5]) if c.op == "SwiGLU" else ("approximate", [None, "tanh", "none"]))
    )
    c.set(
        0, samples.magnitudes(c.rng, c.dtype, shape, 4, 120) if edge == "wide" else c.draw(shape, edge=edge)
    )
    c.tensor(1, shape)


@declare("Where")
@timed(TOKENS)
def where(c: Draft) -> None:
    c.bind("X", c.choose("x", typical_first(c.allowed("X")), crossed=True))
    edge = c.edge("limits") and "extremes"
    forms: dict[str, tuple[Shape, Shape, Shape] | None] = {
        "none": None,
        "condition": ((4, 1), (3, 4, 5), (3, 4, 5)),
        "x": ((3, 4, 5), (), (3, 4, 5)),
        "y": ((3, 4, 5), (3, 4, 5), (5,)),
        "all": ((3, 1, 1), (4, 1), (5,)),
    }
    condition, x, y = c.choose("broadcast", forms) or (elementwise_shape(c),) * 3
    c.tensor("condition", condition)
    c.tensor("X", x, edge=edge)
    c.tensor("Y", y, edge=edge)
