"""Fourier transforms, window functions and the mel filter bank."""

from math import tau

import numpy as np

from opcheck.engine.ops.arguments import element_type
from opcheck.engine.registry import operator
from opcheck.engine.tensor import Tensor, constant, iota, stack, where
from opcheck.spec import dtypes
from opcheck.spec.dtypes import FLOAT64, Array, DType
from opcheck.support.errors import InvalidModelError

_LONGEST_DIRECT = 128  # a transform up to this length is one matrix product


def _turns(numerators: Array, denominator: int) -> Array:
    """exp(-2 pi i n / d), exact at quarter turns."""
    numerators = numerators % denominator
    roots = np.exp(numerators * (-1j * tau / denominator))
    return np.where(4 * numerators % denominator == 0, roots.round(), roots)


def _times(x: Tensor, factors: Array) -> Tensor:
    """Multiplies `(..., 1)` reals or `(..., 2)` complex numbers by a table of complex numbers."""
    product = x[..., :1] * constant(np.stack([factors.real, factors.imag], -1))
    if x.shape[-1] == 1:
        return product
    return product + x[..., 1:] * constant(np.stack([-factors.imag, factors.real], -1))


def _conjugate(x: Tensor) -> Tensor:
    return x if x.shape[-1] == 1 else x * constant([1.0, -1.0])


def _resized(x: Tensor, length: int) -> Tensor:
    return x[..., :length, :].pad([(0, max(length - x.shape[-2], 0)), (0, 0)])


def _transform(x: Tensor) -> Tensor:
    """The DFT of float64 signals, from `(..., n, 1 or 2)` to `(..., n, 2)`."""
    *batch, length, parts = x.shape
    steps = np.arange(length)
    if length <= _LONGEST_DIRECT:
        roots = _turns(np.outer(steps, steps), length)
        matrix = np.stack([roots, 1j * roots][:parts], 1).view(np.float64).reshape(length * parts, 2 * length)
        return (x.reshape((*batch, length * parts)) @ constant(matrix)).reshape((*batch, length, 2))
    divisors = [divisor for divisor in range(2, _LONGEST_DIRECT + 1) if length % divisor == 0]
    if not divisors:
        return _chirp_transform(x)
    # Cooley and Tukey: transform the columns of the signal laid out as a matrix, twiddle, then its rows.
    rows = min(divisors, key=lambda divisor: abs(divisor - min(length**0.5, 32)))
    columns = length // rows
    partial = _transform(x.reshape((*batch, rows, columns, parts)).moveaxis(-2, -3))
    twiddled = _times(partial, _turns(np.outer(steps[:columns], steps[:rows]), length))
    return _transform(twiddled.moveaxis(-2, -3)).moveaxis(-2, -3).reshape((*batch, length, 2))


