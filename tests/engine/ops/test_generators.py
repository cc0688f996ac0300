import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper
from onnx.numpy_helper import from_array

from opcheck.spec import dtypes
from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"value_int": 0}, np.int64(0)),
        ({"value_ints": [2**63 - 1]}, np.int64([2**63 - 1])),
        ({"value_float": 0.1}, np.float32(0.1)),
        ({"value_floats": [1.0, 2.5]}, np.float32([1, 2.5])),
        ({"value_string": "é"}, np.array("é", object)),
        ({"value_strings": ["", "b"]}, np.array(["", "b"], object)),
    ],
)
def test_constant_takes_each_literal_form(form, expected):
    assert_array_equal(run_op("Constant", **form), expected, strict=True)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_constant_is_zero_where_it_lists_nothing(indices):
    sparse = helper.make_sparse_tensor(from_array(np.int32([7, 8])), from_array(np.int64(indices)), [2, 3])
    assert run_op("Constant", sparse_value=sparse).tolist() == [[0, 7, 0], [0, 0, 8]]


def test_constant_of_shape_defaults_to_float_zeros_and_keeps_any_value():
    assert_array_equal(run_op("ConstantOfShape", np.int64([])), np.float32(0), strict=True)
    for value in (np.uint64([2**64 - 1]), np.array([-3], dtypes.INT4.numpy)):
        result = run_op("ConstantOfShape", np.int64([2, 1]), value=from_array(value))
        assert (result.dtype, result.tolist()) == (value.dtype, [value.tolist()] * 2)


@pytest.mark.parametrize(
    "bounds",
    [
        np.int64([2**62, 2**62 + 5, 2]),
        np.int16([-32768, 32767, 9999]),
        np.int32([3, 9, -1]),
        np.int32([9, 2, -3]),
    ],
)
def test_integer_ranges_are_exact(bounds):
    assert run_op("Range", *bounds).tolist() == list(range(*bounds.tolist()))


def test_a_float_range_counts_in_its_own_precision_and_does_not_drift():
    assert run_op("Range", *np.float32([0, 1, 0.01])).shape == (100,)
    assert_array_equal(run_op("Range", *np.float16([0, 4096, 1])), np.arange(4096).astype(np.float16))


def test_eye_like_takes_a_diagonal_and_a_type():
    result = run_op("EyeLike", np.ones((3, 2), np.float32), k=-1, dtype=dtypes.BOOL.code)
    assert_array_equal(result, np.eye(3, 2, -1, dtype=bool), strict=True)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("Constant", [], {}, "exactly one"),
        ("Constant", [], {"value_int": 1, "value_float": 1.0}, "exactly one"),
        ("ConstantOfShape", [np.int64([-1])], {}, "negative"),
        ("Range", np.int32([0, 5, 0]), {}, "delta cannot be 0"),
        ("Range", np.float32([0, np.inf, 1]), {}, "no finite length"),
        ("EyeLike", [np.ones(3)], {}, "must be a matrix"),
    ],
)
def test_an_invalid_node_says_why(op, inputs, options, message):
    with pytest.raises(InvalidModelError, match=message):
        run_op(op, *inputs, **options)
