import numpy as np
import pytest
from onnx import helper, parser

from opcheck.runner.oracle import UndecidedError, expect
from opcheck.spec import dtypes
from opcheck.spec.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from tests.runner.oracle.support import HALVES, Shortcut, Stepwise, verdict

# Operator, input shapes, and attributes. The last of those changes the result, by little where it can.
KERNELS = [
    ("Add", [(50,), (50,)], {}),
    ("Exp", [(50,)], {}),
    ("Sigmoid", [(50,)], {}),
    ("Erf", [(50,)], {}),
    ("Softplus", [(50,)], {}),
    ("Gelu", [(50,)], {}),
    ("HardSwish", [(50,)], {}),
    ("LeakyRelu", [(50,)], {"alpha": 0.011}),
    ("Elu", [(50,)], {"alpha": 1.2}),
    ("Softmax", [(6, 7)], {"axis": 0}),
    ("LogSoftmax", [(6, 7)], {"axis": 0}),
    ("ReduceMean", [(9, 11)], {}),
    ("MatMul", [(5, 200), (200, 4)], {}),
    ("Gemm", [(5, 9), (9, 4), (4,)], {"beta": 0.5}),
    ("Conv", [(1, 3, 6, 6), (2, 3, 3, 3)], {"auto_pad": "SAME_UPPER"}),
    ("AveragePool", [(1, 2, 5, 5)], {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
    ("InstanceNormalization", [(2, 3, 16), (3,), (3,)], {"epsilon": 0.5}),
    ("GridSample", [(1, 2, 4, 4), (1, 5, 5, 2)], {"align_corners": 1}),
    ("Det", [(6, 3, 3)], {}),
    ("DFT", [(2, 12, 1)], {"inverse": 1}),
    ("GRU", [(5, 2, 3), (1, 12, 3), (1, 12, 4), (1, 24)], {"hidden_size": 4, "linear_before_reset": 1}),
    ("LSTM", [(5, 2, 3), (1, 16, 3), (1, 16, 4), (1, 32)], {"hidden_size": 4, "clip": 0.5}),
]
each_kernel = pytest.mark.parametrize(("op", "shapes", "attributes"), KERNELS, ids=[k[0] for k in KERNELS])


def node_model(op, count, outputs=1, **attributes):
    inputs, results = [f"x{i}" for i in range(count)], [f"y{i}" for i in range(outputs)]
    infos = ([helper.make_empty_tensor_value_info(name) for name in names] for names in (inputs, results))
    graph = helper.make_graph([helper.make_node(op, inputs, results, **attributes)], "g", *infos)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])


def graph_model(text):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": 23]> g {text}')


def draw(shapes, dtype, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(0, 0.7 if len(shape) > 1 else 2, shape).astype(dtype.numpy) for shape in shapes]


def one(op, *inputs, **attributes):
    data_set = expect(node_model(op, len(inputs), **attributes), inputs)
    return data_set.outputs[0], data_set.allowances[0]


@each_kernel
@pytest.mark.parametrize("dtype", [*HALVES, FLOAT32, FLOAT64], ids=str)
def test_an_honest_kernel_passes_whether_it_rounds_once_or_at_every_step(op, shapes, attributes, dtype):
    model = node_model(op, len(shapes), **attributes)
    for seed in range(3):
        assert not verdict(model, draw(shapes, dtype, seed)).message
        assert not verdict(model, draw(shapes, dtype, seed), Stepwise()).message


