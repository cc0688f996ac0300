"""Graphs from ONNX's text form, and a backend with faults that a test plants in the engine."""

import textwrap
from pathlib import Path

import numpy as np
from onnx import helper, parser

from opcheck.runner.cases.case import Case, fed_inputs
from opcheck.runner.oracle import expect
from opcheck.spec.ir_version import stamp

BACKEND = """
import os, time
import numpy as np
from opcheck import backend as engine
from opcheck.spec.graphs import nested_nodes

def prepare(model, device="CPU"):
    nodes = list(nested_nodes([*model.graph.node, *(node for f in model.functions for node in f.node)]))
    stored = {{tensor.name for tensor in model.graph.initializer}}
    ops = [node.op_type for node in nodes]
    made_by = {{name: node.op_type for node in nodes for name in node.output}}
    with open("asked", "a") as log:
        print(*ops, file=log)

    def pairs(producer, consumer):
        return [n for n in nodes if n.op_type == consumer and producer in map(made_by.get, n.input)]

    def each(op):
        return [node for node in nodes if node.op_type == op]
{body}
    return engine.prepare(model)
"""

_STEPS = "b = Sin({0})  c = Neg(b)  d = Tanh(c)"
_OUTER = "g (float[2, 3] x) => (float[2, 3] y) <bool yes = {1}, int64 trips = {2}> { a = Abs(x) "
# The second node of each holds Sin, Neg and Tanh.
HOLDERS = {
    "If": _OUTER
    + f"""y = If (yes) <then_branch = t () => (float[2, 3] d) {{ {_STEPS.format("a")} }},
        else_branch = e () => (float[2, 3] f) {{ h = Cos(a)  f = Exp(h) }}> }}""",
    "Loop": _OUTER
    + f"""y = Loop (trips, yes, a) <body = l (int64 i, bool on, float[2, 3] s)
        => (bool again, float[2, 3] d) {{ again = Identity(on)  {_STEPS.format("s")} }}> }}""",
    "Scan": _OUTER
    + f"""y = Scan (a) <num_scan_inputs = 1,
        body = s (float[3] row) => (float[3] d) {{ {_STEPS.format("row")} }}> }}""",
    "function": _OUTER
    + f"""y = local.Block(a) }}
        <domain: "local", opset_import: ["": 18]> Block (p) => (d) {{ {_STEPS.format("p")} }}""",
}


def planted(body):
    """`body` may edit the model's `nodes`, or raise, before the engine runs it."""
    Path("planted.py").write_text(BACKEND.format(body=textwrap.indent(textwrap.dedent(body), "    ")))
    return "py:planted"


def asked():
    """The operators of each model that the backend was given."""
    return [line.split() for line in Path("asked").read_text().splitlines()]


def graph_case(text, name="test_graph", sets=1, opset=18, **fields):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "local": 1]> {text}')
    stamp(model)
    rng = np.random.default_rng(0)

    def draw(info):
        kind = info.type.tensor_type
        values = rng.uniform(-3, 3, [dim.dim_value or 4 for dim in kind.shape.dim])
        return np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(kind.elem_type))

    data_sets = [expect(model, list(map(draw, fed_inputs(model.graph)))) for _ in range(sets)]
    return Case(name, model, data_sets, **{"kind": "graph"} | fields)


def operators(case):
    return [node.op_type for node in case.model.graph.node]
