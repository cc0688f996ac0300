import numpy as np
import pytest
from onnx import parser

from opcheck.engine.session import Session
from opcheck.engine.targets.numpy import NumpyTarget
from opcheck.runner.backends import open_backend
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.execution.observation import run_case
from opcheck.runner.judge.randomness import judge_random
from opcheck.spec import dtypes
from opcheck.support.kit import BackendOptions

N = 20_000
rng = np.random.default_rng(0)
X = rng.uniform(1, 2, N).astype(np.float32)
KEEP = rng.random(N) > 0.25
CHANCES = rng.random(N).astype(np.float32)
LOGITS = np.array([[0, 1, -np.inf, 2]], np.float32)


def case_of(text, *inputs, opset=22):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')
    inputs = [np.asarray(x) for x in inputs]
    return Case("case", model, [DataSet(inputs, Session(model, NumpyTarget()).run(inputs))])


def fault(case, *outputs):
    return judge_random(case, case.data_sets[0], list(outputs)).message


def uniform(size=N, dtype="float"):
    code = dtypes.BY_NAME[dtype].code
    return case_of(
        f"() => ({dtype}[n] y) {{ y = RandomUniform<shape=[{size}], low=2.0, high=5.0, dtype={code}>() }}"
    )


def normal():
    return case_of(f"(float[{N}] x) => (float[{N}] y) {{ y = RandomNormalLike<mean=3.0, scale=2.0>(x) }}", X)


def bernoulli(chances=CHANCES):
    return case_of("(float[n] p) => (float[n] y) { y = Bernoulli(p) }", chances)


def multinomial():
    return case_of(f"(float[1,4] x) => (int32[1,{N}] y) {{ y = Multinomial<sample_size={N}>(x) }}", LOGITS)


def dropout(outputs="y, mask", training=True):
    declared = "float[n] y" + ", bool[n] mask" * ("mask" in outputs)
    text = f"(float[n] x, float r, bool t) => ({declared}) {{ {outputs} = Dropout(x, r, t) }}"
    return case_of(text, X, np.float32(0.25), training)


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
@pytest.mark.parametrize("make", [uniform, normal, multinomial, dropout, lambda: dropout("y")])
def test_any_honest_stream_passes_and_the_row_says_how_it_was_judged(make, backend):
    case = make()
    case.model.opset_import[0].version = 21
    result = run_case(case, open_backend(backend, BackendOptions()), backend).result
    assert result.status == "pass", result.message
    assert result.note.startswith("random")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rounding_to_a_coarse_type_is_no_fault(dtype):
    draws = rng.uniform(2, 5, 10**6).astype(dtypes.BY_NAME[dtype].numpy)
    assert not fault(uniform(10**6, dtype), draws)


def test_dtype_and_shape_are_strict():
    assert "dtype" in fault(uniform(), rng.uniform(2, 5, N))
    assert "shape" in fault(uniform(), np.full(3, 3, np.float32))


@pytest.mark.parametrize("stray", [1.9, 5.1, np.nan])
def test_one_value_outside_the_support_fails_however_small_the_sample(stray):
    assert "[2, 5]" in fault(uniform(2), np.float32([3, stray]))


def test_a_small_sample_is_not_held_to_a_distribution():
    assert not fault(uniform(5), np.full(5, 2.01, np.float32))


@pytest.mark.parametrize(
    ("make", "draws"),
    [
        (uniform, rng.uniform(2, 4.8, N)),
        (uniform, rng.triangular(2, 3.5, 5, N)),
        (normal, rng.normal(3.3, 2, N)),
        (normal, rng.normal(3, 2**0.5, N)),
        (normal, rng.uniform(3 - 12**0.5, 3 + 12**0.5, N)),
        (bernoulli, rng.random(N) > CHANCES),
        (bernoulli, rng.random(N) > 0.5),
        (bernoulli, CHANCES > 0.5),
        (bernoulli, CHANCES),
    ],
)
def test_a_wrong_distribution_fails(make, draws):
    assert fault(make(), draws.astype(np.float32))


def test_bernoulli_follows_each_probability():
    assert not fault(bernoulli(), (rng.random(N) < CHANCES).astype(np.float32))
    assert fault(bernoulli(np.float32([0, 0.5, 1])), np.float32([0, 1, 0]))


