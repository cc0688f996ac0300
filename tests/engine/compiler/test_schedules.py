"""The schedules that only large tensors reach."""

import numpy as np
import pytest

from opcheck.engine.targets import open_target
from opcheck.engine.tensor import constant, positions, stack
from tests.engine.support import run_tensors

PROGRAMS = {
    "map": lambda x: x * 2 + 1,
    "shifted map": lambda x: x[1:, 3:] + x[:-1, :-3],
    "transpose": lambda x: x.transposed() + 1,
    "rows": lambda x: x - x.max(1, keepdims=True),
    "columns": lambda x: x - x.max(0, keepdims=True),
    "planes": lambda x: (
        x[:, :4096].reshape((-1, 64, 64)).pad([(1, 1)] * 2).window([3, 3], [1, 1], [1, 1]).max([3, 4])
    ),
}


@pytest.mark.parametrize("shape", [(2064, 4096), (2051, 4111)], ids=["aligned", "odd"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_results_too_large_for_the_cache_are_right(dtype, shape):
    x = np.random.default_rng(0).integers(0, 500, shape, np.int16).astype(dtype)

    def program(x):
        return [each(x) for each in PROGRAMS.values()]

    for name, got, wanted in zip(
        PROGRAMS, run_tensors(program, x, target="c"), run_tensors(program, x), strict=True
    ):
        assert np.array_equal(got.view(np.uint8), wanted.view(np.uint8)), name


@pytest.mark.parametrize("shape", [(3, 61, 275), (2, 300, 16), (1, 512, 40), (2, 12, 1000)], ids=str)
def test_transposes_are_right_in_blocks_and_in_tiles(shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    assert np.array_equal(run_tensors(lambda x: x.transposed() + 1, x, target="c"), x.swapaxes(1, 2) + 1)


@pytest.mark.parametrize("length", [256, 301, 512])
def test_rows_in_batches_keep_their_own_totals_and_nan(length):
    x = np.random.default_rng(0).integers(0, 99, (21, length)).astype(np.float32)
    x[3, 70] = x[20, -1] = np.nan
    got = run_tensors(lambda x: (x.max(1), x - x.sum(1, keepdims=True)), x, target="c")
    np.testing.assert_array_equal(got[0], x.max(1))
    np.testing.assert_array_equal(got[1], x - x.sum(1, keepdims=True))


TABLES = {
    "repeats": np.arange(40).repeat(3),
    "nearly repeats": np.append(np.arange(40).repeat(2)[:-1], 0),
    "a run": np.pad(np.arange(40), (3, 5), "reflect"),
    "a run among indices out of range": np.arange(-2, 44),
    "part of a run": np.arange(39),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("inner", [(), (3,)], ids=str)
def test_a_take_by_a_constant_table_gives_what_the_table_says(compiled, name, inner):
    x, table = np.random.default_rng(0).random((5, 40, 40, *inner), np.float32), TABLES[name]
    got = run_tensors(lambda x: [x.take(constant(table), axis) for axis in (1, 2)], x, target=compiled)
    assert all(np.array_equal(got[axis - 1], x.take(table, axis, mode="clip")) for axis in (1, 2))


def test_arithmetic_on_indices_from_data_still_wraps_and_is_clamped(compiled):
    def program(x, at):
        row = positions(at.shape, 0)
        return [x.take(each) for each in (at.clip(0, 9) * -7 + row, at.clip(0, 3) * (1 << 62) + row * 50)]

    x, at = np.arange(3000, dtype=np.float32), np.random.default_rng(0).integers(-9, 20, (70, 70))
    assert np.array_equal(run_tensors(program, x, at, target=compiled), run_tensors(program, x, at))


@pytest.mark.parametrize("shape", [(1_000_003,), (300_007, 3), (3, 300_007)], ids=str)
def test_a_long_sum_stays_accurate(target, shape):
    axis = int(np.argmax(shape))
    total = run_tensors(lambda x: x.sum(axis), np.full(shape, 0.1, np.float32), target=target)
    np.testing.assert_allclose(total, 0.1 * shape[axis], rtol=1e-4)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 900, 1300), (8, 771, 333), (131, 800, 77), (260, 33, 700)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_large_products_are_right_whether_packed_transposed_or_plain(dtype, m, k, n):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-4, 5, (m, k)).astype(dtype), rng.integers(-4, 5, (k, n)).astype(dtype)

    def program(a, b, a_t, b_t):
        return a @ b, a @ b, a_t.transposed() @ b_t.transposed()  # the second use of b packs it

    wanted = a.astype(np.float64) @ b
    for got in run_tensors(program, a, b, a.T.copy(), b.T.copy(), target="c"):
        assert np.array_equal(got, wanted)


def test_softmax_and_layer_normalisation_each_fuse_into_one_kernel(compiled):
    def softmax(x):
        weights = (x - x.max(1, keepdims=True)).exp()
        return weights / weights.sum(1, keepdims=True)

    def normalise(x):
        deviations = x - x.mean(1, keepdims=True)
        return deviations / ((deviations * deviations).mean(1, keepdims=True) + 1e-5).sqrt()

    x = np.random.default_rng(0).random((40, 300), np.float32)
    for program in (softmax, normalise):
        target = open_target(compiled)
        np.testing.assert_allclose(run_tensors(program, x, target=target), run_tensors(program, x), atol=1e-5)
        assert target.launches == 1


def test_joined_statistics_of_the_same_rows_take_one_pass(compiled):
    def program(x):
        return stack([x.min(1), x.max(1), x.sum(1)], 1)

    x, target = (
        np.random.default_rng(0).integers(-99, 99, (37, 1001)).astype(np.float32),
        open_target(compiled),
    )
    assert np.array_equal(run_tensors(program, x, target=target), run_tensors(program, x))
    assert target.launches == 1


def test_a_very_long_chain_is_cut_into_kernels(compiled):
    def program(x):
        for _ in range(3000):
            x = x + 1
        return x

    assert run_tensors(program, np.zeros(3, np.float32), target=compiled).tolist() == [3000] * 3


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("width", [16, 24, 49, 144, 1000])
def test_bytes_widen_and_saturate_in_rows_of_any_length(dtype, width):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 256, (140, width)).astype(dtype)
    factors = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.3, -1, 1, 2.5, 1e30], width)

    def program(codes, *both):
        return [(codes.cast(factor.dtype) * factor).cast(codes.dtype) for factor in both]

    arrays = codes, factors, factors.astype(np.float32)
    np.testing.assert_array_equal(run_tensors(program, *arrays, target="c"), run_tensors(program, *arrays))


@pytest.mark.parametrize(
    "shape", [(7, 512, 5), (3, 1001, 3), (2, 700, 15), (1, 64, 300), (2, 67, 1000)], ids=str
)
def test_columns_are_reduced_right_however_few_or_many(shape):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32)
    x[-1, -1, 0], x[0, 5, 1] = np.nan, 99
    got = run_tensors(lambda x: [x.sum(1), x.max(1), x - x.min(1, keepdims=True)], x, target="c")
    for own, right in zip(got, [x.sum(1), x.max(1), x - x.min(1, keepdims=True)], strict=True):
        assert np.array_equal(own, right, equal_nan=True)


@pytest.mark.parametrize("taps", [(5, 5), (3, 7), (2, 3, 6)], ids=str)
def test_wide_windows_that_lie_side_by_side_are_reduced_right(taps):
    x = np.random.default_rng(0).integers(-99, 99, (2, 6, *[47] * len(taps))).astype(np.float32)

    def program(x):
        windows = x.pad([(1, 0)]).window(taps, taps, [1] * len(taps))
        return windows.max(range(-len(taps), 0)), windows.sum(range(-len(taps), 0))

    assert all(map(np.array_equal, run_tensors(program, x, target="c"), run_tensors(program, x)))
