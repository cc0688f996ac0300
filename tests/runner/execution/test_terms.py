"""A backend under a profile: what is not run, what counts as a refusal, and how a narrowing is judged."""

from pathlib import Path

import numpy as np
import pytest
from onnx import parser

from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.cases.describe import describe
from opcheck.runner.execution.answer import Answer
from opcheck.runner.execution.terms import claim_of, put, shipped_domains
from opcheck.runner.oracle import expect
from opcheck.support.errors import UsageError

pytestmark = pytest.mark.usefixtures("workdir")

X = np.random.default_rng(0).uniform(0.5, 3, 8)


def profile(lines, run="reference"):
    Path("opcheck.toml").write_text(f'[backends.npu]\nrun = "{run}"\n{lines}')
    return claim_of("npu")


def case_of(body, *inputs, signature="(double[8] x) => (double[8] y)", opset=18, **more):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {signature} {{ {body} }}')
    return Case("test_case", model, [expect(model, inputs or [X])], **more)


def outcome(lines, case, compute=None):
    """`compute` gives the one output, or an `Answer`. Without it, running the case is an error."""

    def ask(asked):
        given = compute(*asked.data_sets[0].inputs)
        return given if isinstance(given, Answer) else Answer([[given]], phase="run")

    return put(case, describe(case), "base", "npu", profile(lines), ask).result


@pytest.mark.parametrize(
    ("lines", "what"),
    [
        ('opsets = "7-17, 19-"', "opset 18"),
        ("opsets = [13]", "opset 18"),
        ('ops = "exp, cast"', "Neg"),
        ('Exclude-Ops = ["NEG"]', "Neg"),
        ('exclude_ops = ["ai.onnx"]', "Cast"),
        ('dtypes = ["double"]', "float32"),
        ('domains = ["ai.onnx.ml"]', "the domain ai.onnx"),
    ],
)
def test_a_graph_is_run_only_if_all_its_operators_and_inner_types_are_claimed(lines, what):
    case = case_of("a = Cast<to=1>(x) b = Neg(a) c = Cast<to=11>(b) y = Exp(c)", kind="graph")
    result = outcome(lines, case)
    assert (result.status, result.message) == ("unclaimed", f"the profile does not claim {what}")
    claimed = 'opsets = "18"\nops = ["Cast", "Neg", "Exp"]\ndtypes = ["float64", "fp32"]'
    assert outcome(claimed, case, lambda _: case.data_sets[0].outputs[0]).status == "pass"


def test_an_operator_inside_a_subgraph_must_be_claimed_too():
    branch = "g () => (double[8] z) { z = Neg(x) }"
    body = f"c = Constant<value = bool {{1}}>() y = If<then_branch = {branch}, else_branch = {branch}>(c)"
    assert outcome('exclude_ops = ["Neg"]', case_of(body)).status == "unclaimed"


@pytest.mark.parametrize(
    ("stopped", "message", "status"),
    [
        ("error", "TractError: Unimplemented(Exp)", "unsupported"),
        ("error", "TractError: index out of range", "error"),
        ("crash", "died: Unimplemented(Exp)", "crash"),
    ],
)
def test_only_an_error_with_the_declared_words_is_a_refusal(stopped, message, status):
    answer = Answer(stopped=stopped, message=message)
    assert (
        outcome("refusals = ['Unimplemented\\(']", case_of("y = Exp(x)"), lambda _: answer).status == status
    )


@pytest.mark.parametrize(
    ("compute", "status", "eased"),
    [
        (np.exp, "pass", False),
        (lambda x: np.exp(x.astype("f")).astype("d"), "pass", True),
        (lambda x: np.exp(x.astype("f")), "pass", True),
        (lambda x: np.exp(x).astype("f"), "pass", True),
        (lambda x: np.exp(x) * (1 + 1e-5), "fail", False),
        (lambda x: np.exp(x.astype("e")).astype("d"), "fail", False),
        (lambda x: np.exp(x).astype("e"), "fail", False),
    ],
)
def test_a_narrowing_is_judged_at_that_precision_and_no_coarser(compute, status, eased):
    result = outcome('computes = { float64 = "float32" }', case_of("y = Exp(x)"), compute)
    assert (result.status, result.eased) == (status, eased)
    assert result.note == ("" if compute is np.exp else "judged with float64 as float32")


