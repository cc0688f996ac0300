"""Rules for arithmetic, comparisons, clamps and casts."""

import numpy as np

from opcheck.runner.suites.graphs.builder import Builder, UnfitDataError, Wire
from opcheck.runner.suites.graphs.declared import add_declared
from opcheck.runner.suites.graphs.rules.operands import broadcast_forms, operand, rule, storage
from opcheck.spec import dtypes

_ADDENDS = ("any", "zero", "one", "negative", "leading_zero", "nearly_zero")
_FACTORS = ("positive", "one", "minus_one", "negative", "two", "half", "leading_one", "nearly_one")
_FILLS = {
    "Add": _ADDENDS,
    "Sub": _ADDENDS,
    "Mul": (*_FACTORS, "zero"),
    "Div": _FACTORS,
    "PRelu": ("positive", "one", "half", "negative", "zero"),
}
_CAST_TARGETS = ["float32", "float16", "float64", "int32", "int64", "int8", "uint8", "bool"]


def _second(g: Builder, x: Wire) -> list[Wire]:
    """`x` alone, or with a value of the graph to go with it."""
    source = g.seldom("with", ["operand", "itself", "earlier"])
    if source == "operand":
        return [x]
    peers = [w for w in g.wires if w is not x and w.dtype is x.dtype and w.shape == x.shape]
    g.require(source == "itself" or peers)
    return [x, x if source == "itself" else peers[-1]]


