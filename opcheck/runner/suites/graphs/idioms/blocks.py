"""Convolutions and matrix products, with the batch norm, bias, activation and residual around them."""

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.graphs.chains import link
from opcheck.runner.suites.graphs.idioms.spelling import (
    FUSED_ACTIVATIONS,
    TOKENS,
    conv,
    dense,
    divided,
    either_order,
    one_of,
)
from opcheck.runner.suites.graphs.registry import NUMBERS, recipe
from opcheck.runner.suites.graphs.rules.movement import permutations
from opcheck.runner.suites.graphs.rules.operands import broadcast_forms
from opcheck.spec.dtypes import FLOAT16, FLOAT32

_BLOCKED = (1, 16, 4, 4)  # channels that fill the blocks of a vectorised layout


@recipe("idiom", 50, 3)
def conv_block(g: Builder) -> Wire:
    x = g.input(g.choose("on", {"cube": (2, 4, 4, 4), "blocked": _BLOCKED, "line": (2, 4, 4)}))
    y = one_of(g, "layer", ["Conv", "ConvTranspose"], x)
    y = one_of(g, "norm", ["none", "BatchNormalization", "Add", "Mul"], y)
    if g.flag("residual"):
        y = either_order(g, "Add", y, x if x.shape == y.shape else g.input(y.shape))
    return one_of(g, "activation", [*FUSED_ACTIVATIONS, "none"], y)


@recipe("idiom", 36, 3, dtypes=(FLOAT32, FLOAT16))
def residual_block(g: Builder) -> Wire:
    x = g.input(g.choose("on", {"blocked": _BLOCKED, "cube": (2, 4, 4, 4)}))
    y = conv(g, x, x.shape[1], g.choose("kernel", [1, 3]))
    y = one_of(g, "before_sum", ["none", "Relu"], y)
    source = g.choose("skip", ["input", "conv", "pooled", "broadcast", "itself"])
    if source == "broadcast":
        skip = g.input(g.choose("by", broadcast_forms(y.shape)))
    elif source in ("conv", "pooled"):
        skip = conv(g, g.add("GlobalAveragePool", x) if source == "pooled" else x, x.shape[1])
    else:
        skip = x if source == "input" else y
    total = either_order(g, g.seldom("join", ["Add", "Sum", "Mul"]), y, skip)
    return one_of(g, "activation", ["Relu", "none", "Clip", "LeakyRelu", "HardSigmoid"], total)


_IN_BLOCKED_LAYOUT = (
    "MaxPool AveragePool GlobalMaxPool GlobalAveragePool BatchNormalization Concat Resize Transpose Add Mul "
    "Relu Sigmoid Tanh HardSigmoid HardSwish Pad Split Slice Reshape Softmax ReduceMean PRelu"
)


@recipe("idiom", 130, 0.45, dtypes=(FLOAT32,))
def between_convolutions(g: Builder) -> Wire:
    """A runtime keeps a layout of its own from one convolution to the next, and pads channels to fit it."""
    channels = g.choose("channels", [16, 12, 4])
    x = conv(g, g.input((g.seldom("batch", [1, 2]), g.choose("from", [3, 16]), 4, 4)), channels)
    y = one_of(g, "through", _IN_BLOCKED_LAYOUT.split(), x)
    if y.rank != 4 or g.flag("ends"):
        return y
    return conv(g, y, y.shape[1], group=g.choose("last", {"full": 1, "depthwise": y.shape[1]}))


@recipe("idiom", 8, 4)
def squeeze_and_excite(g: Builder) -> Wire:
    x = conv(g, g.input(_BLOCKED), 16)
    pooled = g.add("ReduceMean", x, axes=[2, 3]) if g.flag("reduced") else g.add("GlobalAveragePool", x)
    gate = conv(g, g.add("Relu", conv(g, pooled, 4)), 16)
    return either_order(g, "Mul", x, g.add(g.choose("gate", ["Sigmoid", "HardSigmoid"]), gate))


@recipe("idiom", 40, 3, dtypes=NUMBERS)
def dense_block(g: Builder) -> Wire:
    x = g.input(g.choose("on", {"matrix": (4, 4), "tokens": TOKENS, "vector": (4,), "row": (1, 4)}))
    flattened = x.rank == 3 and g.flag("flattened")
    y = g.add("Reshape", x, shape=[-1, 4]) if flattened else x
    y = one_of(g, "product", ["MatMul", "Gemm"] if y.rank == 2 else ["MatMul"], y)
    y = g.add("Reshape", y, shape=[2, 4, -1]) if flattened else y
    y = one_of(g, "bias", ["Add", "Sum", "BatchNormalization"], y)
    return one_of(g, "activation", ["none", *FUSED_ACTIVATIONS, "Selu", "Softplus", "ThresholdedRelu"], y)


@recipe("idiom", 40, 4, dtypes=NUMBERS)
def scaled_product(g: Builder) -> Wire:
    shape = g.choose("on", {"cube": (3, 3, 3), "square": (3, 3), "heads": (3, 3, 3, 3)})

    def side(name: str) -> Wire:
        x, form = g.input(shape), g.choose(name, ["plain", "transposed", "scaled", "both"])
        if form in ("transposed", "both"):
            x = g.add("Transpose", x, perm=g.choose(f"{name}_perm", permutations(x.rank)))
        return either_order(g, "Mul", x, 3) if form in ("scaled", "both") else x

    y = g.add(
        "MatMul",
        side("left"),
        g.input((3,)) if g.seldom("by", ["tensor", "vector"]) == "vector" else side("right"),
    )
    if not g.flag("divided"):
        return y
    return divided(g, y, 4) if y.dtype.is_float else g.add("Div", y, 4)


@recipe("idiom", 24, 1.5)
def parallel_layers(g: Builder) -> list[Wire]:
    """Layers that read one value may be merged into a wider one, if they are alike."""
    op = g.choose("layer", ["Conv", "MatMul", "Gemm"])
    x = g.input((4, 4) if op == "Gemm" else (2, 4, 4, 4))
    alike = op == "MatMul" and g.flag("alike")
    results = [dense(g, x, 4) if alike else link(g, op, x)[0] for _ in range(g.choose("count", [2, 3]))]
    join = g.choose("join", ["none", "Concat", "Add"])
    if join == "none":
        return results
    return [g.add(join, *results[:2], axis=1 if join == "Concat" else None), *results[2:]]


@recipe("idiom", 16, 3)
def recurrent_cell(g: Builder) -> list[Wire]:
    x, hidden, cell = (g.input((2, 4), -1, 1) for _ in range(3))
    if g.flag("joined"):
        gates = dense(g, g.add("Concat", x, hidden, axis=1), 16)
    else:
        gates = g.add("Add", dense(g, x, 16), dense(g, hidden, 16, bias=False))
    parts = dict(
        zip(
            g.choose("order", ["ifco", "iofc", "icfo"]),
            g.add_all("Split", 4, gates, axis=1, split=[4] * 4),
            strict=True,
        )
    )
    forget = g.add("Add", parts["f"], 1) if g.flag("forget_bias") else parts["f"]
    written = g.add("Mul", g.add("Sigmoid", parts["i"]), g.add("Tanh", parts["c"]))
    cell = g.add("Add", g.add("Mul", g.add("Sigmoid", forget), cell), written)
    return [g.add("Mul", g.add("Sigmoid", parts["o"]), g.add("Tanh", cell)), cell]
