import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opcheck.spec import dtypes
from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("size", [0, 1, 4])
def test_slice_clamps_as_the_spec_says(size):
    bounds = [-(2**63), -5, -4, -1, 0, 2, 4, 2**63 - 1]
    for start, end, step in itertools.product(bounds, bounds, [1, 3, -1, -2, -(2**63)]):
        first, last = (bound + size if bound < 0 else bound for bound in (start, end))
        highest = size if step > 0 else size - 1
        expected = range(min(max(first, 0), highest), min(max(last, 0 if step > 0 else -1), highest), step)
        result = run_op("Slice", np.arange(size), *np.int64([[start], [end], [0], [step]]))
        assert result.tolist() == list(expected)


def test_old_versions_take_their_parameters_in_other_forms():
    assert run_op("Slice", X, starts=[1], ends=[99], axes=[1], opset=1).tolist() == [[2, 3], [5, 6]]
    assert_array_equal(run_op("Tile", X, np.float32(2), np.float32(1), opset=1), np.tile(X, (1, 2)))
    assert run_op("Concat", X, X, opset=1).shape == (2, 6)
    assert run_op("Split", X, np.float32([1, 2]), axis=1, opset=1, outputs=2)[0].tolist() == [[1], [4]]
    assert run_op("Split", X, split=[0, 2], opset=2, outputs=2)[0].shape == (0, 3)
    for version in ({"paddings": [0, 1, 0, 0], "opset": 1}, {"pads": [0, 1, 0, 0], "opset": 2}):
        assert run_op("Pad", X, value=9.0, **version).tolist() == [[9, 1, 2, 3], [9, 4, 5, 6]]


def test_tile_and_expand_cover_empty_results_and_scalars():
    assert run_op("Tile", X, np.int64([0, 2])).shape == (0, 6)
    assert run_op("Tile", np.float32(3), np.int64([])) == 3
    assert run_op("Expand", X, np.int64([0, 1, 1])).shape == (0, 2, 3)


def test_num_outputs_makes_the_last_chunk_smaller():
    assert [part.size for part in run_op("Split", np.ones(7), num_outputs=3, outputs=3)] == [3, 3, 1]


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads_may_be_wider_than_the_axis_or_negative(mode, target):
    wide = run_op("Pad", X, np.int64([7, 1, 4, 0]), None, np.int32([-1, 0]), mode=mode, target=target)
    assert_array_equal(wide, np.pad(X, [(1, 0), (7, 4)], mode))
    cropped = run_op("Pad", X, np.int64([0, -1, -1, 2]), mode=mode, target=target)
    assert_array_equal(cropped, np.pad(X[:1, 1:], [(0, 0), (0, 2)], mode))


@pytest.mark.parametrize("dtype", [dtypes.STRING, dtypes.BOOL, dtypes.COMPLEX64, dtypes.BFLOAT16], ids=str)
def test_the_filler_is_the_zero_of_the_type(dtype):
    one, zero = ("a", "") if dtype is dtypes.STRING else (1, 0)
    x = np.full((1, 2), one, dtype.numpy)
    assert run_op("Pad", x, np.int64([0, 1, 0, 0])).tolist() == [[zero, one, one]]
    assert run_op("CenterCropPad", x, np.int64([3]), axes=[1]).tolist() == [[one, one, zero]]
    assert run_op("Trilu", x, upper=0).tolist() == [[one, zero]]


@pytest.mark.parametrize("dtype", [dtypes.FLOAT8E8M0, dtypes.FLOAT8E5M2, dtypes.INT2], ids=str)
def test_padding_a_narrow_type_moves_bits_and_adds_zero_bits(dtype):
    codes = np.arange(1 << dtype.bits, dtype=np.uint8)
    assert run_op("Pad", codes.view(dtype.numpy), np.int64([1, 0])).view(np.uint8).tolist() == [0, *codes]


def test_an_odd_center_crop_leans_left():
    assert run_op("CenterCropPad", np.arange(5), np.int64([2])).tolist() == [1, 2]


def test_trilu_zeroes_infinities_and_takes_any_diagonal():
    assert run_op("Trilu", np.full((1, 2), np.inf), upper=0).tolist() == [[np.inf, 0]]
    assert_array_equal(run_op("Trilu", X, np.int64(-(2**63))), X)


def test_reverse_sequence_leaves_the_padding_in_place():
    x = np.arange(12).reshape(2, 3, 2)
    result = run_op("ReverseSequence", x, np.int64([2, 0]), batch_axis=0, time_axis=1)
    assert_array_equal(result, [x[0, [1, 0, 2]], x[1]])


@pytest.mark.parametrize(
    ("op", "extra", "options", "message"),
    [
        ("Expand", [[2, 2]], {}, "do not broadcast"),
        ("Expand", [[-1, 1, 1]], {}, "does not broadcast"),
        ("Tile", [[2]], {}, "a count for each axis"),
        ("Split", [], {"axis": 1, "outputs": 2, "opset": 13}, "2 equal parts"),
        ("Split", [[1, 2]], {"outputs": 2}, "cannot split"),
        ("Split", [[1, 1]], {"outputs": 3}, "has 3 outputs"),
        ("Split", [], {"num_outputs": 3, "outputs": 2}, "num_outputs"),
        ("Slice", [[0], [1], [0], [0]], {}, "step cannot be 0"),
        ("Slice", [[0], [1, 1]], {}, "one length"),
        ("Slice", [[0, 0], [1, 1], [1, -1]], {}, "twice"),
        ("Pad", [[1, 1]], {}, "parameters for 1 axes"),
        ("Pad", [[0, -2, 0, -2]], {}, "remove more"),
        ("Pad", [[0, 1, 0, -3]], {"mode": "edge"}, "nothing to copy"),
        ("Pad", [[0, 0, 0, 0]], {"mode": "wrap", "opset": 18}, "mode is 'wrap'"),
        ("ReverseSequence", [[1, 2, 3]], {}, "between 0 and 2"),
        ("ReverseSequence", [[1, 2]], {}, "a batch of 3"),
    ],
)
def test_an_invalid_node_says_why(op, extra, options, message):
    with pytest.raises(InvalidModelError, match=message):
        run_op(op, X, *map(np.int64, extra), **options)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("margins", [(200, 3), (0, 7000)], ids=str)
def test_a_long_signal_is_padded_like_a_short_one(target, mode, margins):
    x = np.arange(10_000, dtype=np.float32).reshape(2, -1)
    y = run_op("Pad", x, np.array([0, margins[0], 0, margins[1]]), mode=mode, target=target)
    np.testing.assert_array_equal(y, np.pad(x, [(0, 0), margins], mode))
