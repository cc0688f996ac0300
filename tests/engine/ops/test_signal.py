import numpy as np
import pytest

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


def parts(z):
    return np.stack([z.real, z.imag], -1)


# Direct, factored, prime, and with a factor too large to be direct.
@pytest.mark.parametrize("length", [1, 7, 128, 360, 131, 2 * 257, 1 << 15])
def test_every_transform_matches_numpy(length):
    rng = np.random.default_rng(length)
    z = rng.normal(size=(2, length)) + 1j * rng.normal(size=(2, length))
    real, half = z.real[..., None], np.fft.rfft(z.real)
    for y, expected in [
        (run_op("DFT", parts(z)), parts(np.fft.fft(z))),
        (run_op("DFT", parts(z), inverse=1), parts(np.fft.ifft(z))),
        (run_op("DFT", real, onesided=1), parts(half)),
        (run_op("DFT", parts(half), np.array(length), onesided=1, inverse=1), real),
    ]:
        np.testing.assert_allclose(y, expected, atol=1e-10, strict=True)


def test_the_default_axis_moved_in_version_20():
    x = np.random.default_rng(0).normal(size=(1, 3, 4, 1))
    for opset, axis in (17, 1), (20, 2):
        np.testing.assert_allclose(
            run_op("DFT", x, opset=opset), parts(np.fft.fft(x[..., 0], axis=axis)), atol=1e-12
        )


def test_stft_windows_each_frame_of_a_complex_signal():
    rng = np.random.default_rng(0)
    z, window = rng.normal(size=11) + 1j * rng.normal(size=11), rng.random(4)
    y = run_op("STFT", parts(z)[None], np.array(3), window, onesided=0)
    np.testing.assert_allclose(
        y[0], [parts(np.fft.fft(z[start : start + 4] * window)) for start in (0, 3, 6)]
    )


def test_stft_takes_a_signal_of_two_axes_as_a_real_one():
    signal, window = np.random.default_rng(0).normal(size=(2, 11)), np.hanning(4)
    y = run_op("STFT", signal, np.array(3), window)
    np.testing.assert_array_equal(y, run_op("STFT", signal[..., None], np.array(3), window), strict=True)


def test_onesided_refuses_a_complex_signal():
    with pytest.raises(InvalidModelError, match="real signal"):
        run_op("DFT", np.ones((1, 4, 2)), onesided=1)


def test_the_hamming_coefficients_changed_in_version_29():
    ends = [run_op("HammingWindow", np.array(4), opset=opset)[0] for opset in (17, 29)]
    assert ends == pytest.approx([4 / 46, 0.08])
