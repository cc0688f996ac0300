from pathlib import Path

import pytest

from opcheck.records import as_charged, read_run
from opcheck.report.text.terminal import print_summary
from opcheck.runner.cases.layout import write_case
from tests.runner.execution.support import run
from tests.runner.planted_graphs import HOLDERS, asked, graph_case, planted

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
    pytest.mark.usefixtures("workdir"),
]

CHAIN = """g (float[2, 3] x) => (float[2, 3] y, float[2, 3] z) <float[3] w = {1, 2, 3}> {
    a = Neg(x)  b = Mul(a, w)  c = LeakyRelu <alpha = 0.5> (b)  y = Tanh(c)  z = Sin(x) }"""


def results(fault, *texts):
    for number, text in enumerate(texts or [CHAIN]):
        write_case(graph_case(text, f"test_{number}"), Path("suite", f"test_{number}"))
    return run(planted(fault))


def test_a_node_that_is_wrong_alone_is_the_culprit_with_its_own_facts():
    finished = results('for n in each("LeakyRelu"): n.attribute[0].f = 0.25')
    [result] = read_run(finished.path).results
    own = as_charged(result)
    assert (result.op, result.status, result.culprit.node, result.combination) == ("(graph)", "fail", 2, [])
    assert (own.op, own.version, own.dtype, own.attributes) == ("LeakyRelu", 16, "float32", {"alpha": 0.5})


def test_nodes_that_are_right_alone_are_charged_together():
    [result] = results('for n in pairs("LeakyRelu", "Tanh"): n.op_type = "Atan"').results
    assert (result.culprit, result.combination) == (None, ["Neg", "Mul", "LeakyRelu", "Tanh"])


def test_a_node_is_tried_with_its_operands_stored_as_in_the_graph():
    [result] = results('for n in each("Mul"): n.op_type = "Add" if n.input[1] in stored else "Mul"').results
    assert result.culprit.op == "Mul"


def test_a_wrong_node_that_does_not_feed_the_wrong_output_is_not_blamed():
    fault = 'for n in pairs("LeakyRelu", "Tanh") + each("Sin"): n.op_type = "Atan"'
    assert results(fault).results[0].culprit is None


def test_a_combination_is_never_one_node():
    [result] = results('for n in each("Sin") * ("Neg" in ops): n.op_type = "Cos"').results
    assert result.combination == ["Neg", "Mul", "LeakyRelu", "Tanh", "Sin"]


def test_a_refusal_alone_does_not_explain_a_wrong_answer():
    fault = 'if ops == ["Neg"]: raise NotImplementedError\nfor n in pairs("Neg", "Mul"): n.op_type = "Add"'
    assert results(fault).results[0].combination


@pytest.mark.parametrize(("deed", "status"), [("os.abort()", "crash"), ("raise ValueError", "error")])
def test_a_crash_or_an_error_is_charged_too(deed, status):
    [result] = results(f'if "Tanh" in ops: {deed}').results
    assert (result.status, result.culprit.op, result.culprit.status) == (status, "Tanh", status)


def test_one_refused_operator_costs_one_search_however_many_graphs_hold_it():
    finished = results('if "Tanh" in ops: raise NotImplementedError("no")', *[CHAIN] * 6)
    assert [result.culprit.op for result in finished.results] == ["Tanh"] * 6
    assert sum(len(ops) == 1 for ops in asked()) == 4


def test_the_summary_keeps_the_two_apart(capsys):
    fault = 'for n in pairs("LeakyRelu", "Tanh") + each("Cos"): n.op_type = "Atan"'
    print_summary(results(fault, CHAIN, CHAIN.replace("Tanh", "Cos")))
    text = capsys.readouterr().out
    assert "1 graph charged to one node, which does not pass alone either: Cos (1)" in text
    assert "1 graph charged to the combination" in text


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_fault_inside_a_body_is_charged_to_the_nodes_there(holder):
    [fused] = results('for n in pairs("Neg", "Tanh"): n.op_type = "Atan"', HOLDERS[holder]).results
    assert (fused.status, fused.culprit, fused.combination[-2:]) == ("fail", None, ["Neg", "Tanh"])
    [single] = results('for n in each("Tanh"): n.op_type = "Atan"', HOLDERS[holder]).results
    assert (single.culprit.op, single.culprit.node) == ("Tanh", 1)


def test_a_node_that_holds_others_is_the_culprit_only_if_they_do_not_matter():
    [refused] = results('if "If" in ops: raise NotImplementedError', HOLDERS["If"]).results
    [fused] = results('for n in each("Tanh") * ("If" in ops): n.op_type = "Atan"', HOLDERS["If"]).results
    assert (refused.culprit.op, fused.combination) == ("If", ["If", "Sin", "Neg", "Tanh"])
