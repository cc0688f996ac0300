import numpy as np
import pytest

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


def sampled(values, places, **attributes):
    grid = np.array(places, np.float32).reshape(1, -1, 1)
    return run_op("GridSample", np.asarray(values)[None, None], grid, align_corners=1, **attributes)[
        0, 0
    ].tolist()


def test_reflection_repeats_until_it_is_inside():
    assert sampled([0.0, 4, 8], [-3.5, 2.5, 5], padding_mode="reflection") == [6, 2, 8]


def test_an_infinite_pixel_does_not_reach_a_sample_outside():
    assert sampled([np.inf, 1, np.inf], [-9, 1e30]) == [0, 0]


def test_integers_are_blended_as_floats_and_truncated():
    assert sampled(np.array([-3, 0, 3], np.int8), [-0.5, 0.5]) == [-1, 1]


def test_nearest_keeps_large_integers_exact():
    assert sampled([2**62 + 1, 0, 5], [-1, 3], mode="nearest") == [2**62 + 1, 0]


def test_complex_numbers_are_blended():
    assert sampled([0, 2 + 4j, 0], [0.5]) == [1 + 2j]


def test_strings_cannot_be_blended():
    with pytest.raises(InvalidModelError, match="nearest"):
        sampled(np.array(["a", "b"], object), [0])


def test_an_identity_grid_samples_the_image_itself():
    x = np.random.default_rng(0).normal(size=(1, 2, 3, 4, 5))
    grid = run_op("AffineGrid", np.eye(3, 4)[None], np.array(x.shape))
    np.testing.assert_allclose(run_op("GridSample", x, grid, mode="cubic"), x)