@pytest.mark.parametrize(
    ("chances", "message"),
    [([1 / 3, 1 / 3, 0, 1 / 3], "probability"), ([0.09, 0.24, 0.001, 0.669], "can occur")],
)
def test_multinomial_follows_the_softmax_of_its_input(chances, message):
    assert message in fault(multinomial(), rng.choice(4, (1, N), p=chances).astype(np.int32))


def test_dropout_relates_input_mask_and_output():
    case, scaled = dropout(), X / np.float32(0.75)
    assert not fault(case, scaled * KEEP, KEEP)
    assert "keeps" in fault(case, X * KEEP, KEEP)
    assert "drops" in fault(case, scaled, KEEP)
    assert "ratio is 0.25" in fault(case, scaled * ~KEEP, ~KEEP)
    assert fault(dropout("y"), X)
    assert "ratio is 0.25" in fault(dropout("y"), scaled)


def test_dropout_in_inference_is_not_random():
    case = dropout(training=False)
    assert judge_random(case, case.data_sets[0], case.data_sets[0].outputs) is None


def test_outputs_that_no_draw_reaches_are_judged_by_value():
    case = case_of(
        "(float[2] x) => (float[2] y, float[2] z) { r = RandomNormalLike(x) y = Abs(r) z = Neg(x) }", X[:2]
    )
    assert not fault(case, np.float32([7, 8]), -X[:2])
    assert "output z" in fault(case, np.float32([7, 8]), X[:2])


def test_a_draw_inside_a_subgraph_is_seen():
    branch = "b () => (float[2] r) { r = RandomUniform<shape=[2]>() }"
    case = case_of(
        f"(bool c) => (float[2] y) {{ y = If<then_branch={branch}, else_branch={branch}>(c) }}", True
    )
    assert not fault(case, np.float32([0.1, 0.2]))


def table(op):
    return case_of(f"() => (float[40,100] y) {{ y = {op}<shape=[40,100]>() }}")


@pytest.mark.parametrize("op", ["RandomNormal", "RandomUniform"])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda y: np.sort(y, axis=None).reshape(y.shape),
        lambda y: np.sort(y, axis=0),
        lambda y: np.sort(y, axis=1)[:, ::-1],
        lambda y: np.sort(y.reshape(-1, 4)).reshape(y.shape)[:, np.arange(100) // 2 * 2],
        lambda y: np.tile(y[:20], (2, 1)),
    ],
)
def test_sorted_or_repeated_draws_fail(op, arrange):
    case = table(op)
    assert fault(case, arrange(case.data_sets[0].outputs[0]))


@pytest.mark.parametrize("make", [lambda: bernoulli(np.full(N, 0.3, np.float32)), multinomial])
def test_sorted_discrete_draws_fail(make):
    case = make()
    assert "not independent" in fault(case, np.sort(case.data_sets[0].outputs[0]))


def test_dropout_of_one_block_fails():
    keep = np.sort(KEEP)
    assert "not independent" in fault(dropout(), X / np.float32(0.75) * keep, keep)
    assert "not independent" in fault(dropout("y"), X / np.float32(0.75) * keep)


def test_a_deviation_that_is_a_fifth_too_large_fails():
    assert fault(table("RandomNormal"), np.float32(rng.normal(0, 1.2, (40, 100))))


def test_rows_of_one_draw_each_are_tested_together():
    logits = rng.uniform(-1.5, 1.5, (4000, 5)).astype(np.float32)
    case = case_of("(float[4000,5] x) => (int32[4000,1] y) { y = Multinomial(x) }", logits)
    (y,) = case.data_sets[0].outputs
    assert not fault(case, y)
    assert fault(case, y * 0) and fault(case, y[::-1]) and fault(case, np.int32(logits.argmax(1))[:, None])


def test_many_honest_samples_raise_no_alarm():
    cases = table("RandomNormal"), table("RandomUniform")
    for _ in range(50):
        assert not fault(cases[0], np.float32(rng.normal(size=(40, 100))))
        assert not fault(cases[1], rng.random((40, 100), np.float32))


def test_elements_that_dropout_scales_out_of_range_do_not_bias_its_tests():
    x = np.where(np.arange(N) < N // 2, np.float32(3e38), X)
    case = case_of(
        "(float[n] x, float r, bool t) => (float[n] y) { y = Dropout(x, r, t) }", x, np.float32(0.25), True
    )
    with np.errstate(over="ignore"):
        assert not fault(case, np.where(KEEP, x / np.float32(0.75), np.float32(0)))
