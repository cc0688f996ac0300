"""What the deployed cases have, operator by operator. Faults of each kind can show only in such cases."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from opcheck.gate.expectations import allows
from opcheck.runner.backends import open_backend
from opcheck.runner.execution.observation import run_case
from opcheck.runner.suites.matrix import generate, layer, plan
from opcheck.runner.suites.matrix.choices import cells_of
from opcheck.runner.suites.matrix.families import declarations
from opcheck.spec import schemas
from opcheck.support.kit import BackendOptions
from tests.runner.suites.matrix.findings import EXPECTED, on_the_named_version, outcome

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

NO_TENSOR_WITH_AXES = set(
    "BlackmanWindow CastMap ConcatFromSequence Constant DictVectorizer HammingWindow HannWindow "  # noqa: SIM905
    "MelWeightMatrix RandomNormal RandomUniform Range SequenceAt SequenceEmpty SequenceErase "
    "SequenceLength SequenceMap".split()
)
SIZE_FIXED_BY_THE_NODE = {"ConstantOfShape", "DequantizePacked"}
RANK_FIXED_BY_THE_SPEC = set(
    "AffineGrid Attention CausalConvWithState Col2Im DepthToSpace EyeLike FeatureVectorizer FlexAttention "  # noqa: SIM905
    "GRU GroupedMatMul ImageDecoder LSTM LinearAttention LinearClassifier LinearRegressor MaxRoiPool "
    "Multinomial NonMaxSuppression Normalizer RNN RoiAlign RotaryEmbedding STFT SVMClassifier SVMRegressor "
    "SpaceToDepth StringNormalizer TfIdfVectorizer TreeEnsemble TreeEnsembleClassifier "
    "TreeEnsembleRegressor ZipMap".split()
)


@cache
def deployed(domain, op, version=None, dtype=None, seed=0):
    """Of one cell, by default the latest lead one. Only its plainest drafts are used, to save time."""
    cells = [c for c in cells_of(domain, op) if version in (None, c.schema.since_version)]
    cell = [c for c in cells if (c.dtype.name == dtype if dtype else c.is_lead)][-1]
    planned = sorted(plan.plan(declarations()[domain, op], cell, seed), key=lambda draft: len(draft.picks))
    drafts = [draft for draft in planned if draft.is_ordinary][: 3 if version is None else None]
    return [case for *_, case in generate.deployed_cases(drafts, seed)]


@pytest.fixture(scope="module")
def by_operator():
    return {op: deployed(domain, op) for domain, op in schemas.history() if cells_of(domain, op)}


def tensors(data_set):
    return [x for x in data_set.inputs if isinstance(x, np.ndarray)]


def lacking(by_operator, has):
    return {op for op, cases in by_operator.items() if not any(map(has, cases))}


def stored(case):
    return {tensor.name for tensor in case.model.graph.initializer}


def test_every_operator_is_run_three_times(by_operator):
    assert lacking(by_operator, lambda case: len(case.data_sets) >= 3) == set()


def test_every_operator_has_a_symbolic_size_that_grows_and_then_shrinks(by_operator):
    def has(case):
        sizes = [sum(x.size for x in tensors(data_set)) for data_set in case.data_sets]
        named = any(d.dim_param for info in case.model.graph.input for d in info.type.tensor_type.shape.dim)
        return named and len(sizes) >= 3 and sizes[1] > sizes[0] > sizes[2]

    assert lacking(by_operator, has) <= NO_TENSOR_WITH_AXES | SIZE_FIXED_BY_THE_NODE


def test_every_operator_with_two_tensors_stores_one_and_is_fed_another(by_operator):
    one_tensor = lacking(by_operator, lambda case: len(tensors(case.data_sets[0])) > 1)
    assert lacking(by_operator, lambda case: stored(case) and tensors(case.data_sets[0])) <= one_tensor


def test_every_operator_that_takes_rank_six_gets_it(by_operator):
    without = lacking(by_operator, lambda case: any(x.ndim == 6 for x in tensors(case.data_sets[0])))
    without -= {"Einsum", "Scaler"}  # which get there by other choices than their plainest
    assert without - NO_TENSOR_WITH_AXES - SIZE_FIXED_BY_THE_NODE == RANK_FIXED_BY_THE_SPEC


def test_every_operator_has_an_axis_past_256(by_operator):
    def has(case):
        return any(size > 256 for x in tensors(case.data_sets[0]) for size in x.shape)

    assert lacking(by_operator, has) <= NO_TENSOR_WITH_AXES | SIZE_FIXED_BY_THE_NODE


def test_every_deployed_case_is_scored_and_the_engine_passes_it(by_operator):
    backend = open_backend("numpy", BackendOptions(threads=1))
    results = [run_case(case, backend, "numpy").result for own in by_operator.values() for case in own[::3]]
    assert {result.case: result.message for result in results if result.status != "pass"} == {}


@on_the_named_version("onnxruntime")
def test_onnxruntime_has_no_fault_outside_the_findings(by_operator):
    results = [outcome(case, "onnxruntime") for own in by_operator.values() for case in own[::3]]
    assert {r.case: r.message for r in results if not allows(EXPECTED.entry_for(r), r.status)} == {}


@pytest.mark.parametrize(
    ("op", "version", "operand"),
    [("Conv", 1, "B"), ("Gemm", 11, "C"), ("Pad", 18, "axes"), ("Slice", 10, "axes")],
)
def test_an_optional_operand_is_stored_in_an_old_version_and_in_float16(op, version, operand):
    assert any(operand in stored(case) for case in deployed("", op, version, "float16"))


def test_a_later_run_has_other_data_and_the_same_weights():
    [case] = [
        case for case in deployed("", "Conv") if case.name == "test_conv_v22_float32_rerun_stored_weights"
    ]
    assert stored(case) == {"W"}
    assert len({data_set.inputs[0].tobytes() for data_set in case.data_sets}) == 3


def test_fed_axes_change_from_one_run_to_the_next():
    case = next(case for case in deployed("", "CumSum", 14) if case.name.endswith("other_operands"))
    assert len({int(data_set.inputs[1]) for data_set in case.data_sets}) > 1


def test_the_seed_changes_values_and_not_names():
    first, second = deployed("", "Gemm", 13), deployed("", "Gemm", 13, seed=5)
    assert [case.name for case in first] == [case.name for case in second]
    assert all(case.data_sets and not case.undecided for case in second)
    assert not np.array_equal(first[0].data_sets[0].inputs[0], second[0].data_sets[0].inputs[0])


def test_a_deployed_case_has_the_standing_of_its_draft():
    cases = {case.name: case.standing for case in generate.generate("", "Xor", 0)}
    assert cases["test_xor_v7_bool_dynamic"] == cases["test_xor_v7_bool"] == "corroborated"


@pytest.mark.parametrize(
    ("op", "is_past_a_tile"),
    [
        ("Attention", lambda q, k, *_: k[-2] > 256 and k[-1] == 128),
        ("Conv", lambda x, w, *_: w[0] > 64 and w[1] > 64 and x[0] >= 4),
        ("Gemm", lambda a, b, *_: min(*a, *b) >= 8 and max(a) >= 256),
        ("MatMul", lambda a, b: min(*a, *b) >= 8 and max(a) >= 256),
        ("LSTM", lambda x, w, r, *_: r[-1] > 128),
    ],
)
def test_every_version_has_the_sizes_of_a_real_layer(op, is_past_a_tile):
    for cell in (cell for cell in cells_of("", op) if cell.is_lead):
        layers = plan.extras(declarations()["", op], cell, 0)
        assert any(is_past_a_tile(*(x.shape for x in draft.tensors)) for draft in layers), cell.name


def test_layers_and_forms_change_no_other_case():
    def plain(c):
        c.option("axis", [None, 1])
        c.option("keepdims", [None, 0])
        c.tensor(0, c.shape((3, 4), large=(5, 71)))

    def extended(c):
        c.form("rare")
        c.option("axis", [None, 1])
        c.option("keepdims", [None, 0])
        c.tensor(0, c.shape((3, 4), large=(5, 71), layer=layer((4, 256), axis=1)))

    cell = replace(cells_of("", "ArgMax")[-1], is_lead=True)
    before, after = ({d.name: d.tensors[0] for d in plan.plan(each, cell, 0)} for each in (plain, extended))
    assert all(np.array_equal(values, after[name]) for name, values in before.items())
    added = {name.removeprefix(cell.name): math.prod(after[name].shape) for name in after.keys() - before}
    assert added == {"_axis_1_layer": 1024, "_rare": 12, "_rare_axis_1": 12, "_rare_keepdims_0": 12}


def test_a_deployed_case_states_its_form_for_the_reports():
    stated = {(case.name.rpartition("_")[2], *case.choices) for case in generate.generate("", "Not", 0)}
    assert {("rerun", "deployed=rerun"), ("dynamic", "deployed=rerun", "deployed=dynamic")} <= stated
    assert any(len(each) == 2 and each[1] == f"shape={each[0]}" and each[0] > "rank6" for each in stated)


def test_a_bug_in_making_a_deployed_case_is_not_taken_for_a_refusal(monkeypatch):
    monkeypatch.setattr("opcheck.runner.suites.matrix.recipes.store", lambda case, names: names.typo)
    with pytest.raises(AttributeError, match="typo"):
        deployed.__wrapped__("", "PRelu")
