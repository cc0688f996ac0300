import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize(
    ("shape", "axis", "aligned"),
    [((3, 4), 1, (3, 4, 1)), ((2,), 0, (2, 1, 1, 1)), ((4, 5), None, (4, 5)), ((1, 1), None, ())],
)
def test_legacy_broadcasting_starts_at_axis(shape, axis, aligned):
    a = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    b = np.arange(np.prod(shape), dtype=np.float32).reshape(shape) + 7
    assert_array_equal(run_op("Sub", a, b, opset=6, broadcast=1, axis=axis), a - b.reshape(aligned))
    assert_array_equal(run_op("Less", a, b, opset=1, broadcast=1, axis=axis), a < b.reshape(aligned))


def test_integer_division_and_remainders_are_exact(target):
    a, b = np.int64([2**62 + 1, -(2**62) - 1, 2**62 + 1]), np.int64([-7, 7, 7])
    quotient, remainder = divmod(2**62 + 1, 7)
    assert run_op("Div", a, b, target=target).tolist() == [-quotient, -quotient, quotient]
    assert run_op("Mod", a, b, target=target).tolist() == [remainder - 7, 7 - remainder, remainder]
    assert run_op("Mod", a, b, fmod=1, target=target).tolist() == [remainder, -remainder, remainder]


def test_floored_mod_of_floats_has_the_special_cases_of_the_spec(target):
    a, b = np.float32([0, -0.0, INF, 1, 2, -2, -5.5]), np.float32([-3, 3, 2, 0, INF, INF, 2])
    result = run_op("Mod", a, b, target=target)
    assert_array_equal(result, [0, 0, NAN, NAN, 2, INF, 0.5])
    assert np.signbit(result[:2]).tolist() == [True, False]


@pytest.mark.parametrize("exponent_type", [np.int64, np.uint8, np.uint64, np.float32])
def test_whole_powers_of_integers_are_exact(exponent_type):
    result = run_op("Pow", np.int64([3, -3, 2**53 + 1, 0]), np.array([39, 39, 1, 0], exponent_type))
    assert result.tolist() == [3**39, -(3**39), 2**53 + 1, 1]


def test_fractional_and_negative_powers_of_integers_truncate():
    assert run_op("Pow", np.int32([10, 2, -1, 1]), np.float32([0.5, -1, -3, -2])).tolist() == [3, 0, -1, 1]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_power_of_one_half_is_not_a_square_root(dtype):
    result = run_op("Pow", np.array([-INF, -0.0, 4], dtype), dtype(0.5))
    assert result.tolist() == [INF, 0, 2] and not np.signbit(result).any()


def test_a_huge_integer_exponent_keeps_its_parity():
    exponents = np.uint64([2**64 - 1, 2**64 - 2])
    assert run_op("Pow", np.float32(-1), exponents).tolist() == [-1, 1]
    assert run_op("Pow", np.int32(-1), exponents).tolist() == [-1, 1]


def test_shifts_out_of_range_leave_the_sign_extension(target):
    x, amounts = np.int8([-8, -8, 8, -8, 65]), np.int8([1, 8, 8, -1, 1])
    assert run_op("BitShift", x, amounts, direction="RIGHT", target=target).tolist() == [-4, -1, 0, -1, 32]
    assert run_op("BitShift", x, amounts, direction="LEFT", target=target).tolist() == [-16, 0, 0, 0, -126]


def test_sign_covers_unsigned_integers_and_nan():
    assert run_op("Sign", np.uint64([0, 2**64 - 1])).tolist() == [0, 1]
    assert_array_equal(run_op("Sign", np.float16([-INF, 0, 6e-8, NAN])), [-1, 0, 1, NAN])


@pytest.mark.parametrize(("negative", "positive"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_is_inf_detects_the_chosen_signs(negative, positive):
    x = np.float32([-INF, INF, NAN, 3e38])
    result = run_op("IsInf", x, detect_negative=negative, detect_positive=positive)
    assert result.tolist() == [negative, positive, False, False]


def test_erf_of_integers_truncates():
    assert run_op("Erf", np.int32([-9, 0, 1, 9]), opset=9).tolist() == [-1, 0, 0, 1]


def test_min_and_max_propagate_nan():
    for op in ("Min", "Max"):
        assert np.isnan(run_op(op, np.float32([NAN, 1]), np.float32([1, NAN]), np.float32(0))).all()


def test_mean_does_not_overflow_on_the_way():
    assert run_op("Mean", *[np.float32(2.0**127)] * 3) == 2.0**127


def test_clip_takes_either_bound_and_lets_max_win():
    x = np.int64([-5, 2**60 + 1])
    assert run_op("Clip", x, None, np.int64(2**60)).tolist() == [-5, 2**60]
    assert run_op("Clip", x, np.int64(9), np.int64(3)).tolist() == [3, 3]
    assert_array_equal(run_op("Clip", np.float32([-INF, 5, NAN]), max=1.0, opset=1), [-INF, 1, NAN])


def test_strings_are_compared_and_selected():
    a, b = np.array(["x", "é"], object), np.array("é", object)
    assert run_op("Equal", a, b).tolist() == [False, True]
    assert run_op("Where", np.array([[True], [False]]), a, b).tolist() == [["x", "é"], ["é", "é"]]


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        ("Add", {}, "do not broadcast"),
        ("Add", {"opset": 6}, "broadcast is not set"),
        ("Add", {"opset": 6, "broadcast": 1, "axis": 2}, "axis 2 is out of range"),
        ("Mod", {"fmod": 2}, "fmod is 2"),
        ("BitShift", {"direction": "UP"}, "must be one of LEFT, RIGHT"),
        ("Clip", {}, "min has shape"),
    ],
)
def test_an_invalid_node_says_why(op, options, message):
    with pytest.raises(InvalidModelError, match=message):
        run_op(op, np.ones((2, 3), np.int32), np.ones(2, np.int32), **options)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8])
def test_a_long_choice_without_a_pattern_keeps_every_bit(dtype):
    rng = np.random.default_rng(0)
    condition = rng.random((300, 100)) < 0.5
    x, y = (rng.integers(0, 256, 100 * n * np.dtype(dtype).itemsize, np.uint8).view(dtype) for n in (2, 1))
    x = x.reshape(2, 1, 100)
    assert run_op("Where", condition, x, y).tobytes() == np.where(condition, x, y).tobytes()
