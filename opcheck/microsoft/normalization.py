"""Layer and RMS normalisation, alone or after a residual sum or an embedding."""

from opcheck.microsoft.domain import FLOAT16_OR_32, MICROSOFT, MODEL_FLOATS, formals, plus
from opcheck.plugin import (
    FLOATS,
    Draft,
    InvalidModelError,
    Node,
    Tensor,
    check_shape,
    dtypes,
    full,
    iota,
    onnx_operator,
    onnx_outputs,
    require,
    unspecified,
)

Outputs = tuple[Tensor | None, ...]

_SKIP_OUTPUTS = formals("output mean?:U inv_std_var?:U input_skip_bias_sum?")
_SKIP_TYPES = {"T": MODEL_FLOATS, "U": [dtypes.FLOAT32]}
_DEFAULT_OPSET = 17


def _inverse_rms(x: Tensor, axis: int, epsilon: float) -> Tensor:
    return 1 / ((x * x).mean(range(x.axis(axis), x.ndim), keepdims=True) + epsilon).sqrt()


@MICROSOFT.operator(
    "SimplifiedLayerNormalization",
    inputs=formals("X scale:V"),
    outputs=formals("Y:V inv_std_var?:U"),
    types={"T": FLOATS, "V": FLOATS, "U": [dtypes.FLOAT32, dtypes.FLOAT64]},
    rounds_like="RMSNormalization",
)
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, node: Node, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Outputs:
    y = onnx_operator("RMSNormalization", x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    stash = dtypes.FLOAT64 if stash_type == dtypes.FLOAT64.code else dtypes.FLOAT32
    return y, _inverse_rms(x, axis, epsilon).to(stash) if node.wants(1) else None


def _rows(c: Draft, name: str, shape: tuple[int, ...], edge: str) -> None:
    """`faint` rows show the epsilon, and the squares of `bright` ones overflow float16."""
    low, high = {"faint": (-0.004, 0.004), "bright": (-900, 900), "offset": (-0.5, 2.5)}.get(edge, (-2, 2))
    c.tensor(name, shape, low, high)


@MICROSOFT.declare("SimplifiedLayerNormalization")
def simplified_layer_normalization_inputs(c: Draft) -> None:
    c.opsets = {"": _DEFAULT_OPSET}
    edge = c.edge("faint", "bright")
    shape = c.shape((2, 3, 8), matrix=(3, 5), large=(2, 7, 71))
    axis = c.option("axis", [None, 1, 0])
    c.option("epsilon", [None, 0.5])
    _rows(c, "X", shape, edge)
    c.bind("scale", c.dtype)
    c.tensor("scale", shape[axis:], -2, 2)
    c.bind("inv_std_var", dtypes.FLOAT32)
    c.optional_outputs()


def _residual_sum(x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None) -> Tensor:
    if x.ndim not in (2, 3):
        raise InvalidModelError(f"its input has shape {x.shape}, but needs two or three axes")
    check_shape("gamma", gamma, x.shape[-1:])
    check_shape("bias", bias, x.shape[-1:])
    return plus(plus(x, skip), bias)


@MICROSOFT.operator(
    "SkipLayerNormalization",
    inputs=formals("input skip gamma beta bias"),
    outputs=_SKIP_OUTPUTS,
    types=_SKIP_TYPES,
)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    node: Node,
    epsilon: float = 1e-12,
) -> Outputs:
    total = _residual_sum(x, skip, gamma, bias)
    check_shape("beta", beta, gamma.shape)
    if node.wants(1) or node.wants(2):
        return *onnx_outputs("LayerNormalization", 3, total, gamma, beta, epsilon=epsilon), total
    return onnx_operator("LayerNormalization", total, gamma, beta, epsilon=epsilon), None, None, total


@MICROSOFT.operator(
    "SkipSimplifiedLayerNormalization",
    inputs=formals("input skip gamma bias"),
    outputs=_SKIP_OUTPUTS,
    types=_SKIP_TYPES,
)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, node: Node, epsilon: float = 1e-12
) -> Outputs:
    """It takes no mean away, so that output is 0."""
    total = _residual_sum(x, skip, gamma, bias)
    y = onnx_operator("RMSNormalization", total, gamma, epsilon=epsilon)
    inverse = _inverse_rms(total, -1, epsilon).to(dtypes.FLOAT32) if node.wants(2) else None
    return y, full((*x.shape[:-1], 1), 0, dtypes.FLOAT32), inverse, total


