"""Honest convolutions by Winograd's and Fourier's transforms. They keep to the type of their inputs."""

from fractions import Fraction
from functools import cache
from math import prod

import numpy as np

POINTS = [Fraction(p) for p in (0, 1, -1, 2, -2, 0.5, -0.5)]


def polynomial(roots):
    return np.atleast_1d(np.poly([float(root) for root in roots]))[::-1]


@cache
def toom_cook(outputs, taps):
    """The matrices of F(outputs, taps) for the pixels, the filter and the result."""
    points = POINTS[: outputs + taps - 2]
    others = [[q for q in points if q != p] for p in points]
    pixels = [*(np.append(polynomial(rest), 0) for rest in others), polynomial(points)]
    scales = [prod(p - q for q in rest) for p, rest in zip(points, others, strict=True)]
    weights = [[p**k / scale for k in range(taps)] for p, scale in zip(points, scales, strict=True)]
    result = [[p**k for k in range(outputs)] for p in points]
    return (
        np.array(pixels),
        np.array([*weights, np.eye(taps)[-1]], float),
        np.array([*result, np.eye(outputs)[-1]], float).T,
    )


def along_last_axes(matrix, x, rank):
    for _ in range(rank):
        x = np.moveaxis(x, -rank, -1) @ matrix.astype(x.dtype).T
    return x


def over_channels(x, w):
    """One channel at a time, which loses the most."""
    spread = (slice(None), *(None,) * (x.ndim - w.ndim))
    return sum(x[:, None, c] * w[:, c][spread] for c in range(x.shape[1]))


def winograd(x, w, outputs):
    rank, taps = x.ndim - 2, w.shape[-1]
    pixels, weights, result = toom_cook(outputs, taps)
    sizes = [size - taps + 1 for size in x.shape[2:]]
    x = np.pad(x, [(0, 0), (0, 0), *((0, -size % outputs) for size in sizes)])
    tiles = np.lib.stride_tricks.sliding_window_view(x, [len(pixels)] * rank, tuple(range(2, x.ndim)))
    tiles = tiles[:, :, *[slice(None, None, outputs)] * rank]
    y = over_channels(along_last_axes(pixels, tiles, rank), along_last_axes(weights, w, rank))
    y = along_last_axes(result, y, rank)
    y = y.transpose(0, 1, *(2 + axis + half for axis in range(rank) for half in (0, rank)))
    return y.reshape(*y.shape[:2], *(n * outputs for n in y.shape[2::2]))[:, :, *map(slice, sizes)]


def fourier(x, w):
    axes, sizes = tuple(range(2, x.ndim)), x.shape[2:]
    spectrum = over_channels(np.fft.rfftn(x, sizes, axes), np.fft.rfftn(w, sizes, axes).conj())
    kept = (slice(size - taps + 1) for size, taps in zip(sizes, w.shape[2:], strict=True))
    return np.fft.irfftn(spectrum, sizes, axes)[:, :, *kept]


def transposed(convolve, x, w, stride):
    """A convolution with the mirrored filter, of the pixels set apart by zeros."""
    rank = x.ndim - 2
    apart = np.zeros((*x.shape[:2], *((size - 1) * stride + 1 for size in x.shape[2:])), x.dtype)
    apart[:, :, *[slice(None, None, stride)] * rank] = x
    apart = np.pad(apart, [(0, 0), (0, 0), *((taps - 1, taps - 1) for taps in w.shape[2:])])
    return convolve(apart, np.flip(w.swapaxes(0, 1), tuple(range(2, w.ndim))))
