"""ONNX's element types, with their names and NumPy forms."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Kind = Literal["bool", "int", "uint", "float", "complex", "string"]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """One element type. There is one instance of each, so `is` compares them."""

    name: str
    code: int  # TensorProto.DataType
    onnx_name: str  # as schemas spell it, in `tensor(...)`
    kind: Kind
    bits: int
    numpy: np.dtype[Any]  # types under 8 bits take one byte an element

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return from_code, (self.code,)

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @cached_property
    def is_narrow(self) -> bool:
        """A storage format with no arithmetic: floats of 8 bits or fewer, and integers of fewer than 8."""
        return (self.is_float and self.bits <= 8) or (self.is_integer and self.bits < 8)

    @cached_property
    def eps(self) -> float:
        """The distance from 1 to the next float."""
        return float(ml_dtypes.finfo(self.numpy).eps)

    @cached_property
    def min(self) -> float:
        """The lowest finite value; an exact `int` for integers and booleans."""
        return self._limits()[0]

    @cached_property
    def max(self) -> float:
        """The highest finite value; an exact `int` for integers and booleans."""
        return self._limits()[1]

    def _limits(self) -> tuple[float, float]:
        if self.is_float:
            limits = ml_dtypes.finfo(self.numpy)
            return float(limits.min), float(limits.max)
        if self.kind == "int":
            return -(1 << (self.bits - 1)), (1 << (self.bits - 1)) - 1
        return 0, 1 if self.kind == "bool" else (1 << self.bits) - 1


ALL: list[DType] = []


def _define(name: str, code: int, kind: Kind, bits: int, numpy: DTypeLike, onnx_name: str = "") -> DType:
    ALL.append(DType(name, code, onnx_name or name, kind, bits, np.dtype(numpy)))
    return ALL[-1]


FLOAT16 = _define("float16", 10, "float", 16, np.float16)
BFLOAT16 = _define("bfloat16", 16, "float", 16, ml_dtypes.bfloat16)
FLOAT32 = _define("float32", 1, "float", 32, np.float32, "float")
FLOAT64 = _define("float64", 11, "float", 64, np.float64, "double")
INT8 = _define("int8", 3, "int", 8, np.int8)
INT16 = _define("int16", 5, "int", 16, np.int16)
INT32 = _define("int32", 6, "int", 32, np.int32)
INT64 = _define("int64", 7, "int", 64, np.int64)
UINT8 = _define("uint8", 2, "uint", 8, np.uint8)
UINT16 = _define("uint16", 4, "uint", 16, np.uint16)
UINT32 = _define("uint32", 12, "uint", 32, np.uint32)
UINT64 = _define("uint64", 13, "uint", 64, np.uint64)
BOOL = _define("bool", 9, "bool", 8, np.bool_)
STRING = _define("string", 8, "string", 0, object)
COMPLEX64 = _define("complex64", 14, "complex", 64, np.complex64)
COMPLEX128 = _define("complex128", 15, "complex", 128, np.complex128)
FLOAT8E4M3FN = _define("float8e4m3fn", 17, "float", 8, ml_dtypes.float8_e4m3fn)
FLOAT8E4M3FNUZ = _define("float8e4m3fnuz", 18, "float", 8, ml_dtypes.float8_e4m3fnuz)
FLOAT8E5M2 = _define("float8e5m2", 19, "float", 8, ml_dtypes.float8_e5m2)
FLOAT8E5M2FNUZ = _define("float8e5m2fnuz", 20, "float", 8, ml_dtypes.float8_e5m2fnuz)
FLOAT8E8M0 = _define("float8e8m0", 24, "float", 8, ml_dtypes.float8_e8m0fnu)
FLOAT6E2M3 = _define("float6e2m3", 27, "float", 6, ml_dtypes.float6_e2m3fn)
FLOAT6E3M2 = _define("float6e3m2", 28, "float", 6, ml_dtypes.float6_e3m2fn)
FLOAT4E2M1 = _define("float4e2m1", 23, "float", 4, ml_dtypes.float4_e2m1fn)
INT4 = _define("int4", 22, "int", 4, ml_dtypes.int4)
UINT4 = _define("uint4", 21, "uint", 4, ml_dtypes.uint4)
INT2 = _define("int2", 26, "int", 2, ml_dtypes.int2)
UINT2 = _define("uint2", 25, "uint", 2, ml_dtypes.uint2)

BY_NAME = {name: dtype for dtype in ALL for name in (dtype.name, dtype.onnx_name)}
_BY_CODE = {dtype.code: dtype for dtype in ALL}
_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}


def from_code(code: int) -> DType:
    """The type that a `TensorProto.DataType` number stands for."""
    if code not in _BY_CODE:
        raise ValueError(f"{code} is not an ONNX element type")
    return _BY_CODE[code]


def from_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype in _BY_NUMPY:
        return _BY_NUMPY[dtype]
    if dtype.kind in "UST":
        return STRING
    raise ValueError(f"NumPy's {dtype} is not an ONNX element type")
