"""What the GPU does its own way to save launches and passes through memory."""

import numpy as np
import pytest

from opcheck.engine.ops.softmax import log_softmax, softmax
from opcheck.engine.tensor import stack
from tests.engine.emulated_gpu import emulated_target
from tests.engine.support import run_tensors


def hard_keys(rng, size, dtype):
    """Rows with many ties, and rows in which the extremes or the last few decide."""
    special = (
        [np.nan, np.inf, -np.inf, -0.0] if dtype is np.float32 else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    )
    rows = np.array(
        [rng.integers(0, 200, size), *(np.full(size, value, dtype) for value in special[:3])], dtype
    )
    rows[0, rng.integers(size, size=9)] = rng.choice(np.array(special, dtype), 9)
    rows[1:, -3:] = rng.choice(np.array(special, dtype), 3)
    return rows


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    ("size", "count", "dtype"), [(1009, 5, np.float32), (601, 1, np.int64), (9001, 7, np.uint8)]
)
def test_the_first_places_of_a_long_row_are_those_of_a_stable_sort(gpu, size, count, dtype, descending):
    keys = hard_keys(np.random.default_rng(size), size, dtype)
    got, wanted = (
        run_tensors(lambda x: x.argsort(1, descending, count), keys, target=on) for on in (gpu, "numpy")
    )
    assert np.array_equal(got, wanted) and gpu.launches < 50


def test_long_columns_are_reduced_in_parts_without_a_buffer_of_their_size(gpu):
    x = np.random.default_rng(0).standard_normal((4099, 8), np.float32) - 9
    peaks, sums = run_tensors(lambda x: (x.max(0), x.exp().sum(0)), x, target=gpu)
    assert np.array_equal(peaks, x.max(0)) and np.allclose(sums, np.exp(np.float64(x)).sum(0), 1e-5, 0)
    assert gpu.launches == 4 and gpu.arena.nbytes < x.nbytes // 10


@pytest.mark.parametrize("function", [softmax, log_softmax])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_statistics_of_long_columns_take_one_pass(gpu, function, dtype):
    x = np.random.default_rng(0).standard_normal((2, 1100, 8)).astype(dtype)
    x[0, :600, 0], x[0, :, 1], x[0, 700, 2], x[0, 700, 3] = -np.inf, -np.inf, np.inf, np.nan
    x[0, 1099, 4], x[0, ::100, 5], x[0, :256, 6] = 30, 30, 1000  # a tiny remainder, and ties
    got, wanted = (run_tensors(lambda x: function(x, axis=-2), x, target=on) for on in (gpu, "numpy"))
    np.testing.assert_allclose(got, wanted, 2e-3 if dtype is np.float16 else 1e-5, np.finfo(dtype).tiny)
    assert gpu.launches == 4 and gpu.arena.nbytes < x.nbytes // 10


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_steps_of_a_loop_are_stacked_by_few_launches(gpu, axis):
    x = np.arange(24, dtype=np.float32).reshape(3, 8)
    got = run_tensors(lambda x: stack([(x + 1).materialize(), x] * 10, axis), x, target=gpu)
    assert np.array_equal(got, np.stack([x + 1, x] * 10, axis)) and gpu.launches == 3


@pytest.mark.parametrize("combiner", ["add", "mul", "max"])
@pytest.mark.parametrize(("shape", "axis"), [((5, 48), 1), ((5, 36), 1), ((2, 38, 3), 1)], ids=str)
def test_a_scan_in_steps_keeps_the_order_of_its_terms(gpu, combiner, shape, axis):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    got, wanted = (run_tensors(lambda x: x.scan(combiner, axis), x, target=on) for on in (gpu, "numpy"))
    assert np.array_equal(got, wanted)


@pytest.mark.parametrize("combiner", ["add", "min", "max"])
def test_whole_numbers_are_scattered_in_any_order(gpu, combiner):
    rng = np.random.default_rng(0)
    arrays = rng.integers(-(2**62), 2**62, 7), rng.integers(0, 6, 900), rng.integers(-(2**62), 2**62, 900)
    got, wanted = (
        run_tensors(lambda x, at, y: x.scatter(at, y, 0, combiner), *arrays, target=on)
        for on in (gpu, "numpy")
    )
    assert np.array_equal(got, wanted) and "atomic" in gpu.sources()[0]


def test_threads_share_a_long_row_even_in_a_small_kernel():
    target, x = emulated_target(), np.arange(4000)
    assert run_tensors(lambda x: x.sum(), x, target=target) == x.sum() and "__shfl" in target.sources()[0]
