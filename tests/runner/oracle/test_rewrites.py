import numpy as np
import pytest
from onnx import parser

from opcheck.runner.judge.compare import compare
from opcheck.runner.oracle import expect

F32 = np.float32
X = np.random.default_rng(0).uniform(-1, 1, 64).astype(F32)


def passes(signature, body, inputs, answer, rewrites=True):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {signature} {{ {body} }}')
    data_set = expect(model, inputs, rewrites=rewrites)
    return compare("y", answer, data_set.outputs[0], data_set.allowances[0]).passed


@pytest.mark.parametrize(
    ("body", "rewritten"),
    [
        ("s = Add(x, a) y = Add(s, b)", lambda x, a, b: x + (a + b)),
        ("s = Add(x, a) y = Mul(s, b)", lambda x, a, b: x * b + a * b),
    ],
)
def test_sums_may_be_regrouped_and_products_distributed_in_a_graph_alone(body, rewritten):
    inputs = [X - 100, np.array(100, F32), np.array(0.3, F32)]
    signature = "(float[64] x, float a, float b) => (float[64] y)"
    assert passes(signature, body, inputs, rewritten(*inputs))
    assert not passes(signature, body, inputs, rewritten(*inputs), rewrites=False)
    assert not passes(signature, body, inputs, rewritten(*inputs) * F32(1.001))


def test_a_batch_norm_may_be_folded_into_the_weights():
    random = np.random.default_rng(1)
    x, w = random.uniform(-1, 1, (2, 8, 8)).astype(F32)
    bias, mean = np.full((2, 8), 50, F32)
    scale, shift, variance = random.uniform(0.5, 2, (3, 8)).astype(F32)
    factor = scale / np.sqrt(variance + F32(1e-5))
    signature = "(float[8,8] x, float[8,8] w, float[8] b, float[8] s, float[8] t, float[8] m, float[8] v)"
    body = "p = Gemm(x, w, b) y = BatchNormalization(p, s, t, m, v)"
    folded = x @ (w * factor) + ((bias - mean) * factor + shift)
    inputs = [x, w, bias, scale, shift, mean, variance]
    assert passes(f"{signature} => (float[8,8] y)", body, inputs, folded)
    assert not passes(f"{signature} => (float[8,8] y)", body, inputs, folded + F32(1e-3))


def test_a_cast_to_float16_may_go_unrounded_into_arithmetic_but_not_straight_back():
    signature, x = "(float[64] x) => (float[64] y)", X + 20
    assert passes(signature, "h = Cast<to=10>(x) s = Sin(h) y = Cast<to=1>(s)", [x], np.sin(x))
    there_and_back = "h = Cast<to=10>(x) y = Cast<to=1>(h)"
    assert passes(signature, there_and_back, [x], x.astype(np.float16).astype(F32))
    assert not passes(signature, there_and_back, [x], x)


@pytest.mark.parametrize(("op", "steps"), [("Sigmoid", 1), ("Transpose", 0)])
def test_a_quantised_group_may_be_one_step_off_only_if_it_computes(op, steps):
    signature = "(uint8[64] x, float s) => (uint8[64] y)"
    body = f"d = DequantizeLinear(x, s) r = {op}(d) y = QuantizeLinear(r, s)"
    inputs = [np.arange(64, dtype=np.uint8), np.array(1 / 64, F32)]
    right = np.rint(64 / (1 + np.exp(-inputs[0].astype(float) / 64))).astype(np.uint8) if steps else inputs[0]
    assert passes(signature, body, inputs, right + np.uint8(steps))
    assert not passes(signature, body, inputs, right + np.uint8(steps + 1))


def test_integer_overflow_is_left_open_and_nothing_else():
    signature, x = "(int8[2] x) => (int8[2] y)", np.array([100, 3], np.int8)
    assert passes(signature, "y = Add(x, x)", [x], np.array([127, 6], np.int8))
    assert not passes(signature, "y = Add(x, x)", [x], np.array([127, 7], np.int8))


def test_a_zero_point_may_be_scaled_apart_from_the_values():
    signature, body = "(uint8[2] x, float s, uint8 z) => (float[2] y)", "y = DequantizeLinear(x, s, z)"
    inputs = [np.array([128, 129], np.uint8), np.array(0.01, F32), np.array(128, np.uint8)]
    assert passes(signature, body, inputs, np.array([1.2e-7, 0.01], F32))
    assert not passes(signature, body, inputs, np.array([1e-5, 0.01], F32))


def test_an_error_that_is_added_to_itself_counts_in_full():
    body = "a0 = Tanh(x) " + " ".join(f"a{k + 1} = Add(a{k}, a{k})" for k in range(12)) + " y = Identity(a12)"
    signature, tanh = "(float[64] x) => (float[64] y)", np.tanh(X.astype(float))
    allowed = 4 * np.finfo(F32).eps  # to Tanh alone
    assert passes(signature, body, [X], (4096 * tanh * (1 + 0.9 * allowed)).astype(F32))
    assert not passes(signature, body, [X], (4096 * tanh * (1 + 20 * allowed)).astype(F32))


@pytest.mark.parametrize(
    ("last", "finish"),
    [
        ("y = Identity(d)", lambda d: d),
        ("y = Add(d, d)", lambda d: d + d),
        ("y = Mul(d, d)", lambda d: d * d),
        ("w = Constant<value_floats=[1.0, -1.0]>() y = MatMul(d, w)", lambda d: d[0] - d[1]),
    ],
)
def test_quantised_values_in_doubt_may_all_be_a_step_off_and_then_round(last, finish):
    body = f"t = Sin(x) q = QuantizeLinear(t, s) d = DequantizeLinear(q, s) {last}"
    for scale in np.linspace(0.011, 0.019, 9).astype(F32):
        inputs = [np.arcsin(scale * np.array([40.5, 7.5])).astype(F32), np.array(scale)]

        def passes_with(*steps, inputs=inputs, scale=scale):
            answer = np.asarray(finish(np.array(steps, F32) * scale))
            return passes("(float[2] x, float s) => (float[] y)", body, inputs, answer)

        assert all(passes_with(a, b) for a in (40, 41) for b in (7, 8))
        assert not passes_with(45, 7)


def test_a_quantise_pair_may_count_from_the_end_of_its_grid():
    signature = "(float[256] x, float s) => (float[256] y)"
    body = "q = QuantizeLinear<output_dtype=3>(x, s) y = DequantizeLinear(q, s)"
    steps, scale = np.arange(256, dtype=F32), np.array(0.0134, F32)
    inputs, low, high = [(steps - 128) * scale, scale], scale * F32(-128), scale * F32(127)
    assert passes(signature, body, inputs, steps * ((high - low) / F32(255)) + low)
    assert not passes(signature, body, inputs, (steps - F32(127.999)) * scale)


@pytest.mark.parametrize(
    ("last", "operator"),
    [
        ("Log(s)", lambda x: x + np.log(1 + np.exp(-x))),
        ("Reciprocal(s)", lambda x: (1 - np.tanh(x / 2)) / 2),
    ],
)
def test_a_written_out_softplus_or_sigmoid_may_become_that_operator(last, operator):
    signature, x = "(float[64] x, float one) => (float[64] y)", X * 12
    body, inputs = f"e = Exp(x) s = Add(e, one) y = {last}", [x, np.array(1, F32)]
    assert passes(signature, body, inputs, operator(x))
    assert not passes(signature, body, inputs, operator(x), rewrites=False)
    assert not passes(signature, body, inputs, operator(x) + F32(1e-5))
