import numpy as np
import pytest

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


def line(*values, dtype=np.float32):
    return np.array([[values]], dtype)


@pytest.mark.parametrize("seed", range(12))
def test_pools_match_a_loop_over_windows(seed):
    rng = np.random.default_rng(seed)
    kernel, strides, dilations = (rng.integers(low, high, 2) for low, high in ((2, 4), (1, 4), (1, 3)))
    pads, x = rng.integers(0, 2, 4), rng.normal(size=(2, 2, 7, 8))
    geometry = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}
    attributes = {name: values.tolist() for name, values in geometry.items()} | {"ceil_mode": seed % 2}
    peaks, indices = run_op("MaxPool", x, outputs=2, **attributes)
    means, norms = run_op("AveragePool", x, **attributes), run_op("LpPool", x, p=3, **attributes)
    for n, c, *place in np.ndindex(peaks.shape):
        taps = (place * strides - pads[:2] + tap * dilations for tap in np.ndindex(*kernel))
        window = np.array([x[n, c, i, j] for i, j in taps if 0 <= i < 7 and 0 <= j < 8])
        assert peaks[n, c, *place] == window.max() == x.flat[indices[n, c, *place]]
        assert means[n, c, *place] == pytest.approx(window.mean())
        assert norms[n, c, *place] == pytest.approx(np.linalg.norm(window, 3))


def test_same_lower_pads_for_the_dilated_extent():
    y = run_op("MaxPool", line(5, 1, 2, 4, 3), kernel_shape=[2], dilations=[3], auto_pad="SAME_LOWER")
    assert y.tolist() == [[[1, 2, 5, 3, 2]]]


def test_padding_loses_to_the_lowest_integer():
    x = line(-128, -128, -7, dtype=np.int8)
    y, indices = run_op("MaxPool", x, outputs=2, kernel_shape=[2], pads=[1, 1])
    assert y.tolist() == [[[-128, -128, -7, -7]]]
    assert indices.tolist() == [[[0, 0, 2, 2]]]


def test_ceil_mode_drops_a_window_that_starts_in_the_padding():
    y = run_op("AveragePool", line(1, 3, 5), kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)
    assert y.tolist() == [[[1, 4]]]


def test_same_padding_counts_with_count_include_pad():
    y = run_op("AveragePool", line(4, 8, 12), kernel_shape=[4], auto_pad="SAME_LOWER", count_include_pad=1)
    assert y.tolist() == [[[3, 6, 6]]]


def test_lp_norm_neither_overflows_nor_vanishes():
    for unit in (1e30, 1e-30):
        assert run_op("GlobalLpPool", line(3 * unit, -4 * unit)).item() == pytest.approx(
            5 * unit, abs=0, rel=1e-6
        )


def test_unpooling_puts_maxima_back():
    x = np.random.default_rng(0).uniform(1, 2, (2, 3, 4, 6))
    attributes = {"kernel_shape": [2, 3], "strides": [2, 3]}
    peaks, indices = run_op("MaxPool", x, outputs=2, **attributes)
    y = run_op("MaxUnpool", peaks, indices, **attributes)
    assert np.array_equal(y, np.where(np.isin(x, peaks), x, 0))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"kernel_shape": [2, 2]}, "needs 1 values"),
        ({"kernel_shape": [9]}, "does not fit"),
        ({"kernel_shape": [2], "strides": [0]}, "strides"),
        ({"kernel_shape": [2], "auto_pad": "SAME"}, "auto_pad"),
        ({"kernel_shape": [2], "auto_pad": "VALID", "pads": [1, 1]}, "together"),
    ],
)
def test_bad_geometry_is_named(attributes, message):
    with pytest.raises(InvalidModelError, match=message):
        run_op("MaxPool", line(1, 2, 3), **attributes)


@pytest.mark.parametrize(
    "attributes", [{"pads": [4, 3, 2, 4]}, {"dilations": [2, 1], "ceil_mode": 1}], ids=str
)
def test_a_wide_max_pool_gives_the_same_peaks_with_and_without_indices(target, attributes):
    x = np.random.default_rng(0).standard_normal((2, 3, 23, 19), np.float32)
    wanted, _ = run_op("MaxPool", x, kernel_shape=[9, 8], outputs=2, **attributes)
    assert np.array_equal(run_op("MaxPool", x, kernel_shape=[9, 8], target=target, **attributes), wanted)
