"""GELU and its kin, written out in plain operators."""

from math import pi, sqrt

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.graphs.idioms.spelling import TOKENS, dense, divided, either_order
from opcheck.runner.suites.graphs.registry import recipe


def _activated(g: Builder) -> Wire:
    x = g.input(TOKENS, -4, 4)
    source = g.seldom("after", ["input", "bias", "dense"])
    if source == "bias":
        return either_order(g, "Add", x, g.weight(x.shape[-1:]))
    return dense(g, x, 4) if source == "dense" else x


def _half_times(g: Builder, x: Wire, gate: Wire) -> Wire:
    order = g.choose("half", ["last", "on_input", "on_gate"])
    if order == "last":
        return either_order(g, "Mul", either_order(g, "Mul", x, gate), 0.5)
    if order == "on_input":
        return either_order(g, "Mul", either_order(g, "Mul", x, 0.5), gate)
    return either_order(g, "Mul", x, either_order(g, "Mul", gate, 0.5))


def _gelu(g: Builder, x: Wire) -> Wire:
    return _half_times(g, x, either_order(g, "Add", g.add("Erf", divided(g, x, sqrt(2))), 1))


@recipe("idiom", 20, 7)
def gelu(g: Builder) -> Wire:
    return _gelu(g, _activated(g))


@recipe("idiom", 18, 9)
def tanh_gelu(g: Builder) -> Wire:
    x, form = _activated(g), g.choose("cube", ["pow", "factored", "mul"])
    if form == "factored":
        inner = g.add("Add", g.add("Mul", g.add("Mul", x, 0.044715), x), 1)
        inner = g.add("Mul", g.add("Mul", x, sqrt(2 / pi)), inner)
    else:
        cube = g.add("Pow", x, 3) if form == "pow" else g.add("Mul", x, g.add("Mul", x, x))
        inner = either_order(g, "Add", x, either_order(g, "Mul", cube, 0.044715))
        inner = either_order(g, "Mul", inner, sqrt(2 / pi))
    return _half_times(g, x, either_order(g, "Add", g.add("Tanh", inner), 1))


@recipe("idiom", 16, 4, since=21)
def bias_then_gelu(g: Builder) -> Wire:
    x = g.input(g.choose("on", {"tokens": TOKENS, "column": (2, 4, 1), "vector": (4,)}))
    biased = either_order(g, "Add", x, g.weight((4,)))
    form = g.choose("gelu", ["none", "tanh", "written"])
    return _gelu(g, biased) if form == "written" else g.add("Gelu", biased, approximate=form)


@recipe("idiom", 12, 6)
def swish(g: Builder) -> Wire:
    x, slope = _activated(g), g.choose("slope", [None, 1.703125, -0.5])
    inner = x if slope is None else either_order(g, "Mul", x, slope)
    if g.seldom("sigmoid", ["node", "written"]) == "node":
        return either_order(g, "Mul", x, g.add("Sigmoid", inner))
    return g.add("Div", x, g.add("Add", g.add("Exp", g.add("Neg", inner)), 1))


@recipe("idiom", 18, 7)
def hard_swish(g: Builder) -> Wire:
    x, clamp = _activated(g), g.choose("clamp", ["clip", "relu_min", "max_min", "hard_sigmoid"])
    if clamp == "hard_sigmoid":
        slope = g.choose("slope", {"sixth": 1 / 6, "default": None})
        return either_order(
            g, "Mul", x, g.add("HardSigmoid", x, alpha=slope, beta=g.seldom("beta", [None, 0.25]))
        )
    shifted = either_order(g, "Add", x, 3)
    if clamp == "clip":
        gate = g.add("Clip", shifted, 0, 6)
    else:
        gate = g.add("Min", g.add("Relu", shifted) if clamp == "relu_min" else g.add("Max", shifted, 0), 6)
    order = g.choose("times_input", ["first", "last", "never"])
    y = divided(g, either_order(g, "Mul", x, gate) if order == "first" else gate, 6)
    return either_order(g, "Mul", x, y) if order == "last" else y


@recipe("idiom", 8, 6)
def mish(g: Builder) -> Wire:
    x = _activated(g)
    soft = g.add("Log", g.add("Add", g.add("Exp", x), 1)) if g.flag("written") else g.add("Softplus", x)
    return either_order(g, "Mul", x, g.add("Tanh", soft))


@recipe("idiom", 20, 4)
def leaky_relu(g: Builder) -> Wire:
    x, slope = _activated(g), g.choose("slope", [0.25, 1.5, -0.5])
    form = g.choose("form", ["max", "where", "relus", "min_max", "softsign"])
    if form == "max":
        return either_order(g, "Max", x, g.add("Mul", x, slope))
    if form == "where":
        return g.add("Where", g.add("Greater", x, 0), x, g.add("Mul", x, slope))
    if form == "relus":
        return g.add("Sub", g.add("Relu", x), g.add("Mul", g.add("Relu", g.add("Neg", x)), slope))
    if form == "softsign":
        return g.add("Div", x, g.add("Add", g.add("Abs", x), 1))
    return g.add("Add", g.add("Max", x, 0), g.add("Mul", g.add("Min", x, 0), slope))


@recipe("idiom", 10, 4)
def gated_unit(g: Builder) -> Wire:
    x, axis = g.input(TOKENS, -4, 4), g.choose("axis", [-1, 1])
    if g.flag("two_products"):
        gate, value = dense(g, x, 4, bias=False), dense(g, x, 4, bias=False)
    else:
        gate, value = g.add_all("Split", 2, x, axis=axis, split=[2, 2])
    form = g.choose("gate", ["swish", "sigmoid", "gelu"])
    opened = _gelu(g, gate) if form == "gelu" else g.add("Sigmoid", gate)
    return either_order(g, "Mul", g.add("Mul", gate, opened) if form == "swish" else opened, value)
