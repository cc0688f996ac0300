"""Faults that compute in a narrower type, or otherwise trade accuracy for speed."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from benchmarks.faults.kernels import (
    F16,
    F32,
    F64,
    I32,
    I64,
    U64,
    Call,
    Kernel,
    after,
    before,
    each,
    formula,
    on,
    through,
    when,
)


def running_sum(x: Any, axes: tuple[int, ...]) -> Any:
    rows = np.moveaxis(x, axes, range(len(axes)))
    rows = rows.reshape(math.prod(rows.shape[: len(axes)]), *rows.shape[len(axes) :])
    return reduce(np.add, rows, np.zeros(rows.shape[1:], x.dtype))


def running_mean(y: Any, c: Call) -> Any:
    return running_sum(c.x, tuple(range(2, c.x.ndim))).reshape(y.shape) / np.prod(c.x.shape[2:])


def running_matmul(a: Any, b: Any) -> Any:
    if min(a.ndim, b.ndim) < 2 or not a.shape[-1]:
        return a @ b
    return reduce(np.add, (a[..., k : k + 1] * b[..., k : k + 1, :] for k in range(a.shape[-1])))


def overflowing_mean(y: Any, c: Call) -> Any:
    total = c.x.astype(F32).sum(c.reduced_axes).astype(F16).reshape(y.shape)
    return np.where(np.isinf(total) & np.isfinite(y), np.inf, y)


def cut(x: Any, bits: int) -> Any:
    """Clears the low bits of float32 values."""
    return (x.view(np.uint32) >> np.uint32(bits) << np.uint32(bits)).view(F32)


def one_pass_layer_norm(y: Any, c: Call) -> Any:
    axes = tuple(range(c.get("axis", -1) % c.x.ndim, c.x.ndim))
    mean = c.x.mean(axes, keepdims=True)
    variance = (c.x * c.x).mean(axes, keepdims=True) - mean * mean
    scaled = (c.x - mean) / np.sqrt(variance + c.get("epsilon", 1e-5)) * c.inputs[1]
    return scaled if c.input(2) is None else scaled + c.inputs[2]


def casting(old: str, new: str, convert: Callable[[Any], Any]) -> Kernel:
    return after(lambda y, c: convert(c.x) if (c.x.dtype.name, y.dtype.name) == (old, new) else y)


FAULTS: dict[str, Kernel] = {
    **each(
        "Add Sub Mul Div Pow Abs Neg Equal Less GreaterOrEqual Max Clip Relu ReduceSum "
        "ReduceProd ReduceMin ReduceL1 ArgMax TopK CumSum MatMul Gemm Range Pad ScatterElements "
        "PRelu Unique",
        "int64 through float64",
        through(I64, F64),
    ),
    **each(
        "Add Div Greater Min ReduceSum ReduceMax MatMul Einsum Gather",
        "int32 through float32",
        through(I32, F32),
    ),
    **each("Mul Mod Sign Equal Concat NonZero BitwiseAnd", "int64 through int32", through(I64, I32)),
    **each("Div Mod Less Max Clip ReduceMax ArgMin TopK", "uint64 as int64", through(U64, I64)),
    "Greater: uint32 as int32": through("uint32", I32),
    "MaxPool: uint8 as int8": through("uint8", "int8"),
    **each(
        "Add Exp Log Erf Tanh Sigmoid Sqrt Sin Pow Gelu Floor Less Max ArgMax MatMul "
        "Gemm Conv AveragePool Softmax LogSoftmax ReduceMean ReduceLogSumExp LayerNormalization "
        "InstanceNormalization BatchNormalization GroupNormalization RMSNormalization "
        "Attention LSTM Resize GridSample DFT Det LRN IsInf Sign Transpose",
        "float64 through float32",
        through(F64, F32),
    ),
    **each("Conv Softmax Tanh GRU", "float32 through float16", through(F32, F16)),
    **each("Add MatMul Relu Sqrt", "bfloat16 through float16", through("bfloat16", F16)),
    "Mul: float16 through bfloat16": through(F16, "bfloat16"),
    "MatMul: float32 operands cut to TF32": on(F32, before(0, lambda x: cut(x, 13))),
    "Conv: float32 weights cut to TF32": on(F32, before(1, lambda w: cut(w, 13))),
    "MatMul: float16 accumulator": on(F16, formula(running_matmul)),
    "ReduceSum: float16 accumulator": on(
        F16, after(lambda y, c: running_sum(c.x, c.reduced_axes).reshape(y.shape))
    ),
    "ReduceMean: float16 sum overflows": on(F16, after(overflowing_mean)),
    "GlobalAveragePool: float16 accumulator": on(F16, after(running_mean)),
    **each(
        "ReduceL2 LayerNormalization RMSNormalization",
        "float16 squares overflow",
        on(F16, before(0, lambda x: np.where(np.isinf(x * x), np.inf, x))),
    ),
    "LayerNormalization: variance as E[x^2] - E[x]^2": on(F32, after(one_pass_layer_norm)),
    "Cast: float32 to bfloat16 truncates": casting(F32, "bfloat16", lambda x: cut(x, 16)),
    "Cast: float32 to float16 flushes subnormals": casting(
        F32, F16, lambda x: np.where(abs(x) < 2.0**-14, 0 * x, x)
    ),
    "Cast: float32 to float16 saturates": casting(
        F32, F16, lambda x: np.where(np.isfinite(x), np.clip(x, -65504, 65504), x)
    ),
    "Cast: int64 to float64 through float32": casting(I64, F64, lambda x: x.astype(F32)),
    "Cast: int64 to uint64 through float64": casting(
        I64, U64, lambda x: np.where(x > 0, x.astype(F64).astype(U64), x.astype(U64))
    ),
    "Cast: uint64 to float32 as signed": casting(U64, F32, lambda x: x.astype(I64)),
    "Cast: float32 to bool through int32": casting(F32, "bool", lambda x: np.trunc(x) != 0),
    "Cast: int32 to bool by its low byte": casting(I32, "bool", lambda x: x.astype("uint8")),
    "Cast: int32 to int8 saturates": casting(I32, "int8", lambda x: np.clip(x, -128, 127)),
    "Cast: float32 to int32 rounds": casting(F32, I32, np.rint),
    "Cast: float64 to int64 through int32": casting(F64, I64, lambda x: x.astype(I32)),
    "Cast: string to int64 through float64": casting("object", I64, lambda x: x.astype(F64)),
    "Cast: int64 to string through float64": casting(
        I64, "object", lambda x: x.astype(F64).astype(I64).astype(str)
    ),
    "Pow: exponent cast to the base's type": when(
        lambda c: c.x.dtype.kind == "i", lambda c: c.fed(1, c.inputs[1].astype(c.x.dtype)).run()
    ),
    "BitShift: uint64 shifts in 32 bits": on(U64, before(1, lambda n: n % 32)),
    "DequantizeLinear: zero point subtracted in int8": on(
        "int8",
        when(
            lambda c: c.input(2) is not None and c.inputs[2].size == 1,
            lambda c: c.fed(0, np.asarray(c.x - c.inputs[2].flat[0])).fed(2, None).run(),
        ),
    ),
    "MatMulInteger: float32 accumulator": after(lambda y, c: y.astype(F32)),
    "Slice: bounds cut to int32": before(2, lambda ends: ends.astype(I32)),
    "Erf: five-term approximation, off by 2e-5": on(F32, after(lambda y, c: y + 2e-5 * np.sin(3 * y))),
    "Exp: fast approximation, off by 1e-4": on(
        F32, after(lambda y, c: y * (1 + 1e-4 * np.nan_to_num(np.sin(9 * c.x))))
    ),
    "Reciprocal: 12-bit estimate": on(F32, after(lambda y, c: cut(y, 11))),
}
