"""Identities that hold for real numbers, and not for integers, NaN, infinity or a narrower type."""

from collections.abc import Callable

import numpy as np

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.graphs.registry import ANY_TYPE, NUMBERS, recipe
from opcheck.runner.suites.graphs.rules.operands import broadcast_forms, storage
from opcheck.runner.suites.matrix import samples
from opcheck.spec import dtypes

# Postfix, over the inputs x and y, a stored c, and numbers.
_TERMS = {
    "sum_less_first": "x y Add x Sub",
    "sum_less_second": "x y Add y Sub",
    "first_less_sum": "x x y Add Sub",
    "difference_plus": "x y Sub y Add",
    "less_difference": "x x y Sub Sub",
    "product_over": "x y Mul y Div",
    "quotient_times": "x y Div y Mul",
    "over_quotient": "x x y Mul y Div Div",
    "times_inverse": "1 y Div x Mul",
    "stored_quotient_times": "x c Div c Mul",
    "common_factor": "x c Mul y c Mul Add",
    "common_divisor": "x c Div y c Div Add",
    "distributed": "x c Add c Mul",
    "sum_of_multiples": "x c Mul x Add",
    "negations": "x Neg y Neg Mul",
    "negated_difference": "x y Sub Neg",
    "root_of_square": "x x Mul Sqrt",
    "power_of_power": "x 2 Pow 0.5 Pow",
    "size_of_negation": "x Neg Abs",
    "product_of_powers": "x Exp y Exp Mul Log",
    "max_of_min": "x y Min x Max",
    "negated_max": "x Neg y Neg Max Neg",
    "remainder": "x x y Div y Mul Sub",
    "floor_division": "x c Div Floor",
    "shifted_comparison": "x c Add y Less",
    "scaled_comparison": "x c Mul c Less",
    "selected_max": "x y Greater x y Where",
    "selected_equal": "x y Equal x y Where",
}
_NONFINITE_TERMS = {
    "times_zero": "x 0 Mul",
    "less_itself": "x x Sub",
    "over_itself": "x x Div",
    "zero_over": "0 x Div",
    "equal_to_itself": "x x Equal",
    "not_equal_to_itself": "x x Equal Not",
    "not_less": "x y Less Not",
    "not_greater_or_equal": "x y GreaterOrEqual Not",
    "less_or_equal": "x y Less x y Equal Or",
    "selected_max": "x y Greater x y Where",
    "selected_relu": "x 0 Greater x 0 Where",
    "without_nan": "x IsNaN 0 x Where",
    "masked": "y 0 Greater x 0 Where",
    "finite": "x IsNaN x IsInf Or Not",
    "inverse_twice": "x Reciprocal Reciprocal",
}
_LOGICAL_TERMS = {
    "not_both": "x y And Not",
    "neither": "x Not y Not And",
    "absorbed": "x x y Or And",
    "excluded_middle": "x x Not Or",
    "twice_toggled": "x y Xor y Xor",
    "stored": "x c And y Or",
    "twice_negated": "x Not Not y Equal",
}
_UNARY = ("Neg", "Abs", "Sqrt", "Exp", "Log", "Floor", "Not", "IsNaN", "IsInf", "Reciprocal")


def _evaluate(g: Builder, term: str, leaf: Callable[[str], Wire]) -> Wire:
    stack: list[Wire] = []
    leaves = {name: leaf(name) for name in "xyc" if name in term.split()}
    for word in term.split():
        if word in leaves or word[0].isdigit():
            g.require(g.dtype.is_float or "." not in word)
            stack.append(leaves.get(word) or g.number(float(word)))
        else:
            count = 1 if word in _UNARY else 3 if word == "Where" else 2
            stack[-count:] = [g.add(word, *stack[-count:])]
    return stack[0]


def _leaf(g: Builder, name: str) -> Wire:
    """Away from 0. One input may be smaller than the other, so that dropping a node loses a broadcast."""
    shape: tuple[int, ...] = (3, 4) if name != "c" else ()
    if name != "y":
        shape = g.seldom(f"{name}_shape", {"usual": shape} | broadcast_forms((3, 4)))
    if g.dtype is dtypes.BOOL:
        values = g.draw(shape)
    else:
        signs = samples.from_pool(g.rng, dtypes.INT8, shape, [1] if g.dtype.kind == "uint" else [1, -1])
        values = samples.as_array(
            np.asarray(g.draw(shape, 0.5, 3 if g.dtype.is_float else 7) * signs), g.dtype
        )
    return g.value(values, storage(g) if name == "c" else "fed")


@recipe("idiom", 170, 0.5, dtypes=NUMBERS)
def identity(g: Builder) -> Wire:
    return _evaluate(g, g.choose("of", _TERMS), lambda name: _leaf(g, name))


@recipe("idiom", 21, 0.5, dtypes=(dtypes.BOOL,))
def logical_identity(g: Builder) -> Wire:
    return _evaluate(g, g.choose("of", _LOGICAL_TERMS), lambda name: _leaf(g, name))


@recipe("idiom", 45)
def identity_beyond_numbers(g: Builder) -> Wire:
    def leaf(name: str) -> Wire:
        return g.value(samples.sprinkled(g.rng, g.draw((4, 6)), [np.nan, np.inf, -np.inf, 0], 0.4), "fed")

    return _evaluate(g, g.choose("of", _NONFINITE_TERMS), leaf)


@recipe("idiom", 260, 0.2, dtypes=(dtypes.FLOAT32,))
def cast_chain(g: Builder) -> Wire:
    """The middle type drops a fraction, low bits, high bits or a sign, which the last cannot bring back."""
    types = [*ANY_TYPE, dtypes.INT16, dtypes.UINT32]
    source, middle = g.choose("from", types), g.choose("through", types)
    last = source if g.choose("then", ["back", "on"]) == "back" else g.choose("to", types)
    # An integer wraps, but the spec gives no integer for a float that is out of range.
    wraps = source.is_integer and not (middle.is_float or last.is_float)
    path = [dtype for dtype in (source, middle, last)[: 1 if wraps else 3] if dtype is not dtypes.BOOL]
    high = min([2.0**40 if source.is_integer else 100, *(dtype.max for dtype in path)]) * 0.9
    low = 0 if any(dtype.kind == "uint" for dtype in path) else -high
    x = g.value(samples.sprinkled(g.rng, g.draw((4, 6), low, high, source), [0, 1], 0.1), "fed")
    return g.add("Cast", g.add("Cast", x, to=middle), to=last)


@recipe("idiom", 12, 0.5, dtypes=(dtypes.INT64,), since=21)
def label_encoders(g: Builder) -> Wire:
    """Two lookups are one, in which the first's default goes through the second."""
    kinds: dict[str, list[object]] = {
        "int64s": [3, 1, 3, 7],
        "strings": ["c", "a", "c", "b"],
        "floats": [0.5, 2.0, 0.5, -1.0],
    }
    middle = g.choose("through", list(kinds))
    values, default = kinds[middle], f"default_{middle[:-1]}"
    first = {f"values_{middle}": values, default: values[g.choose("default", {"known": 1, "unknown": 3})]}
    labels = g.add("ai.onnx.ml.LabelEncoder", g.input((12,), 0, 5), keys_int64s=[0, 1, 2, 4], **first)
    second = {f"keys_{middle}": values[:2]}
    return g.add("ai.onnx.ml.LabelEncoder", labels, values_int64s=[10, 20], default_int64=-5, **second)
