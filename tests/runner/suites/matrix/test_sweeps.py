from dataclasses import replace

import numpy as np
import pytest

from opcheck.gate.expectations import allows
from opcheck.runner.suites import open_suite
from opcheck.runner.suites.matrix import generate, plan
from opcheck.runner.suites.matrix.choices import InvalidCombinationError, cells_of
from opcheck.runner.suites.matrix.families import declaration_of
from opcheck.runner.suites.matrix.recipes import Maker, Recipe, Run
from opcheck.runner.suites.matrix.sweeps import is_sweep
from tests.runner.suites.matrix.findings import EXPECTED, on_the_named_version, outcome

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

TANH = "test_tanh_v13_float32_then_wide_zeros_nan_inf_tiny_vast"


def sweeps(op, seed=0):
    return [case for case in generate.generate("", op, seed) if is_sweep(case)]


def test_a_sweep_runs_the_kinds_of_value_in_its_name_on_one_model_of_stated_sizes():
    case = open_suite("matrix", ["Tanh"]).load(TANH)
    inputs = [data_set.inputs[0] for data_set in case.data_sets]
    assert [bool(np.isnan(x).any()) for x in inputs] == [False, False, False, True, False, False, False]
    assert [dim.dim_value for dim in case.model.graph.input[0].type.tensor_type.shape.dim] == [5, 7]
    assert case.standing == "corroborated"
    assert "values=nan" in case.choices
    assert "deployed=rerun" not in case.choices


def test_only_quick_sweeps_are_in_the_suite_and_a_seed_keeps_their_names():
    first, second = sweeps("Elu"), sweeps("Elu", 3)
    assert first
    assert all(case.quick for case in first)
    assert [case.name for case in first] == [case.name for case in second]


def test_the_plainer_forms_of_a_sweep_are_its_runs():
    suite = open_suite("matrix", ["Tanh"])
    edges = ["", "_wide", "_zeros", "_nan", "_inf", "_tiny", "_vast"]
    assert [case.name for case in suite.plainer(suite.load(TANH))] == [
        f"test_tanh_v13_float32{edge}" for edge in edges
    ]


def test_runs_whose_nodes_differ_never_share_a_case():
    cell = next(cell for cell in cells_of("", "Elu") if cell.is_lead and cell.is_latest)
    runs = [Run(plan.draft(declaration_of("", "Elu"), cell, picks, 0)) for picks in ({}, {"alpha": "2p5"})]
    maker = Maker(lambda draft, seed, _: generate.case_of(draft, seed), 0, {})
    recipe = Recipe(tuple(runs), "then")
    assert len(maker.make(replace(recipe, runs=(runs[0],))).data_sets) == 1
    with pytest.raises(InvalidCombinationError):
        maker.make(recipe)


@on_the_named_version("onnxruntime")
@pytest.mark.parametrize("op", ["Mul", "LogSoftmax", "Shrink", "GlobalMaxPool"])
def test_onnxruntime_has_no_fault_outside_the_findings(op):
    results = [outcome(case, "onnxruntime") for case in sweeps(op)]
    assert any(result.status == "pass" for result in results)
    assert {r.case: r.message for r in results if not allows(EXPECTED.entry_for(r), r.status)} == {}
