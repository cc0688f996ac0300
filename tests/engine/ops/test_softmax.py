import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.engine.support import run_op

X = np.random.default_rng(0).normal(size=(2, 3, 4))


@pytest.mark.parametrize(
    ("opset", "axis", "axes"),
    [(1, None, (1, 2)), (11, -2, (1, 2)), (11, 0, (0, 1, 2)), (13, 1, 1), (13, None, 2)],
)
def test_rows_span_the_trailing_axes_only_before_version_13(opset, axis, axes):
    shares = np.exp(X) / np.exp(X).sum(axes, keepdims=True)
    assert_allclose(run_op("Softmax", X, opset=opset, axis=axis), shares, rtol=1e-13)
    assert_allclose(run_op("LogSoftmax", X, opset=opset, axis=axis), np.log(shares), rtol=1e-13)
    assert_array_equal(run_op("Hardmax", X, opset=opset, axis=axis), X.max(axes, keepdims=True) == X)


def test_huge_and_masked_scores_are_harmless(target):
    x = np.float32([1e30, -np.inf, 1e30])
    assert run_op("Softmax", x, target=target).tolist() == [0.5, 0, 0.5]
    assert_allclose(run_op("LogSoftmax", x, target=target), [-np.log(2), -np.inf, -np.log(2)], rtol=1e-6)


def test_a_log_probability_near_zero_keeps_its_digits(target):
    assert_allclose(run_op("LogSoftmax", np.float32([0, -30]), target=target), [-np.exp(-30), -30], rtol=1e-6)


def test_hardmax_marks_the_first_of_equal_maxima():
    assert run_op("Hardmax", np.float16([1, 3, 3])).tolist() == [0, 1, 0]


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_an_empty_input_keeps_its_shape(op, shape):
    assert run_op(op, np.ones(shape, np.float32)).shape == shape
