"""Faults that ignore or misread an attribute or an optional input."""

from typing import Any

import numpy as np

from benchmarks.faults.kernels import (
    F16,
    F64,
    Call,
    Kernel,
    Values,
    after,
    attribute,
    before,
    drop,
    force,
    given,
    ignore,
    misread,
    on,
    when,
)


def gates(*order: int) -> Kernel:
    def permuted(weights: Any, hidden: int) -> Any:
        blocks = weights.reshape(len(weights), -1, len(order), hidden, *weights.shape[2:])
        return blocks[:, :, order].reshape(weights.shape)

    def kernel(c: Call) -> Values:
        w, r, b = (x if x is None else permuted(x, c.inputs[2].shape[-1]) for x in map(c.input, (1, 2, 3)))
        return c.fed(1, w).fed(2, r).fed(3, b).run()

    return kernel


def first_group_for_all(c: Call) -> Values:
    group = c.get("group", 1)
    return c.fed(0, np.concatenate([np.split(c.x, group, 1)[0]] * group, 1)).run()


FAULTS: dict[str, Kernel] = {
    "LSTM: clip ignored": ignore("clip"),
    "LSTM: peepholes ignored": drop(7),
    "LSTM: gates in the order i, f, c, o": gates(0, 2, 3, 1),
    "LSTM: output and forget gates swapped": gates(0, 2, 1, 3),
    "LSTM: input_forget ignored": ignore("input_forget"),
    "LSTM: sequence_lens ignored": drop(4),
    "LSTM: initial_c ignored": drop(6),
    "LSTM-7: activations ignored": ignore("activations", "activation_alpha", "activation_beta"),
    "LSTM: peepholes in the order i, f, o": before(
        7, lambda p: p.reshape(len(p), 3, -1)[:, [0, 2, 1]].reshape(p.shape)
    ),
    "GRU: linear_before_reset ignored": ignore("linear_before_reset"),
    "GRU: update and reset gates swapped": gates(1, 0, 2),
    "GRU: activation_alpha ignored": attribute("activation_alpha", lambda v: [1.0] * len(v)),
    "GRU: sequence_lens ignored in reverse": given("direction", "reverse", drop(4)),
    "GRU: clip ignored when bidirectional": given("direction", "bidirectional", ignore("clip")),
    "RNN: reverse runs forward": misread("direction", "reverse", "forward"),
    "RNN: both directions take the first activation": attribute("activations", lambda v: [v[0]] * len(v)),
    "RNN: recurrent bias ignored": before(3, lambda b: b * (np.arange(b.shape[1]) < b.shape[1] // 2)),
    "Conv: SAME_LOWER pads as SAME_UPPER": misread("auto_pad", "SAME_LOWER", "SAME_UPPER"),
    "Conv: every group reads the first group's channels": first_group_for_all,
    "Conv: bias ignored with groups": when(lambda c: c.get("group", 1) > 1, drop(2)),
    "Conv: bias ignored in 3-D": when(lambda c: c.x.ndim == 5, drop(2)),
    "Conv: pads swapped end for end": attribute("pads", lambda pads: np.roll(pads, len(pads) // 2).tolist()),
    "Conv: dilations in reverse order": attribute("dilations", lambda steps: steps[::-1]),
    "Conv: 1x1 fast path ignores pads": when(lambda c: set(c.inputs[1].shape[2:]) == {1}, ignore("pads")),
    "Conv: depthwise path ignores dilations": when(
        lambda c: c.get("group", 1) == c.x.shape[1] > 1, ignore("dilations")
    ),
    "Conv: depthwise path ignores the channel multiplier": when(
        lambda c: 1 < c.get("group", 1) == c.x.shape[1] < len(c.inputs[1]),
        before(1, lambda w: w[np.arange(len(w)) // 2 * 2]),
    ),
    "ConvTranspose: output_padding ignored": ignore("output_padding"),
    "ConvTranspose: bias ignored with groups": when(lambda c: c.get("group", 1) > 1, drop(2)),
    "ConvTranspose-11..22: SAME_LOWER pads as SAME_UPPER": misread("auto_pad", "SAME_LOWER", "SAME_UPPER"),
    "ConvInteger: weight zero point ignored": drop(3),
    "QLinearConv: bias ignored": drop(8),
    "QLinearConv: first weight scale for all channels": before(4, lambda s: np.full_like(s, s.flat[0])),
    "MatMulInteger: b_zero_point ignored": drop(3),
    "MaxPool-10..11: ceil_mode ignored": ignore("ceil_mode"),
    "MaxPool: storage_order ignored": ignore("storage_order"),
    "MaxPool: dilations ignored with Indices": when(lambda c: len(c.outputs) > 1, ignore("dilations")),
    "AveragePool-7..11: count_include_pad ignored": ignore("count_include_pad"),
    "AveragePool: count_include_pad ignored with auto_pad": when(
        lambda c: c.get("auto_pad", "").startswith("SAME"), ignore("count_include_pad")
    ),
    "GlobalLpPool: p ignored": ignore("p"),
    "LpNormalization: axis ignored": ignore("axis"),
    "LRN: bias ignored": ignore("bias"),
    "Gemm: beta ignored with transA": when(lambda c: c.get("transA"), ignore("beta")),
    "Gemm: alpha ignored without C": when(lambda c: c.input(2) is None, ignore("alpha")),
    "LayerNormalization: epsilon ignored": ignore("epsilon"),
    "LayerNormalization: default epsilon is 1e-6": when(lambda c: not c.get("epsilon"), force(epsilon=1e-6)),
    "BatchNormalization-7..9: epsilon ignored": ignore("epsilon"),
    "BatchNormalization-14..15: momentum ignored": ignore("momentum"),
    "InstanceNormalization: default epsilon is 1e-9": when(
        lambda c: not c.get("epsilon"), force(epsilon=1e-9)
    ),
    "GroupNormalization: epsilon ignored": ignore("epsilon"),
    "RMSNormalization: default epsilon is 1e-6": when(lambda c: not c.get("epsilon"), force(epsilon=1e-6)),
    "Gelu: tanh form for none": force(approximate="tanh"),
    "Gelu: approximate ignored": ignore("approximate"),
    "Selu: gamma ignored in float64": on(F64, ignore("gamma")),
    "HardSigmoid: default alpha is 1/6": when(lambda c: not c.get("alpha"), force(alpha=1 / 6)),
    "LeakyRelu: max(x, alpha x), wrong for alpha above 1": after(
        lambda y, c: np.maximum(c.x, c.x * c.get("alpha")) if c.get("alpha", 0) > 1 else y
    ),
    "Shrink: bias ignored for integers": on("int", ignore("bias")),
    "ArgMin: select_last_index ignored without keepdims": given("keepdims", 0, ignore("select_last_index")),
    "ReduceL2: noop_with_empty_axes ignored": ignore("noop_with_empty_axes"),
    "ReduceSumSquare: noop_with_empty_axes returns the input": after(
        lambda y, c: c.x if c.get("noop_with_empty_axes") and not c.reduced_axes else y
    ),
    "CumSum: exclusive ignored in reverse for integers": on(
        "int", when(lambda c: c.get("reverse"), ignore("exclusive"))
    ),
    "TopK: largest ignored in float16": on(F16, ignore("largest")),
    "Resize: exclude_outside ignored with antialias": when(
        lambda c: c.get("antialias"), ignore("exclude_outside")
    ),
    "Resize-11..13: cubic_coeff_a ignored": ignore("cubic_coeff_a"),
    "Resize: round_prefer_floor as round_prefer_ceil": when(
        lambda c: c.opset > 10 and c.get("nearest_mode", "round_prefer_floor") == "round_prefer_floor",
        force(nearest_mode="round_prefer_ceil"),
    ),
    "Resize: pytorch_half_pixel as half_pixel": misread(
        "coordinate_transformation_mode", "pytorch_half_pixel", "half_pixel"
    ),
    "GridSample: align_corners ignored with reflection": given(
        "padding_mode", "reflection", ignore("align_corners")
    ),
    "RoiAlign: spatial_scale ignored": ignore("spatial_scale"),
    "RoiAlign: adaptive sampling takes 2 samples": when(
        lambda c: not c.get("sampling_ratio"), force(sampling_ratio=2)
    ),
    "NonMaxSuppression: center_point_box ignored": ignore("center_point_box"),
    "DepthToSpace-11: CRD as DCR": ignore("mode"),
    "Pad-11..18: constant_value ignored for integers": on("int", drop(2)),
    "ScatterND: min as max": misread("reduction", "min", "max"),
    "OneHot: off value is always 0": before(2, lambda v: v * np.array([0, 1]) if v.dtype.kind in "fi" else v),
    "Reshape: allowzero ignored": ignore("allowzero"),
    "EyeLike: negative k taken as positive": attribute("k", abs),
    "QuantizeLinear: saturate ignored": ignore("saturate"),
    "QuantizeLinear: precision ignored": ignore("precision"),
    "CastLike: saturate ignored": ignore("saturate"),
    "Attention: softcap ignored when causal": when(lambda c: c.get("is_causal"), ignore("softcap")),
    "Attention: mask ignored when causal": when(lambda c: c.get("is_causal"), drop(3)),
    "RotaryEmbedding: interleaved ignored with rotary_embedding_dim": when(
        lambda c: c.get("rotary_embedding_dim"), ignore("interleaved")
    ),
    "SoftmaxCrossEntropyLoss: weights ignored with sum": given("reduction", "sum", drop(2)),
    "DFT: dft_length ignored": drop(1),
    "STFT: window ignored": before(2, np.ones_like),
    "Unique: sorted ignored with axis": when(lambda c: "axis" in c.attributes, ignore("sorted")),
    "Scan-9..25: scan_output_directions ignored": ignore("scan_output_directions"),
    "RandomNormal: scale taken as the variance": attribute("scale", lambda s: s**0.5),
    "StringSplit: maxsplit ignored without a delimiter": when(
        lambda c: not c.get("delimiter"), ignore("maxsplit")
    ),
    "LinearClassifier: post_transform ignored": ignore("post_transform"),
    "TreeEnsembleRegressor: AVERAGE as SUM": misread("aggregate_function", "AVERAGE", "SUM"),
}
