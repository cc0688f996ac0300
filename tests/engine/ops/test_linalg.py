import numpy as np
import pytest

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


@pytest.mark.parametrize(
    ("left", "right"), [((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((0, 3, 4), (1, 4, 2)), ((3, 0), (0, 2))]
)
def test_matmul_follows_numpy(left, right):
    a, b = (np.arange(np.prod(shape)).reshape(shape) for shape in (left, right))
    np.testing.assert_array_equal(run_op("MatMul", a, b), a @ b, strict=True)


def test_a_vector_of_zero_points_runs_down_the_rows_of_a():
    a, b = np.uint8([[1, 2], [3, 4]]), np.eye(2, dtype=np.uint8)
    assert run_op("MatMulInteger", a, b, np.uint8([1, 10])).tolist() == [[0, 1], [-7, -6]]


def test_gemm_keeps_integers_exact():
    y = run_op("Gemm", np.array([[2**55 + 1]]), np.array([[3]]), np.array([1]), alpha=2.0, beta=-1.0)
    assert y.item() == 6 * 2**55 + 5


def test_gemm_6_broadcasts_only_when_told_to():
    with pytest.raises(InvalidModelError, match="broadcast=1"):
        run_op("Gemm", np.eye(2), np.eye(2), np.ones(2), opset=6)


@pytest.mark.parametrize("size", [0, 1, 2, 7, 30])
def test_det_matches_lapack(size):
    x = np.random.default_rng(size).normal(size=(3, size, size))
    x[1, range(size), range(size)] = 0
    x[2, :, :1] = 0
    np.testing.assert_allclose(run_op("Det", x), np.linalg.det(x), rtol=1e-9)
