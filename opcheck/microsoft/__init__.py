"""The plugin for `com.microsoft`: the operators of onnxruntime that optimised and quantised models use."""

from opcheck.microsoft import (
    activations,
    attention,
    blocks,
    experts,
    fused,
    grouped_attention,
    idioms,
    integer_products,
    normalization,
    qlinear,
    quantization,
    quantized_lstm,
    rotary,
)

__all__ = [
    "activations",
    "attention",
    "blocks",
    "experts",
    "fused",
    "grouped_attention",
    "idioms",
    "integer_products",
    "normalization",
    "qlinear",
    "quantization",
    "quantized_lstm",
    "rotary",
]
