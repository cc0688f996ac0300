"""Graphs as onnxruntime's own tools leave them, where its passes rewrite this domain's operators further."""

from opcheck.microsoft.domain import MICROSOFT
from opcheck.plugin import Builder, Wire, dtypes

_TYPES = (dtypes.FLOAT32, dtypes.FLOAT16)
_TOKENS = (2, 4, 4)


@MICROSOFT.idiom(_TYPES)
def bias_then_gelu(g: Builder) -> Wire:
    biased = g.add("Add", g.input(g.choose("on", {"tokens": _TOKENS, "column": (2, 4, 1)})), g.weight((4,)))
    return g.add(f"com.microsoft.{g.choose('gelu', ['Gelu', 'FastGelu', 'QuickGelu'])}", biased)


@MICROSOFT.idiom(_TYPES)
def bias_then_skip_norm(g: Builder) -> list[Wire]:
    """With the norm's weights stored, which a kernel may convert ahead of the run."""
    op = g.choose("norm", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
    x = g.add("Add", g.add("MatMul", g.input(_TOKENS), g.weight((4, 4), -1, 1)), g.weight((4,)))
    skip = g.input(_TOKENS)
    y = g.add(f"com.microsoft.{op}", x, skip, g.weight((4,), 0.5, 2), epsilon=2.0**-6)
    return [g.add("Add", y, skip) if g.flag("residual") else y]


@MICROSOFT.idiom(_TYPES, graphs=24)
def transposed_product(g: Builder) -> Wire:
    """A second Transpose or scale must combine with those that the node already holds."""
    order = g.choose("perm", {"last_two": [0, 2, 1], "first_two": [1, 0, 2], "rotated": [1, 2, 0]})
    sides = [g.add("Transpose", g.input((3, 3, 3)), perm=order), g.input((3, 3, 3))]
    flags = {name: g.choose(name, [None, 1]) for name in ("transA", "transB")}
    y = g.add("com.microsoft.FusedMatMul", *(sides[::-1] if g.flag("right") else sides), alpha=0.5, **flags)
    return g.add("Mul", y, 3) if g.flag("scaled") else y


@MICROSOFT.idiom((dtypes.FLOAT32,))
def quantized_product_then_bias(g: Builder) -> Wire:
    packed, scales = g.weight((4, 2, 8), 0, 255, dtypes.UINT8), g.weight((8,), 0.05, 0.1)
    x = g.input(g.choose("on", {"matrix": (4, 32), "tokens": (2, 4, 32)}))
    y = g.add("com.microsoft.MatMulNBits", x, packed, scales, K=32, N=4, bits=4, block_size=16)
    return g.add("Add", y, g.weight((4,)))