@pytest.mark.parametrize(
    "compute", [lambda a, b: a.astype("e") - b.astype("e"), lambda a, b: (a - b).astype("e")]
)
def test_a_narrow_backend_may_round_its_inputs_or_only_its_result(compute):
    inputs = X.astype("f"), (X * 1.01).astype("f")
    case = case_of("y = Sub(a, b)", *inputs, signature="(float[8] a, float[8] b) => (float[8] y)")
    assert outcome('computes = { float32 = "float16" }', case, compute).eased


def test_integers_must_fit_the_narrower_type_and_then_be_exact():
    def square(value, compute=None, body="y = Mul(x, x)"):
        case = case_of(body, np.int64([value]), signature="(int64[1] x) => (int64[1] y)")
        result = outcome('computes = { int64 = "int32" }', case, compute)
        return result.status, result.eased

    assert square(46340, lambda x: x * x) == ("pass", False)
    assert square(46340, lambda x: (x * x).astype("i")) == ("pass", True)
    assert square(46340, lambda x: (x * x + 1).astype("i")) == ("fail", False)
    assert square(46341) == ("unclaimed", False)
    wrapping = "s = Mul(x, x) y = Div(s, x)"
    assert square(46341, lambda x: x.astype("i") ** 2 // x, wrapping) == ("unclaimed", False)


def test_constant_shapes_are_stored_and_such_a_pass_is_not_one_of_the_spec():
    signature = "(double[8] x, int64[2] shape) => (double[2, 4] y)"
    case = case_of("y = Reshape(x, shape)", X, np.int64([2, 4]), signature=signature)
    assert outcome("constant_shapes = true", case, lambda x: x.reshape(2, 4)).eased
    assert not outcome("constant_shapes = true", case_of("y = Neg(x)"), np.negative).eased


def test_a_case_that_is_blunt_at_the_narrower_precision_is_no_pass():
    case = case_of("y = Sin(x)", (X * 1e4).astype("f"), signature="(float[8] x) => (float[8] y)")
    loose = Case("c", case.model, [DataSet(case.data_sets[0].inputs, case.data_sets[0].outputs)])
    assert outcome('computes = { float32 = "float16" }', loose, np.zeros_like).status != "pass"


@pytest.mark.parametrize(
    ("compute", "status"),
    [
        (lambda x: x, "pass"),
        (lambda x: x.astype("e").astype("f"), "unclaimed"),
        (lambda x: x * np.float32(1.2), "fail"),
        (lambda x: x[::-1], "fail"),
        (np.zeros_like, "fail"),
        (lambda x: x * np.float32("nan"), "fail"),
    ],
)
def test_plainly_wrong_values_fail_where_the_operator_lacks_the_narrower_type(compute, status):
    signature = "(float[8] x) => (float[8] y)"
    model = parser.parse_model(
        f'<ir_version: 8, opset_import: ["ai.onnx.ml": 1]> g {signature} '
        "{ y = ai.onnx.ml.Scaler<scale = [1.0], offset = [0.0]>(x) }"
    )
    case = Case("test_case", model, [expect(model, [X.astype("f")])])
    assert outcome('computes = { float32 = "float16" }', case, compute).status == status


def test_constants_that_a_narrow_backend_rounds_may_explain_a_far_answer():
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["ai.onnx.ml": 2]> g (float[1] x) => (int64[1] y) '
        "{ y = ai.onnx.ml.LabelEncoder<keys_floats = [1.0001], values_int64s = [7]>(x) }"
    )
    case = Case("test_case", model, [expect(model, [np.float32([1])])])
    lines = 'computes = { float32 = "float16" }'
    assert [outcome(lines, case, lambda _, y=y: np.int64([y])).status for y in (7, 3)] == [
        "unclaimed",
        "fail",
    ]


@pytest.mark.parametrize(("limit", "status"), [(3.0001, "unclaimed"), (3.5, "fail")])
def test_a_wrong_shape_fails_unless_the_narrower_type_gives_another(limit, status):
    signature = "(float a, float b, float c) => (float[] y)"
    case = case_of("y = Range(a, b, c)", *(np.array(x, "f") for x in (0, limit, 1)), signature=signature)
    assert (
        outcome('computes = { float32 = "float16" }', case, lambda *_: np.float32([0, 1, 2])).status == status
    )


