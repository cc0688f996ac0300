"""The CPU's routines and NumPy's selection, against plain algorithms, at sizes that reach each path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opcheck.engine.ops.detection import suppress_overlaps
from opcheck.engine.targets import open_target
from tests.engine.support import run_op, run_tensors

host_targets = pytest.mark.parametrize("target", ["numpy", "c"])


def awkward_rows(dtype, size, rng):
    if np.issubdtype(dtype, np.integer):
        info = np.iinfo(dtype)
        spread, edges = rng.integers(info.min, info.max, size, dtype), [info.min, info.max, 0, 1]
    else:
        spread, edges = rng.standard_normal(size), [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1]
    edges = np.array(edges, dtype)
    rare = np.where(rng.random(size) < 0.05, rng.choice(edges, size), spread)
    rows = [
        spread,
        np.sort(spread),
        np.sort(spread)[::-1],
        rng.integers(0, 5, size),
        rng.choice(edges, size),
        rare,
    ]
    return np.array([row.astype(dtype) for row in (*rows, *(np.full(size, edge) for edge in edges[:3]))])


@host_targets
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint32, np.int64, np.uint64])
def test_the_first_places_of_an_order_are_those_of_a_stable_sort(target, dtype):
    rng = np.random.default_rng(0)
    inputs = [awkward_rows(dtype, size, rng) for size in (65, 97, 161, 1003, 9001)]
    inputs += [awkward_rows(dtype, 700, rng).reshape(-1, size) for size in (2, 7, 50)]
    asked = [(x, down, k) for x in inputs for down in (False, True) for k in (1, 6, x.shape[1] // 7, None)]

    def program(*tensors):
        return [x.argsort(1, down, k) for x, (_, down, k) in zip(tensors, asked, strict=True)]

    for got, (x, down, k) in zip(
        run_tensors(program, *(x for x, *_ in asked), target=target), asked, strict=True
    ):
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        assert_array_equal(got, np.argsort(-ranks if down else ranks, kind="stable")[:, :k])


def test_top_k_along_a_leading_axis(target):
    x = np.random.default_rng(0).integers(0, 50, (130, 3, 7)).astype(np.float16)
    values, places = run_op("TopK", x, np.array([9]), axis=0, outputs=2, target=target)
    assert_array_equal(places, np.argsort(-x, 0, kind="stable")[:9])
    assert_array_equal(values, np.take_along_axis(x, places, 0))


def test_a_long_sort_is_one_launch_on_the_cpu():
    target = open_target("c")
    run_tensors(lambda x: x.argsort(0), np.arange(5000.0), target=target)
    assert target.launches == 1


@host_targets
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_non_zero_of_a_large_tensor(target, share):
    x = np.random.default_rng(0).random((7, 31, 53)) < share
    assert_array_equal(run_op("NonZero", x, target=target), np.nonzero(x))


@host_targets
@pytest.mark.parametrize("axis", [None, 0])
def test_unique_of_a_large_tensor(target, axis):
    x = np.random.default_rng(0).integers(-4, 5, (3001, 3)).astype(np.float32)
    results = run_op("Unique", x, outputs=4, target=target, **({} if axis is None else {"axis": axis}))
    for got, wanted in zip(results, np.unique(x, True, True, True, axis), strict=True):
        assert_array_equal(got, wanted.reshape(got.shape))


def random_boxes(rng, *shape):
    corners = rng.uniform(0, 30, (*shape, 2))
    return np.float32(np.concatenate([corners, corners + rng.uniform(2, 9, corners.shape)], -1))


def greedy(boxes, scores, most, limit, threshold):
    areas, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), []
    for box in np.argsort(-scores, kind="stable"):
        sides = np.minimum(boxes[kept, 2:], boxes[box, 2:]) - np.maximum(boxes[kept, :2], boxes[box, :2])
        shared = np.maximum(sides, 0).prod(1)
        if scores[box] >= threshold and not (shared / (areas[kept] + areas[box] - shared) > limit).any():
            kept.append(box)
    return kept[:most]


@host_targets
@pytest.mark.parametrize(
    ("most", "limit", "threshold"), [(5, 0.5, None), (40, 0.02, None), (9999, 0.3, 0.97), (9999, 0.4, 0.2)]
)
def test_suppression_of_many_boxes_is_greedy(target, most, limit, threshold):
    rng = np.random.default_rng(0)
    boxes, scores = random_boxes(rng, 2, 1100), np.float32(rng.random((2, 2, 1100)).round(2))
    thresholds = [None if value is None else np.array(value, np.float32) for value in (limit, threshold)]
    got = run_op("NonMaxSuppression", boxes, scores, np.array(most), *thresholds, target=target)
    assert got.tolist() == [
        [batch, label, box]
        for batch, label in np.ndindex(2, 2)
        for box in greedy(boxes[batch], scores[batch, label], most, limit, threshold or 0)
    ]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("limit", [-1, 0, 0.3])
def test_the_suppression_routine_agrees_with_the_composed_form_on_broken_boxes(dtype, limit):
    rng = np.random.default_rng(0)
    boxes = np.moveaxis(random_boxes(rng, 5, 150), -1, 0)
    boxes = np.where(
        rng.random(boxes.shape) < 0.1, rng.choice([np.nan, np.inf, -np.inf, 9], boxes.shape), boxes
    )
    inputs = boxes.astype(dtype), rng.random((5, 150)) < 0.9

    def program(boxes, alive):
        return suppress_overlaps(boxes, alive, limit, 100)

    assert_array_equal(run_tensors(program, *inputs, target="c"), run_tensors(program, *inputs))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(2100, 1, 1), (300, 3, 3), (9, 17, 17), (5, 50, 50)], ids=str)
def test_the_determinant_routine_agrees_with_the_composed_form(dtype, shape):
    x = (np.random.default_rng(0).standard_normal(shape) / np.sqrt(shape[-1] / 3)).astype(dtype)
    x[0, :, 0], x[1, -1, 0], x[2, 0, -1] = 0, np.nan, np.inf
    got = run_op("Det", x, target="c")
    assert_array_equal(got, run_op("Det", x))
    assert_allclose(got[3:], np.linalg.det(x[3:].astype(np.float64)), rtol=1e-3, atol=1e-5)
