import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, int4

from opcheck.runner.cases.case import DataSet
from opcheck.runner.judge.compare import judge
from tests.runner.small_suites import X, neg_case

CASE = neg_case()
INF, NAN = np.inf, np.nan


def verdict(actual, expected, allowances=None):
    return judge(CASE, DataSet([], [expected], allowances), [actual])


def f32(*items):
    return np.array(items, np.float32)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "returned no value, expected a list of 1 output"),
        (X, "returned a tensor, expected a list of 1 output"),
        ([], "returned 0 outputs, expected 1"),
        ([X, X], "returned 2 outputs, expected 1"),
        ([None], "output y: no value, expected a tensor"),
        ([[X]], "output y: a sequence, expected a tensor"),
        ([1.0], "output y: a Python float, expected a tensor"),
        ([X.astype(np.float64)], "output y: dtype float64, expected float32; the values are right"),
        ([X[None]], "output y: shape (1, 3), expected (3,)"),
    ],
)
def test_count_kind_dtype_and_shape_are_strict(returned, message):
    assert judge(CASE, DataSet([], [X]), returned).message == message


@pytest.mark.parametrize("actual", [[], [X], [X, X, X], [X, -X], np.stack([X, X]), None])
def test_a_sequence_must_match_in_length_and_in_every_element(actual):
    assert not verdict(actual, [X, X]).passed


def test_an_absent_optional_and_an_empty_sequence_match_only_themselves():
    assert verdict(None, None).passed and verdict([], []).passed
    assert not any(verdict(*pair).passed for pair in [([], None), (None, []), (X, None)])


@pytest.mark.parametrize(
    ("actual", "expected", "dtype", "error"),
    [
        (10009, 10000, np.int32, 9),
        (2**62 + 1, 2**62, np.int64, 1),
        (2**64 - 1, 2**64 - 2, np.uint64, 1),
        (-(2**63), 2**63 - 1, np.int64, 2**64),
        (-8, 7, int4, 15),
    ],
)
def test_integers_are_exact(actual, expected, dtype, error):
    found = verdict(np.array(actual, dtype), np.array(expected, dtype))
    assert found.message.endswith(f"{actual}, expected {expected}")
    assert found.worst_error == error


def test_booleans_and_strings_are_exact_however_numpy_holds_them():
    words = np.array(["é", "b"], object)
    assert verdict(np.array(["é", "b"]), words).passed
    assert verdict(np.array(["é".encode(), b"b"], object), words).passed
    assert "'B', expected 'b'" in verdict(np.array(["é", "B"]), words).message
    assert not verdict(np.bool_(True), np.array(False)).passed


def test_a_mismatch_gives_the_count_the_worst_element_and_its_ulp():
    found = verdict(f32([1, 1.5], [1.25, 1]), f32([1, 1], [1, 1]))
    assert found.message == (
        "output y: 2 of 4 elements wrong; worst at [0, 1]: 1.5, expected 1.0 (off by 0.5, 4.19e+06 ULP)"
    )
    assert (found.worst_error, found.worst_ulp) == (0.5, 2**22)


def test_the_worst_element_is_a_wrong_one():
    assert "worst at [1]" in verdict(f32(1e6 + 100, 1.01), f32(1e6, 1)).message


def test_floats_pass_within_the_cases_tolerance_and_keep_their_error():
    assert verdict(f32(1 + 2**-10), f32(1)).worst_ulp == 2**13
    assert verdict(f32(1 + 2**-10), f32(1)).passed
    assert not verdict(f32(1 + 2**-9), f32(1)).passed


@pytest.mark.parametrize("allowances", [None, [np.array(1e300)]])
@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float64, np.complex64])
def test_nan_and_infinities_match_only_themselves(dtype, allowances):
    specials = [NAN, INF, -INF, 1]
    for i, actual in enumerate(specials):
        for j, expected in enumerate(specials):
            pair = np.array([actual, 0.0], dtype), np.array([expected, -0.0], dtype)
            assert verdict(*pair, allowances).passed == (i == j)


def test_narrow_floats_are_compared_in_float64():
    found = verdict(np.array([448], float8_e4m3fn), np.array([-448], float8_e4m3fn))
    assert (found.passed, found.worst_error, found.worst_ulp) == (False, 896, 28)


def test_allowances_catch_float32_accuracy_in_a_float64_result():
    third = np.array([1 / 3])
    assert not verdict(third.astype(np.float32).astype(np.float64), third, [np.spacing(third) * 8]).passed


def test_allowances_let_float16_be_two_ulp_off():
    one, near = np.array([1], np.float16), np.array([1 + 2**-9], np.float16)
    assert verdict(near, one, [np.array([4 * 2.0**-10])]).passed


def test_no_allowance_demands_equality_and_an_infinite_one_scores_nothing():
    assert not verdict(np.nextafter(X, 9), X, [None]).passed
    assert verdict(f32(NAN, 2), f32(1, 2), [np.array([INF, 0])]).passed
    assert verdict(np.array([5, 2]), np.array([1, 2]), [np.array([INF, 0])]).passed
    assert not verdict(np.array([5, 3]), np.array([1, 2]), [np.array([INF, 0])]).passed


def test_a_negative_zero_allowance_demands_the_sign_of_zero():
    assert verdict(f32(0.0), f32(-0.0), [None]).passed
    assert "-0.0 (a zero of the wrong sign)" in verdict(f32(0.0), f32(-0.0), [np.array(-0.0)]).message
    assert verdict(f32(-0.0, -NAN), f32(-0.0, NAN), [np.array(-0.0)]).passed


def test_maps_match_by_keys_and_values():
    expected = [{"a": np.array(0.1, np.float32)}]
    assert verdict([{"a": float(np.float32(0.1))}], expected, [None]).passed
    assert "output y[0]['a']" in verdict([{"a": 0.2}], expected).message
    assert "keys ['b']" in verdict([{"b": 0.1}], expected).message


@pytest.mark.parametrize(
    ("actual", "expected", "ending", "kinds"),
    [
        (np.float32([0.1]), np.float16([0.1]), "the values are right", ["dtype"]),
        (np.float32([0.1]), np.float64([0.1 + 1e-2]), "wrong too", ["dtype_and_values", "values"]),
        (np.float16([2049]), np.float32([2049]), "the values are right", ["dtype"]),
        (np.int8([-1]), np.uint8([255]), "the values are right", ["dtype"]),
        (np.uint8([1]), np.array([True]), "the values are right", ["dtype"]),
        (np.float32([0.2]), np.float16([0.1]), "wrong too: 1 of 1", ["dtype_and_values", "values"]),
        (np.float32([2.5]), np.int32([2]), "[0]: 2.5, expected 2.0", ["dtype_and_values", "values"]),
        (np.int32([256]), np.uint8([0]), "wrong too", ["dtype_and_values", "values"]),
        (np.int32([1, 1]), np.int64([1]), "wrong too: shape (2,)", ["dtype_and_values", "shape"]),
        (np.array(["1"], object), np.int64([1]), "dtype string, expected int64", ["dtype"]),
    ],
)
def test_a_wrong_dtype_does_not_hide_the_values(actual, expected, ending, kinds):
    verdict = judge(CASE, DataSet([], [expected]), [actual])
    assert ending in verdict.message and [mismatch.what for mismatch in verdict.mismatches] == kinds
