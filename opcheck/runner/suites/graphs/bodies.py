"""Structure inside If, Loop, Scan and local functions: bodies that compute, and that capture."""

from functools import partial

import numpy as np
from onnx import AttributeProto, NodeProto, helper

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.graphs.idioms.spelling import one_of
from opcheck.runner.suites.graphs.registry import NUMBERS, recipe
from opcheck.runner.suites.graphs.structure import CUBE, IN_PLACE


def _condition(g: Builder, x: Wire) -> Wire:
    holds, source = g.choose("holds", [True, False]), g.choose("condition", ["fed", "stored", "size", "data"])
    if source == "size":
        return g.add("Equal", g.add("Gather", g.add("Shape", x), g.ints(0)), x.shape[0] + (not holds))
    if source == "data":
        return g.add("Less" if holds else "Greater", g.add("ReduceMax", x, keepdims=0), 99)
    return g.value(np.array(holds), "fed" if source == "fed" else None)


def _branch(g: Builder, name: str, x: Wire, w: Wire) -> list[Wire]:
    kinds = ["computes", "copies", "constant", "own_weight", "outer_weight", *["nested"] * (name != "inner")]
    kind = g.choose(name, kinds)
    if kind == "constant":
        return [g.value(g.draw(x.shape), "constant")]
    if kind == "nested":
        inner = [g.subgraph(partial(_branch, g, "inner", g.add(op, x, w), w)) for op in ("Add", "Mul")]
        return [g.add("If", g.value(np.array(False)), then_branch=inner[0], else_branch=inner[1])]
    if kind == "copies":
        return [g.add("Identity", x)]
    y = (
        one_of(g, f"{name}_op", IN_PLACE, x)
        if kind == "computes"
        else g.add("Mul", x, w if kind == "outer_weight" else g.weight(x.shape[-1:]))
    )
    g.require(y.shape == x.shape)
    return [y]


@recipe("structure", 90, 0.3, dtypes=NUMBERS)
def branches(g: Builder) -> list[Wire]:
    x, w = one_of(g, "before", ["none", "Relu", "Transpose", "Identity"], g.input(CUBE)), g.weight((3,))
    condition = _condition(g, x)
    condition = g.add("Not", condition) if g.seldom("negated", {"no": False, "": True}) else condition
    then, otherwise = (g.subgraph(partial(_branch, g, name, x, w)) for name in ("then", "else"))
    y = g.add("If", condition, then_branch=then, else_branch=otherwise)
    return [g.add("Add", y, x) if g.flag("read_after") else y]


def _step(g: Builder, states: list[Wire], new: Wire) -> list[Wire]:
    """The next values of two carried ones, and one that is collected."""
    a, b = states
    form = g.choose("step", ["accumulates", "swaps", "shifts", "keeps", "invariant"])
    total = g.add("Add", a, g.add("Mul", new, new) if form == "invariant" else new)
    nexts = {"swaps": (b, a), "shifts": (total, a), "keeps": (a, total)}.get(form) or (
        total,
        g.add("Max", b, a),
    )
    collected = g.choose("collects", {"new": total, "old": a, "outer": new})
    return [g.add("Identity", value) for value in (*nexts, collected)]


@recipe("structure", 80, 0.3, dtypes=NUMBERS)
def loop(g: Builder) -> list[Wire]:
    first = g.input((2, 3))
    states = [
        first,
        g.choose("second", {"fed": g.input, "stored": g.weight, "same": lambda _: first})((2, 3)),
    ]
    outer = one_of(g, "captures", ["none", "Abs", "Identity"], g.input((2, 3)))
    trips, stop = g.choose("trips", [3, 1, 0]), g.choose("stops", ["by_count", "by_condition", "early"])

    def body(count: Wire, going: Wire, *carried: Wire) -> list[Wire]:
        new = g.add("Add", outer, g.add("Cast", count, to=g.dtype)) if g.flag("counts") else outer
        again = g.add("Identity", going) if stop == "by_count" else g.add("Less", count, 1)
        return [again, *_step(g, list(carried), new)]

    graph = g.subgraph(body, np.array(0, np.int64), np.array(True), *states)
    limit = (
        None if stop == "by_condition" else g.ints(trips, g.choose("limit", {"stored": None, "fed": "fed"}))
    )
    results = g.add_all("Loop", 3, limit, g.value(np.array(True)), *states, body=graph)
    return results if results[2].size else results[:2]  # the spec gives no shape for nothing collected


@recipe("structure", 40, 0.3, dtypes=NUMBERS)
def scan(g: Builder) -> list[Wire]:
    states, outer = [g.input((3,)), g.weight((3,))], g.add("Abs", g.input((3,)))
    rows = one_of(g, "before", ["none", "Transpose"], g.input((3, 3)))

    def body(a: Wire, b: Wire, row: Wire) -> list[Wire]:
        return _step(g, [a, b], g.add("Add", row, outer) if g.flag("captures") else row)

    names = ("scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions")
    options = {name: g.seldom(name.removeprefix("scan_"), [None, [1]]) for name in names}
    graph = g.subgraph(body, *states, states[0])
    return g.add_all("Scan", 3, *states, rows, body=graph, num_scan_inputs=1, **options)


def _call(g: Builder, name: str, *inputs: Wire, **attributes: float) -> Wire:
    names = [x.name for x in inputs]
    return g.add_node(helper.make_node(name, names, [g.fresh_name("call")], domain="local", **attributes))[0]  # type: ignore[arg-type]


@recipe("structure", 40, since=17)
def local_functions(g: Builder) -> Wire:
    """Each call has its own attribute, and the body's names are also names of the graph around it."""
    x, y = g.input(CUBE), g.input(CUBE)
    name = g.choose("named", {"own": "Block", "like_an_operator": "Relu"})
    own = "inner" if g.flag("distinct_names") else y.name
    leaky = NodeProto(op_type=g.choose("op", ["LeakyRelu", "Elu"]), input=["a"], output=[own])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
    nodes = [leaky, helper.make_node("Sub", [own, "b"], [x.name])]
    g.opsets["local"] = 1
    imports = [helper.make_opsetid(*entry) for entry in g.opsets.items()]
    function = helper.make_function("local", name, ["a", "b"], [x.name], nodes, imports)
    if g.flag("default"):
        function.attribute_proto.append(helper.make_attribute("slope", 0.75))
    else:
        function.attribute.append("slope")
    g.functions.append(function)
    if g.flag("nested"):
        inner = NodeProto(op_type=name, domain="local", input=["b", "a"], output=["c"])
        inner.attribute.add(name="slope", ref_attr_name="slope", type=AttributeProto.FLOAT)
        name = "Outer"
        g.functions.append(
            helper.make_function("local", name, ["a", "b"], ["c"], [inner], imports, ["slope"])
        )
    first = _call(g, name, x, y, slope=0.25)
    second = g.choose("second", {"other": {"slope": 1.5}, "same": {"slope": 0.25}, "unset": {}})
    return g.add("Mul", first, _call(g, name, *((first, first) if g.flag("chained") else (x, y)), **second))
