import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


def test_compress_takes_a_condition_of_any_length_that_selects_within_the_axis():
    x = np.arange(6).reshape(2, 3)
    assert run_op("Compress", x, np.array([False, True]), axis=-1).tolist() == [[1], [4]]
    assert run_op("Compress", x, np.array([True, False, False]), axis=0).tolist() == [[0, 1, 2]]
    assert run_op("Compress", x, np.zeros(0, bool)).shape == (0,)
    with pytest.raises(InvalidModelError, match="selects beyond"):
        run_op("Compress", x, np.ones(3, bool), axis=0)


@pytest.mark.parametrize(
    "x",
    [
        np.float16([[-0.0, np.nan], [6e-8, 0]]),
        np.complex64([[0, 1j], [2, 0]]),
        np.array([["", "0"], ["a", ""]], object),
    ],
)
def test_non_zero_knows_the_zero_of_each_type(x):
    assert run_op("NonZero", x).tolist() == [[0, 1], [1, 0]]


def test_non_zero_of_scalars_and_empty_tensors():
    assert run_op("NonZero", np.float32(3)).shape == (0, 1)
    assert run_op("NonZero", np.float32(0)).shape == (0, 0)
    assert run_op("NonZero", np.ones((2, 0))).shape == (2, 0)


@pytest.mark.parametrize("ascending", [0, 1])
@pytest.mark.parametrize("shape", [(1, 9, 1), (1, 30, 3), (5, 40, 1), (2, 0, 2), (0, 3, 2)])
def test_unique_slices_match_a_loop(shape, ascending):
    x = np.random.default_rng(0).integers(-1, 1, shape)
    slices = [tuple(x[:, k].flat) for k in range(shape[1])]
    distinct = sorted(set(slices)) if ascending else list(dict.fromkeys(slices))
    y, firsts, inverse, counts = run_op("Unique", x, axis=-2, sorted=ascending, outputs=4)
    assert firsts.tolist() == [slices.index(item) for item in distinct]
    assert inverse.tolist() == [distinct.index(item) for item in slices]
    assert counts.tolist() == [slices.count(item) for item in distinct]
    assert_array_equal(y, x[:, firsts], strict=True)


def test_unique_orders_every_kind_of_value():
    assert run_op("Unique", np.array(["b", "é", "B", "b"], object)).tolist() == ["B", "b", "é"]
    assert run_op("Unique", np.array([True, False, True])).tolist() == [False, True]
    assert run_op("Unique", np.complex64([1 + 2j, 1 + 1j, 5j, 5j])).tolist() == [5j, 1 + 1j, 1 + 2j]
    assert_array_equal(run_op("Unique", np.float32([np.nan, 0, -0.0, np.nan])), [0, np.nan])
