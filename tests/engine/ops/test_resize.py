import numpy as np
import pytest

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op

RAMP = np.array([0, 10, 20, 30], np.float32)


def resized(x, size, **attributes):
    return run_op("Resize", x, None, None, np.array([size]), **attributes).tolist()


def test_pytorch_half_pixel_samples_the_first_pixel_for_a_length_of_one():
    assert resized(RAMP + 1, 1, mode="cubic", coordinate_transformation_mode="pytorch_half_pixel") == [1]


def test_a_tie_is_seen_when_the_scale_is_not_a_binary_fraction():
    x = np.arange(14)
    assert resized(x, 3, nearest_mode="round_prefer_floor") == [2, 6, 11]
    assert resized(x, 3, nearest_mode="round_prefer_ceil") == [2, 7, 11]


def test_nearest_moves_large_integers_and_strings_unchanged():
    assert resized(np.array([2**63 - 1, 2**53 + 1]), 4) == [2**63 - 1] * 2 + [2**53 + 1] * 2
    assert resized(np.array(["a", "b"], object), 4) == ["a", "a", "b", "b"]


def test_interpolated_integers_round_and_saturate():
    assert resized(np.array([0, 255], np.uint8), 4, mode="cubic") == [0, 58, 197, 255]


def test_complex_numbers_interpolate():
    assert resized(np.array([0, 4 + 8j], np.complex64), 4, mode="linear") == [0, 1 + 2j, 3 + 6j, 4 + 8j]


def test_the_old_versions_use_asymmetric_coordinates():
    doubled = [0, 5, 10, 15, 20, 25, 30, 30]
    assert run_op("Resize", RAMP, np.float32([2]), mode="linear", opset=10).tolist() == doubled
    assert run_op("Upsample", RAMP, scales=[2.0], mode="linear", opset=7).tolist() == doubled
    image = RAMP.reshape(1, 1, 1, 4)
    y = run_op("Upsample", image, height_scale=1.0, width_scale=2.0, mode="bilinear", opset=1)
    assert y.ravel().tolist() == doubled


def test_a_transformation_of_another_version_is_refused():
    with pytest.raises(InvalidModelError, match="coordinate_transformation_mode"):
        resized(RAMP, 2, coordinate_transformation_mode="tf_half_pixel_for_nn")


def test_scales_and_sizes_together_are_refused():
    with pytest.raises(InvalidModelError, match="either scales or sizes"):
        run_op("Resize", RAMP, None, np.float32([2]), np.array([8]))


def test_a_large_image_shrinks_with_antialiasing_as_its_rows_do(target):
    x = np.random.default_rng(0).random((3, 50, 1000), np.float32)
    scales, how = np.array([1, 1, 0.125], np.float32), {"mode": "linear", "antialias": 1}
    planes = [run_op("Resize", plane[None], None, scales, **how) for plane in x]
    y = run_op("Resize", x, None, scales, target=target, **how)
    np.testing.assert_allclose(y, np.concatenate(planes), atol=1e-6)