@each_kernel
@pytest.mark.parametrize(("wide", "narrow"), [(FLOAT64, FLOAT32), (FLOAT32, FLOAT16)], ids=str)
def test_a_kernel_that_computes_in_a_narrower_type_fails(op, shapes, attributes, wide, narrow):
    lossy = Shortcut(FLOAT64 if op == "DFT" else wide, narrow)
    assert not verdict(node_model(op, len(shapes), **attributes), draw(shapes, wide), lossy).passed


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize(("op", "shapes", "attributes"), [k for k in KERNELS if k[2]])
def test_an_ignored_attribute_fails_in_half_precision(op, shapes, attributes, dtype):
    careless = node_model(op, len(shapes), **dict(list(attributes.items())[:-1]))
    assert not verdict(node_model(op, len(shapes), **attributes), draw(shapes, dtype), run=careless).passed


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_long_recurrence_stays_tight_enough_to_show_swapped_gates(dtype):
    model = node_model("LSTM", 3, hidden_size=8)
    x, w, r = draw([(300, 2, 4), (1, 32, 4), (1, 32, 8)], FLOAT32)
    inputs = [a.astype(dtype.numpy) for a in (x, w, r / 2)]
    right = expect(model, inputs)
    swapped = expect(model, [inputs[0], *(a[:, np.r_[8:16, 0:8, 16:32]] for a in inputs[1:])])
    gap = np.abs(right.outputs[0].astype(float) - swapped.outputs[0].astype(float))
    assert (gap > right.allowances[0])[-20:].mean() > 0.5
    assert verdict(model, inputs, Stepwise()).passed


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Transpose", draw([(2, 3)], FLOAT16), {}),
        ("Relu", draw([(5,)], BFLOAT16), {}),
        ("ReduceMax", draw([(2, 3)], FLOAT32), {}),
        ("Floor", draw([(5,)], FLOAT32), {}),
        ("Less", draw([(5,), (5,)], FLOAT16), {}),
        ("Cast", draw([(5,)], FLOAT64), {"to": FLOAT16.code}),
        ("Cast", draw([(5,)], FLOAT32), {"to": dtypes.FLOAT8E4M3FN.code}),
        ("MatMul", [np.int64([[2**60 + 1]]), np.int64([[3]])], {}),
    ],
)
def test_movement_comparisons_casts_and_integers_are_exact(op, inputs, attributes):
    assert one(op, *inputs, **attributes)[1] is None


