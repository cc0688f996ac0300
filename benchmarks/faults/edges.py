"""Faults that show only at special values, shapes or sizes."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from benchmarks.faults.kernels import (
    F16,
    F32,
    F64,
    I32,
    I64,
    Call,
    Kernel,
    Values,
    after,
    attribute,
    before,
    each,
    force,
    formula,
    on,
    tiled,
    when,
)


def first(count: int) -> Kernel:
    return lambda c: replace(c, inputs=c.inputs[:count]).run()


def nan_as(value: float) -> Kernel:
    def read(x: Any) -> Any:
        return x if x is None or x.dtype.kind != "f" else np.where(np.isnan(x), value, x).astype(x.dtype)

    return lambda c: replace(c, inputs=[read(x) for x in c.inputs]).run()


def gives(value: float, where: Callable[[Any, Call], Any]) -> Kernel:
    return after(lambda y, c: np.where(where(y, c), value, y))


def overflows(x: Any) -> Any:
    return np.isinf(np.exp(x)) & np.isfinite(x)


def written(count: Callable[[int], int]) -> Kernel:
    """Writes only the first elements of the output."""
    return after(
        lambda y, c: np.where(np.arange(y.size).reshape(y.shape) < count(y.size), y, np.zeros_like(y))
    )


def short_depth(block: int) -> Kernel:
    """Skips what is left of the last axis after its whole blocks."""
    return before(
        0, lambda x: x * (np.arange(x.shape[-1]) < (x.shape[-1] // block * block or block)) if x.ndim else x
    )


def zero_padded(y: Any, c: Call) -> Any:
    average = replace(c, op="AveragePool", opset=22, inputs=[np.ones(c.x.shape, F32)], outputs=["y"])
    [filled] = average.having(count_include_pad=1, storage_order=None).run()
    return np.where(filled < 0.999, np.maximum(y, np.zeros_like(y)), y)


def shifted_by(shift: Callable[[Any, int], Any]) -> Kernel:
    def softmax(y: Any, c: Call) -> Any:
        weights = np.exp(c.x - shift(c.x, c.get("axis", -1)))
        return weights / weights.sum(c.get("axis", -1), keepdims=True)

    return nonempty(after(softmax))


def nonempty(kernel: Kernel) -> Kernel:
    return when(lambda c: c.x.size, kernel)


def last_tie_first(c: Call) -> Values:
    axis = c.get("axis", -1)
    values, indices = c.fed(0, np.flip(c.x, axis)).run()
    return [values, c.x.shape[axis] - 1 - indices]


def quantize_by(rounding: Callable[[Any], Any]) -> Kernel:
    def kernel(c: Call) -> Values:
        scale, right = c.inputs[1], c.run()
        if scale.size != 1 or scale.dtype != F32 or right[0].dtype.kind not in "iu":
            return right
        return c.fed(0, (rounding(c.x / scale) * scale).astype(F32)).run()

    return on(F32, kernel)


def half_away(x: Any) -> Any:
    return np.where(np.abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


def clamped(indices: Any) -> Any:
    return np.maximum(indices, 0)


def swapped(c: Call) -> Values:
    return replace(c, inputs=c.inputs[::-1]).run()


def divided_first(y: Any, c: Call) -> Any:
    if abs(c.x).max() >= 2**40:  # which would show the detour through float64 instead
        return y
    return np.trunc(c.x / (c.x.size // y.size)).sum(c.reduced_axes).reshape(y.shape)


def wraps_by_own_size(c: Call) -> Values:
    indices, axis = c.inputs[1], c.get("axis", 0)
    size = max(1, min(c.x.shape[axis], indices.shape[axis]))
    return c.fed(1, np.where(indices < 0, indices % size, indices)).run()


def restarting(c: Call) -> Values:
    axis = c.inputs[1].item()
    return [np.concatenate([c.fed(0, part).run()[0] for part in np.split(c.x, [256], axis)], axis)]


FAULTS: dict[str, Kernel] = {
    **each("Relu Max Clip ReduceMax Tanh Sigmoid", "NaN dropped", nan_as(-np.inf)),
    **each("Min ReduceMin", "NaN dropped", nan_as(np.inf)),
    **each("Sign Equal LeakyRelu ReduceSum MatMul", "NaN taken as 0", nan_as(0)),
    "GreaterOrEqual: not Less, so true for NaN": formula(lambda a, b: ~(a < b)),
    "NonZero: NaN taken as 0": nan_as(0),
    "Where: blends by arithmetic": when(
        lambda c: c.inputs[1].dtype.kind == "f", formula(lambda m, a, b: m * a + ~m * b)
    ),
    "Trilu: masks by multiplying": on(
        "float", after(lambda y, c: np.where(np.isfinite(c.x), y, c.x * (y != 0)))
    ),
    "Neg: 0 - x keeps +0": on("float", formula(lambda x: np.zeros_like(x) - x)),
    "Abs: keeps -0": on("float", formula(lambda x: np.where(x < 0, -x, x))),
    "Equal: compares bits": on(
        F16, when(lambda c: c.opset > 6, formula(lambda a, b: a.view("uint16") == b.view("uint16")))
    ),
    "Equal: has a tolerance": on(F32, formula(lambda a, b: (a == b) | (abs(a - b) < 1e-6))),
    "Round: halves away from zero": on("float", formula(half_away)),
    "Round: through int32": on(
        F32, after(lambda y, c: np.where(np.isfinite(y), np.copysign(y.astype(I32), y), y))
    ),
    "Floor: through int64": on(
        F32, after(lambda y, c: np.where(np.isfinite(y), np.copysign(y.astype(I64), y), y))
    ),
    "Mod: sign of the dividend for int16": on("int16", force(fmod=1)),
    "Mod: adds the divisor to a zero remainder": on(
        "int",
        when(
            lambda c: not c.get("fmod"),
            after(lambda y, c: np.where((y == 0) & ((c.x < 0) != (c.inputs[1] < 0)), c.inputs[1], y)),
        ),
    ),
    "Mod: fmod as a - trunc(a / b) * b": on(
        F32,
        when(
            lambda c: c.get("fmod"),
            after(
                lambda y, c: np.where(
                    np.isfinite(c.inputs[1]) & (y != 0), c.x - np.trunc(c.x / c.inputs[1]) * c.inputs[1], y
                )
            ),
        ),
    ),
    "Div-7..14: integers floor": on("int", formula(np.floor_divide)),
    "Div-7..14: division by zero gives 0": on("float", gives(0, lambda y, c: c.inputs[1] == 0)),
    "Pow-7..15: exp(y log x), NaN for a negative base": on("float", gives(np.nan, lambda y, c: c.x < 0)),
    "Pow: 0 to the power 0 is 0": when(
        lambda c: c.opset > 6, gives(0, lambda y, c: (c.x == 0) & (c.inputs[1] == 0))
    ),
    "Log: input clamped above 0": on(F32, before(0, lambda x: np.where(x == 0, 1e-38, x))),
    "Sqrt: x * rsqrt(x), NaN at 0": gives(np.nan, lambda y, c: c.x == 0),
    "Exp: input clamped to 88": on(F32, before(0, lambda x: np.minimum(x, 88))),
    "Sin: naive range reduction": on(
        F32, before(0, lambda x: np.where(abs(x) > 100, np.fmod(x, np.float32(2 * np.pi)), x))
    ),
    "Softplus: exp overflows": on(F32, gives(np.inf, lambda y, c: np.isinf(np.exp(c.x)))),
    "Sigmoid: e / (1 + e) overflows": on(F32, gives(np.nan, lambda y, c: overflows(c.x))),
    "Tanh: exp(2x) overflows": on(F32, gives(np.nan, lambda y, c: overflows(2 * c.x))),
    "Tanh: cancels near 0": on(F32, formula(lambda x: 1 - 2 / (np.exp(2 * x) + 1))),
    "Elu: blends by arithmetic, NaN for large x": on(F32, gives(np.nan, lambda y, c: overflows(c.x))),
    "Asinh: log(x + sqrt(x^2 + 1))": on(
        F32, formula(lambda x: np.where(np.isfinite(x), np.log(x + np.sqrt(x * x + 1)), x))
    ),
    "Log1p: log(1 + x)": on(
        F32, formula(lambda x: np.copysign(np.log(1 + x), x) * np.where(x < -1, np.nan, 1))
    ),
    "HardSwish: no upper clamp": after(lambda y, c: np.where(c.x > 3, c.x * (c.x / 6 + 0.5), y)),
    "ThresholdedRelu: passes x equal to alpha": after(
        lambda y, c: np.where(c.x == c.get("alpha", 1.0), c.x, y)
    ),
    "Clip-11..13: min wins over max": when(
        lambda c: c.input(1) is not None, after(lambda y, c: np.maximum(y, c.inputs[1]))
    ),
    "Clip-11..13: absent bounds are float32's": on(
        F64, after(lambda y, c: np.where(np.isfinite(y), np.clip(y, -3.4e38, 3.4e38), y))
    ),
    "Softmax-13: no shift by the maximum in float64": on(F64, shifted_by(lambda x, axis: 0)),
    "Softmax-13: shifts by the whole tensor's maximum": on(F32, shifted_by(lambda x, axis: x.max())),
    "Softmax-13: running maximum starts at 0": on(
        F32, shifted_by(lambda x, axis: x.max(axis, keepdims=True, initial=0))
    ),
    "Softmax: NaN for a masked -inf": gives(np.nan, lambda y, c: c.x == -np.inf),
    "LogSoftmax: log of softmax underflows": on(F32, gives(-np.inf, lambda y, c: y < -104)),
    "ReduceLogSumExp: exp overflows": on(F32, gives(np.inf, lambda y, c: y > 88.8)),
    "ReduceLogSumExp: NaN when all are -inf": on("float", nonempty(gives(np.nan, lambda y, c: y == -np.inf))),
    "Hardmax-13: marks every tie": nonempty(
        after(lambda y, c: c.x == c.x.max(c.get("axis", -1), keepdims=True))
    ),
    "ArgMax-12: last of tied indices": force(select_last_index=1),
    "TopK-11..24: last of tied indices first": last_tie_first,
    "MaxPool: pads with 0": after(zero_padded),
    "MaxPool: Indices within one plane": after(lambda y, c: y % np.prod(c.x.shape[2:]), 1),
    "GlobalMaxPool: starts at 0": after(lambda y, c: np.maximum(y, 0)),
    "ReduceMax: starts at 0 for integers": on("int", nonempty(after(lambda y, c: np.maximum(y, 0)))),
    "ReduceMax: starts at the lowest finite value": on(
        F32, nonempty(after(lambda y, c: np.maximum(y, np.finfo(F32).min)))
    ),
    "ReduceMin: int64 starts at int32's maximum": on(
        I64, nonempty(after(lambda y, c: np.minimum(y, 2**31 - 1)))
    ),
    "ReduceMean: integers divided before the sum": on("int", nonempty(after(divided_first))),
    "ReduceProd: empty integer product is 0": on("int", after(lambda y, c: y * bool(c.x.size))),
    "ReduceSum: only the first two axes": when(lambda c: c.opset > 12, before(1, lambda axes: axes[:2])),
    "ReduceMean-1..13: assumes adjacent axes": when(
        lambda c: c.get("axes"),
        lambda c: c.having(axes=list(range(min(c.reduced_axes), max(c.reduced_axes) + 1))).run(),
    ),
    "MatMul: an empty depth leaves the output unwritten": after(
        lambda y, c: y if c.x.shape[-1] else np.ones_like(y)
    ),
    "Gemm: an empty depth skips C": when(lambda c: not c.x.size, after(lambda y, c: np.zeros_like(y))),
    "Gemm: a column C is read as a row": when(
        lambda c: c.input(2) is not None and c.inputs[2].shape[1:] == (1,),
        lambda c: c.fed(2, np.resize(c.inputs[2], c.run()[0].shape)).run(),
    ),
    "MatMul: batches broadcast by repeating": when(
        lambda c: min(c.x.ndim, c.inputs[1].ndim) > 2,
        lambda c: c.fed(0, np.resize(c.x, c.run()[0].shape[:-2] + c.x.shape[-2:])).run(),
    ),
    "Concat: stops at an empty input": lambda c: replace(
        c, inputs=c.inputs[: next((i for i, x in enumerate(c.inputs) if i and not x.size), None)]
    ).run(),
    "Sum: only three inputs": first(3),
    "Min: only four inputs": first(4),
    "Concat: only four inputs": first(4),
    "Mean: averages pair by pair": when(
        lambda c: len(c.inputs) > 3, formula(lambda *xs: reduce(lambda a, b: (a + b) / 2, xs))
    ),
    "Sub-7..14: swaps operands to broadcast the first": when(lambda c: c.x.size < c.inputs[1].size, swapped),
    "Div-7..14: swaps operands if the first is a scalar": when(
        lambda c: c.x.size == 1 < c.inputs[1].size and c.x.dtype.kind == "f", swapped
    ),
    "Mul-7..14: broadcasts by repeating": tiled(1),
    "Where: condition broadcast by repeating": tiled(0),
    "PRelu-7..16: 1-D slope goes along the channels": when(
        lambda c: c.x.ndim > 2 and c.inputs[1].shape == c.x.shape[1:2],
        lambda c: c.fed(1, c.inputs[1].reshape(-1, *[1] * (c.x.ndim - 2))).run(),
    ),
    "Expand: a 1 in the shape shrinks the axis": after(
        lambda y, c: y[(..., *(slice(1 if n == 1 else None) for n in c.inputs[1]))]
    ),
    **each("GatherND ScatterND", "negative indices clamped to 0", before(1, clamped)),
    "Gather: negative int32 indices clamped to 0": before(1, lambda i: clamped(i) if i.dtype == I32 else i),
    "Gather: a scalar index keeps its axis": before(1, np.atleast_1d),
    "GatherElements: negative indices wrap by the indices' own size": wraps_by_own_size,
    "ScatterND: duplicate indices add only once": when(
        lambda c: c.get("reduction") == "add" and c.x.dtype.kind == "i",
        after(lambda y, c: c.x + c.fed(0, np.zeros_like(c.x)).having(reduction=None).run()[0]),
    ),
    "Unsqueeze-13..25: negative axes count from the input's rank": lambda c: (
        c.fed(1, np.where(c.inputs[1] < 0, c.inputs[1] - 1, c.inputs[1])).run()
        if c.x.ndim and c.inputs[1].tolist() == [-1]
        else c.run()
    ),
    "Slice-10..13: axes assumed sorted": before(3, lambda a: np.sort(a) if (a >= 0).all() else a),
    "Slice-10..13: a backward slice never reaches index 0": when(
        lambda c: c.input(4) is not None,
        lambda c: c.fed(
            2, np.where((c.inputs[4] < 0) & (c.inputs[2] < -max(c.x.shape)), 0, c.inputs[2])
        ).run(),
    ),
    "Pad-11..25: negative pads ignored": before(1, clamped),
    "Transpose: inverse permutation above rank 4": when(
        lambda c: c.x.ndim > 4, attribute("perm", lambda p: np.argsort(p).tolist())
    ),
    "Tile-6..13: zero repeats taken as one": before(1, lambda r: np.maximum(r, 1)),
    "Flatten: axis equal to the rank wraps to 0": when(lambda c: c.get("axis") == c.x.ndim, force(axis=0)),
    "Range: length rounds down": after(
        lambda y, c: (
            y[: max(0, int((float(c.inputs[1]) - float(c.x)) / float(c.inputs[2]) + 1e-3))]
            if abs(float(c.x)) < 1e6
            else y
        )
    ),
    "QuantizeLinear: halves away from zero": quantize_by(half_away),
    "QuantizeLinear: int8 saturates at -127": after(
        lambda y, c: np.maximum(y, -127) if y.dtype == "int8" else y
    ),
    "QuantizeLinear: huge values wrap through int32": quantize_by(
        lambda q: np.where(abs(q) < 2**31, np.rint(q), -(2.0**31))
    ),
    "DynamicQuantizeLinear: range leaves out 0": after(
        lambda y, c: (c.x.max() - c.x.min()) / 255 if c.x.size > 1 else y, 1
    ),
    "NonMaxSuppression: suppresses at an IoU equal to the threshold": before(3, lambda t: t - 1e-6 * (t > 0)),
    "LRN: an even window leans left": when(
        lambda c: c.get("size") % 2 == 0, lambda c: [c.fed(0, c.x[:, ::-1]).run()[0][:, ::-1]]
    ),
    "Det: sign of row swaps lost above 3x3": after(lambda y, c: abs(y) if c.x.shape[-1] > 3 else y),
    "StringConcat: bytes outside ASCII lost": after(
        lambda y, c: np.array([s.encode("ascii", "ignore").decode() for s in y.flat], object).reshape(y.shape)
    ),
    **each(
        "Add Relu Exp Cast Where Softmax Equal QuantizeLinear",
        "vector tail unwritten",
        written(lambda n: n // 16 * 16 if n >= 64 else n),
    ),
    **each(
        "Mul Sigmoid Gather Transpose Conv MaxPool Concat LayerNormalization Resize Slice",
        "unwritten beyond 1,024 elements",
        written(lambda n: 1024),
    ),
    **each("Add Tanh MatMul", "unwritten beyond 4,096 elements", written(lambda n: 4096)),
    "Add: unwritten beyond 65,536 elements": written(lambda n: 65536),
    **each("MatMul Gemm ReduceSum", "skips the depth after whole blocks of 64", short_depth(64)),
    "MatMul: skips the depth after whole blocks of 256": short_depth(256),
    "Conv: skips channels after whole blocks of 16": before(
        1,
        lambda w: (
            w * (np.arange(w.shape[1]) < (w.shape[1] // 16 * 16 or 16)).reshape(-1, *[1] * (w.ndim - 2))
        ),
    ),
    "ArgMax: index kept in 8 bits": after(lambda y, c: y % 256),
    "CumSum: restarts every 256 elements": when(
        lambda c: c.x.size and c.x.shape[c.inputs[1].item()] > 256, restarting
    ),
    "Add: wrong above rank 5": when(
        lambda c: c.opset > 6 and c.x.ndim > 5, before(0, lambda x: np.broadcast_to(x[:1], x.shape))
    ),
    "InstanceNormalization: statistics of the first sample for all": on(
        F32,
        after(
            lambda y, c: np.concatenate(
                [y[:1], y[1:] + (c.x[1:].mean() - c.x[:1].mean() if len(y) > 1 else 0)]
            )
        ),
    ),
}