def _chirp_transform(x: Tensor) -> Tensor:
    """Bluestein's transform of any length, as a circular convolution whose length is a power of two."""
    length = x.shape[-2]
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _turns(np.arange(length) ** 2, 2 * length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _times(_transform(_resized(_times(x, chirp), padded)), np.fft.fft(kernel) / padded)
    return _times(_conjugate(_transform(_conjugate(spectrum))[..., :length, :]), chirp)


def _check_signal(x: Tensor, length: int, real: bool) -> None:
    if x.shape[-1] not in ((1,) if real else (1, 2)):
        kinds = "1, as onesided needs a real signal" if real else "1 (real) or 2 (complex)"
        raise InvalidModelError(f"the last axis of shape {x.shape} must have size {kinds}")
    if length < 1:
        raise InvalidModelError(f"the length of the transform is {length}, but must be positive")


@operator("DFT")
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Tensor:
    along = x.axis(-2 if axis is None else axis.item() if isinstance(axis, Tensor) else axis)
    if along == x.ndim - 1:
        raise InvalidModelError("the last axis holds real and imaginary parts, and cannot be transformed")
    length = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    length = length if dft_length is None else dft_length.item()
    _check_signal(x, length, real=bool(onesided and not inverse))
    # Bins that should be 0 come from cancelling sums, so even narrow types are transformed in float64.
    signal, half = x.to(FLOAT64).moveaxis(along, -2), length // 2 + 1
    if not inverse:
        y = _transform(_resized(signal, length))[..., : half if onesided else length, :]
    elif onesided:
        # Each bin that has a mirror image counts twice, and the imaginary parts then cancel.
        copies = np.where(2 * np.arange(half) % length == 0, 1.0, 2.0)[:, None]
        y = (
            _transform(_resized(_conjugate(_resized(signal, half)) * constant(copies), length))[..., :1]
            / length
        )
    else:
        y = _conjugate(_transform(_conjugate(_resized(signal, length)))) / length
    return y.moveaxis(-2, along).to(x.dtype)


@operator("STFT")
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int,
) -> Tensor:
    if signal.ndim == 2:  # as PyTorch exports a real signal
        signal = signal[..., None]
    if signal.ndim != 3:
        raise InvalidModelError(f"the signal has shape {signal.shape}, but needs three axes")
    length = signal.shape[1] if window is None else window.size
    length = length if frame_length is None else frame_length.item()
    if window is not None and window.shape != (length,):
        raise InvalidModelError(f"a window of shape {window.shape} does not suit frames of length {length}")
    _check_signal(signal, length, real=bool(onesided))
    frames = signal.to(FLOAT64).transposed().window([length], [frame_step.item()], [1])
    if window is not None:
        frames = frames * window.to(FLOAT64)
    spectra = _transform(frames.moveaxis(1, -1))
    return spectra[..., : length // 2 + 1 if onesided else length, :].to(signal.dtype)


def _output_type(code: int) -> DType:
    numbers = [dtype for dtype in dtypes.ALL if (dtype.is_float or dtype.is_integer) and not dtype.is_narrow]
    return element_type("output_datatype", code, numbers)


def _count(name: str, value: Tensor) -> int:
    count = int(value.item())
    if count < 0:
        raise InvalidModelError(f"{name} is {count}, but cannot be negative")
    return count


def _cosine_window(size: Tensor, periodic: int, code: int, level: float, *amplitudes: float) -> Tensor:
    count = _count("size", size)
    angles = iota(count, FLOAT64) * tau / (count if periodic else count - 1)
    first, *others = (amplitude * (angles * order).cos() for order, amplitude in enumerate(amplitudes, 1))
    return sum(others, level + first).to(_output_type(code))


@operator("HannWindow")
def hann_window(size: Tensor, *, periodic: int, output_datatype: int) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.5, -0.5)


@operator("HammingWindow")
def hamming_window(
    size: Tensor, *, periodic: int, output_datatype: int, alpha: float = 25 / 46, beta: float = 21 / 46
) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, alpha, -beta)


@operator("BlackmanWindow")
def blackman_window(size: Tensor, *, periodic: int, output_datatype: int) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int,
) -> Tensor:
    """Triangles whose corners are evenly spaced in mels, and rounded down to whole bins."""
    corners, length = _count("num_mel_bins", num_mel_bins) + 2, _count("dft_length", dft_length)
    # The mel scale's constant factor cancels on the way back to hertz.
    edges = (stack([lower_edge_hertz.reshape(()), upper_edge_hertz.reshape(())], 0).to(FLOAT64) / 700).log1p()
    hertz = (edges[0] + iota(corners, FLOAT64) * ((edges[1] - edges[0]) / corners)).expm1() * 700
    places = (hertz * (length + 1) / sample_rate.reshape(()).to(FLOAT64)).floor()
    low, peak, high = places[:-2], places[1:-1], places[2:]
    bins = iota(length // 2 + 1, FLOAT64).unsqueeze(1)
    slopes = where(bins < peak, (bins - low) / (peak - low), (high - bins) / (high - peak))
    return where(bins.eq(peak), 1, slopes.maximum(0)).to(_output_type(output_datatype))
