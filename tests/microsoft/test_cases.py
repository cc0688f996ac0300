"""The domain's matrix cases, drawn with a seed that the standings were not taken with."""

from collections import defaultdict
from dataclasses import replace

import pytest
from onnx import ModelProto

from opcheck.gate.expectations import allows
from opcheck.runner.backends import open_backend
from opcheck.runner.cases.describe import describe
from opcheck.runner.execution.observation import run_case
from opcheck.runner.suites.matrix import generate, standings
from opcheck.runner.variants import make_variant
from opcheck.spec import dtypes, schemas
from opcheck.support.kit import BackendOptions
from tests.microsoft.support import DOMAIN
from tests.runner.suites.matrix.findings import EXPECTED, on_the_named_version, outcome

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

OPERATORS = sorted(op for domain, op in schemas.custom_history() if domain == DOMAIN)
# They change no result: each allows a coarser one, or says what the inputs also show.
WITHOUT_EFFECT = {
    ("MatMulNBits", "accuracy_level"),
    ("DynamicQuantizeLSTM", "hidden_size"),
    ("RotaryEmbedding", "rotary_embedding_dim"),
}


@pytest.fixture(scope="module")
def cases():
    return [case for op in OPERATORS for case in generate.generate(DOMAIN, op, 1)]


@pytest.fixture(scope="module")
def declared(cases):
    """Without the layers, and the deployed forms that opcheck derives."""
    names = {draft.name for op in OPERATORS for draft in generate.drafts(DOMAIN, op, 1) if not draft.is_layer}
    return [case for case in cases if case.name in names]


def failures(cases, name):
    backend = open_backend(name, BackendOptions(threads=1))
    results = (run_case(case, backend, name).result for case in cases)
    return {result.case: result.message for result in results if result.status != "pass" or result.host_ops}


def test_every_case_is_scored_and_numpy_passes_it(cases):
    assert len(OPERATORS) == len({describe(case).op for case in cases}) == 34
    assert failures(cases, "numpy") == {}


@pytest.mark.parametrize("name", ["c", "py:tests.engine.emulated_gpu"])
def test_generated_code_passes_the_last_case_of_each_operator(declared, name):
    assert failures({case.model.graph.node[-1].op_type: case for case in declared}.values(), name) == {}


def test_nine_cases_in_ten_are_corroborated(cases):
    assert sum(case.standing == "corroborated" for case in cases) >= 0.9 * len(cases)


@pytest.mark.parametrize("op", OPERATORS)
def test_the_table_of_standings_knows_every_group(op):
    known = " ".join(standings.table()[f"{DOMAIN}.{op}"].values()).split()
    assert set(map(standings.group_of, generate.drafts(DOMAIN, op, 0))) <= set(known), "run `make standings`"


@on_the_named_version("onnxruntime")
@pytest.mark.parametrize("variant", ["base", "constant"])  # constant weights reach its other kernels
def test_onnxruntime_has_no_fault_outside_the_findings(cases, declared, variant):
    chosen = cases if variant == "base" else declared
    results = [outcome(make_variant(case, variant), "onnxruntime") for case in chosen]
    assert {r.case: r.message for r in results if not allows(EXPECTED.entry_for(r), r.status)} == {}


def without(case, name):
    model = ModelProto()
    model.CopyFrom(case.model)
    node = model.graph.node[-1]
    node.attribute.remove(next(attribute for attribute in node.attribute if attribute.name == name))
    return replace(case, model=model)


def test_a_backend_that_ignores_an_attribute_fails_some_case(declared):
    uses = defaultdict(list)
    for case in declared:
        node = case.model.graph.node[-1]
        if describe(case).dtype not in (dtypes.FLOAT16.name, dtypes.BFLOAT16.name):
            for attribute in node.attribute:
                uses[node.op_type, attribute.name].append(case)
    noticed = {key for key, own in uses.items() if any(failures([without(c, key[1])], "numpy") for c in own)}
    assert uses.keys() - noticed == WITHOUT_EFFECT
