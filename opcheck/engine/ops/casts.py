"""Conversions between element types."""

from decimal import Decimal
from typing import Any

import numpy as np
from onnx import TensorProto

from opcheck.engine import narrow
from opcheck.engine.ops.arguments import element_type
from opcheck.engine.ops.lookup import mapped
from opcheck.engine.registry import operator
from opcheck.engine.tensor import Tensor, on_host, where
from opcheck.spec.dtypes import (
    BFLOAT16,
    FLOAT8E8M0,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    STRING,
    UINT64,
    Array,
    DType,
)
from opcheck.support.errors import InvalidModelError


@operator("Cast")
def cast(x: Tensor, *, to: int | str, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if isinstance(to, str):  # version 1 names the type
        if to.upper() not in TensorProto.DataType.keys():  # noqa: SIM118 (an enum wrapper, not a dict)
            raise InvalidModelError(f"to is '{to}', but must name an element type, such as FLOAT")
        to = TensorProto.DataType.Value(to.upper())
    return convert(x, element_type("to", to), bool(saturate), round_mode)


@operator("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, like.dtype, bool(saturate), round_mode)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = element_type("to", to)
    if dtype.bits != x.dtype.bits:
        raise InvalidModelError(f"cannot reinterpret {x.dtype} as {dtype}: their widths differ")
    return x.bitcast(dtype)


def convert(x: Tensor, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """The values in another type, by the rules of the Cast operator."""
    if dtype.kind == "complex":
        raise InvalidModelError(f"there is no cast to {dtype}")
    if dtype is STRING:
        return x if x.dtype is STRING else _to_text(x)
    if x.dtype is STRING:
        x = _from_text(x, dtype)
    elif x.dtype.is_integer and x.dtype.bits == 64 and dtype in (BFLOAT16, FLOAT8E8M0):
        x = _fit_float64(x)
    elif x.dtype.is_float and dtype.is_integer and dtype.is_narrow:
        # Undefined out of range. ONNX's own cases have 0 there.
        x = x.cast(INT32)
        x = where((x >= dtype.min) & (x <= dtype.max), x, 0)
    if dtype.is_float and dtype.is_narrow:
        return narrow.encode(x, dtype, saturate, round_mode)
    return x.cast(dtype)


def _fit_float64(x: Tensor) -> Tensor:
    """Folds the bits that float64 would drop into one, so that going through it does not round twice."""
    low = x & 0x7FF
    return where((x / 2**53).ne(0) & low.ne(0), (x - low) | 0x800, x)


def _to_text(x: Tensor) -> Tensor:
    if x.dtype.is_float:
        return on_host(_float_texts, [x if x.dtype is FLOAT64 else x.rounded().cast(FLOAT32)], STRING)[0]
    return on_host(_integer_texts, [x], STRING)[0]


def _integer_texts(values: Array) -> Array:
    texts = ("%d " * values.size % tuple(values.ravel().tolist())).split()
    return np.fromiter(texts, object, values.size).reshape(values.shape)


def _float_texts(values: Array) -> Array:
    flat = values.ravel()
    texts = flat.astype(np.dtypes.StringDType()).astype(object)
    # NumPy may give these an exponent.
    unusual = ~((np.abs(flat) > 1e-4) & (np.abs(flat) < 1e6) | (flat == 0))
    texts[unusual] = list(map(_float_text, flat[unusual]))
    return texts.reshape(values.shape)


def _float_text(value: np.floating[Any]) -> str:
    """The fewest digits that read back as the same value, with no exponent."""
    text = np.format_float_positional(value, trim="0")
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)


def _from_text(x: Tensor, dtype: DType) -> Tensor:
    """The numbers in the widest type of the wanted kind. Integers never pass through a float."""
    wide = UINT64 if dtype.is_integer else FLOAT64

    def read(text: str) -> float:
        try:
            return _integer(text) if dtype.is_integer else float(text)
        except (ValueError, ArithmeticError):
            raise InvalidModelError(f"cannot read {text!r} as {dtype}") from None

    def read_all(texts: Array) -> Array:
        try:
            return (
                mapped(int, texts, INT64).view(np.uint64) if dtype.is_integer else mapped(float, texts, wide)
            )
        except (ValueError, OverflowError):  # an integer with a fraction or beyond int64, or no number at all
            return mapped(read, texts, wide)

    return on_host(read_all, [x], wide)[0]


def _integer(text: str) -> int:
    return int(Decimal(text) % 2**64) % 2**64
