import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

from opcheck import backend
from opcheck.runner.oracle import expect
from opcheck.runner.oracle.bounded import distance
from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


def logistic(x):
    return math.exp(min(x, 0)) / (1 + math.exp(-abs(x)))


def softplus(x):
    return max(x, 0) + math.log1p(math.exp(-abs(x)))


@pytest.mark.parametrize(
    ("op", "options", "formula"),
    [
        ("Sigmoid", {}, logistic),
        ("Softplus", {}, softplus),
        ("Mish", {}, lambda x: x * math.tanh(softplus(x))),
        ("Swish", {"alpha": 0.5}, lambda x: x * logistic(x / 2)),
        ("Elu", {"alpha": 2.0}, lambda x: x if x > 0 else 2 * math.expm1(x)),
        ("Selu", {"alpha": 2.0, "gamma": 0.5}, lambda x: x / 2 if x > 0 else math.expm1(x)),
        ("Celu", {"alpha": 2.0}, lambda x: x if x > 0 else 2 * math.expm1(x / 2)),
        ("HardSwish", {}, lambda x: x * min(max(x / 6 + 0.5, 0), 1)),
        ("Softsign", {}, lambda x: x / (1 + abs(x))),
    ],
)
def test_tiny_and_huge_inputs_keep_their_relative_accuracy(op, options, formula):
    x = np.float32([-3e38, -1000, -60, -2.9999, -1e-10, 0, 1e-10, 1, 60, 1000, 3e38])
    assert_allclose(run_op(op, x, **options), np.float32([formula(value) for value in x.tolist()]), rtol=1e-6)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_does_not_overflow(approximate):
    x = np.float32([-3e38, 3e38])
    assert_array_equal(run_op("Gelu", x, approximate=approximate), [0, x[1]])


@pytest.mark.parametrize("alpha", [-2.0, 0.0, 0.25, 1.0, 4.0])
def test_leaky_relu_scales_negatives_for_any_alpha(alpha):
    x = np.float32([-8, 0, 8, np.inf, np.nan])
    assert_array_equal(run_op("LeakyRelu", x, alpha=alpha), [-8 * alpha, 0, 8, np.inf, np.nan])


def test_a_vector_slope_follows_the_channels_only_before_version_7():
    x, slope = -np.ones((1, 2, 2), np.float32), np.float32([2, 3])
    assert run_op("PRelu", x, slope, opset=6).tolist() == [[[-2, -2], [-3, -3]]]
    assert run_op("PRelu", x, slope, opset=7).tolist() == [[[-2, -3], [-2, -3]]]


@pytest.mark.parametrize("bias", [0.0, 2.0, 1.5, -0.5])
@pytest.mark.parametrize("lambd", [0.0, 2.0, 2.5, -1.5, 1000.0])
def test_shrink_of_integers_truncates_the_real_result(lambd, bias):
    x = np.arange(-6, 7, dtype=np.int8)
    expected = [int(v + bias if v < -lambd else v - bias if v > lambd else 0) for v in x.tolist()]
    assert run_op("Shrink", x, lambd=lambd, bias=bias).tolist() == expected


def test_shrink_is_exact_for_large_integers():
    assert run_op("Shrink", np.uint64([2**64 - 1, 0]), bias=1.0).tolist() == [2**64 - 2, 0]


def test_shrink_refuses_to_add_infinity_to_integers():
    with pytest.raises(InvalidModelError, match="must be finite"):
        run_op("Shrink", np.int32([1]), bias=math.inf)


@pytest.mark.parametrize("op", ["GeGLU", "SwiGLU", "PRelu"])
def test_the_first_input_never_broadcasts(op):
    with pytest.raises(InvalidModelError, match="shape"):
        run_op(op, np.ones(1, np.float32), np.ones(3, np.float32))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_vectorised_functions_stay_within_the_oracles_allowances(dtype):
    names = ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Exp"]
    names += ["Erf", "Gelu", "Sigmoid", "Tanh", "Softplus", "Mish", "Elu"]
    bits = np.dtype(dtype).itemsize * 8
    every_binade = np.linspace(0, 2**bits - 1, 30011).astype(f"uint{bits}").view(dtype)
    x = np.concatenate([every_binade, np.linspace(-12, 12, 20001), [np.inf, -np.inf]], dtype=dtype)
    nodes = [helper.make_node(name, ["x"], [name]) for name in names]
    declared = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    graph = helper.make_graph(nodes, "g", [declared], list(map(helper.make_empty_tensor_value_info, names)))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)])
    expected = expect(model, [x])
    for name, got, wanted, allowed in zip(
        names, backend.prepare(model, target="c").run([x]), expected.outputs, expected.allowances, strict=True
    ):
        with np.errstate(invalid="ignore"):
            assert (distance(got, wanted) <= allowed).all(), name
