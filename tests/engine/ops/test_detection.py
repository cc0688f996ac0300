import numpy as np
import pytest

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op

PLANE = np.add.outer(10.0 * np.arange(8), np.arange(8))[None, None]


@pytest.mark.parametrize(("opset", "shift"), [(10, 0), (16, 5.5)])
def test_roi_align_of_a_plane_gives_each_regions_centre(opset, shift):
    rois = np.array([[1, 1, 7, 3], [2, 3, 3, 6.5]])
    y = run_op("RoiAlign", PLANE, rois, np.zeros(2, np.int64), opset=opset)
    np.testing.assert_allclose(y.ravel(), np.array([24, 50]) - shift)


def test_a_batch_index_out_of_range_is_refused():
    with pytest.raises(InvalidModelError, match="batch index"):
        run_op("RoiAlign", PLANE, np.ones((1, 4)), np.array([1]))


def test_max_roi_pool_rounds_bins_outward_and_gives_zero_outside():
    rois = np.array([[0, 2, 2, 6, 4], [0, 40, 40, 50, 50]], np.float64)
    y = run_op("MaxRoiPool", -PLANE, rois, pooled_shape=[1, 2], spatial_scale=0.5)
    assert y.reshape(2, 2).tolist() == [[-11, -12], [0, 0]]


def suppressed(boxes, scores, *thresholds):
    limits = [np.array(1000), *map(np.float32, thresholds)]
    return run_op(
        "NonMaxSuppression", np.float32(boxes), np.float32(scores), *map(np.asarray, limits)
    ).tolist()


def overlap(a, b):
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def test_suppression_matches_a_greedy_loop():
    rng = np.random.default_rng(0)
    corners, scores = rng.uniform(0, 8, (2, 60, 2)), rng.random((2, 2, 60))
    boxes, expected = np.concatenate([corners, corners + rng.uniform(1, 3, corners.shape)], -1), []
    for batch, label in np.ndindex(2, 2):
        kept = []
        for box in np.argsort(-scores[batch, label]):
            if all(overlap(boxes[batch, box], boxes[batch, other]) <= 0.3 for other in kept):
                kept.append(box)
        expected += [[batch, label, box] for box in kept]
    assert suppressed(boxes, scores, 0.3) == expected


def test_a_box_at_either_threshold_stays():
    assert suppressed([[[0, 0, 2, 2], [0, 0, 2, 1]]], [[[0.75, 0.5]]], 0.5, 0.5) == [[0, 0, 0], [0, 0, 1]]
