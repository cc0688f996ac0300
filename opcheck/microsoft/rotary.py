"""Rotary position embedding."""

from opcheck.microsoft.domain import MICROSOFT, MODEL_FLOATS, formals
from opcheck.plugin import Draft, InvalidModelError, Tensor, check_shape, dtypes, iota, onnx_operator, require


def rotated(x: Tensor, cos: Tensor, sin: Tensor, places: Tensor, interleaved: bool, heads: int = 0) -> Tensor:
    """Turns as many values of each head as the caches have angles for, by the angles at `places`."""
    check_shape("cos_cache", cos, (None, None))
    require(places >= 0, "a position is negative")
    size = 2 * cos.shape[1]
    settings = {"interleaved": interleaved, "rotary_embedding_dim": size, "num_heads": heads}
    return onnx_operator("RotaryEmbedding", x, cos, sin, places, **settings)


@MICROSOFT.operator(
    "RotaryEmbedding",
    inputs=formals("input position_ids:M cos_cache sin_cache"),
    outputs=formals("output"),
    types={"T": MODEL_FLOATS, "M": [dtypes.INT64]},
)
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool = False,
    rotary_embedding_dim: int = 0,
    num_heads: int = 0,
    is_packed_batching: bool = False,  # only lets the sequence be longer than the caches
    scale: float = 1.0,  # no kernel applies it
) -> Tensor:
    """A single position is that of the first token."""
    check_shape("cos_cache", cos, (None, None))
    if x.ndim not in (3, 4) or not cos.shape[1]:
        raise InvalidModelError(f"cannot rotate shape {x.shape} with caches of shape {cos.shape}")
    if rotary_embedding_dim:
        check_shape("cos_cache", cos, (None, rotary_embedding_dim // 2))
        if x.ndim == 3 and not num_heads:
            raise InvalidModelError("rotary_embedding_dim needs num_heads")
    if position_ids.ndim < 2:
        position_ids = position_ids.reshape((1, 1)) + iota(x.shape[-2])
    check_shape("position_ids", position_ids, (None, x.shape[-2]))
    return rotated(x, cos, sin, position_ids, interleaved, num_heads or x.shape[2] // (2 * cos.shape[1]))


def angle_caches(c: Draft, rows: int, size: int) -> None:
    """Unrelated values, so that a kernel which derives one cache from the other shows."""
    for name in ("cos_cache", "sin_cache"):
        c.tensor(name, (rows, size // 2), -1, 1)


@MICROSOFT.declare("RotaryEmbedding")
def rotary_embedding_inputs(c: Draft) -> None:
    c.option("interleaved", [None, 1], crossed=True)
    batch, heads, length, size = c.shape((2, 3, 4, 8), one_token=(2, 3, 1, 8), large=(2, 2, 7, 72))
    turned = c.option("rotary_embedding_dim", {"whole": None, "half": size // 2, "given": size})
    if turned or c.flag("num_heads"):
        c.set("num_heads", heads)
    c.tensor(
        "input", (batch, heads, length, size) if c.flag("heads_apart") else (batch, length, heads * size)
    )
    angle_caches(c, length + 5, turned or size)
    if c.flag("offset"):
        c.set("position_ids", [3])
    else:
        c.tensor("position_ids", (batch, length), 0, length + 4)