def half(x):
    return x.astype("e").astype("f")


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_narrow_backend_may_keep_an_operand_in_full(is_stored):
    x, w = X.astype("f"), (X + 0.01).astype("f")
    if is_stored:
        body = f"w = Constant<value_floats = {w.tolist()}>() y = Sub(x, w)"
        case = case_of(body, x, signature="(float[8] x) => (float[8] y)")
    else:
        case = case_of("y = Sub(x, w)", x, w, signature="(float[8] x, float[8] w) => (float[8] y)")
    honest = [half(x) - half(w), x - w, half(x) - w, *[x - half(w)] * is_stored]
    statuses = [
        outcome('computes = { float32 = "float16" }', case, lambda *_, y=y: half(y)).status
        for y in (*honest, (x - w) * np.float32(1.02))
    ]
    assert statuses == ["pass"] * len(honest) + ["fail"]


@pytest.mark.parametrize(("answer", "status"), [([1, 2], "pass"), ([1, 1, 2], "unclaimed"), ([1, 3], "fail")])
def test_a_backend_that_rounds_only_its_result_keeps_the_shape_of_full_precision(answer, status):
    case = case_of("y = Unique(x)", np.float32([1, 1.0001, 2]), signature="(float[3] x) => (float[n] y)")
    assert outcome('computes = { float32 = "float16" }', case, lambda _: np.float32(answer)).status == status


def test_draws_of_another_stream_are_not_plainly_wrong():
    x = np.tile(X, 500).astype("f")
    case = case_of("y = Dropout<ratio = 0.5>(x)", x, signature="(float[4000] x) => (float[4000] y)", opset=6)
    kept = np.random.default_rng(1).random(x.size) < 0.5
    assert outcome('computes = { float32 = "bfloat16" }', case, lambda _: half(2 * x * kept)).status != "fail"


def test_a_graph_may_be_regrouped_in_the_narrower_type_too():
    x, shift = half(X + 100), half(X[::-1] + 97)
    signature = "(float[8] x, float[8] m, float s) => (float[8] y)"
    case = case_of(
        "d = Sub(x, m) y = Mul(d, s)", x, shift, half(np.array(1.3)), signature=signature, kind="graph"
    )
    folded = outcome('computes = { float32 = "float16" }', case, lambda x, m, s: half(x * s) - half(m * s))
    assert folded.status != "fail"


def test_a_backend_claims_the_shipped_domains_of_what_it_runs_unless_it_says_otherwise():
    assert shipped_domains("numpy") == {"com.microsoft", "opcheck.ngraph"}
    assert (shipped_domains("openvino"), shipped_domains("py:a.py")) == ({"opcheck.ngraph"}, set())
    for lines, domains in [("", {"com.microsoft"}), ("domains = []", set())]:
        profile(lines, "onnxruntime")
        assert shipped_domains("npu") == domains
    profile('ops = ["Add", "opcheck.ngraph.Atan2"]')
    assert shipped_domains("npu") == {"opcheck.ngraph"}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("dtype = []", "unknown key 'dtype'. Did you mean dtypes"),
        ('dtypes = ["flaot32"]', "Did you mean float32"),
        ("ops = []", "ops names nothing"),
        ('exclude_ops = ["Lop"]', "Did you mean Loop"),
        ('opsets = "21-7"', "runs backwards"),
        ("opsets = 7.21", "must be a number or a range"),
        ('domains = ["com.microsft"]', "Did you mean com.microsoft"),
        ('computes = { int32 = "int64" }', "narrower"),
        ('computes = { int64 = "float32" }', "narrower"),
        ('refusals = ["Unimplemented("]', "no regular expression"),
        ('refusals = ["a|"]', "fits every message"),
        ('constant_shapes = "yes"', "true or false"),
        ("options = 3", "must be a table"),
    ],
)
def test_a_mistake_in_a_profile_is_named(lines, message):
    with pytest.raises(UsageError, match=rf"opcheck.toml, \[backends.npu\].*{message}"):
        profile(lines)
