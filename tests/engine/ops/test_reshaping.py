import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op

X = np.arange(6, dtype=np.float32).reshape(1, 2, 3)


@pytest.mark.parametrize(
    ("op", "extra", "options", "shape"),
    [
        ("Reshape", [], {"shape": [0, -1], "opset": 1}, (1, 6)),
        ("Reshape", [[-1, 0]], {}, (3, 2)),
        ("Flatten", [], {"axis": 3}, (6, 1)),
        ("Flatten", [], {"axis": -3}, (1, 6)),
        ("Squeeze", [], {}, (2, 3)),
        ("Squeeze", [[]], {}, (1, 2, 3)),
        ("Squeeze", [], {"axes": [-3], "opset": 11}, (2, 3)),
        ("Unsqueeze", [], {"axes": [-1, 2], "opset": 11}, (1, 2, 1, 3, 1)),
    ],
)
def test_the_elements_keep_their_order(op, extra, options, shape):
    assert_array_equal(run_op(op, X, *map(np.int64, extra), **options), X.reshape(shape), strict=True)


def test_allowzero_makes_a_zero_literal():
    assert run_op("Reshape", np.ones((0, 4)), np.int64([4, 0]), allowzero=1).shape == (4, 0)


def test_shape_and_size_cover_scalars_and_clamp_their_axes():
    assert_array_equal(run_op("Shape", np.float32(1)), np.int64([]), strict=True)
    assert_array_equal(run_op("Size", np.float32(1)), np.int64(1), strict=True)
    assert run_op("Shape", X, start=-9, end=-1).tolist() == [1, 2]
    assert run_op("Shape", X, start=2, end=1).tolist() == []


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks_move_between_space_and_depth(mode):
    image = np.arange(2 * 3 * 4 * 6).reshape(2, 3, 4, 6)
    deep = run_op("SpaceToDepth", image, blocksize=2, mode=mode)
    for channel, row, column in np.ndindex(3, 2, 2):
        place = (row * 2 + column) * 3 + channel if mode == "DCR" else channel * 4 + row * 2 + column
        assert_array_equal(deep[:, place], image[:, channel, row::2, column::2])
    assert_array_equal(run_op("DepthToSpace", deep, blocksize=2, mode=mode), image)


@pytest.mark.parametrize(
    ("op", "extra", "options", "message"),
    [
        ("Reshape", [[4, -1]], {}, "cannot reshape"),
        ("Reshape", [[-1, -1]], {}, "cannot reshape"),
        ("Reshape", [[0, -1]], {"allowzero": 1}, "cannot reshape"),
        ("Reshape", [[1, 2, 3, 0]], {}, "copies an axis"),
        ("Flatten", [], {"axis": 4}, "out of range"),
        ("Squeeze", [[1]], {}, "cannot squeeze"),
        ("Unsqueeze", [[0, 0]], {}, "twice"),
        ("Transpose", [], {"perm": [0, 1]}, "not a permutation"),
        ("DepthToSpace", [], {"blocksize": 1}, "N x C x H x W"),
    ],
)
def test_an_invalid_node_says_why(op, extra, options, message):
    with pytest.raises(InvalidModelError, match=message):
        run_op(op, X, *map(np.int64, extra), **options)
