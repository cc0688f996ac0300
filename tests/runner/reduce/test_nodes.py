from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from opcheck.runner.cases.case import DataSet
from opcheck.runner.cases.layout import write_case
from opcheck.runner.execution.anatomy import Anatomy
from opcheck.runner.execution.executor import Executor
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.reduce.candidates import each_alone, operands
from opcheck.runner.reduce.passes import shrinking
from opcheck.runner.reduce.reducer import reduce
from opcheck.spec.graphs import nested_nodes
from tests.runner.planted_graphs import HOLDERS, graph_case, operators, planted
from tests.runner.small_suites import opcheck

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
    pytest.mark.usefixtures("workdir"),
]

LONG = """g (float[4, 3] x, float[4, 3] u) => (float[2, 6] y, float[4, 3] z)
<float[3] w = {1.3, 2.4, -3.1}, int64[2] sizes = {2, 6}> {
    a = Sin(x)  b = Add(a, u)  c = Neg(b)  d = Mul(c, w)  dead = Cos(d)  e = Tanh(d)  f = Sub(e, u)
    y = Reshape(f, sizes)  z = Abs(x) }"""
FUSION = 'for n in pairs("Neg", "Mul"): n.op_type = "Add"'


def reduced(case, fault):
    with Executor() as executor, Witnesses() as witnesses:
        failure = executor.observe(case, planted(fault)).result
        assert failure.status != "pass"
        small, result = reduce(case, failure, executor, shrinking(None, witnesses))
    onnx.checker.check_model(small.model, full_check=True)
    assert result.status == failure.status
    return small


def with_tolerance(case):
    return replace(case, data_sets=[DataSet(each.inputs, each.outputs) for each in case.data_sets])


def test_a_fusion_is_cut_to_its_two_nodes_one_data_set_and_round_scalars():
    small = reduced(graph_case(LONG, sets=3), FUSION)
    assert (operators(small), len(small.data_sets), small.kind) == (["Neg", "Mul"], 1, "graph")
    assert [tensor.name for tensor in small.model.graph.initializer] == ["w"]
    assert all(x.size == 1 and x * 4 % 1 == 0 for x in operands(small).values())


@pytest.mark.parametrize("deed", ["os.abort()", "raise ValueError(f'node {each(\"Tanh\")[0].output[0]}')"])
def test_a_fault_of_one_node_is_cut_to_that_node(deed):
    small = reduced(graph_case(LONG), f'if "Tanh" in ops: {deed}')
    assert (operators(small), small.kind) == (["Tanh"], "node")


def test_nodes_between_the_two_that_matter_are_bypassed():
    fault = 'if "Sin" in ops and len(model.graph.output) == 1:\n  for n in each("Tanh"): n.op_type = "Atan"'
    text = "g (float[3] x) => (float[3] y) { a = Sin(x)  b = Neg(a)  c = Abs(b)  y = Tanh(c) }"
    assert operators(reduced(graph_case(text), fault)) == ["Sin", "Tanh"]


def test_a_fault_of_two_nodes_does_not_turn_into_another_of_one():
    text = "g (float[2, 3] x) => (float[3, 2] y) { a = Transpose(x)  y = Tanh(a) }"
    fault = """
    is_wide = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim] == [2, 3]
    for n in pairs("Transpose", "Tanh") + each("Tanh") * is_wide: n.op_type = "Sin"
    """
    assert operators(reduced(graph_case(text), fault)) == ["Transpose", "Tanh"]


def test_a_stored_shape_follows_the_axis_that_is_cut():
    text = "g (float[1, 5] x) => (float[5, 1] y) <int64[2] s = {5, 1}> { a = Reshape(x, s)  y = Neg(a) }"
    small = reduced(graph_case(text), 'for n in pairs("Reshape", "Neg"): n.op_type = "Identity"')
    assert operands(small)["s"].tolist() == [1, 1]


def test_a_fault_inside_a_local_function_is_cut_to_its_node():
    text = """g (float[3] x) => (float[3] y) { y = local.f(x) }
    <domain: "local", opset_import: ["": 18]> f (p) => (q) { t = Neg(p)  q = Tanh(t) }"""
    fault = """
    for n in [*nodes, *(n for f in model.functions for n in f.node)]:
        n.op_type = n.op_type.replace("Tanh", "Sin")"""
    assert operators(reduced(graph_case(text), fault)) == ["Tanh"]


def test_a_gross_fault_does_not_turn_into_a_slight_one_beside_it():
    text = LONG.replace("Sin(x)", "LeakyRelu <alpha = 0.5> (x)")
    fault = FUSION + '\nfor n in each("LeakyRelu"): n.attribute[0].f = 0.5001'
    assert operators(reduced(graph_case(text), fault)) == ["Neg", "Mul"]


def test_a_part_is_not_held_closer_than_the_case_was():
    case = replace(
        with_tolerance(graph_case(LONG.replace("Sin(x)", "LeakyRelu <alpha = 0.5> (x)"))), rtol=0.1
    )
    fault = FUSION + '\nfor n in each("LeakyRelu"): n.attribute[0].f = 0.52'
    assert operators(reduced(case, fault)) == ["Neg", "Mul"]


def test_expected_values_that_the_oracle_disputes_are_kept():
    case = with_tolerance(graph_case(LONG))
    [data_set] = case.data_sets
    theirs = [data_set.outputs[0] + 5, data_set.outputs[1]]
    small = reduced(replace(case, data_sets=[DataSet(data_set.inputs, theirs)]), FUSION)
    assert len(operators(small)) == 7
    assert np.array_equal(*small.data_sets[0].outputs, theirs[0])


@pytest.mark.parametrize(("name", "suite"), [("test_graph", "suite"), ("whole_model", "model:own.onnx")])
def test_show_reduces_a_users_folder_and_model(name, suite):
    case = with_tolerance(graph_case(LONG, kind="node"))
    write_case(case, Path("suite", case.name))
    onnx.save(case.model, "own.onnx")
    code, _ = opcheck("show", name, "--suite", suite, "--backend", planted(FUSION), "--repro", "bug")
    assert (code, [node.op_type for node in onnx.load("bug/model.onnx").graph.node]) == (1, ["Neg", "Mul"])


@pytest.mark.parametrize("holder", ["If", "Loop", "Scan"])
def test_a_body_is_reduced_and_leaves_its_node_if_it_can(holder):
    case, fault = graph_case(HOLDERS[holder]), 'for n in pairs("Neg", "Tanh"){}: n.op_type = "Atan"'
    assert operators(reduced(case, fault.format(""))) == ["Neg", "Tanh"]
    inside = reduced(case, fault.format(f' * ("{holder}" in ops)'))
    kept = [node.op_type for node in nested_nodes(inside.model.graph.node) if node.op_type != "Identity"]
    assert kept == [holder, "Neg", "Tanh"]


def test_a_node_that_names_no_output_does_not_stop_the_reducer():
    case = graph_case(LONG)
    case.model.graph.node.add(op_type="GRU", input=["x", "u", "u"], output=["", ""])
    anatomy = Anatomy(case)
    assert len(list(each_alone(anatomy))) == len(anatomy.nodes) - 1
