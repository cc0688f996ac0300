"""GroupQueryAttention: causal attention over a cache in which each batch entry has its own length."""

from math import inf

import numpy as np

from opcheck.microsoft.attention import heads_first, scale_inputs, score_bias
from opcheck.microsoft.caches import cache_format, cache_inputs
from opcheck.microsoft.domain import BYTES, MICROSOFT, MODEL_FLOATS, formals
from opcheck.microsoft.rotary import angle_caches, rotated
from opcheck.plugin import (
    Draft,
    InvalidModelError,
    Node,
    Tensor,
    check_shape,
    concat,
    dtypes,
    full,
    iota,
    one_of,
    onnx_operator,
    onnx_outputs,
    pack_heads,
    require,
    scalar,
    unspecified,
    where,
)


def _separate(
    query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, shared: int
) -> list[Tensor]:
    """Queries, keys and values with their heads first."""
    if key is None and value is None:
        return heads_first("query", query, heads + 2 * shared).split([heads, shared, shared], 1)
    if key is None or value is None:
        raise InvalidModelError("key and value must be given together")
    check_shape("value", value, key.shape)
    return [
        heads_first("query", query, heads),
        heads_first("key", key, shared),
        heads_first("value", value, shared),
    ]


def _tokens(x: Tensor, places: Tensor, present: Tensor) -> Tensor:
    """For each batch entry, the tokens at its own places, and zeros where none is present."""
    batch, heads, length, size = x.shape
    rows = iota(batch * heads).reshape((batch, heads, 1)) * length + places.clip(0, length - 1)[:, None]
    return where(present[:, None, :, None], x.reshape((batch * heads * length, size)).take(rows), 0)


def _evicted(tokens: Tensor, capacity: int, window: int) -> Tensor:
    """How many of so many tokens a windowed cache has dropped. It frees all its slack at once."""
    stride = capacity - window + 1
    return ((tokens - capacity).maximum(0) + (stride - 1)) // stride * stride


def _attend(
    q: Tensor, k: Tensor, v: Tensor, added: Tensor, sinks: Tensor | None, **settings: float | None
) -> tuple[Tensor, Tensor]:
    """A sink is one more key, whose score is given and whose value is 0."""
    keys = k.shape[2]
    if sinks is not None:
        k, v = (x.pad([(0, 1), (0, 0)]) for x in (k, v))
        rows = q.shape[:3]
        added = concat([added.broadcast_to((*rows, keys)), sinks[:, None, None].broadcast_to((*rows, 1))], 3)
    y, _, _, scores = onnx_outputs("Attention", 4, q, k, v, added, **settings)
    return pack_heads(y.moveaxis(1, 2)), scores[..., :keys]


