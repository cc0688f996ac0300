"""A proof for each kind of erratum, named as in errata.toml. None uses the engine or the oracle."""

from dataclasses import replace
from fractions import Fraction
from itertools import combinations

import numpy as np
from onnx import FunctionProto, NodeProto, defs, helper
from onnx.backend.test.case.node import function_expand_helper
from onnx.reference import ReferenceEvaluator

from opcheck.spec import dtypes


def within_tolerance(case, actual, expected):
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    return np.abs(actual - expected) <= case.atol + case.rtol * np.abs(expected)


def attributes(case):
    return {a.name: helper.get_attribute_value(a) for a in case.model.graph.node[-1].attribute}


def sum_next_to_one(case, inputs, outputs):
    assert [node.op_type for node in case.model.graph.node][-3:] == ["ReduceSum", "Log", "Sub"]
    (x,), (y,) = inputs, outputs
    one = x.dtype.type(1)
    # At each row's maximum the output is -log(sum), which falls as the sum grows.
    just_above, at_one = -np.log1p(float(np.nextafter(one, one + one)) - 1), 0.0
    peaks = y[x == 0]
    assert ((just_above < peaks) & (peaks < at_one)).all()
    assert not within_tolerance(case, just_above, peaks).any()
    assert not within_tolerance(case, at_one, peaks).any()


