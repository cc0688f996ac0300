"""The layers of language models other than attention: stateful convolution and mixtures of experts."""

from opcheck.engine.ops.arguments import check_shape, one_of, require
from opcheck.engine.registry import operator
from opcheck.engine.tensor import Tensor, concat, full, iota, shortcut
from opcheck.spec.dtypes import INT64
from opcheck.support.errors import InvalidModelError


@operator("CausalConvWithState")
def causal_conv_with_state(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past_state: Tensor | None = None,
    *,
    activation: str,
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    one_of("activation", activation, ("none", "silu", "swish"))
    check_shape("input", x, (None, None, None))
    batch, channels, length = x.shape
    check_shape("weight", weight, (channels, 1, None))
    check_shape("bias", bias, (channels,))
    taps = weight.shape[2]
    if min(taps, dilation) < 1:
        raise InvalidModelError("the kernel size and the dilation must be positive")
    history = (taps - 1) * dilation
    check_shape("past_state", past_state, (batch, channels, history))
    samples = x.pad([(history, 0)]) if past_state is None else concat([past_state, x], 2)
    z = (samples.window([taps], [1], [dilation]) * weight).sum(-1)
    z = z if bias is None else z + bias[:, None]
    return z if activation == "none" else z * z.sigmoid(), samples[..., length:]


@operator("GroupedMatMul")
def grouped_matmul(
    x: Tensor, weights: Tensor, group_indices: Tensor, bias: Tensor | None = None, *, transB: int
) -> Tensor:
    check_shape("input", x, (None, None))
    check_shape("weights", weights, (None, None, x.shape[1]) if transB else (None, x.shape[1], None))
    check_shape("group_indices", group_indices, (x.shape[0], None))
    weights = weights.transposed() if transB else weights
    groups, _, width = weights.shape
    check_shape("bias", bias, (groups, width))
    rows = group_indices.size
    if not rows:
        return full((*group_indices.shape, width), 0, x.dtype)
    if not groups:
        raise InvalidModelError("its weights hold no group to select")
    group = group_indices.cast(INT64)
    require((group >= 0) & (group < groups), f"a group index is outside 0 to {groups - 1}")
    y = shortcut(
        "grouped_product", [x.widened(), weights.widened(), group], (), (*group.shape, width), x.dtype
    )
    y = _product_in_tiles(x, weights, group) if y is None else y
    return y if bias is None else y + bias.take(group)


def _product_in_tiles(x: Tensor, weights: Tensor, chosen: Tensor) -> Tensor:
    """Rows are dealt into equal tiles of one group each, which at most doubles the work in any routing."""
    (groups, _, width), rows = weights.shape, chosen.size
    group, tile = chosen.reshape((rows,)), -(-rows // groups)
    tiles = min(rows, rows // tile + groups)
    seen = group[:, None].eq(iota(groups)).to(INT64).scan("add", 0)
    used = (seen[-1] + (tile - 1)) // tile
    first_slot = (used.scan("add", 0) - used) * tile
    slot = first_slot.take(group) + seen.take_along(group[:, None], 1)[:, 0] - 1
    token = full((tiles * tile,), 0, INT64).scatter(slot, iota(rows) // chosen.shape[1], 0)
    tile_group = full((tiles,), 0, INT64).scatter(slot // tile, group, 0)
    products = x.take(token.reshape((tiles, tile))) @ weights.take(tile_group)
    return products.reshape((tiles * tile, width)).take(slot.reshape(chosen.shape))
