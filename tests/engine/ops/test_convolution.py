import numpy as np
import pytest

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op

STRIDES, DILATIONS, PADS = np.array([2, 3]), np.array([2, 1]), np.array([1, 0, 2, 1])
GEOMETRY = {"strides": STRIDES.tolist(), "dilations": DILATIONS.tolist(), "pads": PADS.tolist()}


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


@pytest.mark.parametrize("group", [1, 2, 4])
def test_conv_matches_a_loop(group):
    x, w, bias = draw((2, 4, 7, 8), (8, 4 // group, 3, 2), (8,))
    y = run_op("Conv", x, w, bias, group=group, **GEOMETRY)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 2), (0, 1)])
    assert y.shape == (2, 8, 3, 3)
    for n, m, i, j in np.ndindex(y.shape):
        channels = np.split(padded[n], group)[m * group // 8]
        patch = channels[:, 2 * i : 2 * i + 5 : 2, 3 * j : 3 * j + 2]
        assert y[n, m, i, j] == pytest.approx((patch * w[m]).sum() + bias[m])


@pytest.mark.parametrize("group", [1, 2, 4])
def test_conv_transpose_is_the_adjoint_of_conv(group):
    x, w, y = draw((2, 4, 7, 8), (8, 4 // group, 3, 2), (2, 8, 3, 3))
    forward = run_op("Conv", x, w, group=group, **GEOMETRY)
    backward = run_op("ConvTranspose", y, w, group=group, output_padding=[1, 1], **GEOMETRY)
    assert (forward * y).sum() == pytest.approx((backward * x).sum())


def test_conv_transpose_adds_each_groups_own_bias():
    x, w = np.ones((1, 2, 1)), np.array([[[1.0, 2]], [[3, 4]]])
    y = run_op("ConvTranspose", x, w, np.array([10.0, 20]), group=2, dilations=[2])
    assert y.tolist() == [[[11, 10, 12], [23, 20, 24]]]


def test_conv_integer_pads_with_the_zero_point_and_takes_one_for_each_filter():
    x, w = np.array([[[255, 0]]], np.uint8), np.array([[[-128, 127]], [[1, 2]]], np.int8)
    y = run_op("ConvInteger", x, w, np.array(5, np.uint8), np.array([127, 1], np.int8), pads=[1, 0])
    assert y.tolist() == [[[0, 250 * -255], [250, -5]]]


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_deform_conv_at_half_offsets_averages_two_convolutions(rank):
    x, w = draw((2, 4, *[4] * rank), (6, 2, *[2] * rank))
    offset = np.zeros((2, 2 * 2**rank, rank, *[3] * rank))
    offset[:, :, 0] = 0.5
    y = run_op("DeformConv", x, w, offset.reshape(2, -1, *[3] * rank), group=2, offset_group=2)
    following = np.concatenate([x[:, :, 1:], np.zeros_like(x[:, :, :1])], 2)
    np.testing.assert_allclose(y, run_op("Conv", (x + following) / 2, w, group=2))


def test_col2im_adds_large_integers_exactly():
    columns = np.array([[[2**60, 1], [3, 5]]], np.int64)
    y = run_op("Col2Im", columns + 2**55, np.array([1, 3]), np.array([1, 2]))
    assert y.tolist() == [[[[2**60 + 2**55, 2**56 + 4, 2**55 + 5]]]]


def test_col2im_moves_strings_that_do_not_overlap():
    columns, image, block = np.array([[["a", "c"], ["b", "d"]]], object), np.array([1, 5]), np.array([1, 2])
    assert run_op("Col2Im", columns, image, block, strides=[1, 3]).tolist() == [[[["a", "b", "", "c", "d"]]]]
    with pytest.raises(InvalidModelError, match="overlap"):
        run_op("Col2Im", columns, np.array([1, 3]), block)


def test_weights_that_do_not_suit_the_groups_are_refused():
    with pytest.raises(InvalidModelError, match="group=2"):
        run_op("Conv", *draw((1, 4, 5), (2, 4, 3)), group=2)
