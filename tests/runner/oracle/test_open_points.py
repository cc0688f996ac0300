import numpy as np
import pytest
from onnx import helper

from opcheck.runner.oracle import expect
from tests.runner.oracle.test_oracle import graph_model, node_model, one

NAN = np.nan
X = np.float32([NAN, -1, 2])
ROWS = np.float32([[NAN, -1, 2], [3, 1, 2]])


def undecided(op, *inputs, **attributes):
    y, allowance = one(op, *inputs, **attributes)
    return np.isinf(np.zeros(y.shape) if allowance is None else allowance).ravel().tolist()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("op", "others"),
    [("Relu", []), ("HardSigmoid", []), ("Sign", []), ("Max", [0]), ("Min", [0, 1]), ("Clip", [0, 1])],
)
def test_nan_through_a_maximum_is_not_scored_and_its_neighbours_are(op, others, dtype):
    assert undecided(op, X.astype(dtype), *map(dtype, others)) == [True, False, False]


def test_nan_through_celu_is_not_scored():
    assert undecided("Celu", X) == [True, False, False]


@pytest.mark.parametrize(
    "op", ["LeakyRelu", "Elu", "Selu", "HardSwish", "ThresholdedRelu", "Shrink", "Softmax", "ReduceL2"]
)
def test_nan_stays_scored_where_the_formula_has_one_answer(op):
    assert not any(undecided(op, X))


@pytest.mark.parametrize(("op", "count"), [("Max", 1), ("Min", 2), ("Clip", 1)])
def test_nan_is_open_even_where_it_meets_no_number(op, count):
    assert undecided(op, *[X] * count) == [True, False, False]


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
def test_only_the_reduction_that_holds_nan_is_open(op):
    assert undecided(op, ROWS, np.int64([1])) == [True, False]


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin", "Hardmax", "TopK"])
def test_the_place_of_nan_in_an_order_is_open(op):
    model = node_model(op, *((2, 2) if op == "TopK" else (1, 1)), axis=1)
    for allowance in expect(model, [ROWS, np.int64([2])][: len(model.graph.input)]).allowances:
        assert (allowance[0] >= 1).all()
        assert not allowance[1].any()


def test_only_the_window_that_holds_nan_is_open():
    assert undecided("MaxPool", X[None, None], kernel_shape=[2]) == [True, False]
    assert undecided("GlobalMaxPool", ROWS[None]) == [True, False]


def test_a_scatter_is_open_only_where_nan_meets_an_update():
    inputs = np.float32([NAN, NAN, 1, 1]), np.int64([0, 2, 3]), np.float32([1, NAN, 5])
    assert undecided("ScatterElements", *inputs, reduction="max") == [True, False, True, False]
    assert not any(undecided("ScatterElements", *inputs, reduction="add"))


@pytest.mark.parametrize(
    ("attributes", "is_open"), [({}, False), ({"clip": 1.0}, True), ({"activations": ["Relu"]}, True)]
)
def test_nan_in_a_recurrence_is_open_only_through_a_maximum(attributes, is_open):
    x, w = np.float32([[[NAN], [1]]]), np.ones((1, 1, 1), np.float32)
    assert undecided("RNN", x, w, w, hidden_size=1, **attributes) == [is_open, False]


def test_what_is_open_stays_open_further_down_a_graph():
    model = graph_model("""(float[3] x) => (float[3] y, bool[3] z) {
        r = Relu(x) e = Exp(r) y = Add(e, r) z = IsNaN(r) }""")
    for allowance in expect(model, [X]).allowances:
        assert np.isinf(allowance).tolist() == [True, False, False]


@pytest.mark.parametrize("op", ["Sqrt", "Relu"])
def test_a_zero_of_either_sign_leaves_its_reciprocal_open_and_not_its_floor(op):
    model = graph_model(f"""(float[2] x) => (float[2] y, float[2] z) {{
        r = {op}(x) y = Reciprocal(r) z = Floor(r) }}""")
    reciprocal, floor = expect(model, [np.float32([-0.0, 0.0])]).allowances
    assert np.isinf(reciprocal).tolist() == [True, False]
    assert floor is None or not floor.any()


def test_the_root_of_a_negative_number_is_scored_and_that_of_negative_infinity_is_not():
    assert undecided("Sqrt", np.float32([-np.inf, -1, np.inf])) == [True, False, False]


def test_a_power_may_be_a_root_only_if_its_one_exponent_is_a_half():
    x = np.float32([-np.inf, -1, np.inf])
    assert undecided("Pow", x, np.float32([0.5])) == [True, False, False]
    assert not any(undecided("Pow", x, np.float32([0.5, 0.5, 2])) + undecided("Pow", x, np.float32([1.5])))


def selu(x, alpha=1.6732632423543772, gamma=1.0507009873554805):
    return gamma * np.where(x < 0, alpha * np.expm1(x), x)


@pytest.mark.parametrize(
    ("op", "alpha", "formula"),
    [
        ("HardSigmoid", 0.2, lambda x, alpha: np.clip(alpha * x + 0.5, 0, 1)),
        ("LeakyRelu", 0.01, lambda x, alpha: np.where(x < 0, alpha * x, x)),
        ("Selu", 1.6732632423543772, selu),
        ("LRN", 1e-4, lambda x, alpha: x / (1 + alpha * x * x) ** 0.75),
    ],
)
def test_a_default_may_be_read_as_written_or_as_float32(op, alpha, formula):
    x, size = np.linspace(-3, 3, 200).reshape(1, 1, -1, 1), {"size": 1} if op == "LRN" else {}
    y, allowance = one(op, x, **size)
    for reading in alpha, float(np.float32(alpha)):
        assert (np.abs(formula(x, reading) - y) <= allowance).all()
    assert not (np.abs(formula(x.astype(np.float32), alpha) - y) <= allowance).all()


def test_an_attribute_that_the_node_gives_is_a_float32():
    y, allowance = one("LeakyRelu", np.float64([-1]), alpha=0.01)
    assert abs(y + 0.01) > allowance


def test_a_default_epsilon_may_be_read_as_written():
    x, ones, zeros = np.ones((1, 1, 1)), np.ones(1), np.zeros(1)
    y, allowance = one("BatchNormalization", x, ones, zeros, zeros, zeros)
    assert abs(y - 1e-5**-0.5) <= allowance < 2e-8 * y


def test_the_default_of_a_recurrent_activation_may_be_read_as_written():
    w = np.ones((1, 1, 1))
    y, allowance = one("RNN", w, w, w, hidden_size=1, activations=["HardSigmoid"])
    assert abs(y - 0.7) <= allowance < 1e-8


def test_the_recurrent_thresholded_relu_gives_zero_for_nan_as_its_formula_does():
    w = np.ones((1, 1, 1), np.float32)
    assert one("RNN", w * NAN, w, w, hidden_size=1, activations=["ThresholdedRelu"])[0].item() == 0


def test_an_activation_inside_an_operator_may_use_a_fast_sigmoid():
    x, w = np.full((1, 1, 1), -6.25, np.float32), np.ones((1, 1, 1), np.float32)
    node = helper.make_node("CausalConvWithState", ["x", "w"], ["y", "state"], activation="silu")
    values = [helper.make_empty_tensor_value_info(name) for name in ("x", "w", "y")]
    data = expect(helper.make_model(helper.make_graph([node], "g", values[:2], values[2:])), [x, w])
    by_tanh = x * (np.float32(0.5) + np.tanh(x / 2) / 2 + np.finfo(np.float32).eps / 2)
    assert abs(by_tanh - data.outputs[0]) <= data.allowances[0] < 1e-5
