from functools import partial

import numpy as np
import pytest

from opcheck.spec.dtypes import FLOAT16, FLOAT32, FLOAT64
from tests.runner.oracle.support import HALVES
from tests.runner.oracle.test_oracle import one
from tests.runner.oracle.transforms import fourier, transposed, winograd

ALGORITHMS = {"fourier": fourier} | {f"winograd{n}": partial(winograd, outputs=n) for n in (2, 4, 6)}
each_algorithm = pytest.mark.parametrize("convolve", ALGORITHMS.values(), ids=ALGORITHMS)
LAYERS = [(1, 100), (256, 50), (3, 20, 23), (64, 14, 14), (256, 14, 14), (4, 9, 10, 11), (64, 8, 8, 8)]
each_layer = pytest.mark.parametrize("layer", LAYERS, ids=str)
PIXELS = {
    "signed": lambda x: x,
    "rectified": lambda x: np.maximum(x, 0),
    "offset": lambda x: x + 100,
    "spiky": lambda x: np.where(x > 2.7, 1000 * x, x),
    "half empty": lambda x: x * (np.arange(x.shape[-1]) < x.shape[-1] // 2),
    "whole": lambda x: np.rint(3 * x),
}


def operands(layer, dtype, pixels="signed", taps=3):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, *layer)), rng.normal(size=(3, layer[0], *[taps] * (len(layer) - 1)))
    return PIXELS[pixels](x).astype(dtype.numpy), w.astype(dtype.numpy)


def passes(actual, op, *inputs, **attributes):
    y, allowance = one(op, *inputs, **attributes)
    assert actual.shape == y.shape
    return (np.abs(actual.astype(float) - y.astype(float)) <= allowance).all()


@each_algorithm
@each_layer
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_a_transform_passes_on_finite_data(convolve, layer, dtype):
    for pixels in PIXELS:
        x, w = operands(layer, dtype, pixels)
        actual = convolve(x, w)
        assert actual.dtype == x.dtype
        assert passes(actual, "Conv", x, w), pixels


@each_algorithm
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_half_type_may_be_transformed_in_float32(convolve, dtype):
    x, w = operands((64, 14, 14), dtype)
    assert passes(convolve(x.astype(np.float32), w.astype(np.float32)).astype(x.dtype), "Conv", x, w)


@pytest.mark.parametrize(
    ("convolve", "taps"),
    [(fourier, 1), (fourier, 7), (partial(winograd, outputs=2), 5), (partial(winograd, outputs=4), 5)],
)
def test_other_kernel_sizes_pass(convolve, taps):
    for pixels in PIXELS:
        x, w = operands((4, 20, 23), FLOAT32, pixels, taps)
        assert passes(convolve(x, w), "Conv", x, w), pixels


def test_a_long_filter_may_be_cut_into_pieces_that_are_summed_as_channels():
    """Once one large term is in a sum, each further one rounds at that size."""
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(1, 64, 900)).astype(np.float32), rng.normal(0, 1e-4, (8, 64, 96))
    w[:, 0, 0] = rng.uniform(1, 2, 8)
    w = w.astype(np.float32)
    shifted = np.concatenate([x[..., k : k + 807] for k in range(0, 96, 3)], 1)
    assert passes(winograd(shifted, np.concatenate(np.split(w, 32, -1), 1), outputs=6), "Conv", x, w)


@pytest.mark.parametrize("image", [(2000,), (40, 40)], ids=str)
def test_a_filter_may_match_its_pixels_in_every_channel(image):
    """As trained ones do. The channels then add up, and their sum rounds at that larger size."""
    rng, kernel = np.random.default_rng(0), (3,) * len(image)
    pattern = rng.normal(size=(1, 256, *[1] * len(image)))
    x = (pattern * rng.normal(size=image)).astype(np.float32)
    w = (pattern * rng.normal(size=(8, 1, *kernel))).astype(np.float32)
    assert passes(winograd(x, w, outputs=6), "Conv", x, w)
    assert not passes(one("Conv", x, w)[0] * 1.002, "Conv", x, w)


