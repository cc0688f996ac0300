"""Fourier transforms, window functions and the mel filter bank."""

import numpy as np

from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.real_uses import timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.spec import dtypes


@declare("DFT")
@timed((512, 512))
def dft(c: Draft) -> None:
    shape = c.shape(
        (2, 6, 8),
        line=(2, 16),
        odd=(2, 7, 5),
        rank6=(2, 3, 2, 3, 4),
        large=(3, 5, 67),
        huge_prime=(2, 4, 131),
        huge=(1, 3, 1024),
    )
    inverse, onesided = c.option("inverse", [None, 1], crossed=True), c.option("onesided", [None, 1])
    last = len(shape) - 1
    axis = c.option("axis", {"default": None, "first": 0, "last": last, "negative": -2, "middle": -3})
    axis = last if axis is None else axis % (len(shape) + 1)
    length = shape[axis]
    c.require(length > 1)
    if inverse and onesided:
        c.require("IRFFT" in c.cell.schema.attributes["onesided"].description)
        length = 2 * (length - 1)
        length = c.option("dft_length", {"absent": None, "odd": length + 1}) or length
        spectrum = c.draw((*shape, 2))
        # A real signal's spectrum has no imaginary part in the bins that are their own mirror images.
        np.moveaxis(spectrum, axis, 0)[[0] if length % 2 else [0, -1], ..., 1] = 0
        c.set(0, spectrum)
        return
    c.option("dft_length", {"absent": None, "longer": length + 3, "shorter": length - 1, "same": length})
    c.tensor(0, (*shape, 2 if not onesided and c.flag("complex") else 1))


@declare("STFT")
@timed((1, 160_000, 400), frame_step=160)
def stft(c: Draft) -> None:
    batch, samples, length = c.shape((2, 23, 8), odd=(2, 23, 7), one_frame=(1, 8, 8), large=(1, 523, 64))
    c.require(length <= samples)
    onesided = c.option("onesided", [None, 0], crossed=True)
    c.tensor("signal", (batch, samples, 2 if not onesided and c.flag("complex") else 1))
    c.option("frame_step", {"overlapping": length // 2 - 1, "apart": length + 1})
    framing = c.choose("frames", ["window", "length", "window_and_length", "whole"])
    c.require(framing != "whole" or "defaults to `signal_length`" in str(c.cell.schema.doc))
    if "window" in framing:
        c.tensor("window", (length,), 0.125, 1)
    c.set("frame_length", length if "length" in framing else None)


def _output_type(c: Draft) -> None:
    others = [dtype for dtype in c.allowed("output") if dtype is not dtypes.FLOAT32]
    chosen = c.option("output_datatype", [None, *others])
    c.bind("output", chosen if chosen in others else dtypes.FLOAT32)


@declare("HannWindow", "HammingWindow", "BlackmanWindow")
@timed(4096)
def window(c: Draft) -> None:
    size = c.shape(10, odd=7, two=2, large=1031)
    periodic = c.option("periodic", [None, 0], crossed=True)
    lifted = c.option("alpha", [None, 5.25]) == 5.25
    c.option("beta", [None, 0.25])
    _output_type(c)
    # A sample at the very peak is 1 or just under it, which no integer type decides. An odd period has none.
    if c.dtype_of("output").is_integer and not lifted and (size - (not periodic)) % 2 == 0:
        size += 1
    c.set("size", size)


@declare("MelWeightMatrix")
@timed()
def mel_weight_matrix(c: Draft) -> None:
    """The text does not place the triangles, so these are the official case's numbers in every type."""
    for position, value in enumerate((8, 16, 8192, 0, 4096)):
        c.set(position, value)
    _output_type(c)
