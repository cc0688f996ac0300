import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from opcheck.runner.backends.reference import ReferenceBackend
from opcheck.runner.execution import witnesses
from opcheck.runner.judge.compare import judge
from opcheck.runner.suites import open_suite
from opcheck.runner.suites.matrix import generate, plan, standings
from opcheck.runner.suites.matrix.choices import cells_of
from opcheck.runner.suites.selection import Selection, choose
from tools.standings import is_backed

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def load(op, name):
    return open_suite("matrix", [op]).load(name)


def test_only_the_operators_asked_for_are_generated(own_cache):
    suite = open_suite("matrix", ["Not", "Xor"], jobs=2)
    assert {case.op for case in suite.index} == {"Not", "Xor"}
    assert len(list(own_cache.rglob("*.cases"))) == 2


def test_naming_a_case_generates_its_operator_alone(own_cache):
    chosen = choose("matrix", Selection(cases=("test_not_v1_bool",)))
    assert {case.op for case in chosen.suite.index} == {"Not"}


def test_another_process_generates_the_same_cases(tmp_path):
    script = "from opcheck.runner.suites import *; print(open_suite('matrix', ['Gather']).index)"
    environment = os.environ | {"OPCHECK_CACHE": str(tmp_path), "PYTHONHASHSEED": "7"}
    printed = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert printed.stdout.strip() == str(open_suite("matrix", ["Gather"]).index)


def test_a_seed_changes_the_digest_and_the_data_but_not_the_names():
    first, second = open_suite("matrix", ["Xor"], 0), open_suite("matrix", ["Xor"], 5)
    assert first.digest != second.digest
    assert [case.name for case in first.index] == [case.name for case in second.index]
    assert first.index[0].digest != second.index[0].digest


def test_a_witness_does_not_agree_with_wrong_values():
    case = load("Neg", "test_neg_v13_float32")
    assert case.standing == "corroborated"
    case.data_sets[0].outputs[0] = case.data_sets[0].inputs[0]
    with witnesses.Witnesses() as installed:
        assert not is_backed(installed, case)


def test_an_old_form_that_no_runtime_gets_right_is_corroborated_by_its_restatement():
    assert load("Xor", "test_xor_v1_bool_broadcast_axis_0").standing == "corroborated"


def test_what_both_witnesses_get_wrong_is_self_only():
    name = "test_loop_v25_int64_of_float32_ends_for_ignoring_condition"
    assert load("Loop", name).standing == "self-only"


def test_a_witness_that_crashes_is_replaced(monkeypatch):
    case = load("Neg", "test_neg_v13_float32")
    monkeypatch.setattr(ReferenceBackend, "prepare", lambda *_: os._exit(9))
    with witnesses.Witnesses() as installed:
        assert not installed.agree(case, ("reference",))
        assert installed.agree(case, ("reference", "onnxruntime"))


@pytest.mark.parametrize("op", ["Xor", "Loop", "GlobalLpPool", "Upsample"])
def test_the_table_of_standings_is_what_the_witnesses_say(op):
    members = [(draft, generate.case_of(draft, 0)) for draft in generate.drafts("", op, 0)]
    with witnesses.Witnesses() as installed:
        agreed = standings.ask(partial(is_backed, installed), members)
    listed = standings.corroborated_groups("", op, [])
    assert agreed == {group: group in listed for group in agreed}


def test_standings_of_shipped_operators_need_no_witness(own_cache, monkeypatch):
    monkeypatch.setattr(witnesses, "WITNESSES", {})
    suite = open_suite("matrix", ["Xor"])
    assert ({case.standing for case in suite.index}, suite.witnesses) == ({"corroborated"}, "")


def test_plainer_forms_lead_step_by_step_to_the_defaults():
    suite = open_suite("matrix", ["Xor"])
    case, names = suite.load("test_xor_v1_bool_broadcast_axis_0"), []
    while case := next(suite.plainer(case), None):
        names.append(case.name)
    assert names[-1] == "test_xor_v1_bool"


def test_declaring_an_operator_loads_no_executor():
    script = "import sys, opcheck.runner.suites.matrix; assert 'opcheck.runner.execution' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_case_that_cannot_be_made_stays_with_its_cause():
    def mismatched(c):
        c.tensor(0, (2, 3))
        c.tensor(1, (4,))

    case = generate.case_of(plan.draft(mismatched, cells_of("", "Add")[-1], {}, 0), 0)
    assert case.data_sets == []
    assert "broadcast" in case.unmade


@pytest.mark.parametrize(("op", "is_scored"), [("Neg", True), ("Sign", False)])
def test_the_sign_of_zero_is_scored_only_where_it_is_decided(op, is_scored):
    case = load(op, f"test_{op.lower()}_v13_float32_zeros")
    [expected] = case.data_sets[0].outputs
    flipped = np.where(expected == 0, -expected, expected)
    assert judge(case, case.data_sets[0], [expected]).passed
    assert judge(case, case.data_sets[0], [flipped]).passed != is_scored