def rounding_noise_as_answer(case, inputs, outputs):
    x, (y,) = inputs[0], outputs
    assert attributes(case)["inverse"] == 1
    assert not x[..., 1].any()
    # The middle bin of a real signal weighs it by 1 and -1, so it is real.
    assert x.shape[1] % 2 == 0
    middle = y[:, x.shape[1] // 2, :, 1]
    assert (case.atol + case.rtol * np.abs(middle) < np.spacing(np.abs(y).max()) / 10).all()


def expects_noise(case):
    (y,) = case.data_sets[0].outputs
    return not within_tolerance(case, 0, y[:, y.shape[1] // 2, :, 1]).all()


def too_tight_for_its_graph(case, inputs, outputs):
    def half(x):
        return np.asarray(x).astype(np.float16).astype(float)

    q, k, v = map(half, inputs)
    root = half(q.shape[-1] ** -0.25)
    scores = half(half(q * root) @ half(k * root).swapaxes(2, 3))
    weights = np.exp(scores) * np.tri(q.shape[2], k.shape[2])
    y = half(half(weights / weights.sum(-1, keepdims=True)) @ v)
    assert 0.95 < within_tolerance(case, y, outputs[0]).mean() < 1


def last_divisor(case):
    (x,), (y,) = case.data_sets[0].inputs, case.data_sets[0].outputs
    return round(float(x[0, 0, 24::2, 24::2, 24::2].sum() / y.flat[-1]))


def divisor_left_open(case, inputs, outputs):
    assert (attributes(case)["ceil_mode"], attributes(case)["kernel_shape"]) == (1, [5, 5, 5])
    assert "pads" not in attributes(case)  # so count_include_pad decides nothing but this
    assert last_divisor(case) in (4**3, 5**3)


def undefined_cast(case, inputs, outputs):
    x, target = inputs[0].astype(float), dtypes.from_numpy(outputs[0].dtype)
    assert target.is_integer
    assert dtypes.from_numpy(inputs[0].dtype).is_float
    assert ((x < target.min) | (x > target.max)).any()


def corners_not_aligned(case, inputs, outputs):
    x, (y,) = inputs[0], outputs
    assert attributes(case)["coordinate_transformation_mode"] == b"align_corners"
    last = [
        int(Fraction((new - 1) * (old - 1), max(new - 1, 1)))
        for old, new in zip(x.shape, y.shape, strict=True)
    ]
    assert not within_tolerance(case, x[tuple(last)], y.flat[-1])


def indices_not_linear(case, inputs, outputs):
    values, indices, _ = inputs
    assert not within_tolerance(case, values, outputs[0].ravel()[indices]).any()


def epsilon_not_in_node(case, inputs, outputs):
    rate, step, x, _, gradient, _, velocity, _, square, _ = inputs
    given = attributes(case)
    assert "epsilon" not in given
    assert step == 0
    gradient = given["norm_coefficient"] * x + gradient
    velocity = given["alpha"] * velocity + (1 - given["alpha"]) * gradient
    square = given["beta"] * square + (1 - given["beta"]) * gradient**2
    for epsilon, matches in ((1e-6, False), (1e-2, True)):
        updated = x - rate * velocity / (np.sqrt(square) + epsilon)
        assert within_tolerance(case, updated, outputs[0]).all() == matches


def input_of_wrong_shape(case, inputs, outputs):
    declared = [
        tuple(d.dim_value for d in info.type.tensor_type.shape.dim) for info in case.model.graph.input
    ]
    assert declared != [x.shape for x in inputs]


def spec(op, opset):
    return defs.get_schema(op, opset)


def cache_too_wide(case, inputs, outputs):
    assert (
        "rotary_embedding_dim / 2)` for partial rotation" in spec("RotaryEmbedding", 23).inputs[1].description
    )
    assert inputs[1].shape[-1] != attributes(case)["rotary_embedding_dim"] // 2


def wraps_where_it_must_saturate(case, inputs, outputs):
    assert "y = saturate(" in spec("QLinearMatMul", 21).doc
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = (x.astype(float) for x in inputs)
    exact = np.rint((a - a_zero) @ (b - b_zero) * a_scale * b_scale / scale) + zero
    outside = (exact < -128) | (exact > 127)
    assert outside.any()
    assert np.abs(outputs[0] - ((exact + 128) % 256 - 128)).max() <= 1  # scales in float16 move a rounding
    assert (outputs[0] != exact.clip(-128, 127))[outside].all()


def nan_for_zero_norm(case, inputs, outputs):
    assert "the output is defined to be zero" in spec("LpNormalization", 22).doc
    zero = ~inputs[0].any(attributes(case)["axis"], keepdims=True)
    assert (np.isnan(outputs[0]) == zero).all()
    assert zero.any()


def float4_of_nan(case):
    (data_set,) = case.data_sets
    return set(data_set.outputs[0].astype(float)[np.isnan(data_set.inputs[0])])


def nan_to_float4(case, inputs, outputs):
    assert dtypes.from_numpy(outputs[0].dtype) is dtypes.FLOAT4E2M1
    assert float4_of_nan(case) in ({0}, {6})


HABITS = ("heads_cut_across_tokens", "heads_grouped_in_turn", "causal_without_past", "mask_before_softcap")


def attention(case, habits=()):
    """Y and qk_matmul_output by the text of Attention-23, or with some habits of older releases."""
    given, node = attributes(case), case.model.graph.node[0]
    fed = dict(zip(filter(None, node.input), case.data_sets[0].inputs, strict=True))
    names = [*node.input, "", "", ""][:6]
    q, k, v, mask, past_k, past_v = (fed[name].astype(float) if name else None for name in names)
    packed = q.ndim == 3

    def split(x, heads):
        if "heads_cut_across_tokens" in habits:
            return x.reshape(len(x), heads, x.shape[1], -1)
        return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)

    if packed:
        q, k, v = split(q, given["q_num_heads"]), *(split(x, given["kv_num_heads"]) for x in (k, v))
    past = 0
    if past_k is not None:
        k, v, past = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2), past_k.shape[2]
    heads, groups = np.arange(q.shape[1]), k.shape[1]
    shared = heads % groups if "heads_grouped_in_turn" in habits else heads * groups // len(heads)
    raw = q @ k[:, shared].swapaxes(2, 3) * given.get("scale", q.shape[3] ** -0.5)
    bias = 0 if mask is None else mask
    if given.get("is_causal"):
        seen = np.tri(*raw.shape[2:], 0 if "causal_without_past" in habits else past)
        bias = bias + np.where(seen, 0, -np.inf)

    def capped(x):
        return given["softcap"] * np.tanh(x / given["softcap"]) if given.get("softcap") else x

    if "mask_before_softcap" in habits:
        stages = [raw, raw + bias, capped(raw + bias)]
    else:
        stages = [raw, capped(raw), capped(raw) + bias]
    stages.append(np.exp(stages[2]) / np.exp(stages[2]).sum(-1, keepdims=True))
    y = stages[3] @ v[:, shared]
    y = y.swapaxes(1, 2).reshape(len(y), y.shape[2], -1) if packed else y
    return y, stages[given.get("qk_matmul_output_mode", 0)]


def habits_behind(case):
    """The fewest habits that give the case's expected values."""
    outputs, wants_scores = case.data_sets[0].outputs, len(case.model.graph.node[0].output) == 4
    slack = 4e-3 if outputs[0].dtype == np.float16 else 1e-4
    for habits in (chosen for count in range(len(HABITS) + 1) for chosen in combinations(HABITS, count)):
        y, scores = attention(case, habits)
        if np.allclose(y, outputs[0], slack) and (
            not wants_scores or np.allclose(scores, outputs[-1], slack)
        ):
            return habits
    raise AssertionError(f"nothing explains {case.name}")


def by_function_body(case):
    """The outputs of the operator's body in today's spec, for the case's own version of it."""
    graph, opsets = case.model.graph, case.model.opset_import
    schema, node = spec("Attention", opsets[0].version), NodeProto()
    node.CopyFrom(graph.node[0])
    types = {info.name: info.type.SerializeToString() for info in graph.input}
    body = schema.get_context_dependent_function(
        node.SerializeToString(), [types.get(n, b"") for n in node.input]
    )
    nodes = function_expand_helper(node, FunctionProto.FromString(body), "body")
    model = helper.make_model(
        helper.make_graph(nodes, "body", graph.input, graph.output), opset_imports=opsets
    )
    return ReferenceEvaluator(model).run(None, dict(zip(types, case.data_sets[0].inputs, strict=True)))


def has_habit(habit, case):
    """And the function body has none."""
    assert habit in habits_behind(case)
    (data_set,) = case.data_sets
    assert habits_behind(replace(case, data_sets=[replace(data_set, outputs=by_function_body(case))])) == ()


def heads_cut_across_tokens(case, inputs, outputs):
    assert "q_hidden_size = q_num_heads * head_size" in spec("Attention", 23).inputs[0].description
    has_habit("heads_cut_across_tokens", case)


def heads_grouped_in_turn(case, inputs, outputs):
    has_habit("heads_grouped_in_turn", case)


def causal_without_past(case, inputs, outputs):
    assert "iff `j <= i + past_sequence_length`" in spec("Attention", 23).doc
    has_habit("causal_without_past", case)


def mask_before_softcap(case, inputs, outputs):
    text = spec("Attention", 23).attributes["qk_matmul_output_mode"].description
    assert "`1`, qk_matmul_output is the output after the softcap operation (before mask addition)" in text
    has_habit("mask_before_softcap", case)
