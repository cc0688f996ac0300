import numpy as np
import pytest

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


@pytest.mark.parametrize(("op", "size"), [("LayerNormalization", 512), ("InstanceNormalization", 1)])
def test_float16_variance_may_exceed_float16(op, size):
    x = np.float16([[[-1024, 1024] * 256]])
    y = run_op(op, x, np.ones(size, np.float16), np.zeros(size, np.float16))
    assert y.ravel().tolist() == [-1, 1] * 256


def test_a_large_mean_does_not_cancel_the_variance():
    assert run_op("MeanVarianceNormalization", np.float32([[1e6 - 1, 1e6 + 1]]), axes=[1]).tolist() == [
        [-1, 1]
    ]


def test_group_normalization_18_scales_whole_groups():
    x, scale, bias = np.float32([[0, 2, 5, 7]]), np.float32([2, 3]), np.float32([10, 20])
    y = run_op("GroupNormalization", x, scale, bias, num_groups=2, epsilon=0.0, opset=18)
    assert y.tolist() == [[8, 12, 17, 23]]


def test_old_batch_normalization_trains_when_it_has_five_outputs():
    x, one = np.float32([[1], [5]]), np.float32([1])
    results = run_op(
        "BatchNormalization", x, one, one, one, one, epsilon=0.0, momentum=0.5, outputs=5, opset=9
    )
    assert [result.ravel().tolist() for result in results] == [[0, 2], [2], [2.5], [3], [4]]


def test_batch_normalization_7_can_keep_statistics_for_each_position():
    x, ones, mean = np.float32([[[3, 3]]]), np.float32([[1, 1]]), np.float32([[1, 2]])
    y = run_op("BatchNormalization", x, ones, 0 * ones, mean, ones, epsilon=0.0, spatial=0, opset=7)
    assert y.tolist() == [[[2, 1]]]


def test_an_even_lrn_region_reaches_further_up():
    y = run_op("LRN", np.float32([[[1], [2], [3]]]), size=2, alpha=2.0, beta=1.0, bias=0.0)
    np.testing.assert_allclose(y.ravel(), [1 / 5, 2 / 13, 3 / 9], rtol=1e-6)


def test_a_zero_norm_gives_zeros():
    assert run_op("LpNormalization", np.float32([[0, 0], [-1, 3]]), p=1).tolist() == [[0, 0], [-0.25, 0.75]]


def test_a_scale_that_would_grow_the_input_is_refused():
    with pytest.raises(InvalidModelError, match="does not broadcast"):
        run_op("LayerNormalization", np.ones((1, 3)), np.ones((2, 3)))
