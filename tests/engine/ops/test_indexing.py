import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op

X = np.arange(24).reshape(2, 3, 4) - 9
REDUCTIONS = {
    "none": lambda group: group[-1],
    "add": sum,
    "mul": math.prod,
    "max": max,
    "min": min,
    "mean": lambda group: sum(group) // len(group),
}


def scattered(places, updates, reduction):
    groups = {place: [int(X[place])] for place in np.ndindex(X.shape)}
    for place, update in zip(places, updates.flat, strict=True):
        groups[tuple(np.mod(place, X.shape))].append(int(update))
    return np.reshape([REDUCTIONS[reduction](group) for group in groups.values()], X.shape)


def test_gather_takes_scalar_empty_and_negative_indices():
    assert_array_equal(run_op("Gather", X, np.int32(-1), axis=1), X[:, -1])
    assert run_op("Gather", X[:, :0], np.zeros((5, 0), np.int64), axis=1).shape == (2, 5, 0, 4)


def test_gather_elements_takes_indices_smaller_than_the_data():
    indices = np.random.default_rng(0).integers(-3, 3, (1, 5, 2))
    expected = [X[i, indices[i, j, k], k] for i, j, k in np.ndindex(indices.shape)]
    assert run_op("GatherElements", X, indices, axis=-2).ravel().tolist() == expected


def test_gather_nd_indexes_within_each_batch():
    indices = np.int32([[[2], [-3]], [[1], [1]]])
    assert_array_equal(run_op("GatherND", X, indices, batch_dims=1), [X[0, [2, 0]], X[1, [1, 1]]])


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_scatters_match_a_loop(reduction, target):
    random = np.random.default_rng(0)
    indices, updates = random.integers(-3, 3, (1, 5, 2)), random.integers(-9, 9, (1, 5, 2))
    places = [(i, indices[i, j, k], k) for i, j, k in np.ndindex(indices.shape)]
    result = run_op("ScatterElements", X, indices, updates, axis=1, reduction=reduction, target=target)
    assert_array_equal(result, scattered(places, updates, reduction))

    indices, updates = np.int64([[0, 2], [-2, -1], [1, 0]]), random.integers(-9, 9, (3, 4))
    places = [(*index, k) for index in indices for k in range(4)]
    result = run_op("ScatterND", X, indices, updates, reduction=reduction, target=target)
    assert_array_equal(result, scattered(places, updates, reduction))


def test_an_empty_index_tuple_addresses_the_whole_tensor():
    assert_array_equal(run_op("ScatterND", X, np.int64([[], []]), np.stack([X, X]), reduction="add"), 3 * X)


@pytest.mark.parametrize(
    "value", [np.int8(127), np.int64(-(2**63)), np.uint64(2**64 - 1), np.float32(2**127)]
)
def test_a_scattered_mean_does_not_overflow(value):
    data, updates = np.full(2, value), np.full(3, value)
    assert_array_equal(run_op("ScatterElements", data, np.int64([0, 0, 0]), updates, reduction="mean"), data)


def test_booleans_add_as_or_and_multiply_as_and():
    data, indices, updates = np.array([True, False]), np.int64([0, 1]), np.array([False, True])
    assert run_op("ScatterElements", data, indices, updates, reduction="add").tolist() == [True, True]
    assert run_op("ScatterElements", data, indices, updates, reduction="mul").tolist() == [False, False]


def test_a_circular_cache_wraps_only_along_the_sequence():
    cache, update = np.zeros((4, 3), np.int64), np.arange(1, 9).reshape(4, 2)
    result = run_op("TensorScatter", cache, update, np.int64([0, 2, 4, 2**63 - 1]), axis=1, mode="circular")
    assert result.tolist() == [[1, 2, 0], [4, 0, 3], [0, 5, 6], [0, 7, 8]]


def test_one_hot_counts_from_the_back_since_version_11():
    arguments = np.float32([-1, 1.9, 2, -3]), np.float32(2.5), np.array(["-", "x"], object)
    assert ["".join(row) for row in run_op("OneHot", *arguments, opset=11)] == ["-x", "-x", "--", "--"]
    assert ["".join(row) for row in run_op("OneHot", *arguments, opset=9)] == ["--", "-x", "--", "--"]
    assert run_op("OneHot", np.uint64(2**64 - 1), np.int64(2), np.int64([0, 1])).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("op", "extra", "options", "message"),
    [
        ("Gather", [[2]], {}, "out of range for an axis of size 2"),
        ("Gather", [[-3]], {}, "out of range"),
        ("GatherElements", [[[[4]]]], {"axis": 2}, "out of range"),
        ("GatherElements", [np.zeros((3, 1, 1))], {"axis": 2}, "do not fit"),
        ("GatherND", [[0, 3]], {}, "out of range"),
        ("GatherND", [[0, 0, 0, 0]], {}, "do not fit"),
        ("GatherND", [[[0]]], {"batch_dims": 1}, "batch_dims"),
        ("ScatterElements", [[[[0]]], [[[1, 2]]]], {}, "updates has shape"),
        ("ScatterElements", [[[[0]]], [[[1]]]], {"reduction": "max", "opset": 16}, "reduction is 'max'"),
        ("ScatterND", [[[0, 0]], [1]], {}, r"must have \(1, 4\)"),
        ("ScatterND", [[0, 0, 4], 1], {}, "out of range"),
        ("TensorScatter", [X[:, :2], [0, 2]], {}, "write index"),
        ("TensorScatter", [X], {"axis": 0}, "batch axis"),
        ("OneHot", [3, [0, 1, 2]], {}, "off_value"),
    ],
)
def test_an_invalid_node_says_why(op, extra, options, message, target):
    with pytest.raises(InvalidModelError, match=f"{op} node.*{message}"):
        run_op(op, X, *map(np.int64, extra), target=target, **options)