def polynomial_erf(x):
    """Formula 7.1.26 of Abramowitz and Stegun."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    terms = np.array([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0], x.dtype)
    return np.sign(x) * (1 - np.polyval(terms, t) * np.exp(-x * x))


@pytest.mark.parametrize(
    ("op", "reach", "formula"),
    [("Erf", 4, polynomial_erf), ("Softplus", 80, lambda x: x + np.log(1 + np.exp(-x)))],
)
def test_a_usual_formula_passes_in_float32_and_its_accuracy_does_not_in_float64(op, reach, formula):
    x = np.linspace(-reach, reach, 10_001, dtype=np.float32)
    for dtype, passes in (np.float32, True), (np.float64, False):
        expected, allowance = one(op, x.astype(dtype))
        assert (np.abs(formula(x) - expected) <= allowance).all() == passes


def test_floats_are_evaluated_in_float64_and_rounded_once():
    assert one("ReduceSum", np.float32([2**24, 1, 1, -(2**24)]))[0].tolist() == [2]
    assert one("ReduceSum", np.ones(1000, BFLOAT16.numpy))[0].tolist() == [1000]


def test_an_accumulator_that_stops_growing_fails():
    assert not verdict(node_model("ReduceSum", 1), [np.ones(1000, BFLOAT16.numpy)], Stepwise()).passed


def test_a_graph_that_stops_growing_as_written_passes():
    model = graph_model("""(bfloat16 s, bfloat16[600] x) => (bfloat16 y) { y = Scan<num_scan_inputs=1,
        body=b (bfloat16 a, bfloat16 e) => (bfloat16 t) { t = Add(a, e) }>(s, x) }""")
    assert verdict(model, [np.zeros((), BFLOAT16.numpy), np.ones(600, BFLOAT16.numpy)]).passed


def test_quantisation_is_exact_at_a_true_tie_and_lenient_next_to_a_rounded_one():
    y, allowance = one("QuantizeLinear", np.float32([1.25, 1.75, 1.3]), np.float32(0.5))
    assert (y.tolist(), allowance) == ([2, 4, 3], None)
    assert one("QuantizeLinear", np.float32([0.25, 0.22]), np.float32(0.1))[1].tolist() == [1, 0]


def test_a_zero_point_leaves_a_rounded_tie_one_step_wide():
    _, allowance = one("QuantizeLinear", np.float32([0.25, 0.22]), np.float32(0.1), np.uint8(3))
    assert allowance.tolist() == [1, 0]


def test_a_stated_precision_is_held_to():
    y, allowance = one("QuantizeLinear", np.float32([2.5004]), np.float32(1), precision=FLOAT16.code)
    assert (y.tolist(), allowance) == ([2], None)


def test_quantisation_to_float8_may_be_one_step_off_next_to_a_tie_only():
    x, to = np.float32([0.10625, 0.1]), dtypes.FLOAT8E4M3FN.code
    assert one("QuantizeLinear", x, np.float32(0.1), output_dtype=to)[1].tolist() == [0.125, 0]


def test_a_decision_within_the_error_is_not_scored():
    model = graph_model("""(float[2] x, float[2] y) => (float[2] f, bool[2] less, int64[1] at) {
        q = Mul(x, y) f = Floor(q) one = Constant<value=float {1}>() less = Less(q, one) at = ArgMax(q) }""")
    floors, comparisons, place = expect(model, [np.float32([0.1, 0.1]), np.float32([10, 15])]).allowances
    assert (floors.tolist(), comparisons.tolist(), place) == ([1, 0], [np.inf, 0], None)


def test_a_shape_that_rounding_decides_is_refused():
    model = graph_model("""(float[1] x, float[1] y) => (float[?] z) {
        q = Mul(x, y) n = Cast<to=7>(q) z = ConstantOfShape(n) }""")
    assert expect(model, [np.float32([0.1]), np.float32([25])]).outputs[0].shape == (2,)
    with pytest.raises(UndecidedError, match="ConstantOfShape"):
        expect(model, [np.float32([0.1]), np.float32([20])])


def test_overflow_of_a_result_is_decided():
    y, allowance = one("Exp", np.float16([20, 1]))
    assert (y[0], allowance[0]) == (np.inf, 0)


def test_overflow_between_nodes_is_undecided_only_where_it_matters():
    model = graph_model("""(float16[2] x) => (float16[2] y, float16[2] z) {
        e = Exp(x) y = Log(e) z = Tanh(e) }""")
    logarithm, tanh = expect(model, [np.float16([20, 1])]).allowances
    assert np.isinf(logarithm).tolist() == [True, False]
    assert (tanh < 0.01).all()


def test_overflowing_float16_inside_a_node_is_a_fault():
    y, allowance = one("LRN", np.full((1, 3, 1, 1), 300, np.float16), size=3)
    assert (allowance < y / 20).all()


def test_infinities_and_nan_are_decided():
    y, allowance = one("Softmax", np.float32([[0.3, -np.inf, 1.1], [np.nan, 0, 0]]))
    assert y[0, 1] == 0
    assert np.isnan(y[1]).all()
    assert allowance.max() < 1e-5


def test_a_denormal_result_may_be_flushed():
    y, allowance = one("Mul", np.float32([1e-20]), np.float32([1e-20]))
    assert 0 < y <= allowance < 2e-38


def test_what_the_spec_leaves_open_is_not_scored():
    assert one("Cast", np.float32([1.5, 300, np.nan]), to=dtypes.INT8.code)[1].tolist() == [0, np.inf, np.inf]
    pool = node_model("MaxPool", 1, outputs=2, kernel_shape=[2], strides=[2])
    allowance = expect(pool, [np.float32([[[1, 1, 2, 3]]])]).allowances[1]
    assert (allowance > 0).tolist() == [[[True, False]]]


def test_sequences_get_an_allowance_for_each_element():
    model = graph_model("(float[2] x) => (seq(float[2]) s) { e = Exp(x) s = SequenceConstruct(x, e) }")
    ((moved, computed),) = expect(model, [np.float32([1, 2])]).allowances
    assert moved is None
    assert (computed > 0).all()


def test_a_running_sum_of_equal_terms_passes():
    x = np.full(20_000, 0.1, np.float32)
    y, allowance = one("ReduceSum", x)
    assert abs(np.cumsum(x)[-1] - y) <= allowance


LONG_SUMS = {
    "three values": lambda rng: rng.choice([0.1, 0.7, 0], 30_000),
    "runs": lambda rng: np.repeat(rng.random(50), 600),
    "ramp": lambda rng: np.linspace(0, 1, 3_000_000),
}


@pytest.mark.parametrize("terms", LONG_SUMS.values(), ids=LONG_SUMS)
def test_a_running_sum_may_drift_where_its_terms_round_alike(terms):
    x = terms(np.random.default_rng(0)).astype(np.float32)
    y, allowance = one("ReduceSum", x)
    assert max(abs(np.cumsum(order)[-1] - y) for order in (x, x[::-1])) <= allowance


def test_slight_terms_may_round_alike_at_any_scale():
    rng = np.random.default_rng(0)
    for term in np.geomspace(2e-8, 1.9e-6, 40):
        x = np.append(rng.uniform(1, 2), np.full(900, term)).astype(np.float32)
        (y, allowance), scale = one("ReduceSum", x), np.float32(rng.uniform(0.5, 1))
        assert abs(float(np.cumsum(x * scale)[-1]) / float(scale) - y) <= allowance


def test_a_sum_of_a_million_ordinary_terms_is_held_closely():
    y, allowance = one("ReduceSum", np.random.default_rng(0).random(1 << 20, np.float32))
    assert allowance < 1e-3 * y


@pytest.mark.parametrize("scale", [1e-30, 1, 1e15])
def test_a_large_product_has_the_allowance_of_its_rows_at_any_scale(scale):
    a, b = (np.random.default_rng(0).normal(size=(2, 256, 256)) * scale**0.75).astype(np.float32)
    a[0] = 0
    np.testing.assert_allclose(one("MatMul", a, b)[1][:4], one("MatMul", a[:4], b)[1], 1e-4)


def test_a_running_sum_may_lose_terms_too_small_to_register():
    """As where attention gives nearly all its weight to the first key."""
    x = np.append(1, np.random.default_rng(0).uniform(1e-8, 5e-8, 1500)).astype(np.float32)
    ones = np.ones((1501, 1), np.float32)
    for y, allowance in (
        one("ReduceSum", x),
        one("MatMul", x[None], ones),
        one("MatMul", ones.T, x[:, None]),
    ):
        assert abs(np.cumsum(x)[-1] - y) <= allowance < 1e-4


def test_a_long_sum_that_drops_its_last_term_fails():
    x = np.random.default_rng(0).uniform(0.5, 1, 16_391).astype(np.float32)
    assert one("ReduceSum", x)[1] < x.min()


def test_a_scaling_guard_in_a_definition_leaves_infinity_decided():
    y, allowance = one("ReduceL2", np.float16([np.inf, 1]))
    assert y == np.inf
    assert allowance is None


def test_mel_bins_stay_decided_in_bfloat16():
    inputs = np.array(8), np.array(64), np.array(8192), np.float32(20), np.float32(4000)
    assert one("MelWeightMatrix", *inputs, output_datatype=BFLOAT16.code)[1].max() < 0.01


def test_attention_in_float32_fails_as_float64_where_its_scale_is_exact():
    model, inputs = node_model("Attention", 3, scale=0.25), draw([(1, 2, 4, 8)] * 3, FLOAT64)
    assert verdict(model, inputs).passed
    assert not verdict(model, inputs, Shortcut(FLOAT64, FLOAT32)).passed
