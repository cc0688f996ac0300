"""Attention and the other layers of language models."""

import math

from onnx import GraphProto, helper

from opcheck.runner.suites.matrix import portable
from opcheck.runner.suites.matrix.draft import Draft, layer
from opcheck.runner.suites.matrix.models import tensor_type
from opcheck.runner.suites.matrix.real_uses import timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.spec.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, DType

_HEADS = {"equal": (2, 2), "grouped": (4, 2), "one_key_head": (3, 1)}  # of queries and of keys


def _sharp_reach(c: Draft) -> float:
    """Gives scores whose exponentials overflow unless they are shifted.

    In 16 bits, rounding a score that large leaves its weight open, so those scores are smaller.
    """
    return {FLOAT16: 6, BFLOAT16: 2.5}.get(c.dtype, 12)


@declare("Attention")
@timed((2, 256, 256, 64, 64), heads=(12, 12))
@timed((1, 1, 2048, 128, 128), name="one token", heads=(16, 4))
def attention(c: Draft) -> None:
    batch, queries, keys, size, value_size = c.shape(
        (2, 3, 5, 4, 6),
        decode=(1, 1, 5, 4, 4),
        more_queries=(2, 6, 4, 4, 4),
        large=(2, 9, 19, 17, 5),
        layer=(1, 33, 257, 64, 64),
        layer_prefill=layer((1, 131, 131, 64, 64), is_causal=1),
        layer_decode=layer((1, 1, 300, 128, 128), heads="grouped"),
        layer_batch=layer((4, 5, 130, 64, 64), rank3=True, heads="one_key_head", mask="bool"),
    )
    edge = c.edge("sharp", "masked_row")
    q_heads, kv_heads = c.choose("heads", _HEADS)
    packed = c.flag("rank3")
    c.bind("V", c.dtype)
    reach = _sharp_reach(c) if edge == "sharp" else 1.5
    for name, heads, length, width in (
        ("Q", q_heads, queries, size),
        ("K", kv_heads, keys, size),
        ("V", kv_heads, keys, value_size),
    ):
        shape = (batch, length, heads * width) if packed else (batch, heads, length, width)
        c.tensor(name, shape, -reach, reach)
    if packed:
        c.set("q_num_heads", q_heads)
        c.set("kv_num_heads", kv_heads)

    cache = c.choose("cache", ["none", "past", "padded"] if c.version >= 24 else ["none", "past"])
    total = keys + 2 * (cache == "past")
    if cache == "past":
        c.tensor("past_key", (batch, kv_heads, 2, size), -reach, reach)
        c.tensor("past_value", (batch, kv_heads, 2, value_size), -reach, reach)
        c.output("present_key")
        c.output("present_value")
    elif cache == "padded":
        c.set("nonpad_kv_seqlen", [keys - 1, 2] * (batch // 2) + [keys - 1] * (batch % 2))
    _mask(c, (batch, q_heads, queries, total), edge)

    causal = c.option("is_causal", [None, 1])
    c.option("left_window_size", [None, 0, 2])
    if not causal:
        c.option("right_window_size", [None, 0, 1])
    c.option("scale", [None, 0.140625])
    c.option("softcap", [None, 1.5])
    # A coarser softmax has no one right result in the output's type.
    c.option("softmax_precision", [None, FLOAT64 if c.dtype.bits >= 32 else FLOAT32])
    mode = c.choose("qk_output", [None, 0, 1, 2, 3])
    if mode is not None:
        c.output("qk_matmul_output")
        c.set("qk_matmul_output_mode", mode or None)
    if not c.picks:  # few runtimes take values of another type, so that is kept from hiding any other option
        others = [dtype for dtype in c.allowed("V") if dtype is not c.dtype]
        value_type = c.choose("v", [c.dtype, *others])
        c.feed("V", c.draw((batch, kv_heads, keys, value_size), dtype=value_type))


def _mask(c: Draft, shape: tuple[int, ...], edge: str) -> None:
    kinds = ["none", "bool", "float"] if edge != "masked_row" else ["bool", "float"]
    kind = c.choose("mask" if edge != "masked_row" else "row_mask", kinds)
    if kind == "none":
        return
    batch, _, queries, total = shape
    shapes = {"matrix": (queries, total), "full": shape, "per_batch": (batch, 1, queries, total)}
    shape = c.choose("mask_shape", shapes | ({"short": (queries, total - 1)} if c.version >= 24 else {}))
    dtype = BOOL if kind == "bool" else c.dtype
    mask = c.draw(shape, -2, 2, dtype=dtype)
    if kind == "bool":
        mask[..., 0] = True
    if edge == "masked_row":
        mask[..., -1, :] = False if kind == "bool" else -math.inf
    c.feed("attn_mask", mask)


@declare("FlexAttention", domain="ai.onnx.preview")
@timed((2, 256, 256, 64, 64), heads=(12, 12))
def flex_attention(c: Draft) -> None:
    batch, queries, keys, size, value_size = c.shape(
        (2, 3, 5, 4, 6), large=(2, 9, 19, 17, 5), layer=(1, 33, 257, 64, 64)
    )
    reach = _sharp_reach(c) if c.edge("sharp") else 1.5
    q_heads, kv_heads = c.choose("heads", _HEADS)
    c.tensor("Q", (batch, q_heads, queries, size), -reach, reach)
    c.tensor("K", (batch, kv_heads, keys, size), -reach, reach)
    c.tensor("V", (batch, kv_heads, keys, value_size))
    c.option("scale", [None, 0.140625])
    precision = c.option("softmax_precision", [None, FLOAT64])
    precision = precision or (FLOAT64 if c.dtype is FLOAT64 else FLOAT32)
    c.opsets[""] = 26
    shape = (batch, q_heads, queries, keys)
    if c.flag("score_mod"):
        c.set("score_mod", _modifier("Tanh", precision, shape))
    if c.flag("prob_mod"):
        c.set("prob_mod", _modifier("Sqrt", precision, shape))


def _modifier(op: str, dtype: DType, shape: tuple[int, ...]) -> GraphProto:
    source, result = (
        helper.make_value_info(f"{op}_{end}", tensor_type(dtype, shape)) for end in ("in", "out")
    )
    return helper.make_graph([helper.make_node(op, [source.name], [result.name])], op, [source], [result])


@declare("LinearAttention")
@timed((1, 64, 64, 64), heads=(8, 8, 0))
def linear_attention(c: Draft) -> None:
    shapes = {"decode": (1, 1, 3, 4), "large": (2, 5, 17, 9)} | (
        {"empty": (2, 0, 3, 4)} if c.version >= 29 else {}
    )
    batch, steps, key_size, value_size = c.shape((2, 3, 3, 4), **shapes, layer=(1, 5, 64, 64))
    layouts = {name: (*heads, 0) for name, heads in _HEADS.items()}
    q_heads, kv_heads, v_heads = c.choose(
        "heads", layouts | ({"values": (2, 2, 4)} if c.version >= 29 else {})
    )
    c.set("q_num_heads", q_heads)
    c.set("kv_num_heads", kv_heads)
    c.set("v_num_heads", v_heads or None)
    heads, reach = v_heads or kv_heads, 1.5 / math.sqrt(key_size)
    c.tensor("query", (batch, steps, q_heads * key_size), -1.5, 1.5)
    c.tensor("key", (batch, steps, kv_heads * key_size), -reach, reach)
    c.tensor("value", (batch, steps, heads * value_size), -2, 2)
    rule = c.option("update_rule", [None, "linear", "gated", "delta"])
    if "gated" in rule:
        c.tensor("decay", (batch, steps, heads * (key_size if c.flag("decay_per_key") else 1)), -1.5, -0.05)
    if "delta" in rule:
        c.tensor("beta", (batch, steps, 1 if c.flag("shared_beta") else heads), 0.1, 0.9)
    if c.present("past_state"):
        c.tensor("past_state", (batch, heads, key_size, value_size), -1, 1)
    else:
        c.bind("present_state", c.dtype)
    c.option("scale", [None, 0.375])
    c.option("chunk_size", [None, 2])
    c.optional_outputs()


@declare("RotaryEmbedding")
@timed((2, 16, 384, 128), odd=((2, 13, 367, 122),), with_position_ids=True)
def rotary_embedding(c: Draft) -> None:
    batch, heads, length, size = c.shape(
        (2, 3, 4, 8), decode=(1, 1, 1, 6), large=(2, 3, 7, 34), layer=(1, 4, 33, 128)
    )
    if c.flag("rank3"):
        c.tensor("X", (batch, length, heads * size))
        c.set("num_heads", heads)
    else:
        c.tensor("X", (batch, heads, length, size))
    c.option("interleaved", [None, 1])
    half = (c.option("rotary_embedding_dim", {"none": None, "part": 4, "whole": size}) or size) // 2
    rows: tuple[int, ...] = (batch, length)
    if c.present("position_ids"):
        rows = (length + 5,)
        c.tensor("position_ids", (batch, length), 0, length + 4)
    angles = c.draw((*rows, half), -3, 3, dtype=FLOAT64)
    c.set("cos_cache", portable.cos(angles))
    c.set("sin_cache", portable.sin(angles))


@declare("CausalConvWithState")
@timed((2, 1536, 512), kernel=4, activation="silu", with_bias=True)
def causal_conv_with_state(c: Draft) -> None:
    shapes = {"decode": (1, 3, 1), "large": (2, 7, 71)} | ({"empty": (2, 3, 0)} if c.version >= 29 else {})
    batch, channels, length = c.shape((2, 3, 5), **shapes, layer=(4, 256, 17))
    taps = c.choose("kernel", [3, 1, 4])
    history = (taps - 1) * (c.option("dilation", [None, 2, 3]) or 1)
    c.option("activation", [None, "silu", "swish"])
    c.tensor("input", (batch, channels, length), -2, 2)
    c.tensor("weight", (channels, 1, taps), -1, 1)
    if c.present("bias"):
        c.tensor("bias", (channels,), -1, 1)
    if c.present("past_state"):
        c.tensor("past_state", (batch, channels, history), -2, 2)


@declare("GroupedMatMul")
@timed((128, 256, 256, 8))
def grouped_matmul(c: Draft) -> None:
    rows, inner, width, groups = c.shape(
        (5, 4, 3, 3), square=(4, 4, 4, 4), empty=(0, 4, 3, 3), large=(23, 37, 17, 5), layer=(17, 256, 65, 4)
    )
    selections = c.choose("selections", [2, 1, 0])
    transposed = c.option("transB", [None, 1])
    c.tensor("input", (rows, inner))
    c.tensor("weights", (groups, width, inner) if transposed else (groups, inner, width))
    c.tensor("group_indices", (rows, selections), groups - 1 if c.flag("one_expert") else 0, groups - 1)
    if c.present("bias"):
        c.tensor("bias", (groups, width))
