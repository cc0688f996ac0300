import os
import subprocess
import sys
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from onnx import parser

from opcheck.runner.backends import open_backend
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.cases.codec import case_digest
from opcheck.runner.cases.describe import describe
from opcheck.runner.execution.observation import run_case
from opcheck.runner.judge.sharpness import undecided
from opcheck.runner.suites.graphs.chains import chains
from opcheck.runner.suites.graphs.plan import cases_of
from opcheck.runner.suites.graphs.recipes import named_recipes
from opcheck.runner.suites.graphs.registry import Recipe
from opcheck.runner.suites.graphs.settings import SETTINGS
from opcheck.runner.suites.graphs.standings import standing_of
from opcheck.support.kit import BackendOptions
from tests.runner.planted_graphs import graph_case

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@cache
def sample(seed=0):
    """The first graphs of each idiom and structure, and of some of the chains."""
    recipes = [*sorted(named_recipes().values(), key=lambda each: each.name), *list(chains())[::40]]
    few = [replace(each, spellings=2, near_misses=min(each.near_misses, 2)) for each in recipes]
    return [case for each in few for case in cases_of(each, seed)]


def failures(backend, cases):
    opened = open_backend(backend, BackendOptions(threads=1))
    results = [run_case(case, opened, backend).result for case in cases]
    return [(result.case, result.message) for result in results if result.status != "pass"]


def test_every_recipe_gives_cases_that_are_scored_and_tell_their_family():
    told = {case.choices[1] for case in sample()}
    assert {f"recipe={name}" for name in named_recipes()} <= told
    assert {case.choices[0] for case in sample()} == {"family=chain", "family=idiom", "family=structure"}
    assert {f"setting={name}" for name in list(SETTINGS)[1:]} <= {
        c for case in sample() for c in case.choices
    }
    assert not any(case.undecided or undecided(case) for case in sample())


def test_a_chain_tells_its_producer_and_consumer():
    case = next(cases_of(next(each for each in chains() if each.name == "relu_clip")))
    assert case.name.startswith("test_chain_relu_clip_")
    assert case.choices[:3] == ["family=chain", "producer=Relu", "consumer=Clip"]
    assert describe(case).graph_ops == ["Relu", "Clip"]


def test_the_seed_changes_values_and_never_names():
    assert [case.name for case in sample(7)] == [case.name for case in sample()]
    changed = [case_digest(a) != case_digest(b) for a, b in zip(sample(), sample(7), strict=True)]
    assert np.mean(changed) > 0.95


def test_a_near_miss_is_another_graph_than_its_idiom():
    cases = list(
        cases_of(
            replace(
                named_recipes()["gelu"],
                spellings=1,
                near_misses=99,
                dtypes=named_recipes()["gelu"].dtypes[:1],
            )
        )
    )
    changes = {case.choices[-1].partition("_")[2].partition("_")[2] for case in cases[1:]}
    assert {"swapped", "also_output", "read_again", "as_tanh", "b_changed", "b_higher_rank"} <= changes
    assert len({case_digest(case) for case in cases}) == len(cases)


def test_the_numpy_engine_passes():
    assert not failures("numpy", sample())


@pytest.mark.parametrize("backend", ["c", "py:tests.engine.emulated_gpu"])
def test_our_own_fusion_passes(backend):
    assert not failures(backend, sample()[::60])


def test_a_graph_is_corroborated_when_each_of_its_nodes_is():
    assert np.mean([case.standing == "corroborated" for case in sample()]) > 0.8
    other = deepcopy(next(case for case in sample() if case.standing == "corroborated"))
    other.model.graph.node.add(op_type="Unheard", domain="com.example")
    assert standing_of(other) == "self-only"


@pytest.mark.parametrize(
    ("node", "dtype", "standing"),
    [
        ("Softmax <axis = -1>", "float", "corroborated"),
        ("Softmax <axis = -7>", "float", "self-only"),
        ("Identity", "float", "corroborated"),
        ("Identity", "complex64", "self-only"),
    ],
)
def test_a_node_in_a_type_or_with_a_setting_that_no_witness_ran_is_self_only(node, dtype, standing):
    tensor = f"{dtype}[1, 1, 1, 1, 1, 1, 2]"
    text = f'<ir_version: 8, opset_import: ["": 17]> g ({tensor} x) => ({tensor} y) {{ y = {node} (x) }}'
    assert standing_of(Case("", parser.parse_model(text), [DataSet([None], [])])) == standing


def test_a_graph_that_keeps_the_default_seeds_data_says_so():
    def build(g):
        g.require(not drawn or g.seed in drawn)
        drawn.add(g.seed)
        return g.add("Neg", g.input((2,)))

    drawn = set()
    [case] = cases_of(Recipe("idiom", "fussy", build), 7)
    assert case.choices[-1] == "data=default_seed"
    assert not any("data=default_seed" in case.choices for case in sample(7))


@pytest.mark.parametrize(
    ("nodes", "batches"),
    [
        ("y = PRelu(x, row)", [2, 3, 1]),
        ("y = RMSNormalization(whole, x)", [2, 2]),  # a scale of one row would be valid, but not one of three
        ("y = PRelu(x, whole)", [2, 2]),
        ('y = Pad <mode = "reflect"> (x, pads)', [2, 2]),
        ("y = Transpose(x)", [2, 3, 1]),
    ],
)
def test_a_symbolic_batch_runs_only_in_sizes_that_the_spec_decides(nodes, batches):
    weights = "float[2] row = {1, 2}, float[2, 2] whole = {1, 2, 3, 4}, int64[4] pads = {1, 0, 0, 0}"
    case = graph_case(f"g (float[2, 2] x) => (float[n, m] y) <{weights}> {{ {nodes} }}", opset=23)
    data_sets = SETTINGS["symbolic_batch"](case.model, case.data_sets[0])
    assert [len(each.inputs[0]) for each in data_sets] == batches


def test_the_plainest_cpu_gives_the_same_inputs():
    plainest = {
        "NPY_DISABLE_CPU_FEATURES": " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", [])),
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA",
        "PYTHONHASHSEED": "1",
    }
    program = "from tests.runner.suites.graphs.test_plan import *; print(*map(case_digest, sample()))"
    command = [sys.executable, "-c", program]
    there = subprocess.check_output(
        command, env=os.environ | plainest, cwd=Path(__file__).parents[4], text=True
    )
    assert there.split() == list(map(case_digest, sample()))
