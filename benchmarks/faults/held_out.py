"""Faults that took no part in choosing the quick cases, and so measure them.

Their operators are among 90 that `random.Random(2027).sample` drew from the standard's 230 sorted names.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.faults.attributes import first_group_for_all
from benchmarks.faults.edges import clamped, first, gives, nan_as, nonempty, overflows, swapped, written
from benchmarks.faults.kernels import (
    F16,
    F32,
    F64,
    I32,
    I64,
    U64,
    Call,
    Kernel,
    Values,
    after,
    as_opset,
    attribute,
    before,
    drop,
    each,
    force,
    formula,
    given,
    ignore,
    misread,
    on,
    through,
    tiled,
    when,
)
from benchmarks.faults.shortcuts import casting, cut


def having(name: str, kernel: Kernel) -> Kernel:
    return when(lambda c: c.get(name), kernel)


def default(name: str, value: Any) -> Kernel:
    return lambda c: c.having(**{name: c.get(name, value)}).run()


def first_for_all(index: int) -> Kernel:
    return before(index, lambda x: np.broadcast_to(x[:1], x.shape) if x.ndim else x)


def running_half_sum(y: Any, c: Call) -> Any:
    is_plain = not c.get("reverse") and not c.get("exclusive")
    return np.cumsum(c.x, c.inputs[1].item(), dtype=F16) if is_plain else y


def half_steps_away(c: Call) -> Values:
    return c.fed(1, (c.inputs[1] * (1 + 1e-4)).astype(c.inputs[1].dtype)).run()


ATTRIBUTES: dict[str, Kernel] = {
    "ArgMin: a negative axis is taken as the last": attribute("axis", lambda axis: max(axis, -1)),
    "ArgMin: select_last_index ignored for integers": on("int", ignore("select_last_index")),
    "BatchNormalization: momentum weighs the new statistics": attribute("momentum", lambda m: 1 - m),
    "BatchNormalization: epsilon ignored in training": having("training_mode", ignore("epsilon")),
    "Binarizer: threshold cut to an integer": attribute("threshold", lambda t: float(int(t))),
    "BitShift: uint16 always shifts left": on("uint16", force(direction="LEFT")),
    "Cast: round_mode ignored": ignore("round_mode"),
    "Cast: saturate ignored from float16": on(F16, ignore("saturate")),
    "CausalConvWithState: bias ignored with a past state": when(lambda c: c.input(3) is not None, drop(2)),
    "CausalConvWithState: activation ignored without a bias": when(
        lambda c: c.input(2) is None, ignore("activation")
    ),
    "Celu: alpha ignored": ignore("alpha"),
    "Clip-11..13: max ignored without min": when(lambda c: c.input(1) is None, drop(2)),
    "Conv: bias ignored with strides in 1-D": when(
        lambda c: c.x.ndim == 3 and max(c.get("strides", [1])) > 1, drop(2)
    ),
    "Conv: dilated groups all read the first group": when(
        lambda c: max(c.get("dilations", [1])) > 1, first_group_for_all
    ),
    "Conv: end pads taken from the start pads": attribute("pads", lambda p: p[: len(p) // 2] * 2),
    "ConvInteger: input zero point ignored with pads": when(lambda c: any(c.get("pads", [])), drop(2)),
    "ConvInteger: first weight zero point for all channels": first_for_all(3),
    "ConvInteger: SAME_UPPER pads as SAME_LOWER": misread("auto_pad", "SAME_UPPER", "SAME_LOWER"),
    "CumProd: reverse ignored when exclusive": having("exclusive", ignore("reverse")),
    "CumSum: reverse ignored in float16": on(F16, ignore("reverse")),
    "DepthToSpace: CRD as DCR for bytes": on("uint8", ignore("mode")),
    "Elu: alpha ignored in float16": on(F16, ignore("alpha")),
    "Flatten: a negative axis is off by one": attribute("axis", lambda a: a + 1 if a < 0 else a),
    "Gelu: approximate ignored in float64": on(F64, ignore("approximate")),
    "GridSample: border as zeros for nearest": given(
        "mode", "nearest", misread("padding_mode", "border", "zeros")
    ),
    "GridSample: align_corners ignored in 3-D": when(lambda c: c.x.ndim == 5, ignore("align_corners")),
    "GridSample: reflection as border for cubic": given(
        "mode", "cubic", misread("padding_mode", "reflection", "border")
    ),
    "GroupedMatMul: bias ignored with transB": having("transB", drop(3)),
    "HammingWindow: periodic ignored": ignore("periodic"),
    "HardSigmoid: beta ignored": ignore("beta"),
    "LRN: beta is always 0.75": ignore("beta"),
    "LabelEncoder: default_int64 ignored": ignore("default_int64"),
    "LayerNormalization: B ignored with Mean": when(lambda c: len(c.outputs) > 1, drop(2)),
    "LayerNormalization: epsilon ignored in float16": on(F16, ignore("epsilon")),
    "LinearAttention: scale ignored with a past state": when(
        lambda c: c.input(3) is not None, ignore("scale")
    ),
    "LinearClassifier: intercepts ignored": attribute("intercepts", lambda v: [0.0] * len(v)),
    "LogCumSumExp: axis ignored": ignore("axis"),
    "MaxPool: ceil_mode ignored with dilations": when(
        lambda c: max(c.get("dilations", [1])) > 1, ignore("ceil_mode")
    ),
    "MaxPool: SAME_LOWER pads as SAME_UPPER in 1-D": when(
        lambda c: c.x.ndim == 3, misread("auto_pad", "SAME_LOWER", "SAME_UPPER")
    ),
    "MaxRoiPool: spatial_scale ignored": ignore("spatial_scale"),
    "MeanVarianceNormalization: axes ignored at rank 4": when(lambda c: c.x.ndim == 4, ignore("axes")),
    "NonMaxSuppression: score_threshold ignored with centred boxes": having("center_point_box", drop(4)),
    "QLinearMatMul: first column scale for all": before(4, lambda s: np.full_like(s, s.flat[0])),
    "QLinearMatMul: b_zero_point ignored for int8": when(
        lambda c: c.inputs[3].dtype == "int8", before(5, np.zeros_like)
    ),
    "RMSNormalization: epsilon ignored over several axes": when(
        lambda c: c.get("axis", -1) % c.x.ndim < c.x.ndim - 1, ignore("epsilon")
    ),
    "RandomUniform: low ignored": ignore("low"),
    "RandomUniformLike: high taken as the width": lambda c: c.having(
        high=c.get("low", 0.0) + c.get("high", 1.0)
    ).run(),
    "ReduceMax: keepdims ignored without axes": when(
        lambda c: c.get("axes", c.input(1)) is None, ignore("keepdims")
    ),
    "ReduceProd: noop_with_empty_axes ignored for an empty list": when(
        lambda c: c.input(1) is not None, ignore("noop_with_empty_axes")
    ),
    "RoiAlign: max as avg with a sampling ratio": having("sampling_ratio", ignore("mode")),
    "RoiAlign: batch_indices ignored": before(2, np.zeros_like),
    "RotaryEmbedding: interleaved ignored at rank 3": when(lambda c: c.x.ndim == 3, ignore("interleaved")),
    "RotaryEmbedding: the first sample's positions for all": first_for_all(3),
    "Scan-9..25: scan_input_directions ignored with scan_input_axes": having(
        "scan_input_axes", ignore("scan_input_directions")
    ),
    "Shape: a negative end ignored": when(lambda c: c.get("end", 0) < 0, ignore("end")),
    "StringNormalizer: stopwords always match by case": force(is_case_sensitive=1),
    "StringSplit: maxsplit counts the parts": attribute("maxsplit", lambda n: max(n - 1, 1)),
    "Swish: alpha ignored in bfloat16": on("bfloat16", ignore("alpha")),
    "TensorScatter: the first sample's write index for all": first_for_all(2),
    "TfIdfVectorizer: max_skip_count ignored": force(max_skip_count=0),
    "TfIdfVectorizer: weights ignored for IDF": given("mode", "IDF", ignore("weights")),
    "TreeEnsemble: missing values always go false": ignore("nodes_missing_value_tracks_true"),
    "TreeEnsemble: MIN as MAX": misread("aggregate_function", 2, 3),
    "Upsample: linear as nearest": misread("mode", "linear", "nearest"),
}

VERSIONS: dict[str, Kernel] = {
    "Or-1: axis ignored": ignore("axis"),
    "Add-1: axis ignored": ignore("axis"),
    "Hardmax-11: no flattening": lambda c: replace(c, opset=13).having(axis=c.get("axis", 1)).run(),
    "LogSoftmax-13: default axis is 1, as in 11": when(lambda c: c.x.ndim > 1, default("axis", 1)),
    "ReduceMax-12: axes ignored, as in 18": ignore("axes"),
    "ReduceProd-18: axes input ignored, as in 13": drop(1),
    "ReduceLogSumExp-1..13: keepdims defaults to 0": default("keepdims", 0),
    "Squeeze-13: axes input ignored, as in 11": drop(1),
    "Slice-1: axes ignored, as in 10": ignore("axes"),
    "MaxPool-10: dilations ignored, as in 8": ignore("dilations"),
    "Reshape-14: allowzero ignored, as in 13": ignore("allowzero"),
    "Mean-8: no broadcasting, as in 6": tiled(0),
    "Gather-11: negative indices clamped, as in 1": before(1, clamped),
    "GridSample-16: bicubic as bilinear": misread("mode", "bicubic", "bilinear"),
    "RoiAlign-22: no half-pixel shift, as in 10": when(
        lambda c: not c.get("coordinate_transformation_mode") and c.x.dtype == F32, as_opset(10)
    ),
}

SHORTCUTS: dict[str, Kernel] = {
    **each(
        "Acos Sinh Softplus Elu HardSwish Ceil Reciprocal Mean Clip CumSum ReduceProd "
        "MaxPool RoiAlign MeanVarianceNormalization Where Hardmax LogCumSumExp",
        "float64 through float32",
        through(F64, F32),
    ),
    **each("ArgMin Min LessOrEqual ReduceMax CumProd", "int64 through float64", through(I64, F64)),
    **each("BitwiseOr BitwiseXor Clip Gather Slice Add", "int64 through int32", through(I64, I32)),
    **each("Clip CumSum ReduceProd LessOrEqual ArgMin", "int32 through float32", through(I32, F32)),
    **each("Min LessOrEqual", "uint64 as int64", through(U64, I64)),
    **each("Clip ReduceMax", "uint32 as int32", through("uint32", I32)),
    **each("ArgMin Min", "uint8 as int8", through("uint8", "int8")),
    **each(
        "Reciprocal Min Softplus LayerNormalization Gather Conv",
        "bfloat16 through float16",
        through("bfloat16", F16),
    ),
    **each("Gelu RotaryEmbedding GridSample RMSNormalization", "float32 through float16", through(F32, F16)),
    **each("Sqrt Conv", "float16 through bfloat16", through(F16, "bfloat16")),
    "GroupedMatMul: float32 operands cut to TF32": on(F32, before(0, lambda x: cut(x, 13))),
    "CumSum: float16 accumulator": on(F16, after(running_half_sum)),
    "Mean: float16 sum overflows": on(
        F16, gives(np.inf, lambda y, c: np.isinf(sum(c.inputs)) & np.isfinite(y))
    ),
    "MeanVarianceNormalization: float16 squares overflow": on(
        F16, before(0, lambda x: np.where(np.isinf(x * x), np.inf, x))
    ),
    "ConvInteger: 16-bit accumulator": after(lambda y, c: y.astype("int16")),
    "Sqrt: 14-bit estimate": on(F32, after(lambda y, c: cut(y, 9))),
    "Asin: polynomial off by 7e-5": on(F32, after(lambda y, c: y + 7e-5 * np.sin(5 * y))),
    "Add: float32 subnormals flushed": on(F32, after(lambda y, c: np.where(abs(y) < 2.0**-126, 0 * y, y))),
    "Cast: float64 to float16 through bfloat16": casting(F64, F16, lambda x: x.astype("bfloat16")),
    "Cast: uint32 to int64 extends the sign": casting("uint32", I64, lambda x: x.astype(I32)),
    "Cast: float16 to int64 floors": casting(F16, I64, np.floor),
    "Cast: int64 to bool by its low word": casting(I64, "bool", lambda x: x.astype(I32)),
    "Cast: int8 to float16 as unsigned": casting("int8", F16, lambda x: x.astype("uint8")),
    "Cast: float64 to string through float32": casting(F64, "object", lambda x: x.astype(F32).astype(str)),
}

EDGES: dict[str, Kernel] = {
    **each("Elu HardSigmoid Softplus Celu", "NaN dropped", nan_as(-np.inf)),
    **each("Ceil Softsign CumSum Mean", "NaN taken as 0", nan_as(0)),
    "LessOrEqual: not Greater, so true for NaN": formula(lambda a, b: ~(a > b)),
    "LessOrEqual: strict for int16": on("int16", formula(np.less)),
    "Binarizer: passes x equal to the threshold": gives(1, lambda y, c: c.x == c.get("threshold", 0)),
    **each("Acos Asin", "input clamped to the domain", before(0, lambda x: np.clip(x, -1, 1))),
    "Ceil: floor plus one": on("float", formula(lambda x: np.floor(x) + 1)),
    "Ceil: loses -0": after(lambda y, c: y + np.zeros_like(y)),
    "Sqrt: of the magnitude": before(0, np.abs),
    "Reciprocal: -0 gives +inf": gives(np.inf, lambda y, c: c.x == 0),
    "Sinh: cancels near 0": on(F32, formula(lambda x: (np.exp(x) - np.exp(-x)) / 2)),
    "Softplus: 0 below -15": on(F32, gives(0, lambda y, c: c.x < -15)),
    "Swish: e / (1 + e) overflows": on(F32, gives(np.nan, lambda y, c: overflows(c.x))),
    "Gelu: the cube overflows in float16": on(
        F16, given("approximate", "tanh", gives(np.nan, lambda y, c: np.isinf(c.x**3) & np.isfinite(c.x)))
    ),
    "Log1p: -1 gives NaN": gives(np.nan, lambda y, c: c.x == -1),
    "LogCumSumExp: exp overflows": on(F32, gives(np.inf, lambda y, c: y > 88.8)),
    "LogSoftmax: exp overflows in float16": on(F16, gives(np.nan, lambda y, c: overflows(c.x))),
    "ReduceLogSumExp: exp underflows": on(F32, gives(-np.inf, lambda y, c: y < -104)),
    "ReduceMax: float16 starts at 0": on(F16, nonempty(after(lambda y, c: np.maximum(y, 0)))),
    "ReduceMax: an empty set gives 0": after(lambda y, c: y if c.x.size else np.zeros_like(y)),
    "ReduceProd: stops at a zero, so misses NaN": on(
        "float", gives(0, lambda y, c: np.isnan(y) & (c.x == 0).any())
    ),
    "MaxPool: int8 starts at 0": on("int8", after(lambda y, c: np.maximum(y, 0))),
    "MaxRoiPool: starts at 0": after(lambda y, c: np.maximum(y, 0)),
    "GlobalMaxPool: only the first slice in 3-D": before(0, lambda x: x[:, :, :1] if x.ndim == 5 else x),
    "Add: int8 saturates": on(
        "int8", formula(lambda a, b: np.clip(a.astype(I32) + b.astype(I32), -128, 127))
    ),
    "BitShift: swaps operands to broadcast the first": when(lambda c: c.x.size < c.inputs[1].size, swapped),
    **each("BitwiseXor Or-7 LessOrEqual", "broadcasts by repeating", tiled(1)),
    "Where: Y broadcast by repeating": tiled(2),
    "Mean: only two inputs": first(2),
    "Min: the third input is not broadcast": when(lambda c: len(c.inputs) > 2, tiled(2)),
    "CumProd: exclusive divides by the element": on(
        "float", having("exclusive", gives(np.nan, lambda y, c: c.x == 0))
    ),
    "Gather: negative indices wrap by the first axis": lambda c: c.fed(
        1, np.where(c.inputs[1] < 0, c.inputs[1] % min(len(c.x), c.x.shape[c.get("axis", 0)]), c.inputs[1])
    ).run(),
    "GatherElements: negative int32 indices clamped to 0": before(
        1, lambda i: clamped(i) if i.dtype == I32 else i
    ),
    "Slice-10..13: steps below -1 taken as -1": before(4, lambda steps: np.maximum(steps, -1)),
    "Squeeze-13..25: only the first axis": before(1, lambda axes: axes[:1]),
    "Unsqueeze-13..25: inserts axes one by one, unsorted": after(
        lambda y, c: y if (np.diff(c.inputs[1]) > 0).all() else y.reshape(1, *y.shape[:-2], -1)
    ),
    "ReverseSequence: a length of 0 reverses all": lambda c: c.fed(
        1, np.where(c.inputs[1] == 0, c.x.shape[c.get("time_axis", 0)], c.inputs[1])
    ).run(),
    "NonZero: negative values missed": when(
        lambda c: c.x.dtype.kind in "if", before(0, lambda x: np.where(x < 0, 0, x))
    ),
    "NonMaxSuppression: the first sample's boxes for all": first_for_all(0),
    "GridSample: nearest rounds halves away from the centre": given("mode", "nearest", half_steps_away),
    "DynamicQuantizeLinear: zero point of all-negative data is 0": after(
        lambda y, c: y * (c.x.max(initial=-1) >= 0), 2
    ),
    "QLinearMatMul: int8 saturates at -127": after(
        lambda y, c: np.maximum(y, -127) if y.dtype == "int8" else y
    ),
    "StringNormalizer: changes the case of ASCII alone": after(
        lambda y, c: np.array(
            [s if s.isascii() or not c.get("case_change_action") else s.swapcase() for s in y.flat], object
        ).reshape(y.shape)
    ),
    "StringConcat: swaps operands to broadcast the first": when(
        lambda c: c.x.size < c.inputs[1].size, swapped
    ),
    "LayerNormalization: InvStdDev without epsilon": lambda c: [
        (c.having(epsilon=0.0) if i == 2 else c).run()[i] for i in range(len(c.run()))
    ],
    **each(
        "HardSwish BitwiseAnd Clip BatchNormalization Gelu DynamicQuantizeLinear",
        "vector tail unwritten",
        written(lambda n: n // 8 * 8 if n >= 32 else n),
    ),
    **each(
        "Softsign GatherElements DepthToSpace LogSoftmax Where Upsample",
        "unwritten beyond 512 elements",
        written(lambda n: 512),
    ),
    **each("Sqrt Conv", "unwritten beyond 16,384 elements", written(lambda n: 16384)),
    "ArgMin: index kept in 7 bits": after(lambda y, c: y % 128),
    "NonZero: indices kept in 8 bits": after(lambda y, c: y % 256),
    "Slice: wrong above rank 4": when(lambda c: c.x.ndim > 4, first_for_all(0)),
}

TABLES = {"attribute": ATTRIBUTES, "version": VERSIONS, "shortcut": SHORTCUTS, "edge": EDGES}
