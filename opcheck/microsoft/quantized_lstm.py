"""DynamicQuantizeLSTM: an LSTM with 8-bit weights, which quantises whatever it multiplies them by."""

from collections.abc import Sequence

from opcheck.microsoft.domain import BYTES, MICROSOFT, formals
from opcheck.microsoft.integer_products import dynamic_steps, scaled_product
from opcheck.plugin import (
    Draft,
    Node,
    Product,
    Tensor,
    centred,
    check_shape,
    dtypes,
    iota,
    leaping,
    loosened,
    onnx_outputs,
    where,
)

# Six standard deviations of the gap between one value's roundings to two grids, in steps.
_OTHER_GRID = 2.5


def _weights(name: str, codes: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """In steps from their zero points, laid out as LSTM's are."""
    check_shape(name, codes, (None, None, None))
    count, _, rows = codes.shape
    check_shape(f"{name}_scale", scale, (count,) if scale.ndim == 1 else (count, rows))
    check_shape(f"{name}_zero_point", zero_point, (count,) if zero_point.ndim == 1 else (count, rows))
    return centred(codes, zero_point.reshape((count, 1, -1))).transposed()


def _recurrent_product(hidden: Tensor, r: Tensor, r_scale: Tensor) -> Tensor:
    """A kernel may quantise the batch as a whole, as this does, or in parts: one for each of its threads."""
    steps, scale = dynamic_steps(hidden)
    product = scaled_product(leaping(steps), r, scale, r_scale)
    if hidden.shape[0] == 1:
        return product

    def margin() -> Tensor:
        step = where(hidden.ne(0).max(), scale, 0)
        return (r * r).to(scale.dtype).sum(0).sqrt() * r_scale * step * _OTHER_GRID

    return loosened(product, margin)


@MICROSOFT.operator(
    "DynamicQuantizeLSTM",
    inputs=formals(
        "X W:T2 R:T2 B sequence_lens:T1 initial_h initial_c P W_scale W_zero_point:T2 R_scale R_zero_point:T2"
    ),
    outputs=formals("Y? Y_h? Y_c?"),
    types={"T": [dtypes.FLOAT32], "T1": [dtypes.INT32], "T2": BYTES},
)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    p: Tensor | None,
    w_scale: Tensor,
    w_zero_point: Tensor,
    r_scale: Tensor,
    r_zero_point: Tensor,
    *,
    node: Node,
    direction: str = "forward",
    hidden_size: int | None = None,
    clip: float | None = None,
    input_forget: bool = False,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
) -> list[Tensor]:
    """X is quantised once, up to the end of the longest sequence, and the hidden state at every step."""
    check_shape("X", x, (None, None, None))
    read = x
    if sequence_lens is not None:
        read = where(iota(x.shape[0], sequence_lens.dtype)[:, None, None] < sequence_lens.max(), x, 0)
    steps, x_scale = dynamic_steps(x, read)

    def products(index: int) -> tuple[Product, Product]:
        return (
            lambda _, weights: scaled_product(leaping(steps), weights, x_scale, w_scale[index]),
            lambda hidden, weights: _recurrent_product(hidden, weights, r_scale[index]),
        )

    weights = _weights("W", w, w_scale, w_zero_point), _weights("R", r, r_scale, r_zero_point)
    return onnx_outputs(
        "LSTM",
        len(node.outputs),
        *(x, *weights, b, sequence_lens, initial_h, initial_c, p),
        products=products,
        direction=direction,
        hidden_size=hidden_size,
        clip=clip,
        input_forget=input_forget,
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
    )


@MICROSOFT.declare("DynamicQuantizeLSTM")
def dynamic_quantize_lstm_inputs(c: Draft) -> None:
    count = 2 if c.option("direction", [None, "reverse", "bidirectional"]) == "bidirectional" else 1
    steps, batch, width, size = c.shape((3, 1, 4, 5), batch=(2, 3, 4, 5), large=(2, 1, 19, 17))
    c.set("hidden_size", size)
    gates = c.choose("gates", ["usual", "clipped", "other"])
    if gates == "other":
        c.set("activations", ["HardSigmoid", "Softsign", "Tanh"] * count)
        c.set("activation_alpha", [0.375] * count)
        c.set("activation_beta", [0.625] * count)
    elif gates == "clipped":  # whether it reaches h(Ct) is open; in two steps from 0, Ct stays below it
        c.set("clip", 0.5)
        steps = 2
    c.tensor("X", (steps, batch, width), -1, 1.5)
    dtype, per_column = c.dtype_of("W"), c.flag("per_column")
    each, step = (count, 4 * size) if per_column else (count,), 1 / 64 / (width + size) ** 0.5
    fading = min(1, 3 / steps) ** 2  # or the doubt about a long sequence's roundings would grow without bound
    for name, rows, most in ("W", width, 1.2 * step), ("R", size, 1.2 * step * fading):
        c.tensor(name, (count, rows, 4 * size), dtype.min, dtype.max)
        c.tensor(f"{name}_scale", each, most / 2, most)
        # The kernel takes only symmetric int8 weights, and one zero point for all of a direction's columns.
        zero_points = c.tensor(f"{name}_zero_point", each, *((0, 0) if dtype.min else (110, 146)))
        zero_points[...] = zero_points.flat[0] if per_column else zero_points
    optional = {"B": (count, 8 * size), "initial_h": (count, batch, size), "P": (count, 3 * size)}
    for name, shape in (
        optional | ({} if gates == "clipped" else {"initial_c": (count, batch, size)})
    ).items():
        if c.present(name):
            c.tensor(name, shape, -0.5, 0.75)
    if c.present("sequence_lens"):  # what Y holds past the end of a sequence is open
        c.set("sequence_lens", [steps - 1 + row % 2 for row in range(batch)])
    else:
        c.output("Y")
    c.output("Y_h")
    c.output("Y_c")
