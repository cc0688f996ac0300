"""DequantizePacked: the block formats of GGUF. Each decoder takes one row of bytes for each block."""

from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from math import prod

import numpy as np

from opcheck.engine.ops.arguments import check_shape, one_of
from opcheck.engine.registry import operator
from opcheck.engine.tensor import Tensor, concat, constant, iota, where
from opcheck.spec import dtypes
from opcheck.spec.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8, UINT16, Array
from opcheck.support.errors import InvalidModelError

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_OUTPUTS = {dtype.code: dtype for dtype in (FLOAT32, FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT64)}


@operator("DequantizePacked")
def dequantize_packed(x: Tensor, *, format: str, shape: list[int], output_dtype: int) -> Tensor:
    dtype = _OUTPUTS[one_of("output_dtype", output_dtype, _OUTPUTS)]
    elements, size, decode = FORMATS[one_of("format", format, FORMATS)]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise InvalidModelError(f"shape {shape} must end in a multiple of {elements}, the size of a block")
    blocks = prod(shape) // elements
    check_shape("x", x, (blocks * size,))
    return decode(x.reshape((blocks, size)).cast(INT32)).rounded().reshape(shape).cast(dtype)


@cache
def _codebooks() -> dict[str, Array]:
    """The tables that the decoding specification lists. gguf_codebooks.LICENSE credits their source."""
    with files(__package__).joinpath("gguf_codebooks.npz").open("rb") as file:
        return dict(np.load(file))


def _rows(x: Tensor) -> Tensor:
    return x.flatten(1)


