"""MultiHeadAttention, and Attention and QAttention, which project their own queries, keys and values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opcheck.microsoft.domain import BYTES, FLOAT16_OR_32, MICROSOFT, MODEL_FLOATS, formals, plus
from opcheck.microsoft.integer_products import quantized_operand, scaled_product
from opcheck.plugin import (
    Draft,
    InvalidModelError,
    Node,
    Tensor,
    UnsupportedError,
    centred,
    check_shape,
    concat,
    dtypes,
    full,
    iota,
    onnx_outputs,
    pack_heads,
    require,
    scalar,
    stack,
    unpack_heads,
    unspecified,
    where,
)

Outputs = tuple[Tensor | None, ...]

_FILTER = -10000.0


def heads_first(name: str, x: Tensor, heads: int) -> Tensor:
    """From (batch, length, heads * size) to (batch, heads, length, size)."""
    return unpack_heads(name, x, heads).moveaxis(1, 2)


def _kept_keys(mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    """Any of the forms of a padding mask, as booleans that broadcast against the scores."""
    if mask.ndim == 1 and mask.size in (batch, 2 * batch, 3 * batch + 2):
        places, bounds = iota(keys, mask.dtype), mask.reshape((mask.size, 1, 1, 1))
        kept = places < bounds[:batch]
        return kept & (places >= bounds[batch:]) if mask.size == 2 * batch else kept
    if mask.ndim == 2:
        return mask.broadcast_to((batch, keys))[:, None, None] > 0
    if mask.ndim == 4:  # one for the longest sequence
        mask = mask[:, 0, keys - queries : keys, :keys]
    check_shape("mask", mask, (batch, queries, keys))
    return mask[:, None] > 0


@dataclass(frozen=True)
class _Weighting:
    """How scores become weights."""

    scale: float | None  # 0 also means the default
    unidirectional: bool
    mask: Tensor | None
    mask_filter_value: float
    bias: Tensor | None = None

    def attend(self, q: Tensor, k: Tensor, v: Tensor, past: int) -> tuple[Tensor, Tensor]:
        """The output, and the scores with what is added to them. The first `past` keys are cached ones."""
        batch, _, queries, _ = q.shape
        keys, zero = k.shape[2], full((), 0, q.dtype)
        check_shape("attention_bias", self.bias, (None, None, queries, keys))
        added = self.bias
        if self.mask is not None:
            padding = where(_kept_keys(self.mask, batch, queries, keys), zero, self.mask_filter_value)
            added = padding if added is None else added + padding
        if self.unidirectional and queries > 1:
            if keys != past + queries:
                raise UnsupportedError("unidirectional is not defined for more or fewer keys than queries")
            seen = iota(keys) <= iota(queries)[:, None] + past
            added = where(seen, zero if added is None else added, -math.inf)
        settings = {"scale": self.scale or None, "qk_matmul_output_mode": 2}
        y, _, _, scores = onnx_outputs("Attention", 4, q, k, v, added, **settings)
        return pack_heads(y.moveaxis(1, 2)), scores


def _appended(past: Tensor | None, new: Tensor, used: Tensor | None) -> tuple[Tensor, Tensor]:
    """All keys or values so far, and the cache that holds them. With `used`, the past is a longer buffer."""
    if past is None:
        return new, new
    check_shape("past", past, (*new.shape[:2], None, new.shape[3]))
    if used is None:
        joined = concat([past, new], 2)
        return joined, joined
    start = scalar("past_sequence_length", used).item()
    end, room = start + new.shape[2], past.shape[2]
    if start < 0 or end > room:
        raise InvalidModelError(f"a cache of {room} tokens has no room for those from {start} to {end}")
    joined = concat([past[:, :, :start], new], 2)
    return joined, unspecified(concat([joined, past[:, :, end:]], 2), lambda: iota(room)[:, None] >= end)


def _from_beams(x: Tensor, origins: Tensor, past: int) -> Tensor:
    """Each cached token, taken from the beam that it was made in."""
    check_shape("cache_indirection", origins, (None, None, None))
    beams, origins = origins.shape[1], origins[..., :past].to(dtypes.INT64)
    require((origins >= 0) & (origins < beams), f"cache_indirection names a beam outside 0 to {beams - 1}")
    rows = origins + iota(origins.shape[0])[:, None, None] * beams
    return concat([x[:, :, :past].take_along(rows.reshape((x.shape[0], 1, past, 1)), 0), x[:, :, past:]], 2)


def _separate(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int) -> list[Tensor]:
    """Queries, keys and values with their heads first, from any of the layouts."""
    if key is None:
        check_shape("query", query, (None, None, heads, 3, None))
        return [query[:, :, :, part].moveaxis(1, 2) for part in range(3)]
    q = heads_first("query", query, heads)
    if value is None:
        check_shape("key", key, (None, None, heads, 2, None))
        return [q, *(key[:, :, :, part].moveaxis(1, 2) for part in range(2))]
    if key.ndim == 4:
        return [q, key, value]
    return [q, heads_first("key", key, heads), heads_first("value", value, heads)]


@MICROSOFT.operator(
    "MultiHeadAttention",
    inputs=formals(
        "query key value bias key_padding_mask:M attention_bias past_key past_value past_sequence_length:M "
        "cache_indirection:M"
    ),
    outputs=formals("output present_key? present_value? qk?:QK"),
    types={"T": MODEL_FLOATS, "QK": MODEL_FLOATS, "M": [dtypes.INT32]},
)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    scale: float | None = None,
    unidirectional: bool = False,
    mask_filter_value: float = _FILTER,
) -> Outputs:
    if (past_key is None) != (past_value is None):
        raise InvalidModelError("past_key and past_value must be given together")
    q, k, v = _separate(query, key, value, num_heads)
    if bias is not None:
        sizes = [num_heads * x.shape[-1] for x in (q, k, v)]
        check_shape("bias", bias, (sum(sizes),))
        q_bias, k_bias, v_bias = (part.reshape((num_heads, 1, -1)) for part in bias.split(sizes, 0))
        q = q + q_bias
        if key is None or key.ndim != 4:  # keys that come from a cache hold their bias already
            k, v = k + k_bias, v + v_bias
    keys, present_key = _appended(past_key, k, past_sequence_length)
    values, present_value = _appended(past_value, v, past_sequence_length)
    past = keys.shape[2] - k.shape[2]
    if cache_indirection is not None:
        keys, values = (_from_beams(x, cache_indirection, past) for x in (keys, values))
    weighting = _Weighting(scale, unidirectional, mask, mask_filter_value, attention_bias)
    y, scores = weighting.attend(q, keys, values, past)
    # Each kernel has its own stand-in for minus infinity.
    return y, present_key, present_value, unspecified(scores, scores.isinf)


def _self_attention(
    projected: Tensor,
    sizes: Sequence[int] | None,
    heads: int,
    weighting: _Weighting,
    past: Tensor | None,
    used: Tensor | None,
    node: Node,
) -> Outputs:
    sizes = sizes or [projected.shape[-1] // 3] * 3
    if len(sizes) != 3:
        raise InvalidModelError(f"qkv_hidden_sizes is {list(sizes)}, but needs three values")
    q, k, v = (heads_first("input", part, heads) for part in projected.split(sizes, -1))
    check_shape("past", past, (2, None, None, None, None))
    (keys, present_key), (values, present_value) = (
        _appended(None if past is None else past[part], new, used) for part, new in enumerate((k, v))
    )
    y, _ = weighting.attend(q, keys, values, keys.shape[2] - k.shape[2])
    return y, stack([present_key, present_value], 0) if node.wants(1) else None


def _refuse_rotary(do_rotary: bool) -> None:
    if do_rotary:
        raise UnsupportedError("do_rotary is not implemented: neither a description nor a CPU kernel has it")


@MICROSOFT.operator(
    "Attention",
    inputs=formals("input weights bias mask_index:M past attention_bias past_sequence_length:M"),
    outputs=formals("output present?"),
    types={"T": MODEL_FLOATS, "M": [dtypes.INT32]},
)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    node: Node,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] | None = None,
    scale: float | None = None,
    unidirectional: bool = False,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: bool = False,
    do_rotary: bool = False,
    rotary_embedding_dim: int | None = None,
) -> Outputs:
    _refuse_rotary(do_rotary)
    check_shape("weights", weights, (None, None))
    check_shape("bias", bias, weights.shape[1:])
    if past_present_share_buffer and past is not None and past_sequence_length is None:
        raise InvalidModelError("past_present_share_buffer needs past_sequence_length")
    weighting = _Weighting(scale, unidirectional, mask, mask_filter_value, attention_bias)
    used = past_sequence_length if past_present_share_buffer else None
    return _self_attention(plus(x @ weights, bias), qkv_hidden_sizes, num_heads, weighting, past, used, node)


@MICROSOFT.operator(
    "QAttention",
    inputs=formals(
        "input:T1 weight:T2 bias input_scale weight_scale mask_index:M input_zero_point:T1 "
        "weight_zero_point:T2 past"
    ),
    outputs=formals("output present?"),
    types={"T1": BYTES, "T2": BYTES, "T": FLOAT16_OR_32, "M": [dtypes.INT32]},
)
def quantized_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    node: Node,
    num_heads: int,
    scale: float | None = None,
    unidirectional: bool = False,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: bool = False,
    do_rotary: bool = False,
) -> Outputs:
    _refuse_rotary(do_rotary)
    check_shape("weight", weight, (None, None))
    check_shape("bias", bias, weight.shape[1:])
    if past_present_share_buffer and past is not None:
        raise InvalidModelError("past_present_share_buffer needs a length, for which it has no input")
    steps = centred(x, x_zero_point), centred(weight, weight_zero_point)
    projected = scaled_product(*steps, scalar("input_scale", x_scale), weight_scale) + bias
    weighting = _Weighting(scale, unidirectional, mask, mask_filter_value)
    return _self_attention(projected, None, num_heads, weighting, past, None, node)


def scale_inputs(c: Draft) -> None:
    """The exponentials of `sharp` scores overflow unless their maximum is taken away first."""
    if c.dtype is dtypes.FLOAT32 and "k_scale" not in c.inputs and c.edge("sharp"):
        c.set("scale", 96.0)
    else:
        c.option("scale", [None, 0.75])


def score_bias(c: Draft, batch: int, heads: int, queries: int, keys: int) -> None:
    leading = {"none": None, "whole": (batch, heads), "one_batch": (1, heads), "one_head": (batch, 1)}
    is_allowed = c.has("attention_bias") and "past" not in c.inputs  # Attention takes only one of the two
    if is_allowed and (sizes := c.choose("attention_bias", leading)):
        c.tensor("attention_bias", (*sizes, queries, keys), -1.5, 1.5)


def _weighting_inputs(c: Draft, mask: str, forms: Sequence[str], sizes: tuple[int, int, int, int]) -> None:
    """Every query keeps a key, since what a row with none gives is open."""
    batch, heads, queries, keys = sizes
    c.set("num_heads", heads)
    scale_inputs(c)
    ends = [max(keys - 1 - row % 2, 1) for row in range(batch)]
    if "cache_indirection" in c.inputs:  # whether masks and biases count beams or batches is open
        return
    form = c.choose("mask", ["none", *forms])
    if form == "lengths":
        c.set(mask, ends)
    elif form == "ends_and_starts":
        c.require(keys > 2 and "unidirectional" not in c.attributes)
        c.set(mask, ends + [1 - row % 2 for row in range(batch)])
    elif form != "none":
        kept = c.draw((batch, keys) if form == "keys" else (batch, queries, keys), dtype=dtypes.BOOL)
        c.set(mask, kept | (np.arange(keys) == 0))
    # Releases differ on whether this value also hides the later tokens.
    if form != "none" and "unidirectional" not in c.attributes:
        c.option("mask_filter_value", [None, -1.5])
    score_bias(c, *sizes)


@MICROSOFT.declare("MultiHeadAttention")
def multi_head_attention_inputs(c: Draft) -> None:
    layout = c.choose("layout", ["self", "cross", "cached_cross", "packed_kv", "packed_qkv"])
    if layout.startswith("packed"):
        batch, heads, queries, size = 2, 2, 3, 8
        c.set("num_heads", heads)
        if layout == "packed_kv":
            c.tensor("query", (batch, queries, heads * size), -1, 1)
            c.tensor("key", (batch, 5, heads, 2, size), -1, 1)
        else:
            c.tensor("query", (batch, queries, heads, 3, size), -1, 1)
        return
    batch, heads, queries, size = c.shape((2, 2, 3, 4), one_token=(2, 3, 1, 4), large=(1, 2, 17, 24))
    keys, past = queries if layout == "self" else queries + 2, 0
    value_size = size + 2 if layout == "cross" and c.flag("wider_values") else size
    c.tensor("query", (batch, queries, heads * size), -1, 1)
    for name, width in ("key", size), ("value", value_size):
        apart = layout == "cached_cross"
        c.tensor(name, (batch, heads, keys, width) if apart else (batch, keys, heads * width), -1, 1)
    if c.present("bias"):
        bias = c.tensor("bias", (heads * (2 * size + value_size),), -0.5, 0.5)
        if layout == "cached_cross":  # whether it reaches keys from a cache is open
            bias[heads * size :] = 0
    if layout == "self":
        c.option("unidirectional", [None, 1])
        cache = c.choose("cache", ["none", "present", "past", *(["beams"] if queries == 1 else [])])
        past = 2 if cache in ("past", "beams") else 0
        room = past + 3 if cache == "beams" else past
        if cache == "beams":
            c.set("past_sequence_length", [past])
            c.tensor("cache_indirection", (1, batch, room), 0, batch - 1)
        for name in ("key", "value") if cache != "none" else ():
            c.output(f"present_{name}")
            if past:
                c.tensor(f"past_{name}", (batch, heads, room, size), -1, 1)
    _weighting_inputs(
        c, "key_padding_mask", ["lengths", "keys", "pairs"], (batch, heads, queries, past + keys)
    )
    if "key_padding_mask" not in c.inputs and "unidirectional" not in c.attributes:
        c.bind("qk", c.dtype)
        c.optional_outputs("qk")


def _cache_and_weighting(c: Draft, sizes: tuple[int, int, int, int], cacheable: bool = True) -> None:
    batch, heads, length, size = sizes
    c.option("unidirectional", [None, 1])
    cache = c.choose("cache", ["none", "present", "past"]) if cacheable else "none"
    past = 2 if cache == "past" else 0
    if cache != "none":
        c.output("present")
    if past:
        c.tensor("past", (2, batch, heads, past, size), -1, 1)
    forms = ["lengths", "keys"] if c.op == "QAttention" else ["lengths", "ends_and_starts", "keys", "pairs"]
    _weighting_inputs(c, "mask_index", forms, (batch, heads, length, past + length))


@MICROSOFT.declare("Attention")
def attention_inputs(c: Draft) -> None:
    batch, heads, length, size = sizes = c.shape(
        (2, 2, 3, 4), one_token=(2, 3, 1, 4), large=(1, 2, 17, 16), layer=(1, 3, 131, 64)
    )
    hidden, width = heads * size, heads * size if c.is_layer else 6
    own = c.option("qkv_hidden_sizes", {"equal": None, "wider_values": [hidden, hidden, hidden + 2 * heads]})
    columns = sum(own) if own else 3 * hidden
    c.tensor("input", (batch, length, width), -1, 1)
    reach = 0.1 if c.is_layer else 0.6
    c.tensor("weights", (width, columns), -reach, reach)
    if not c.flag("without_bias"):
        c.tensor("bias", (columns,), -0.5, 0.5)
    _cache_and_weighting(c, sizes, cacheable=not own)


@MICROSOFT.declare("QAttention")
def quantized_attention_inputs(c: Draft) -> None:
    batch, heads, length, size = sizes = c.shape((2, 2, 3, 4), large=(1, 2, 17, 16))
    columns, width = 3 * heads * size, 6
    c.tensor("bias", (columns,), -0.5, 0.5)
    quantized_operand(c, ("input", "input_scale", "input_zero_point"), (batch, length, width), reach=1)
    names = "weight", "weight_scale", "weight_zero_point"
    quantized_operand(c, names, (width, columns), reach=0.6, columns=(columns,))
    _cache_and_weighting(c, sizes)
