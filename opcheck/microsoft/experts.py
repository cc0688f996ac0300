"""MoE: each token goes through the feed-forward layers of the experts that score highest for it."""

from collections.abc import Callable
from math import inf, prod

from opcheck.microsoft.domain import MICROSOFT, MODEL_FLOATS, formals
from opcheck.plugin import (
    Draft,
    InvalidModelError,
    Tensor,
    UnsupportedError,
    check_shape,
    grouped_matmul,
    one_of,
    onnx_operator,
    unspecified,
)

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": lambda x: onnx_operator("Relu", x),
    "gelu": lambda x: onnx_operator("Gelu", x, approximate="tanh"),
    "silu": lambda x: onnx_operator("Swish", x),
    "identity": lambda x: x,
    "relu2": lambda x: onnx_operator("Relu", x) * x,
}


def _layer(x: Tensor, weights: Tensor, bias: Tensor | None, experts: Tensor) -> Tensor:
    """A row for each token and expert. Older models state the last two sizes of the weights swapped."""
    check_shape("of weights", weights, (None, None, None))
    y = grouped_matmul(x, weights.reshape((weights.shape[0], -1, x.shape[1])), experts, bias, transB=1)
    return y.reshape((experts.size, y.shape[2]))


def _gate_and_value(fused: Tensor, concatenated: bool) -> list[Tensor]:
    half = fused.shape[1] // 2
    return fused.split([half, half], 1) if concatenated else [fused[:, 0::2], fused[:, 1::2]]


@MICROSOFT.operator(
    "MoE",
    inputs=formals(
        "input router_probs fc1_experts_weights fc1_experts_bias fc2_experts_weights fc2_experts_bias "
        "fc3_experts_weights fc3_experts_bias"
    ),
    outputs=formals("output"),
    types={"T": MODEL_FLOATS},
)
def mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    w1: Tensor,
    b1: Tensor | None,
    w2: Tensor,
    b2: Tensor | None = None,
    w3: Tensor | None = None,
    b3: Tensor | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: bool = False,
    use_sparse_mixer: bool = False,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: bool = False,
) -> Tensor:
    """Despite its name, `router_probs` goes through a softmax."""
    if use_sparse_mixer:
        raise UnsupportedError("use_sparse_mixer is not implemented: no description or CPU kernel has it")
    one_of("activation_type", activation_type, [*_ACTIVATIONS, "swiglu", "geglu"])
    one_of("swiglu_fusion", swiglu_fusion, range(3))
    check_shape("fc1_experts_weights", w1, (None, None, None))
    tokens, count = prod(x.shape[:-1]), w1.shape[0]
    check_shape("router_probs", logits, (tokens, count))
    if not 0 < k <= count:
        raise InvalidModelError(f"k is {k}, but there are {count} experts")
    order = logits.argsort(1, descending=True)
    ranked, chosen = logits.take_along(order, 1), order[:, :k]
    shares = onnx_operator("Softmax", ranked[:, :k] if normalize_routing_weights else ranked)[:, :k]

    rows = x.flatten(-1)
    gate, value = _layer(rows, w1, b1, chosen), None if w3 is None else _layer(rows, w3, b3, chosen)
    if activation_type in _ACTIVATIONS:
        hidden = _ACTIVATIONS[activation_type](gate)
        hidden = hidden if value is None else hidden * value
    else:
        gate, value = _gate_and_value(gate, swiglu_fusion == 2) if value is None else (gate, value)
        if activation_type == "geglu":
            hidden = _ACTIVATIONS["gelu"](gate) * value
        else:
            limit = inf if swiglu_limit is None else swiglu_limit
            before, after = (inf, limit) if swiglu_limit_after_activation else (limit, inf)
            hidden = onnx_operator("Swish", gate.minimum(before), alpha=activation_alpha).minimum(after)
            hidden = hidden * (value.clip(-limit, limit) + activation_beta)
    answers = _layer(hidden, w2, b2, chosen.reshape((tokens * k, 1))).reshape((tokens, k, x.shape[-1]))
    y = (answers * shares[..., None]).sum(1)
    if k < count:  # which of two equal experts is taken is open
        y = unspecified(y, lambda: ranked[:, k - 1 : k].eq(ranked[:, k : k + 1]))
    return y.reshape(x.shape)


@MICROSOFT.declare("MoE")
def mixture_of_experts_inputs(c: Draft) -> None:
    kinds = [
        "relu",
        "gelu",
        "silu",
        "identity",
        "swiglu",
        "swiglu_concatenated",
        "swiglu_apart",
        "silu_gated",
    ]
    kind = c.choose("activation", kinds, crossed=True)
    activation, _, layout = kind.partition("_")
    c.set("activation_type", activation)
    *leading, width, inner, count = c.shape((5, 6, 4, 4), batched=(2, 3, 6, 4, 4), large=(19, 17, 18, 7))
    c.option("k", [2, 1, 4])
    c.set("normalize_routing_weights", int(c.flag("normalized")))
    apart = layout in ("apart", "gated")
    if activation == "swiglu":
        c.set("swiglu_fusion", 0 if apart else 2 if layout else 1)
    if kind == "swiglu":
        c.option("swiglu_limit", [None, 0.5])
        c.option("activation_alpha", [None, 1.75])
        c.option("activation_beta", [None, 1.0])
    c.tensor("input", (*leading, width), -1, 1)
    c.tensor("router_probs", (prod(leading), count), -2, 2)
    layers = {"fc1": (inner if apart or activation != "swiglu" else 2 * inner, width), "fc2": (width, inner)}
    for name, (rows, columns) in (layers | ({"fc3": (inner, width)} if apart else {})).items():
        c.tensor(f"{name}_experts_weights", (count, rows, columns), -2 / columns**0.5, 2 / columns**0.5)
        if c.present(f"{name}_experts_bias"):
            c.tensor(f"{name}_experts_bias", (count, rows), -0.5, 0.5)
