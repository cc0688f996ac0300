from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, checker, parser, printer

from opcheck.engine.session import Session
from opcheck.engine.targets.numpy import NumpyTarget
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.judge.compare import judge
from opcheck.runner.judge.randomness import judge_random
from opcheck.runner.oracle import expect
from opcheck.runner.suites import open_suite
from opcheck.runner.variants import Skipped, make_variant
from opcheck.spec import dtypes

X = np.float32([0.1, -1.7, 3.3])
FUNCTION = """<domain: "f", opset_import: ["": 21]> Shift <by> (a) => (b) {
    c = Constant<value: tensor = @by>() half = Constant<value_float=0.5>() d = Mul(a, half) b = Add(d, c) }"""


def case_of(text, *inputs, opset=21, **fields):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "f": 1]> g {text}')
    return Case("case", model, [DataSet(list(inputs), Session(model, NumpyTarget()).run(inputs))], **fields)


def assert_valid_and_passed(case):
    checker.check_model(case.model, full_check=True)
    for data_set in case.data_sets:
        actual = Session(case.model, NumpyTarget()).run(data_set.inputs)
        verdict = judge_random(case, data_set, actual) or judge(case, data_set, actual)
        assert verdict.passed, (case.name, verdict.message)


@pytest.mark.parametrize("variant", ["half", "double"])
@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("(float[3] x) => (float[3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }", [X]),
        ("(float[3] x) => (float[3] y) { c = Constant<value_floats=[1.0, 2.0, 3.0]>() y = Add(x, c) }", [X]),
        ("(int64[1] n) => (float[2] y) { y = ConstantOfShape(n) }", [np.int64([2])]),
        ("(int64[1] n) => (float[1] y) { y = Cast<to=1>(n) }", [np.int64([2])]),
        ("(float[1,3] x) => (float[1,3] y) { y = EyeLike(x) }", [X[None]]),
        ("() => (float[3] y) { y = RandomNormal<shape=[3]>() }", []),
        ("(float[3] x) => (seq(float[3]) y) { s = SequenceEmpty() y = SequenceInsert(s, x) }", [X]),
        ("(seq(float[3]) s) => (float[6] y) { y = ConcatFromSequence<axis=0>(s) }", [[X, X]]),
        ("(optional(float[3]) o) => (float[3] y) { y = OptionalGetElement(o) }", [X]),
        ("(float[3] x) => (float[3] y) { y = f.Shift<by=float[1] {2}>(x) }" + FUNCTION, [X]),
        (
            """(int64 n, float[3] x) => (float[3] y) { y = Loop<body=b (int64 i, bool c, float[3] s)
                => (bool d, float[3] t) { d = Identity(c) k = Constant<value=float {1.5}>()
                u = Mul(s, k) t = Add(u, x) }>(n, "", x) }""",
            [np.array(3), X],
        ),
    ],
)
def test_no_float32_is_left_where_every_schema_allows_the_new_type(text, inputs, variant):
    base = case_of(text, *inputs)
    before = base.model.SerializeToString()
    case = make_variant(base, variant)
    assert_valid_and_passed(case)
    assert not any(word in printer.to_text(case.model) for word in ("float[", "float ", "value_float"))
    assert base.model.SerializeToString() == before


def test_what_a_schema_pins_stays_float32_back_to_its_source():
    text = """(float[1,3] x, float[2] s) => (float[1,6] y) {
        two = Constant<value=float[2] {1, 2}>() scales = Mul(s, two) y = Resize(x, "", scales) }"""
    case = make_variant(case_of(text, X[None], np.float32([1, 1])), "half")
    assert [x.dtype for x in case.data_sets[0].inputs] == [np.float16, np.float32]
    assert_valid_and_passed(case)


def test_statistics_keep_their_stash_type():
    text = "(float[3] x) => (float[3] y, float[1] mean) { y, mean = LayerNormalization(x, x) }"
    case = make_variant(case_of(text, X), "double")
    assert [y.dtype for y in case.data_sets[0].outputs] == [np.float64, np.float32]


