"""Each erratum's proof, checked on its cases. fixtures/errata.zip has those of older onnx releases."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from opcheck import dtypes
from opcheck.runner.case import DataSet
from opcheck.runner.errata import entries
from opcheck.runner.execute import in_variant, run_case
from opcheck.runner.oracle import expect
from opcheck.runner.suites import open_suite
from opcheck.runner.suites.describe import describe
from opcheck.runner.variants import Skipped, make_variant

OLD_CASES = Path(__file__).parents[1] / "fixtures" / "errata.zip"


def within_tolerance(case, actual, expected):
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    return np.abs(actual - expected) <= case.atol + case.rtol * np.abs(expected)


def attributes(case):
    return {a.name: helper.get_attribute_value(a) for a in case.model.graph.node[-1].attribute}


def sum_next_to_one(case, inputs, outputs):
    assert [node.op_type for node in case.model.graph.node][-3:] == ["ReduceSum", "Log", "Sub"]
    (x,), (y,) = inputs, outputs
    one = x.dtype.type(1)
    # At each row's maximum the output is -log(sum), which falls as the sum grows.
    just_above, at_one = -np.log1p(float(np.nextafter(one, one + one)) - 1), 0.0
    peaks = y[x == 0]
    assert ((just_above < peaks) & (peaks < at_one)).all()
    assert not within_tolerance(case, just_above, peaks).any()
    assert not within_tolerance(case, at_one, peaks).any()


def rounding_noise_as_answer(case, inputs, outputs):
    x, (y,) = inputs[0], outputs
    assert attributes(case)["inverse"] == 1
    assert not x[..., 1].any()
    # The middle bin of a real signal weighs it by 1 and -1, so it is real.
    assert x.shape[1] % 2 == 0
    assert not within_tolerance(case, 0, y[:, x.shape[1] // 2, :, 1]).all()


def too_tight_for_its_graph(case, inputs, outputs):
    def half(x):
        return np.asarray(x).astype(np.float16).astype(float)

    q, k, v = map(half, inputs)
    root = half(q.shape[-1] ** -0.25)
    scores = half(half(q * root) @ half(k * root).swapaxes(2, 3))
    weights = np.exp(scores) * np.tri(q.shape[2], k.shape[2])
    y = half(half(weights / weights.sum(-1, keepdims=True)) @ v)
    assert 0.95 < within_tolerance(case, y, outputs[0]).mean() < 1


def last_divisor(case):
    (x,), (y,) = case.data_sets[0].inputs, case.data_sets[0].outputs
    return round(float(x[0, 0, 24::2, 24::2, 24::2].sum() / y.flat[-1]))


def divisor_left_open(case, inputs, outputs):
    assert (attributes(case)["ceil_mode"], attributes(case)["kernel_shape"]) == (1, [5, 5, 5])
    assert last_divisor(case) in (4**3, 5**3)


def undefined_cast(case, inputs, outputs):
    x, target = inputs[0].astype(float), dtypes.from_numpy(outputs[0].dtype)
    assert target.is_integer
    assert dtypes.from_numpy(inputs[0].dtype).is_float
    assert ((x < target.min) | (x > target.max)).any()


def corners_not_aligned(case, inputs, outputs):
    x, (y,) = inputs[0], outputs
    assert attributes(case)["coordinate_transformation_mode"] == b"align_corners"
    last = [
        int(Fraction((new - 1) * (old - 1), max(new - 1, 1)))
        for old, new in zip(x.shape, y.shape, strict=True)
    ]
    assert not within_tolerance(case, x[tuple(last)], y.flat[-1])


def indices_not_linear(case, inputs, outputs):
    values, indices, _ = inputs
    assert not within_tolerance(case, values, outputs[0].ravel()[indices]).any()


def epsilon_not_in_node(case, inputs, outputs):
    rate, step, x, _, gradient, _, velocity, _, square, _ = inputs
    given = attributes(case)
    assert "epsilon" not in given
    assert step == 0
    gradient = given["norm_coefficient"] * x + gradient
    velocity = given["alpha"] * velocity + (1 - given["alpha"]) * gradient
    square = given["beta"] * square + (1 - given["beta"]) * gradient**2
    for epsilon, matches in ((1e-6, False), (1e-2, True)):
        updated = x - rate * velocity / (np.sqrt(square) + epsilon)
        assert within_tolerance(case, updated, outputs[0]).all() == matches


def input_of_wrong_shape(case, inputs, outputs):
    declared = [
        tuple(d.dim_value for d in info.type.tensor_type.shape.dim) for info in case.model.graph.input
    ]
    assert declared != [x.shape for x in inputs]


@pytest.fixture(scope="module")
def listed():
    suites = open_suite(), open_suite(str(OLD_CASES))
    return {
        d.digest: suite.load(d.name)
        for suite in suites
        for d in suite.index
        if any(d.digest in entry["cases"] for entry in entries().values())
    }


@pytest.mark.parametrize("kind", entries())
def test_the_proof_holds_for_every_listed_case(kind, listed):
    cases = entries()[kind]["cases"]
    assert {cases[digest] for digest in cases.keys() & listed.keys()} == set(cases.values())
    for digest in cases.keys() & listed.keys():
        case = listed[digest]
        globals()[kind](case, case.data_sets[0].inputs, case.data_sets[0].outputs)


def test_two_releases_expect_different_divisors_of_one_operator_version(listed):
    cases = [listed[digest] for digest in entries()["divisor_left_open"]["cases"]]
    assert {(describe(case).version, last_divisor(case)) for case in cases} == {(22, 4**3), (22, 5**3)}


class Answers:
    """A backend that gives these outputs, or raises if there are none."""

    def __init__(self, outputs=None):
        self.outputs = outputs

    def prepare(self, model):
        return self

    def run(self, inputs):
        if self.outputs is None:
            raise RuntimeError("broken")
        return self.outputs

    def details(self):
        return {}


def one_of(kind, listed):
    return next(case for digest, case in listed.items() if digest in entries()[kind]["cases"])


def zeros(case):
    return Answers([np.zeros_like(y) for y in case.data_sets[0].outputs])


def right(case):
    return Answers(expect(case.model, case.data_sets[0].inputs).outputs)


def test_a_mismatch_is_disputed_under_any_name_and_a_match_passes(listed):
    case = replace(one_of("sum_next_to_one", listed), name="renamed")
    assert run_case(case, zeros(case), "b").result.status == "fail"
    result = run_case(case, Answers([np.where(y < -1, y, 0) for y in right(case).outputs]), "b").result
    assert result.status == "disputed"
    assert "ReduceSum" in result.note
    assert run_case(case, Answers(case.data_sets[0].outputs), "b").result.status == "pass"


def test_other_content_under_the_same_name_fails(listed):
    case = one_of("sum_next_to_one", listed)
    (data_set,) = case.data_sets
    edited = replace(case, data_sets=[DataSet([data_set.inputs[0] + 1], data_set.outputs)])
    assert run_case(edited, zeros(edited), "b").result.status == "fail"


def test_an_error_is_disputed_only_where_the_inputs_are_invalid(listed):
    assert run_case(one_of("sum_next_to_one", listed), Answers(), "b").result.status == "error"
    assert run_case(one_of("input_of_wrong_shape", listed), Answers(), "b").result.status == "disputed"


@pytest.mark.parametrize(("variant", "status"), [("constant", "disputed"), ("double", "fail")])
def test_only_a_variant_that_keeps_the_expected_values_is_disputed(variant, status, listed):
    base = one_of("rounding_noise_as_answer", listed)
    case, description = in_variant(base, describe(base), variant)
    assert (
        run_case(
            case, right(case) if variant == "constant" else zeros(case), "b", variant, description
        ).result.status
        == status
    )


def test_a_case_that_the_spec_leaves_open_has_no_float_variant(listed):
    with pytest.raises(Skipped, match="does not decide"):
        make_variant(one_of("divisor_left_open", listed), "half")
