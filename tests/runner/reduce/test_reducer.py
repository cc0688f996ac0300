from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

from opcheck.records import Result
from opcheck.runner.cases.case import SAME_SIGN, DataSet
from opcheck.runner.execution.executor import Executor
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.reduce.candidates import edited
from opcheck.runner.reduce.passes import shrinking
from opcheck.runner.reduce.reducer import is_same_failure, reduce
from opcheck.runner.suites.selection import Selection, choose
from tests.runner.small_suites import BACKEND, make_case, neg_case

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def executor(workdir):
    Path("faulty.py").write_text(BACKEND)
    with Executor() as executor:
        yield executor


def reduced(executor, *names, is_decided=None):
    """The name of what is left of a wrong Neg, when a pass proposes these cases in turn."""
    case = neg_case("first_wrong")
    failure = executor.observe(case, "py:faulty").result

    def propose(reducer):
        for name in names:
            reducer.consider(neg_case(name, undecided="blunt" * name.startswith("blunt")), is_decided)

    return reduce(case, failure, executor, [propose])[0].name


def test_a_step_is_kept_only_if_the_failure_stays_the_same(executor):
    assert reduced(executor, "a_wrong", "b_fine", "c_raise", "d_segfault", "e_nothing") == "a_wrong"


def test_a_step_that_could_not_show_a_fix_is_not_kept(executor):
    assert reduced(executor, "blunt_wrong") == "first_wrong"
    assert reduced(executor, "a_wrong", is_decided=lambda _: False) == "first_wrong"


def test_a_failure_that_an_earlier_candidate_caused_is_not_kept(executor):
    Path("faulty.py").write_text(BACKEND.replace('print("all is well")', "poisoned = True; return [-x]"))
    assert reduced(executor, "a_wrong", "b_noisy", "c_fine") == "a_wrong"


def test_a_failure_is_the_same_in_other_numbers_and_in_a_renamed_output():
    def wrong(message):
        return Result("case", "Op", "backend", "base", "fail", phase="compare", message=message)

    first = wrong("output y: 3 of 9 elements wrong")
    assert is_same_failure(first, wrong("output y: 1 of 2 elements wrong"))
    assert not is_same_failure(first, wrong("output y: shape (1,), expected (2,)"))
    assert not is_same_failure(first, wrong("output t: 3 of 9 elements wrong"))
    assert is_same_failure(first, wrong("output t: 3 of 9 elements wrong"), renamed=["y", "t"])


def test_shrinking_drops_options_and_elements_and_keeps_the_failure(executor):
    name = "test_softmax_v11_float32_large"
    suite = choose("matrix", Selection(cases=(name,)), 0, 1).suite
    case = suite.load(name)
    failure = executor.observe(case, "reference").result
    with Witnesses() as witnesses:
        small, result = reduce(case, failure, executor, shrinking(suite.plainer, witnesses))
    assert (small.name, result.status) == ("test_softmax_v11_float32_shrunk", "fail")
    assert small.data_sets[0].inputs[0].size == 2
    assert executor.observe(small, "onnxruntime").result.status == "pass"


def test_a_graph_from_no_suite_is_cut_and_rounded(executor):
    x = np.linspace(1.1, 9.3, 24, dtype=np.float32).reshape(4, 6)
    nodes = [helper.make_node("Mul", ["x", "w"], ["t"]), helper.make_node("Neg", ["t"], ["y"])]
    two = numpy_helper.from_array(np.array(2, np.float32), "w")
    case = make_case("own_wrong", nodes, {"x": x}, {"y": -2 * x}, initializers=[two])
    case.model.ir_version = 7
    failure = executor.observe(case, "py:faulty").result
    with Witnesses() as witnesses:
        [small] = reduce(case, failure, executor, shrinking(lambda _: iter(()), witnesses))[0].data_sets
    assert (small.inputs[0].tolist(), small.outputs[0].tolist()) == ([[1]], [[2]])  # the Mul alone


@pytest.mark.parametrize("allowance", [0.0, SAME_SIGN])
def test_other_inputs_score_the_sign_of_zero_only_if_the_case_did(allowance):
    zeros = np.zeros(3, np.float32)
    case = replace(neg_case(), data_sets=[DataSet([zeros], [-zeros], [np.full(3, allowance)])])
    [bound] = edited(case, {"x": lambda x: x[:1]}).data_sets[0].allowances
    assert (bound is not None and np.signbit(bound).all()) == np.signbit(allowance)
