from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op

INF, NAN = np.inf, np.nan
FORMULAS = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceMean": np.mean,
    "ReduceL1": lambda x, axes: np.sum(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(np.sum(x * x, axes)),
    "ReduceSumSquare": lambda x, axes: np.sum(x * x, axes),
    "ReduceLogSum": lambda x, axes: np.log(np.sum(x, axes)),
    "ReduceLogSumExp": lambda x, axes: np.log(np.sum(np.exp(x), axes)),
}


@pytest.mark.parametrize("op", FORMULAS)
def test_axes_come_as_an_attribute_an_input_or_not_at_all(op):
    x, formula = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 4)), FORMULAS[op]
    assert_allclose(run_op(op, x, axes=[-1, 0], keepdims=0, opset=11), formula(x, (0, 2)), strict=True)
    assert_allclose(run_op(op, x, np.int64([1])), formula(x, 1)[:, None], strict=True)
    assert_allclose(run_op(op, x, np.int64([]), keepdims=0), formula(x, None), strict=True)
    assert_allclose(run_op(op, x, noop_with_empty_axes=1), formula(x, ()), strict=True)
    assert_allclose(run_op(op, x[0, 0, 0]), formula(x[0, 0, 0], None), strict=True)


@pytest.mark.parametrize(
    ("op", "dtype", "expected"),
    [
        ("ReduceMax", np.int32, -(2**31)),
        ("ReduceMin", np.uint64, 2**64 - 1),
        ("ReduceMax", np.float16, -INF),
        ("ReduceMin", np.bool_, True),
        ("ReduceProd", np.int64, 1),
        ("ReduceL2", np.float32, 0),
        ("ReduceLogSumExp", np.float32, -INF),
    ],
)
def test_no_values_reduce_to_the_identity(op, dtype, expected, target):
    result = run_op(op, np.ones((2, 0), dtype), np.int64([1]), keepdims=0, target=target)
    assert result.tolist() == [expected] * 2


def test_integer_sums_and_means_are_exact():
    assert run_op("ReduceSum", np.int64([2**60, 1])).item() == 2**60 + 1
    assert run_op("ReduceMean", np.uint64([2**64 - 1, 2**64 - 3])).item() == 2**64 - 2
    rows = np.int32([[2**31 - 1] * 3, [-(2**31)] * 3, [-4, -3, 0], [5, 5, -2], [1, 1, -3]])
    assert run_op("ReduceMean", rows, np.int64([1]), keepdims=0).tolist() == [2**31 - 1, -(2**31), -2, 2, 0]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_result_in_range_never_overflows_or_underflows_on_the_way(dtype):
    for scale in (2.0 ** (np.finfo(dtype).maxexp - 3), float(np.finfo(dtype).smallest_subnormal)):
        assert run_op("ReduceL2", np.array([3 * scale, -4 * scale], dtype)).item() == 5 * scale
    huge = 2.0 ** (np.finfo(dtype).maxexp - 1)
    assert run_op("ReduceMean", np.full(5, huge, dtype)).item() == huge
    assert run_op("ReduceLogSumExp", np.array([huge, -huge], dtype)).item() == huge


def test_log_sum_exp_handles_infinities_and_nan(target):
    rows = np.float32([[-INF, -INF], [INF, -INF], [INF, INF], [-INF, 2], [NAN, INF]])
    totals = [-INF, INF, INF, 2, NAN]
    assert_array_equal(run_op("ReduceLogSumExp", rows, np.int64([1]), keepdims=0, target=target), totals)
    assert_array_equal(run_op("LogCumSumExp", rows, axis=1, target=target).T, [rows[:, 0], totals])


def test_arg_reductions_break_ties_as_asked_and_compare_integers_exactly():
    x = np.uint64([2**64 - 2, 2**64 - 1, 2**64 - 1, 2**64 - 2])
    assert [run_op("ArgMax", x, select_last_index=last).item() for last in (0, 1)] == [1, 2]
    assert [run_op("ArgMin", x, select_last_index=last).item() for last in (0, 1)] == [0, 3]


@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize(("op", "combine"), [("CumSum", np.sum), ("CumProd", np.prod)])
def test_running_totals_match_a_loop(op, combine, exclusive, reverse):
    x = np.arange(2, 10).reshape(4, 2)
    expected = [combine(x[i + exclusive :] if reverse else x[: i + 1 - exclusive], 0) for i in range(4)]
    assert_array_equal(run_op(op, x, np.int32(-2), exclusive=exclusive, reverse=reverse), expected)
    assert run_op(op, x[:0], np.int32(0), exclusive=exclusive, reverse=reverse).shape == (0, 2)


def test_an_exclusive_sum_does_not_see_its_own_element():
    assert run_op("CumSum", np.float32([1, INF]), np.int64(0), exclusive=1).tolist() == [0, 1]


def test_top_k_puts_the_lower_index_first():
    x = np.int64([-(2**63), 7, 7, -(2**63)])
    assert run_op("TopK", x, np.int64([3]), outputs=2)[1].tolist() == [1, 2, 0]
    assert run_op("TopK", x, np.int64([3]), largest=0, outputs=2)[1].tolist() == [0, 3, 1]
    assert run_op("TopK", np.float32([1, 3, 2]), k=2, opset=1, outputs=2)[0].tolist() == [3, 2]


@pytest.mark.parametrize(
    ("op", "extra", "options", "message"),
    [
        ("ReduceSum", [np.int64([2])], {}, "axis 2 is out of range"),
        ("ArgMax", [], {"axis": 1}, "is empty"),
        ("CumSum", [np.int64([0, 1])], {}, "must hold one value"),
        ("TopK", [np.int64([3])], {"axis": 0, "outputs": 2}, "k is 3"),
    ],
)
def test_an_invalid_node_says_why(op, extra, options, message):
    with pytest.raises(InvalidModelError, match=message):
        run_op(op, np.ones((2, 0), np.float32), *extra, **options)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
@pytest.mark.parametrize("count", [1, 2, 7, 1000])
def test_the_mean_of_any_64_bit_integers_is_exact(dtype, count):
    limits = np.iinfo(dtype)
    rows = np.random.default_rng(0).integers(limits.min, limits.max, (40, count), dtype, endpoint=True)
    rows[0], rows[1], rows[2:9] = limits.min, limits.max, rows[2:9] >> 60
    wanted = [int(Fraction(sum(row), count)) for row in rows.tolist()]
    assert run_op("ReduceMean", rows, np.int64([1]), keepdims=0).tolist() == wanted
