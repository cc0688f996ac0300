"""Attention: scaled dot products with a softmax, their recurrent linear form, and rotary positions."""

from math import inf, sqrt

from opcheck.engine.ops.arguments import WIDE_FLOATS, check_shape, checked_indices, element_type, one_of
from opcheck.engine.ops.over_time import State, over_time
from opcheck.engine.ops.softmax import softmax
from opcheck.engine.registry import Node, Subgraph, operator
from opcheck.engine.tensor import Tensor, concat, full, iota, positions, where
from opcheck.spec.dtypes import BOOL, FLOAT32, FLOAT64, DType
from opcheck.support.errors import InvalidModelError


@operator("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    node: Node,
    q_num_heads: int | None,
    kv_num_heads: int | None,
    scale: float | None,
    softcap: float,
    softmax_precision: int | None,
    is_causal: int,
    qk_matmul_output_mode: int,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Tensor, ...]:
    packed = q.ndim == 3
    if packed:
        q = unpack_heads("Q", q, q_num_heads).moveaxis(1, 2)
        k = unpack_heads("K", k, kv_num_heads).moveaxis(1, 2)
        v = unpack_heads("V", v, kv_num_heads).moveaxis(1, 2)
    _check_heads(q, k, v)
    check_shape("nonpad_kv_seqlen", nonpad_kv_seqlen, q.shape[:1])
    if (past_key is None) != (past_value is None):
        raise InvalidModelError("past_key and past_value must be given together")
    lengths = None if nonpad_kv_seqlen is None else nonpad_kv_seqlen.reshape((q.shape[0], 1, 1, 1))
    offset: Tensor | int = 0 if lengths is None else lengths - q.shape[2]
    if past_key is not None and past_value is not None:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
        _check_heads(q, k, v)
        offset = past_key.shape[2]

    raw = _scores(q, k, scale)
    capped = softcap * (raw / softcap).tanh() if softcap else raw
    biased = capped if mask is None else _masked(capped, mask, pads=node.version >= 24)
    keys = iota(k.shape[2])
    ahead = keys - (iota(q.shape[2])[:, None] + offset)  # how far each key lies after each query
    if is_causal or right_window_size >= 0:
        biased = where(ahead <= (0 if is_causal else right_window_size), biased, -inf)
    if left_window_size >= 0:
        biased = where(ahead >= -left_window_size, biased, -inf)
    if lengths is not None:
        biased = where(keys < lengths, biased, -inf)

    precision = _precision(softmax_precision, q.dtype)
    weights = _at_precision(softmax(_at_precision(biased, precision, q.dtype), axis=-1), precision, q.dtype)
    weights = weights.to(q.dtype)
    if biased is not capped:
        weights = where(biased.max(-1, keepdims=True).eq(-inf), 0, weights)  # a row with no key to attend
    common = q.dtype if q.dtype is v.dtype else FLOAT64 if FLOAT64 in (q.dtype, v.dtype) else FLOAT32
    y = _grouped_product(weights.to(common), v.to(common)).to(q.dtype)
    mode = one_of("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    return pack_heads(y.moveaxis(1, 2)) if packed else y, k, v, (raw, capped, biased, weights)[mode]


@operator("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None,
    softmax_precision: int | None,
    score_mod: Subgraph | None,
    prob_mod: Subgraph | None,
) -> Tensor:
    _check_heads(q, k, v)
    precision = _precision(softmax_precision, FLOAT64 if q.dtype is FLOAT64 else FLOAT32)
    scores = _modified("score_mod", score_mod, _at_precision(_scores(q, k, scale), precision, q.dtype))
    weights = _modified("prob_mod", prob_mod, _at_precision(softmax(scores, axis=-1), precision, q.dtype))
    return _grouped_product(weights.to(v.dtype), v)


def _modified(name: str, modifier: Subgraph | None, x: Tensor) -> Tensor:
    match [x] if modifier is None else modifier(x):
        case [Tensor() as result] if result.shape == x.shape and result.dtype is x.dtype:
            return result
    raise InvalidModelError(f"{name} must give one {x.dtype} tensor of shape {x.shape}")


def _precision(code: int | None, default: DType) -> DType:
    return element_type("softmax_precision", code, WIDE_FLOATS) if code else default


def _at_precision(x: Tensor, precision: DType, model_type: DType) -> Tensor:
    """Rounds only where the model asks for a softmax that is coarser than its own type."""
    return x.cast(precision) if precision.eps > model_type.eps else x.to(precision)


def unpack_heads(name: str, x: Tensor, heads: int | None) -> Tensor:
    """From (batch, length, heads * size) to (batch, length, heads, size)."""
    check_shape(name, x, (None, None, None))
    if heads is None or heads < 1 or x.shape[2] % heads:
        raise InvalidModelError(f"its 3-D input {name} needs a number of heads that divides {x.shape[2]}")
    return x.reshape((*x.shape[:2], heads, x.shape[2] // heads))


def pack_heads(x: Tensor) -> Tensor:
    return x.reshape((*x.shape[:2], x.shape[2] * x.shape[3]))


def _check_heads(q: Tensor, k: Tensor, v: Tensor) -> None:
    check_shape("Q", q, (None,) * 4)
    check_shape("K", k, (q.shape[0], None, None, q.shape[3]))
    check_shape("V", v, (*k.shape[:3], None))
    if not k.shape[1] or q.shape[1] % k.shape[1]:
        raise InvalidModelError(f"{q.shape[1]} query heads are not a multiple of {k.shape[1]} key heads")


def _grouped_product(a: Tensor, b: Tensor) -> Tensor:
    """Adjacent heads of `a` share a head of `b`. Their rows are joined, so that `b` is not repeated."""
    batch, heads, rows, inner = a.shape
    joined = a.reshape((batch, b.shape[1], heads // b.shape[1] * rows, inner))
    return (joined @ b).reshape((batch, heads, rows, b.shape[3]))


def _scores(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    return _grouped_product(q * (1 / sqrt(max(q.shape[3], 1)) if scale is None else scale), k.transposed())


def _masked(scores: Tensor, mask: Tensor, pads: bool) -> Tensor:
    mask = mask if mask.dtype is BOOL else mask.to(scores.dtype)
    if pads and mask.ndim and mask.shape[-1] < scores.shape[-1]:
        mask = mask.pad([(0, scores.shape[-1] - mask.shape[-1])], False if mask.dtype is BOOL else -inf)
    mask = mask.broadcast_to(scores.shape)
    return where(mask, scores, -inf) if mask.dtype is BOOL else scores + mask


@operator("LinearAttention")
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    node: Node,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str,
    scale: float,
    chunk_size: int,  # a hint that changes no result
    v_num_heads: int = 0,
) -> tuple[Tensor | None, ...]:
    one_of("update_rule", update_rule, ("linear", "gated", "delta", "gated_delta"))
    for name, given, word in (("decay", decay, "gated"), ("beta", beta, "delta")):
        if (given is not None) != (word in update_rule):
            raise InvalidModelError(
                f"the rule '{update_rule}' {'needs' if given is None else 'takes no'} {name}"
            )
    heads = v_num_heads or kv_num_heads
    q = unpack_heads("query", query.to(FLOAT32), q_num_heads)
    k = unpack_heads("key", key.to(FLOAT32), kv_num_heads)
    v = unpack_heads("value", value.to(FLOAT32), heads)
    if q_num_heads % kv_num_heads or heads % kv_num_heads or (v_num_heads and q_num_heads != kv_num_heads):
        raise InvalidModelError(f"{q_num_heads} query, {kv_num_heads} key and {heads} value heads do not fit")
    (batch, steps, _, key_size), value_size = q.shape, v.shape[3]
    check_shape("key", key, (batch, steps, kv_num_heads * key_size))
    check_shape("value", value, (batch, steps, None))
    state_shape = (batch, heads, key_size, value_size)
    check_shape("past_state", past_state, state_shape)
    if heads != kv_num_heads:
        q, k = (x.take(iota(heads) // (heads // kv_num_heads), 2) for x in (q, k))
    readers = q.shape[2] // heads  # the query heads that share each state
    q = q.reshape((batch, steps, heads, readers, key_size))
    sequences = {"q": q, "k": k[:, :, :, None], "v": v[:, :, :, None]}
    if decay is not None:
        per_head = decay.shape[-1:] == (heads,)
        check_shape("decay", decay, (batch, steps, heads if per_head else heads * key_size))
        sequences["decay"] = unpack_heads("decay", decay.to(FLOAT32), heads).exp()[..., None]
    if beta is not None:
        check_shape("beta", beta, (batch, steps, 1 if beta.shape[-1:] == (1,) else heads))
        sequences["beta"] = beta.to(FLOAT32)[..., None, None]

    def step(carried: State, *given: Tensor) -> State:
        row, state = dict(zip(sequences, given, strict=True)), carried[-1]
        state = state if decay is None else state * row["decay"]
        update = row["v"] if beta is None else row["beta"] * (row["v"] - row["k"] @ state)
        state = (state + row["k"].transposed() * update).materialize()
        return (state,) if node.wants(2) else (row["q"] @ state, state)

    state = full(state_shape, 0, FLOAT32) if past_state is None else past_state.to(FLOAT32)
    first = (state,) if node.wants(2) else (full((batch, heads, readers, value_size), 0, FLOAT32), state)
    stacked, (*_, state) = over_time(step, first, [x.moveaxis(1, 0) for x in sequences.values()])
    stacked, state_type = stacked.moveaxis(0, 1), (query if past_state is None else past_state).dtype
    y, trajectory = (q @ stacked, stacked.to(state_type)) if node.wants(2) else (stacked, None)
    y = y.reshape((batch, steps, heads * readers * value_size)) * (scale or 1 / sqrt(key_size or 1))
    return y.to(query.dtype), state.to(state_type), trajectory


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None,
) -> Tensor:
    heads = x if x.ndim == 4 else unpack_heads("X", x, num_heads)
    size = rotary_embedding_dim or heads.shape[3]
    if size % 2 or not 0 <= size <= heads.shape[3]:
        raise InvalidModelError(f"cannot rotate {size} of a head's {heads.shape[3]} values in pairs")
    half, head_axis = size // 2, 1 if x.ndim == 4 else 2
    check_shape("cos_cache", cos, (None, None, half) if position_ids is None else (None, half))
    check_shape("sin_cache", sin, cos.shape)
    check_shape("position_ids", position_ids, (None, None))
    if position_ids is not None:
        rows = checked_indices(position_ids, cos.shape[0])
        cos, sin = cos.take(rows), sin.take(rows)
    pair = -1 if interleaved else -2
    pairs = heads[..., :size].reshape((*heads.shape[:3], *((half, 2) if interleaved else (2, half))))
    cos, sin = (cache.unsqueeze(head_axis).unsqueeze(pair) for cache in (cos, sin))
    sin = where(positions(pairs.shape, pair).eq(0), -sin, sin)  # before the heads multiply its size
    rotated = cos.broadcast_to(pairs.shape) * pairs + sin.broadcast_to(pairs.shape) * pairs.flip(pair)
    return concat([rotated.reshape((*heads.shape[:3], size)), heads[..., size:]], -1).reshape(x.shape)
