"""Scans, scatters and folds that are large enough to run their columns side by side."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opcheck.engine.targets.c import CpuDevice
from opcheck.engine.targets.compiled import CompiledTarget
from tests.engine.support import run_op, run_tensors

SHAPES = [(700, 4), (301, 131), (300, 1000), (3, 50, 7, 9), (2, 1, 3000), (5003, 6), (5, 10007)]


def small_integers(rng, shape, dtype=np.float32):
    return rng.integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_scans_and_scatters_count_each_element_once_and_in_order(shape):
    rng, axis = np.random.default_rng(0), int(len(shape) > 2)
    x, updates = small_integers(rng, shape), small_integers(rng, shape)
    each = rng.integers(-1, shape[axis] + 1, shape)
    rows = each[tuple(slice(None if other == axis else 1) for other in range(len(shape)))]

    def program(x, updates, each, rows):
        scatters = [x.scatter(places, updates, axis, how) for places in (each, rows) for how in (None, "add")]
        return [*scatters, x.scan("add", axis), x.flip(axis).scan("max", axis)]

    inputs, target = (x, updates, each, rows), CompiledTarget("c", CpuDevice(threads=3))
    for got, wanted in zip(
        run_tensors(program, *inputs, target=target), run_tensors(program, *inputs), strict=True
    ):
        assert_array_equal(got, wanted)


@pytest.mark.parametrize("columns", [5, 17])
def test_a_scan_is_right_in_a_column_that_is_left_over_from_the_vectors(columns):
    x = small_integers(np.random.default_rng(0), (4, 200, columns), np.float16)
    assert_array_equal(run_op("CumSum", x, np.array(1), target="c"), x.cumsum(1))


def test_a_scan_is_right_in_a_single_column_of_padding():
    x = small_integers(np.random.default_rng(0), (200, 30))
    got = run_tensors(lambda x: x.pad([(1, 1)], 2).scan("add", 0), x, target="c")
    assert_array_equal(got, np.pad(x, [(0, 0), (1, 1)], constant_values=2).cumsum(0))


@pytest.mark.parametrize("axis", [0, 1])
def test_large_scatter_elements_in_half_precision(target, axis):
    rng = np.random.default_rng(0)
    x, updates = (small_integers(rng, (70, 67), np.float16) for _ in range(2))
    places, wanted = list(np.indices(x.shape)), x.copy()
    places[axis] = rng.integers(-67, 67, x.shape)
    np.add.at(wanted, tuple(places), updates)
    got = run_op("ScatterElements", x, places[axis], updates, axis=axis, reduction="add", target=target)
    assert_array_equal(got, wanted)


@pytest.mark.parametrize("seed", range(12))
def test_large_col2im_adds_each_block_into_its_place(target, seed):
    rng = np.random.default_rng(seed)
    image, block, strides, dilations = rng.integers([20, 1, 1, 1], [40, 6, 4, 3], (2, 4)).T
    pads = rng.integers(0, 4, 4)
    padded = image + pads[:2] + pads[2:]
    counts = (padded - (block - 1) * dilations - 1) // strides + 1
    channels = 4096 // (block.prod() * counts.prod()) + 1
    columns, wanted = small_integers(rng, (channels, *block, *counts)), np.zeros((channels, *padded))
    for tap in np.ndindex(*block):
        spans = map(slice, tap * dilations, tap * dilations + counts * strides - strides + 1, strides)
        wanted[(..., *spans)] += columns[(slice(None), *tap)]
    attributes = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
    got = run_op("Col2Im", columns.reshape(1, -1, counts.prod()), image, block, target=target, **attributes)
    assert_array_equal(got[0], wanted[(..., *map(slice, pads[:2], pads[:2] + image))])