@each_algorithm
def test_a_transform_passes_with_groups_pads_and_strides(convolve):
    x, w = operands((4, 30, 33), FLOAT32, "spiky")
    w, padded = w[:2, :2], np.pad(x, [(0, 0), (0, 0), (4, 0), (1, 2)])
    actual = np.concatenate([convolve(padded[:, 2 * g : 2 * g + 2], w[g : g + 1]) for g in (0, 1)], 1)
    assert passes(actual[..., ::2], "Conv", x, w, group=2, pads=[4, 1, 0, 2], strides=[1, 2])


@each_algorithm
@pytest.mark.parametrize("layer", [(4, 50), (4, 12, 13), (2, 5, 6, 7)], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
def test_a_transposed_convolution_may_be_transformed(convolve, layer, stride):
    for pixels in PIXELS:
        x, w = operands(layer, FLOAT32, pixels)
        w, strides = w.swapaxes(0, 1), [stride] * (x.ndim - 2)
        assert passes(transposed(convolve, x, w, stride), "ConvTranspose", x, w, strides=strides), pixels


@each_layer
@pytest.mark.parametrize(("wide", "narrow"), [(FLOAT64, FLOAT32), (FLOAT32, FLOAT16)], ids=str)
def test_operands_rounded_to_a_narrower_type_fail(layer, wide, narrow):
    x, w = operands(layer, wide)
    actual, _ = one("Conv", *(a.astype(narrow.numpy).astype(a.dtype) for a in (x, w)))
    assert not passes(actual, "Conv", x, w)


@each_layer
@pytest.mark.parametrize("dtype", [*HALVES, FLOAT32], ids=str)
def test_a_dropped_tap_and_a_fifth_too_much_fail(layer, dtype):
    x, w = operands(layer, dtype)
    fewer = w.copy()
    fewer.reshape(*w.shape[:2], -1)[..., -1] = 0
    assert not passes(one("Conv", x, fewer)[0], "Conv", x, w)
    assert not passes(one("Conv", x, w)[0].astype(float) * 1.2, "Conv", x, w)


@pytest.mark.parametrize("spoiler", [np.nan, np.inf])
def test_a_pixel_that_is_not_finite_leaves_only_its_image_and_group_open(spoiler):
    x = np.ones((2, 2, 8), np.float32)
    x[0, 0, 0] = spoiler
    y, allowance = one("Conv", x, np.ones((2, 1, 3), np.float32), group=2)
    assert np.isinf(allowance).any(-1).tolist() == [[True, False], [False, False]]
    assert (np.isinf(allowance[0, 0]) == ~np.isnan(y[0, 0])).all()


def test_integer_convolutions_stay_exact():
    x, w = np.full((1, 4, 6, 6), 255, np.uint8), np.full((2, 4, 3, 3), 255, np.uint8)
    assert one("ConvInteger", x, w)[1] is None


def strassen(a, b, depth):
    if not depth:
        return a @ b
    (a11, a12), (a21, a22), (b11, b12), (b21, b22) = (
        np.hsplit(h, 2) for m in (a, b) for h in np.vsplit(m, 2)
    )
    times = partial(strassen, depth=depth - 1)
    p, q, r = times(a11 + a22, b11 + b22), times(a21 + a22, b11), times(a11, b12 - b22)
    s, t = times(a22, b21 - b11), times(a11 + a12, b22)
    u, v = times(a21 - a11, b11 + b12), times(a12 - a22, b21 + b22)
    return np.block([[p + s - t + v, r + t], [q + s, p - q + r + u]])


@pytest.mark.parametrize(("size", "depth"), [(64, 1), (256, 2)])
def test_strassens_product_passes_on_evenly_scaled_matrices(size, depth):
    a, b = np.random.default_rng(0).normal(size=(2, size, size)).astype(np.float32)
    assert passes(strassen(a, b, depth), "MatMul", a, b)