def test_expected_values_come_from_the_rounded_inputs():
    x = np.float32([1000.2, 1000.0])
    case = make_variant(case_of("(float[2] x) => (float[2] y) { y = Softmax(x) }", x), "half")
    assert case.data_sets[0].outputs[0].tolist() == [0.5, 0.5]


def test_a_finite_input_stays_finite():
    case = make_variant(
        case_of("(float[2] x) => (float[2] y) { y = Neg(x) }", np.float32([1e9, np.inf])), "half"
    )
    assert case.data_sets[0].inputs[0].tolist() == [65504, np.inf]


def test_a_size_that_rounding_changes_is_no_longer_declared():
    case = case_of("(float[2] x) => (float[2] y) { y = Unique(x) }", np.float32([1, 1.0001]))
    case = make_variant(case, "half")
    assert case.data_sets[0].outputs[0].shape == (1,)
    assert not case.model.graph.output[0].type.tensor_type.shape.dim[0].HasField("dim_value")


@pytest.mark.parametrize(
    ("text", "x", "variant", "reason"),
    [
        ("(float[3] x) => (float[3] y) { y = Sin(x) }", X, "bfloat16", "Sin-7 does not take bfloat16"),
        ("(int32[1] x) => (int32[1] y) { y = Abs(x) }", np.int32([1]), "half", "no float32"),
        ("(seq(float[3]) x) => (int64 y) { y = SequenceLength(x) }", [X], "constant", "no tensor input"),
    ],
)
def test_what_cannot_exist_is_skipped_with_the_reason(text, x, variant, reason):
    with pytest.raises(Skipped, match=reason):
        make_variant(case_of(text, x), variant)


def test_a_case_that_the_oracle_does_not_reproduce_has_no_float_variant():
    case = case_of("(float[3] x) => (float[3] y) { y = Abs(x) }", X)
    with pytest.raises(Skipped, match="does not reproduce"):
        make_variant(replace(case, data_sets=[DataSet([X], [X])]), "half")


@pytest.mark.parametrize(
    ("standing", "in_half"), [("official", "corroborated"), ("corroborated",) * 2, ("self-only",) * 2]
)
def test_standing(standing, in_half):
    case = case_of("(float[3] x) => (float[3] y) { y = Abs(x) }", X, standing=standing)
    assert make_variant(case, "half").standing == in_half
    assert make_variant(case, "constant").standing == standing


def test_elements_that_the_case_leaves_open_stay_open():
    case = case_of("(float[3] x) => (float[3] y) { y = Exp(x) }", X)
    data_set = expect(case.model, [X])
    data_set.allowances[0][1] = np.inf
    (allowance,) = make_variant(replace(case, data_sets=[data_set]), "half").data_sets[0].allowances
    assert np.isinf(allowance).tolist() == [False, True, False]
    assert allowance[0] > dtypes.FLOAT16.eps


def test_constant_turns_tensor_inputs_into_initializers_and_keeps_the_expected_values():
    text = "(seq(float[3]) s, float[3] x) => (seq(float[3]) y) { y = SequenceInsert(s, x) }"
    base = case_of(text, [X], -X)
    case = make_variant(base, "constant")
    assert [info.name for info in case.model.graph.input] == ["s"]
    assert [(t.name, t.data_type) for t in case.model.graph.initializer] == [("x", TensorProto.FLOAT)]
    assert case.data_sets[0].outputs is base.data_sets[0].outputs
    assert_valid_and_passed(case)


@pytest.mark.parametrize("variant", ["half", "bfloat16", "double"])
def test_every_official_case_passes_on_numpy_or_is_skipped_for_its_types(variant):
    suite, made = open_suite(), set()
    for description in suite.index:
        try:
            assert_valid_and_passed(make_variant(suite.load(description.name), variant))
            made.add(description.name)
        except Skipped as reason:
            assert "oracle" not in str(reason), description.name
    assert len(made) > len(suite.index) / 2
    assert {"test_logsoftmax_large_number", "test_logsoftmax_large_number_expanded"} <= made