def _runs(x: Tensor, length: int) -> Tensor:
    return x.reshape((x.shape[0], x.shape[1] // length, length))


def _words(b: Tensor, size: int = 2) -> Tensor:
    """Little-endian integers of `size` bytes."""
    return (_runs(b, size) << iota(size, INT32) * 8).sum(-1)


def _as_half(bits: Tensor) -> Tensor:
    return bits.cast(UINT16).bitcast(FLOAT16).to(FLOAT32)


def _half(b: Tensor, offset: int = 0) -> Tensor:
    return _as_half(_words(b[:, offset : offset + 2]))


def _signed(b: Tensor) -> Tensor:
    return b.cast(UINT8).bitcast(INT8)


def _planes(b: Tensor, bits: int, run: int = 1, count: int | None = None) -> Tensor:
    """Within each run of words, every word's lowest field, then every word's next field, and so on."""
    shifts = iota(count or 8 // bits, INT32)[:, None] * bits
    return _rows(_runs(b, run)[:, :, None] >> shifts & ((1 << bits) - 1))


def _looked_up(table: tuple[float, ...] | Array, codes: Tensor) -> Tensor:
    return _rows(constant(table, FLOAT32).take(codes))


def _times(scales: Tensor, values: Tensor) -> Tensor:
    """Each scale multiplies an equal run of the values. The spec rounds every operation to float32."""
    runs = _runs(values.to(FLOAT32), values.shape[1] // scales.shape[1])
    return _rows(scales[..., None] * runs).rounded()


def _less(values: Tensor, offsets: Tensor) -> Tensor:
    return _rows(_runs(values, values.shape[1] // offsets.shape[1]) - offsets[..., None])


def _five_bits(b: Tensor) -> Tensor:
    return _planes(b[:, 4:], 4, 16) | _planes(b[:, :4], 1) << 4


def _q2_k(b: Tensor) -> Tensor:
    scaled = _times(_times(_half(b, 80), b[:, :16] & 15), _planes(b[:, 16:80], 2, 32))
    return _less(scaled, _times(_half(b, 82), b[:, :16] >> 4))


def _q3_k(b: Tensor) -> Tensor:
    scales = (_planes(b[:, 96:104], 4, 8) | _planes(b[:, 104:108], 2, 4) << 4) - 32
    codes = (_planes(b[:, 32:96], 2, 32) | _planes(b[:, :32], 1, 32) << 2) - 4
    return _times(_times(_half(b, 108), scales), codes)


def _with_six_bit_scales(b: Tensor, codes: Tensor) -> Tensor:
    def six_bits(first: Tensor, nibbles: Tensor) -> Tensor:
        return concat([first & 63, nibbles | (first >> 6) << 4], 1)

    scales, minima = six_bits(b[:, 4:8], b[:, 12:16] & 15), six_bits(b[:, 8:12], b[:, 12:16] >> 4)
    return _less(_times(_times(_half(b), scales), codes), _times(_half(b, 2), minima))


def _q5_k(b: Tensor) -> Tensor:
    return _with_six_bit_scales(b, _planes(b[:, 48:], 4, 32) | _planes(b[:, 16:48], 1, 32) << 4)


def _q6_k(b: Tensor) -> Tensor:
    codes = (_planes(b[:, :128], 4, 64) | _planes(b[:, 128:192], 2, 32) << 4) - 32
    return _times(_times(_half(b, 208), _signed(b[:, 192:208])), codes)


def _iq4_xs(b: Tensor) -> Tensor:
    scales = (_planes(b[:, 4:8], 4) | _planes(b[:, 2:4], 2) << 4) - 32
    return _times(_times(_half(b), scales), _looked_up(_NONLINEAR, _planes(b[:, 8:], 4, 16)))


def _tq1_0(b: Tensor) -> Tensor:
    powers = constant([1, 3, 9, 27, 81], INT32)[:, None]
    parts = [b[:, None, :32] * powers, b[:, None, 32:48] * powers, b[:, None, 48:52] * powers[:4]]
    return _times(_half(b, 52), ((concat([_rows(part) for part in parts], 1) & 255) * 3 >> 8) - 1)


def _mxfp4(b: Tensor) -> Tensor:
    half_scale = _looked_up(np.ldexp(1.0, np.arange(256) - 128), b[:, :1])
    return _times(half_scale, _looked_up(_DOUBLED_E2M1, _planes(b[:, 1:], 4, 16)))


def _nvfp4(b: Tensor) -> Tensor:
    codes = np.arange(256)
    exponent, mantissa = codes >> 3 & 15, codes & 7
    half_scales = np.ldexp(mantissa + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 11) * (codes != 127)
    return _times(_looked_up(half_scales, b[:, :4]), _looked_up(_DOUBLED_E2M1, _planes(b[:, 4:], 4, 8)))


def _with_parity(seven_bits: Tensor) -> Tensor:
    table = [code | (code.bit_count() & 1) << 7 for code in range(128)]
    return constant(table, INT32).take(seven_bits)


def _signed_grid(name: str, scales: Tensor, indices: Tensor, signs: Tensor) -> Tensor:
    magnitudes = _times(scales, _looked_up(_codebooks()[name], indices))
    return where(_planes(signs, 1).eq(1), -magnitudes, magnitudes)


def _half_step_scales(b: Tensor, nibbles: Tensor, factor: float) -> Tensor:
    return (_times(_half(b), nibbles.to(FLOAT32) + 0.5) * factor).rounded()


def _xxs(name: str, b: Tensor, indices: Tensor, extra: Tensor, factor: float) -> Tensor:
    """Each 32-bit word of `extra` holds four sets of signs, then a scale."""
    scales = _half_step_scales(b, extra >> 28 & 15, factor)
    return _signed_grid(name, scales, indices, _with_parity(_planes(extra, 7, count=4)))


def _iq2_xxs(b: Tensor) -> Tensor:
    groups = _runs(b[:, 2:], 8)
    return _xxs("iq2_xxs", b, _rows(groups[..., :4]), _words(_rows(groups[..., 4:]), 4), 0.25)


def _iq2_xs(b: Tensor) -> Tensor:
    words, scales = _words(b[:, 2:66]), _half_step_scales(b, _planes(b[:, 66:], 4), 0.25)
    return _signed_grid("iq2_xs", scales, words & 511, _with_parity(words >> 9))


def _iq2_s(b: Tensor) -> Tensor:
    scales = _half_step_scales(b, _planes(b[:, 74:], 4), 0.25)
    return _signed_grid("iq2_s", scales, b[:, 2:34] | _planes(b[:, 66:74], 2) << 8, b[:, 34:66])


def _iq3_s(b: Tensor) -> Tensor:
    scales = _times(_half(b), _planes(b[:, 106:], 4) * 2 + 1)
    return _signed_grid("iq3_s", scales, b[:, 2:66] | _planes(b[:, 66:74], 1) << 8, b[:, 74:106])


def _shifted_grid(scale: Tensor, steps: Tensor, indices: Tensor, lowered: Tensor) -> Tensor:
    values = _less(_looked_up(_codebooks()["iq1"], indices), lowered.to(FLOAT32) * 0.25 - 0.125)
    return _times(_times(scale, steps * 2 + 1), values)


def _iq1_s(b: Tensor) -> Tensor:
    high = _words(b[:, 34:])
    return _shifted_grid(_half(b), high >> 12 & 7, b[:, 2:34] | _planes(high, 3, count=4) << 8, high >> 15)


def _iq1_m(b: Tensor) -> Tensor:
    words, high = _words(b[:, 48:]), _planes(b[:, 32:48], 4)
    scale = _as_half(((words >> 12) << iota(4, INT32) * 4).sum(1, keepdims=True))
    return _shifted_grid(scale, _planes(words, 3, count=4), b[:, :32] | (high & 7) << 8, high >> 3)


def _q8(b: Tensor, start: int) -> Tensor:
    return _times(_half(b), _signed(b[:, start:]))


# For each format: the elements and the bytes of a block, and its decoder.
FORMATS: dict[str, tuple[int, int, Callable[[Tensor], Tensor]]] = {
    "gguf:q4_0": (32, 18, lambda b: _times(_half(b), _planes(b[:, 2:], 4, 16) - 8)),
    "gguf:q4_1": (32, 20, lambda b: _times(_half(b), _planes(b[:, 4:], 4, 16)) + _half(b, 2)),
    "gguf:q5_0": (32, 22, lambda b: _times(_half(b), _five_bits(b[:, 2:]) - 16)),
    "gguf:q5_1": (32, 24, lambda b: _times(_half(b), _five_bits(b[:, 4:])) + _half(b, 2)),
    "gguf:q8_0": (32, 34, partial(_q8, start=2)),
    "gguf:q8_1": (32, 36, partial(_q8, start=4)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _with_six_bit_scales(b, _planes(b[:, 16:], 4, 32))),
    "gguf:q5_k": (256, 176, _q5_k),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: _times(_words(b[:, :4], 4).bitcast(FLOAT32), _signed(b[:, 4:260]))),
    "gguf:iq2_xxs": (256, 66, _iq2_xxs),
    "gguf:iq2_xs": (256, 74, _iq2_xs),
    "gguf:iq2_s": (256, 82, _iq2_s),
    "gguf:iq3_xxs": (256, 98, lambda b: _xxs("iq3_xxs", b, b[:, 2:66], _words(b[:, 66:], 4), 0.5)),
    "gguf:iq3_s": (256, 110, _iq3_s),
    "gguf:iq1_s": (256, 50, _iq1_s),
    "gguf:iq1_m": (256, 56, _iq1_m),
    "gguf:iq4_nl": (32, 18, lambda b: _times(_half(b), _looked_up(_NONLINEAR, _planes(b[:, 2:], 4, 16)))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _times(_half(b, 64), _planes(b[:, :64], 2, 32) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
    "gguf:q1_0": (128, 18, lambda b: _times(_half(b), _planes(b[:, 2:], 1) * 2 - 1)),
    "gguf:q2_0": (64, 18, lambda b: _times(_half(b), _planes(b[:, 2:], 2) - 1)),
}