@MICROSOFT.declare("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_normalization_inputs(c: Draft) -> None:
    edge = c.edge("faint", "bright", "offset")
    shape = c.shape((2, 3, 8), tokens=(3, 5), large=(2, 7, 71))
    c.option("epsilon", [None, 0.5])
    skips = {"whole": shape}
    if len(shape) == 3 and c.has("beta"):  # only that operator's description lets it broadcast
        skips |= {"one_batch": (1, *shape[1:]), "no_batch": shape[1:]}
    _rows(c, "input", shape, edge)
    _rows(c, "skip", c.choose("skip", skips), edge)
    c.tensor("gamma", shape[-1:], -2, 2)
    if c.present("beta"):
        c.tensor("beta", shape[-1:], -1, 1)
    if c.present("bias"):
        _rows(c, "bias", shape[-1:], edge)
    c.optional_outputs("inv_std_var", "input_skip_bias_sum", *(["mean"] if c.has("beta") else []))


def _embedded(name: str, table: Tensor, ids: Tensor, width: int) -> Tensor:
    check_shape(name, table, (None, width))
    require((ids >= 0) & (ids < table.shape[0]), f"an id is outside the {table.shape[0]} rows of {name}")
    return table.take(ids)


@MICROSOFT.operator(
    "EmbedLayerNormalization",
    inputs=formals(
        "input_ids:T1 segment_ids:T1 word_embedding position_embedding segment_embedding gamma beta "
        "mask:T1 position_ids:T1"
    ),
    outputs=formals("output mask_index?:T1 embedding_sum?"),
    types={"T1": [dtypes.INT32], "T": FLOAT16_OR_32},
)
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int | None = None,  # only steers shape inference
) -> Outputs:
    check_shape("input_ids", ids, (None, None))
    check_shape("segment_ids", segment_ids, ids.shape)
    check_shape("mask", mask, ids.shape)
    check_shape("position_ids", position_ids, (None, ids.shape[1]))
    check_shape("gamma", gamma, (None,))
    check_shape("beta", beta, gamma.shape)
    if (segment_ids is None) != (segments is None):
        raise InvalidModelError("segment_ids and segment_embedding must be given together")
    position_ids = iota(ids.shape[1]) if position_ids is None else position_ids
    total = _embedded("word_embedding", words, ids, gamma.size)
    total = plus(total, _embedded("position_embedding", places, position_ids, gamma.size))
    if segment_ids is not None and segments is not None:
        total = total + _embedded("segment_embedding", segments, segment_ids, gamma.size)
    y = onnx_operator("LayerNormalization", total, gamma, beta, epsilon=epsilon)
    if mask is None:
        return y, full(ids.shape[:1], 0, dtypes.INT32), total
    # The description gives the place of the first 0 and the number of words, which differ if a word follows.
    lengths = mask.eq(1).to(dtypes.INT32).sum(1)
    return y, unspecified(lengths, lambda: (mask[:, 1:] > mask[:, :-1]).max(1)), total


@MICROSOFT.declare("EmbedLayerNormalization")
def embed_layer_normalization_inputs(c: Draft) -> None:
    batch, length, width = c.shape((3, 4, 8), single=(1, 1, 5), large=(2, 9, 71))
    c.dtype_of("gamma")
    c.option("epsilon", [None, 0.5])
    c.tensor("input_ids", (batch, length), 0, 10)
    c.tensor("word_embedding", (11, width))
    c.tensor("position_embedding", (length + 3, width), -2, 2)
    c.tensor("gamma", (width,), -2, 2)
    c.tensor("beta", (width,), -1, 1)
    if rows := c.choose("position_ids", {"none": 0, "per_batch": batch, "shared": 1}):
        c.tensor("position_ids", (rows, length), 0, length + 2)
    # Whether the sum includes the segments is open: the description says no, and the kernel yes.
    extra = c.choose("with", ["plain", "segments", "sum"])
    if extra == "segments":
        c.tensor("segment_ids", (batch, length), 0, 1)
        c.tensor("segment_embedding", (2, width), -2, 2)
    elif extra == "sum":
        c.output("embedding_sum")
    c.output("mask_index")
    if c.present("mask"):
        c.set("mask", [[place < length - row for place in range(length)] for row in range(batch)])