@MICROSOFT.operator(
    "GroupQueryAttention",
    inputs=formals(
        "query key value past_key:T_CACHE past_value:T_CACHE seqlens_k:M total_sequence_length:M cos_cache "
        "sin_cache position_ids:I attention_bias head_sink k_scale:S v_scale:S q_norm_weight k_norm_weight "
        "query_seqlens:M"
    ),
    outputs=formals("output present_key?:T_CACHE present_value?:T_CACHE output_qk?"),
    types={
        "T": MODEL_FLOATS,
        "T_CACHE": (*MODEL_FLOATS, *BYTES, dtypes.FLOAT8E4M3FN),
        "S": [dtypes.FLOAT32],
        "M": [dtypes.INT32],
        "I": [dtypes.INT64],
    },
)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    node: Node,
    num_heads: int,
    kv_num_heads: int,
    scale: float | None = None,
    softcap: float = 0.0,
    causal: bool = True,
    local_window_size: int = -1,
    sliding_window_cache: bool = False,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int | None = None,
) -> tuple[Tensor | None, ...]:
    if (past_key is None) != (past_value is None) or (q_norm_weight is None) != (k_norm_weight is None):
        raise InvalidModelError("the two past inputs go together, and so do the two norm weights")
    q, k, v = _separate(query, key, value, num_heads, kv_num_heads)
    batch, _, length, _ = q.shape
    stored = q.dtype if past_key is None else past_key.dtype
    formats = [
        cache_format(name, kind, factors, stored, kv_cache_bit_width, k)
        for name, kind, factors in (("k", k_quant_type, k_scale), ("v", v_quant_type, v_scale))
    ]
    check_shape("past_key", past_key, (batch, kv_num_heads, None, None))
    check_shape("head_sink", head_sink, (num_heads,))
    capacity = 0 if past_key is None else past_key.shape[2]
    check_shape("past_value", past_value, (batch, kv_num_heads, capacity, None))
    if sliding_window_cache and not 0 < local_window_size <= capacity:
        raise InvalidModelError(f"a cache of {capacity} tokens cannot hold a window of {local_window_size}")

    # Each is a column, with a row for each batch entry.
    longest = scalar("total_sequence_length", total_sequence_length).item()
    total = seqlens_k.to(dtypes.INT64).reshape((batch, 1)) + 1
    asked = (
        total.minimum(length) if query_seqlens is None else query_seqlens.to(total.dtype).reshape((batch, 1))
    )
    cached = total - asked if k.shape[2] == length else (total - k.shape[2]).maximum(0)
    dropped = _evicted(cached, capacity, local_window_size) if sliding_window_cache else cached * 0
    require((total >= 0) & (total <= longest), f"seqlens_k must be below total_sequence_length, {longest}")
    require((asked >= 0) & (asked <= total.minimum(length)), "query_seqlens is out of range")
    require(cached - dropped <= capacity, f"seqlens_k counts more cached tokens than the past's {capacity}")
    places, is_padding = total - asked + iota(length), iota(length) >= asked

    if q_norm_weight is not None:
        q = onnx_operator("RMSNormalization", q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = onnx_operator("RMSNormalization", k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos is None or sin is None:
            raise InvalidModelError("do_rotary needs cos_cache and sin_cache")
        angles = places
        if position_ids is not None:
            is_prompt = longest == length and query_seqlens is None
            angles = position_ids.reshape((-1, 1))[:1] + iota(length) if is_prompt else position_ids
        angles = where(is_padding, 0, angles)
        q = rotated(q, cos, sin, angles, rotary_interleaved)
        k = rotated(k, cos, sin, angles, rotary_interleaved) if k.size else k

    # Keys and values by their place in the whole sequence.
    line = iota(longest)
    held = (line >= dropped) & (line < total)
    sources = where(line < cached, line - dropped, line - cached + capacity)
    parts = list(zip(formats, (past_key, past_value), (k, v), strict=True))
    lines = [_tokens(form.appended(past, new), sources, held) for form, past, new in parts]
    k, v = (form.read(x, cached.eq(0)) for form, x in zip(formats, lines, strict=True))

    behind = places[:, None, :, None] - line
    seen = held[:, None, None] & (behind >= 0) if causal else held[:, None, None]
    seen = seen & (behind < local_window_size) if local_window_size >= 0 else seen
    check_shape("attention_bias", attention_bias, (None, None, length, None))
    added = where(
        seen, full((), 0, q.dtype) if attention_bias is None else attention_bias[..., :longest], -inf
    )
    sinks = full((num_heads,), 0, q.dtype) if head_sink is None and smooth_softmax == 1 else head_sink
    mode = (0, 2, 3)[one_of("qk_output", qk_output, range(3))]
    y, scores = _attend(
        q, k, v, added, sinks, scale=scale or None, softcap=softcap, qk_matmul_output_mode=mode
    )

    first = _evicted(total, capacity, local_window_size) if sliding_window_cache else total * 0
    kept = first + iota(capacity if sliding_window_cache else max(capacity, longest))

    def cache(x: Tensor) -> Tensor:
        x = (
            _tokens(x, kept, kept < total)
            if sliding_window_cache
            else x.pad([(0, kept.shape[1] - longest), (0, 0)])
        )
        return unspecified(x, lambda: (kept >= total)[:, None, :, None])

    y = unspecified(y, lambda: is_padding[..., None])
    shown = unspecified(scores, lambda: is_padding[:, None, :, None] | ~seen) if node.wants(3) else None
    return y, *(cache(form.packed(x)) for form, x in zip(formats, lines, strict=True)), shown


# By step: the new tokens, the tokens that each batch entry had before, and the length of the past inputs.
_STEPS: dict[str, tuple[int, list[int], int | None]] = {
    "token": (1, [4, 4], 4),
    "prompt": (4, [0, 0], None),
    "prompt_empty_past": (4, [0, 0], 0),
    "prompt_into_buffer": (4, [0, 0], 6),
    "padded_prompt": (4, [0, -1], None),
    "ragged_token": (1, [3, 5], 7),
    "chunk": (3, [2], 2),
    "padded_chunk": (3, [2, 3], 7),
    "windowed_cache": (1, [3, 8], 4),
}


@MICROSOFT.declare("GroupQueryAttention")
def group_query_attention_inputs(c: Draft) -> None:
    step = c.choose("step", list(_STEPS))
    length, before, capacity = _STEPS[step]
    size, stretch = c.shape((16, 1), large=(32, 5), huge=(64, 33))
    if step in ("prompt", "token", "chunk"):
        length, before = length if step == "token" else length * stretch, [n * stretch for n in before]
        capacity = capacity and capacity * stretch
    size = 32 if step == "windowed_cache" else size  # the kernel needs that of a 4-bit one
    heads, shared = c.choose("heads", {"grouped": (4, 2), "one_shared": (3, 1), "equal": (2, 2)})
    c.set("num_heads", heads)
    c.set("kv_num_heads", shared)
    batch, totals = len(before), np.array(before) + length
    if step == "padded_chunk":
        totals[0] -= 1
        c.set("query_seqlens", totals - before)
    c.set("seqlens_k", totals - 1)
    c.set("total_sequence_length", longest := int(totals.max()))

    if c.flag("packed", crossed=True):
        c.tensor("query", (batch, length, (heads + 2 * shared) * size), -1, 1)
    else:
        for name, count in ("query", heads), ("key", shared), ("value", shared):
            c.tensor(name, (batch, length, count * size), -1, 1)
    cache_inputs(c, (batch, shared, capacity, size), is_prompt=max(before) == 0)

    if step == "windowed_cache":
        c.set("sliding_window_cache", 1)
        c.set("local_window_size", 3)
    elif length > 1 and step != "padded_chunk" and c.flag("bidirectional"):
        c.set("causal", 0)
    else:
        c.option("local_window_size", [None, 2])
    # In a half type, too many turned keys would lie near a tie of the cache's grid.
    if "k_scale" not in c.inputs or c.dtype is dtypes.FLOAT32:
        _rotary_inputs(c, (batch, length), longest, size)
    scale_inputs(c)
    c.option("softcap", [None, 0.5])
    score_bias(c, batch, heads, length, longest)
    sink = c.choose("sink", ["none", "smooth", "per_head"])
    c.set("smooth_softmax", 1 if sink == "smooth" else None)
    if sink == "per_head":
        c.tensor("head_sink", (heads,), -1, 2)
    # What a hidden key scores is open, so a window would leave too little of that output.
    shows_scores = step in ("token", "prompt", "chunk") and "local_window_size" not in c.attributes
    if shows_scores and c.option("qk_output", [None, 1, 2]):
        c.output("output_qk")
    if c.picks.keys() <= {"rotary"} and c.flag("normalized"):
        for name in ("q_norm_weight", "k_norm_weight"):
            c.tensor(name, (size,), 0.25, 1)


def _rotary_inputs(c: Draft, tokens: tuple[int, int], longest: int, size: int) -> None:
    rotary = c.choose("rotary", ["none", "halves", "interleaved", "at_positions"])
    if rotary == "none":
        return
    c.set("do_rotary", 1)
    c.set("rotary_interleaved", 1 if rotary == "interleaved" else None)
    angle_caches(c, longest + 3, 16 if size > 16 else size)  # a large head is turned in part
    if rotary == "at_positions" and tokens[1] == longest:  # a prompt, of which only the first position counts
        c.set("position_ids", np.broadcast_to(np.arange(longest) + 2, tokens))
    elif rotary == "at_positions":
        c.tensor("position_ids", tokens, 0, longest + 2)
