"""Conversions for the types of 8 bits and fewer, written once on tensors so that every target shares them."""

from functools import cache

import ml_dtypes
import numpy as np

from opcheck.engine.tensor import Tensor, constant, where
from opcheck.spec import dtypes
from opcheck.spec.dtypes import FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8, Array, DType
from opcheck.support.errors import InvalidModelError


@cache
def _values(dtype: DType) -> Array:
    """What each bit pattern of a float type stands for."""
    return np.arange(1 << dtype.bits, dtype=np.uint8).view(dtype.numpy).astype(np.float32)


def decode(x: Tensor) -> Tensor:
    """The exact values, as float32, int8 or uint8."""
    dtype, spare = x.stored, 8 - x.stored.bits
    if dtype.is_float:
        return constant(_values(dtype)).take(x.bitcast(UINT8) & ((1 << dtype.bits) - 1))
    return (x.bitcast(INT8 if dtype.kind == "int" else UINT8) << spare) >> spare


def encode(x: Tensor, dtype: DType, saturate: bool = False, round_mode: str = "nearest") -> Tensor:
    """Rounds once, to nearest even, by the tables of the Cast operator. Integer types keep the low bits.

    `saturate` takes what is out of range, infinity included, to the largest finite value. A type with
    neither infinity nor NaN always saturates. `round_mode` applies to float8e8m0 alone.
    """
    if x.stored.is_narrow:
        x = decode(x)
    if dtype.is_integer:
        codes = x.cast(INT64) & ((1 << dtype.bits) - 1)
    else:
        exact_in_float32 = x.stored.bits <= 16 or x.stored is FLOAT32
        x = x.cast(FLOAT32 if exact_in_float32 and dtype is not dtypes.FLOAT8E8M0 else FLOAT64)
        if dtype is dtypes.FLOAT8E8M0:
            codes = _exponent_codes(x, saturate, round_mode)
        else:
            codes = _float_codes(x, dtype, saturate)
    return codes.cast(UINT8).bitcast(dtype)


def _float_codes(x: Tensor, dtype: DType, saturate: bool) -> Tensor:
    source, wanted = np.finfo(x.dtype.numpy), ml_dtypes.finfo(dtype.numpy)
    values, sign_bit = _values(dtype), 1 << (dtype.bits - 1)
    largest = int(np.flatnonzero(values == dtype.max)[0])
    nans, infinities = np.flatnonzero(np.isnan(values)), np.flatnonzero(np.isposinf(values))
    unsigned_zero = bool(np.isnan(values[sign_bit]))
    nan = sign_bit if unsigned_zero else sign_bit - 1 if nans.size else 0

    bits = x.bitcast(INT32 if x.dtype is FLOAT32 else INT64)
    magnitude = bits & bits.dtype.max
    bias = int(source.maxexp) - 1
    exponent = (magnitude >> int(source.nmant)) - (bias + int(wanted.minexp))  # 0 in the first normal binade
    significand = (magnitude & ((1 << int(source.nmant)) - 1)) | (1 << int(source.nmant))
    dropped = (int(source.nmant - wanted.nmant) - exponent.minimum(0)).minimum(int(source.nmant) + 2)
    to_even = (1 << (dropped - 1)) - 1 + ((significand >> dropped) & 1)
    # A significand that rounds up to 2 carries into the exponent field by itself.
    codes = (exponent.maximum(0) << int(wanted.nmant)) + ((significand + to_even) >> dropped)

    overflow = largest if saturate or not nans.size else int(infinities[0]) if infinities.size else nan
    codes = where(x.isnan(), nan, where(codes > largest, overflow, codes))
    negative = (bits < 0) & codes.ne(0) if unsigned_zero else bits < 0
    return where(negative, codes | sign_bit, codes)


def _exponent_codes(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    carries = {"up": (1 << 52) - 1, "nearest": 1 << 51, "down": 0}
    if round_mode not in carries:
        raise InvalidModelError(f"round_mode is '{round_mode}', but must be up, down or nearest")
    magnitude = x.abs()
    lowest, highest, nan = 2.0**-127, 2.0**127, 255
    codes = ((magnitude.clip(lowest, highest).bitcast(INT64) + carries[round_mode]) >> 52) - (1023 - 127)
    invalid = x.isnan() if saturate else ~((magnitude >= lowest) & (magnitude <= highest))
    return where(invalid, nan, codes)


def _convert(x: Tensor, stored: DType) -> Tensor:
    x = decode(x) if x.stored.is_narrow else x
    return encode(x, stored) if stored.is_narrow else x


Tensor.through_narrow = _convert