@rule("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean", "And", "Or", "Xor")
@rule("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
def binary(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.dtype.kind not in ("string", "complex"))
    inputs = _second(g, x)
    if len(inputs) == 1:
        inputs.append(operand(g, x, _FILLS.get(op, ("any", "zero", "one", "negative"))))
    if inputs[1] is not x and g.flag("swapped"):
        inputs.reverse()
    if op in ("Max", "Min", "Sum", "Mean"):
        count = g.seldom("inputs", [2, 1, 3])
        inputs += [g.weight((), dtype=x.dtype)] if count == 3 else []
        inputs = [x] if count == 1 else inputs
    if op == "Div" and not np.all(inputs[1].data):
        raise UnfitDataError
    return g.add(op, *inputs)


@rule("PRelu")
def parametric_relu(g: Builder, op: str, x: Wire) -> Wire:
    forms = broadcast_forms(x.shape)
    inside = {k: v for k, v in forms.items() if len(v) <= x.rank and k != "widening"}
    return g.add(op, x, operand(g, x, _FILLS[op], inside))


@rule("Pow")
def power(g: Builder, op: str, x: Wire) -> Wire:
    # The spec does not say how an integer's negative or fractional power is rounded.
    exponent = g.choose("to", [2, 1, 0, 3, *([0.5, -1, -0.5, -2, 1.5] if x.dtype.is_float else [])])
    shape = g.seldom("by", broadcast_forms(x.shape))
    whole = g.opset >= 12 and exponent % 1 == 0 and g.seldom("exponent", {"same": False, "int64": True})
    if exponent <= 0 and not np.all(x.data):
        raise UnfitDataError
    return g.add(op, x, g.number(np.full(shape, exponent), dtypes.INT64 if whole else x.dtype, storage(g)))


@rule("Clip")
def clip(g: Builder, op: str, x: Wire) -> Wire:
    bounds: dict[str, tuple[float | None, float | None]] = {
        "around_zero": (-1, 1),
        "relu6": (0, 6),
        "above": (1, 3),
        "below": (-3, -1),
        "min": (-1, None),
        "positive_min": (1, None),
        "max": (None, 1),
        "negative_max": (None, -1),
        "none": (None, None),
    }
    if g.opset >= 13:
        bounds["reversed"] = (1, -1)
    low, high = g.choose("to", bounds)
    g.require(x.dtype.kind != "uint" or min(low or 0, high or 0) >= 0)
    origin = storage(g)
    return g.add(op, x, *(None if end is None else g.number(end, x.dtype, origin) for end in (low, high)))


@rule("Cast", "CastLike")
def cast(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.dtype.kind != "string" and not x.dtype.is_narrow)
    targets = {name: dtypes.BY_NAME[name] for name in _CAST_TARGETS if name != x.dtype.name}
    target = g.choose("to", {"same": x.dtype} | targets)
    if op == "Cast":
        return g.add(op, x, to=target)
    return g.add(op, x, g.value(np.zeros(2, target.numpy), storage(g)))


@rule("Where")
def where(g: Builder, op: str, x: Wire) -> Wire:
    if x.dtype is dtypes.BOOL and g.choose("as", ["condition", "value"]) == "condition":
        chosen = g.input(x.shape, dtype=g.dtype if g.dtype.is_float else dtypes.FLOAT32)
        return g.add(op, x, chosen, operand(g, chosen, _ADDENDS))
    g.require(x.dtype.kind not in ("string", "complex") and not x.dtype.is_narrow)
    shape = g.choose("mask", {"same": x.shape} | broadcast_forms(x.shape))
    fill = g.choose("holds", {"mixed": None, "always": True, "never": False})
    mask = g.draw(shape, dtype=dtypes.BOOL) if fill is None else np.full(shape, fill)
    condition = g.value(mask, g.choose("mask_held", {"stored": None, "fed": "fed"}))
    sides = _second(g, x)
    sides += [operand(g, x, ("any", "zero"))] if len(sides) == 1 else []
    return g.add(op, condition, *(sides[::-1] if g.flag("swapped") else sides))


@rule("Identity", "IsNaN", "IsInf")
def plain(g: Builder, op: str, x: Wire) -> Wire:
    return g.add(op, x)


@rule("Dropout")
def dropout(g: Builder, op: str, x: Wire) -> list[Wire]:
    """Only the forms that drop nothing."""
    forms = ["plain", "ratio", *(["mask", "not_training", "training_without_ratio"] * (g.opset >= 12))]
    form = g.choose("form", forms)
    ratio = {"plain": None, "training_without_ratio": 0.0}.get(form, 0.5)
    training = g.value(np.array(form != "not_training")) if "training" in form else None
    return g.add_all(op, 1 + (form == "mask"), x, ratio=ratio, training_mode=training)


@rule("Erf", "Shrink")
def of_floats(g: Builder, op: str, x: Wire) -> list[Wire]:
    """The spec does not say how these round an integer."""
    g.require(x.dtype.is_float)
    return add_declared(g, "", op, x)


@rule("QuantizeLinear")
def quantize(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.dtype.is_float)
    return g.add(op, x, *grid(g, x))


def grid(g: Builder, x: Wire) -> tuple[Wire, Wire]:
    """A scale and a zero point for `x`."""
    target = g.choose("to", [dtypes.UINT8, dtypes.INT8, *([dtypes.UINT16, dtypes.INT16] * (g.opset >= 21))])
    middle = (target.min + target.max + 1) // 2
    zero = g.choose("zero", {"middle": middle, "lowest": target.min, "odd": middle + 13})
    scale = x.reach / (target.max - middle) * g.choose("range", {"fits": 1.1, "saturates": 0.4})
    return g.number(scale, x.dtype), g.number(zero, target)


@rule("DequantizeLinear")
def dequantize(g: Builder, op: str, x: Wire) -> Wire:
    g.require(x.dtype.is_integer and not x.dtype.is_narrow)
    per_axis = g.opset >= 13 and x.rank > 1 and g.seldom("per", ["tensor", "axis"]) == "axis"
    shape = x.shape[1:2] if per_axis else ()
    sign = g.seldom("scale", {"positive": 1, "negative": -1})
    scale = g.number(sign * g.draw(shape, 1, 2, dtypes.FLOAT64) / x.reach, dtypes.FLOAT32)
    if x.dtype is dtypes.INT32 or g.flag("without_zero_point"):
        return g.add(op, x, scale)
    return g.add(op, x, scale, g.weight(shape, 1, 9, x.dtype))
