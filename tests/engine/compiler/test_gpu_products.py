"""Products with a bias, and products of bytes, on the GPU."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from opcheck.engine.ops.convolution import conv
from opcheck.engine.ops.linalg import centred
from opcheck.engine.targets.compiled import CompiledTarget
from opcheck.engine.targets.cuda import GpuDevice
from opcheck.engine.tensor import constant
from opcheck.spec.dtypes import FLOAT32, INT8
from tests.engine.compiler.test_products import any_bytes, assert_same, convolution, whole
from tests.engine.emulated_gpu import EmulatedDriver
from tests.engine.support import run_tensors

FLOATS = [np.float32, np.float64, np.float16, bfloat16]


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_product_with_a_bias_is_one_launch(gpu, dtype):
    rng = np.random.default_rng(0)
    x, w, bias = (whole(rng, shape, dtype) for shape in [(2, 24, 64), (40, 64), 40])
    for _ in range(3):  # the third is a recorded graph
        x, bias = x[::-1].copy(), -bias
        got = run_tensors(lambda x, w, b: b + x @ w.transposed(), x, w, bias, target=gpu, replay_key=0)
        assert np.array_equal(got, np.float64(x) @ np.float64(w.T) + np.float64(bias)) and got.dtype == dtype
    assert gpu.launches == 1


@pytest.mark.parametrize("seed", range(12))
def test_only_a_vector_along_the_rows_is_taken_for_a_bias(gpu, seed):
    rng = np.random.default_rng(seed)
    (m, k, n), dtype = rng.integers([1, 9, 2], [12 if seed % 3 else 2, 40, 40]), FLOATS[seed % 4]
    a, b, c = whole(rng, (m + 1, k + 3), dtype), whole(rng, (k + 1, n), dtype), whole(rng, (2, n), dtype)
    square, precise = whole(rng, (n, k), dtype), whole(rng, n) + np.float32(2**-9)

    def program(a, b, c, row, square):
        a, b = a[1:, 3:], b[1:]  # so that neither is aligned
        return (
            a @ b + row + constant(precise.astype(dtype)),
            a @ b.transposed().materialize().transposed() + row.flip(0),
            (a @ b).to(FLOAT32) + constant(precise),
            ((a @ b).to(FLOAT32) + constant(precise)).to(a.dtype),
            a @ b + c[1],
            a @ b + c[:, None],
            a @ b + row[:1],
            square @ b + row[:, None],
            (square @ b).transposed() + row,
            (square @ b).reshape((-1,)) + row.broadcast_to((n, n)).reshape((-1,)),
        )

    assert_same(program, a, b, c, c[0], square, target=gpu)


def test_a_product_that_is_rounded_before_its_bias_still_overflows(gpu):
    a, b, bias = (
        np.full((8, 16), 64, np.float16),
        np.full((16, 8), 64, np.float16),
        np.full(8, -64, np.float16),
    )
    got = run_tensors(lambda a, b, c: ((a @ b).rounded() + c, a @ b + c), a, b, bias, target=gpu)
    assert np.isinf(got[0]).all() and (got[1] == 65472).all()


def test_relu_after_a_product_keeps_nan(gpu):
    a, bias = np.ones((16, 16), np.float32), np.float32([np.nan, -99] * 8)
    got = run_tensors(lambda a, bias: (a @ a + bias).maximum(0), a, bias, target=gpu)
    assert np.isnan(got[:, ::2]).all() and not got[:, 1::2].any()


@pytest.mark.parametrize("seed", range(8))
def test_products_of_bytes_are_exact_and_multiply_bytes(gpu, seed):
    rng = np.random.default_rng(seed)
    (m, k, n), (left, right) = rng.integers([1, 9, 2], 50), rng.choice([np.int8, np.uint8], 2)
    stacks = [((), ()), ((2,), ()), ((2, 1), (3,)), ((), (2,))][seed % 4]
    a, b = any_bytes(rng, (*stacks[0], m, k), left), any_bytes(rng, (*stacks[1], k, n), right)
    zeros = any_bytes(rng, [(1,), (m, 1)][seed // 4], left), any_bytes(rng, [(1,), (n,)][seed % 2], right)

    def program(a, b, a_zero, b_zero):
        return centred(a, a_zero) @ centred(b, b_zero), (centred(a, None) @ centred(b, None)).cast(INT8)

    assert_same(program, a, b, *zeros, target=gpu)
    assert {product.operand_type for product in gpu.products} == {INT8}


@pytest.mark.parametrize("seed", [0, 2, 3, 5, 9])
def test_convolutions_of_bytes_are_exact_and_multiply_bytes(gpu, seed):
    rng = np.random.default_rng(seed)
    x, w, attributes = convolution(rng)
    left, right = rng.choice([np.int8, np.uint8], 2)
    w = any_bytes(rng, w, right)
    w_zero = any_bytes(rng, (len(w) if seed % 2 else 1, *[1] * (w.ndim - 1)), right)

    def program(x, zero):
        return [conv(centred(x, zero), centred(constant(w), constant(w_zero)), **attributes)]

    assert_same(program, any_bytes(rng, x, left), any_bytes(rng, 1, left).reshape(()), target=gpu)
    assert {product.operand_type for product in gpu.products} == ({INT8} if w.shape[1] > 1 else set())


def test_what_cublaslt_declines_is_computed_without_it():
    driver, rng = EmulatedDriver(compiles_for_gpu=False), np.random.default_rng(0)
    driver.library.declines, driver.cublas_lt.multiply = True, None
    codes, x = any_bytes(rng, (21, 21), np.uint8), whole(rng, (21, 21), np.float16)

    def program(codes, x, bias):
        return centred(codes, codes[0, 0]) @ centred(codes, None), x @ x + bias

    assert_same(program, codes, x, x[0], target=CompiledTarget("cuda", GpuDevice(driver, tuned_from=16)))


@pytest.mark.parametrize(("kernel", "strides", "launches"), [(1, 1, 1), (1, 2, 2), (2, 2, 2)])
def test_only_windows_that_no_matrix_describes_are_copied(gpu, kernel, strides, launches):
    rng = np.random.default_rng(0)
    x, w = whole(rng, (3, 16, 6, 8)), whole(rng, (12, 16, kernel, kernel))
    assert_same(lambda x, w: [conv(x, w, strides=[strides] * 2)], x, w, target=gpu)
    assert gpu.launches == launches
