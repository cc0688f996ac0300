"""LSTMCell, GRUCell and RNNCell: one step of the recurrent operators."""

import math
from collections.abc import Sequence

from opcheck.ngraph.domain import NGRAPH
from opcheck.plugin import (
    FLOATS,
    Activation,
    Draft,
    InvalidModelError,
    State,
    Tensor,
    check_shape,
    gru_step,
    lstm_step,
    one_of,
    resolve_activations,
    rnn_step,
)

_GATES = {"RNNCell": 1, "GRUCell": 3, "LSTMCell": 4}
_ROLES = {"RNNCell": 1, "GRUCell": 2, "LSTMCell": 3}  # how many activations it has


def _functions(names: Sequence[str], count: int) -> list[Activation]:
    """None of the three takes a parameter, so the cells accept alphas and betas and never use them."""
    if len(names) != count:
        raise InvalidModelError(f"it names {len(names)} activations, but needs {count}")
    known = [one_of("an activation", name.lower(), ("relu", "sigmoid", "tanh")) for name in names]
    return resolve_activations(known, None, None)


def _limit(clip: float | None) -> float | None:
    """OpenVINO's own files write 0 for no clipping."""
    if clip is not None and not clip >= 0:
        raise InvalidModelError(f"clip is {clip}, but must be positive")
    return clip or None


def _projected(
    x: Tensor, state: State, w: Tensor, r: Tensor, b: Tensor | None, gates: int, size: int
) -> Tensor:
    """The input's part of every gate, once the shapes are known to agree."""
    if size < 1:
        raise InvalidModelError(f"hidden_size is {size}, but must be positive")
    check_shape("X", x, (None, None))
    for name, part in zip(("initial_hidden_state", "initial_cell_state"), state, strict=False):
        check_shape(name, part, (x.shape[0], size))
    check_shape("W", w, (gates * size, x.shape[1]))
    check_shape("R", r, (gates * size, size))
    check_shape("B", b, (gates * size,))
    product = x @ w.transposed()
    return product if b is None else product + b


@NGRAPH.operator(
    "RNNCell",
    inputs=dict.fromkeys(("X", "initial_hidden_state", "W", "R", "B"), "T"),
    outputs={"Ho": "T"},
    types={"T": FLOATS},
    rounds_like="RNN",
)
def rnn_cell(
    x: Tensor,
    hidden: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor,
    *,
    hidden_size: int,
    activations: Sequence[str] = ("tanh",),
    activations_alpha: Sequence[float] | None = None,
    activations_beta: Sequence[float] | None = None,
    clip: float | None = None,
) -> State:
    """One step of a plain recurrent layer."""
    projected = _projected(x, (hidden,), w, r, b, 1, hidden_size)
    return rnn_step(projected, (hidden,), r.transposed(), _functions(activations, 1), _limit(clip))


@NGRAPH.operator(
    "GRUCell",
    inputs=dict.fromkeys(("X", "initial_hidden_state", "W", "R", "B"), "T"),
    outputs={"Ho": "T"},
    types={"T": FLOATS},
    rounds_like="GRU",
)
def gru_cell(
    x: Tensor,
    hidden: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    *,
    hidden_size: int,
    activations: Sequence[str] = ("sigmoid", "tanh"),
    activations_alpha: Sequence[float] | None = None,
    activations_beta: Sequence[float] | None = None,
    clip: float | None = None,
    linear_before_reset: bool = False,
) -> State:
    """One step of a GRU, with its gates in the order z, r, h."""
    reset_bias = None
    if linear_before_reset and b is not None:
        check_shape("B", b, (4 * hidden_size,))
        b, reset_bias = b.split([3 * hidden_size, hidden_size], 0)
    projected = _projected(x, (hidden,), w, r, b, 3, hidden_size)
    functions = _functions(activations, 2)
    return gru_step(
        projected, (hidden,), r.transposed(), functions, _limit(clip), linear_before_reset, reset_bias
    )


@NGRAPH.operator(
    "LSTMCell",
    inputs=dict.fromkeys(("X", "initial_hidden_state", "initial_cell_state", "W", "R", "B"), "T"),
    outputs={"Ho": "T", "Co": "T"},
    types={"T": FLOATS},
    rounds_like="LSTM",
)
def lstm_cell(
    x: Tensor,
    hidden: Tensor,
    cell: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    *,
    hidden_size: int,
    activations: Sequence[str] = ("sigmoid", "tanh", "tanh"),
    activations_alpha: Sequence[float] | None = None,
    activations_beta: Sequence[float] | None = None,
    clip: float | None = None,
) -> State:
    """One step of an LSTM, with its gates in the order f, i, c, o."""
    projected = _projected(x, (hidden, cell), w, r, b, 4, hidden_size)
    functions = _functions(activations, 3)
    return lstm_step(projected, (hidden, cell), r.transposed(), functions, _limit(clip), False, None, "fico")


@NGRAPH.declare(*_GATES)
def cell_inputs(c: Draft) -> None:
    gates, roles = _GATES[c.op], _ROLES[c.op]
    choices = {"relu_first": ["relu", "sigmoid", "tanh"], "relu_second": ["tanh", "relu", "sigmoid"]}
    choices = {label: names[:roles] for label, names in choices.items() if "relu" in names[:roles]}
    c.option("activations", {"default": None, **choices, "sigmoid": ["sigmoid"] * roles}, crossed=True)
    if c.flag("unused_parameters"):
        c.set("activations_alpha", [0.25] * roles)
        c.set("activations_beta", [0.75] * roles)
    clip = c.option("clip", [None, 0.5])
    separate_bias = c.option("linear_before_reset", [None, 1])
    batch, width, size = c.shape((2, 4, 5), single=(1, 1, 1), large=(3, 19, 17))
    c.set("hidden_size", size)
    reach = 2 / math.sqrt(width + size)
    c.tensor("X", (batch, width), -1.5, 1.5)
    c.tensor("initial_hidden_state", (batch, size), -1, 1)
    if c.has("initial_cell_state"):
        # Whether `clip` reaches h(Ct) is open. From a small cell state, Ct stays below it.
        c.tensor("initial_cell_state", (batch, size), *((-0.1, 0.1) if clip else (-1, 1)))
    c.tensor("W", (gates * size, width), -reach, reach)
    c.tensor("R", (gates * size, size), -reach, reach)
    if c.present("B"):
        c.tensor("B", ((gates + bool(separate_bias)) * size,), -0.5, 0.5)
