"""LSTM, GRU and RNN: one step function for each kind of cell, and the loop over time that they share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from opcheck.engine.ops import activations as functions
from opcheck.engine.ops.arguments import check_shape, one_of, require
from opcheck.engine.ops.over_time import State, over_time
from opcheck.engine.registry import Node, operator
from opcheck.engine.tensor import Tensor, full, iota, stack, where
from opcheck.support.errors import InvalidModelError

Activation = Callable[[Tensor], Tensor]
Product = Callable[[Tensor, Tensor], Tensor]  # of values and transposed weights
Products = Callable[[int], tuple[Product, Product]]  # from a direction's index, those with W and with R

# Each function, with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "Relu": (functions.relu, {}),
    "Tanh": (Tensor.tanh, {}),
    "Sigmoid": (Tensor.sigmoid, {}),
    "Affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "LeakyRelu": (functions.leaky_relu, {"alpha": 0.009999999776482582}),
    # Unlike the operator of that name, this one keeps a value equal to alpha.
    "ThresholdedRelu": (lambda x, alpha: where(x >= alpha, x, 0), {"alpha": 1.0}),
    "ScaledTanh": (lambda x, alpha, beta: alpha * (beta * x).tanh(), {"alpha": 1.0, "beta": 1.0}),
    "HardSigmoid": (functions.hard_sigmoid, {"alpha": 0.20000000298023224, "beta": 0.5}),
    "Elu": (functions.elu, {"alpha": 1.0}),
    "Softsign": (functions.softsign, {}),
    "Softplus": (functions.softplus, {}),
}


def resolve_activations(
    names: Sequence[str], alphas: Sequence[float] | None, betas: Sequence[float] | None
) -> list[Activation]:
    """Each function that takes an alpha or a beta consumes the next one."""
    spellings = {name.lower(): name for name in _ACTIVATIONS}
    given = {"alpha": iter(alphas or ()), "beta": iter(betas or ())}
    resolved: list[Activation] = []
    for name in names:
        function, defaults = _ACTIVATIONS[
            one_of("an activation", spellings.get(name.lower(), name), _ACTIVATIONS)
        ]
        resolved.append(
            partial(function, **{key: next(given[key], value) for key, value in defaults.items()})
        )
    return resolved


def _clipped(activation: Activation, clip: float | None) -> Activation:
    return activation if clip is None else lambda x: activation(x.clip(-clip, clip))


# In a step, `projected` is the input times the transposed W, plus the biases, and `r` is the transposed R.
# The hidden state is the first part of the state.


def rnn_step(
    projected: Tensor, state: State, r: Tensor, activations: Sequence[Activation], clip: float | None
) -> State:
    return (_clipped(activations[0], clip)(projected + state[0] @ r),)


def gru_step(
    projected: Tensor,
    state: State,
    r: Tensor,
    activations: Sequence[Activation],
    clip: float | None,
    linear_before_reset: bool,
    reset_bias: Tensor | None,
) -> State:
    """With `linear_before_reset`, the hidden gate's recurrent bias is `reset_bias`, not in `projected`."""
    (hidden,), size = state, r.shape[0]
    f, g = (_clipped(activation, clip) for activation in activations)
    recurred = hidden @ (r if linear_before_reset else r[:, : 2 * size])
    update, reset = f(projected[:, : 2 * size] + recurred[:, : 2 * size]).split([size, size], -1)
    if linear_before_reset:
        linear = recurred[:, 2 * size :]
        memory = reset * (linear if reset_bias is None else linear + reset_bias)
    else:
        memory = (reset * hidden) @ r[:, 2 * size :]
    return ((1 - update) * g(projected[:, 2 * size :] + memory) + update * hidden,)


def lstm_step(
    projected: Tensor,
    state: State,
    r: Tensor,
    activations: Sequence[Activation],
    clip: float | None,
    input_forget: bool,
    peepholes: Tensor | None,
    order: str = "iofc",  # of the input, output, forget and cell gates in the weights
    product: Product = Tensor.__matmul__,
) -> State:
    (hidden, cell), size = state, r.shape[0]
    f, g, h = _clipped(activations[0], clip), _clipped(activations[1], clip), activations[2]
    recurred = product(hidden, r)

    def gate(name: str, seen: Tensor | None = None) -> Tensor:
        columns = slice(order.index(name) * size, (order.index(name) + 1) * size)
        total = projected[:, columns] + recurred[:, columns]
        return total if peepholes is None or seen is None else total + peepholes[columns] * seen

    admitted = f(gate("i", cell))
    retained = 1 - admitted if input_forget else f(gate("f", cell))
    cell = (retained * cell + admitted * g(gate("c"))).materialize()
    return f(gate("o", cell)) * h(cell), cell


def _plain_products(index: int) -> tuple[Product, Product]:
    return Tensor.__matmul__, Tensor.__matmul__


@dataclass(frozen=True)
class _Cell:
    """What sets one operator apart from the other two."""

    gates: int
    default_activations: tuple[str, ...]
    # From a direction's index and its input and recurrent biases: the bias to hoist, and the step function.
    bind: Callable[[int, Tensor, Tensor], tuple[Tensor, Callable[..., State]]]
    products: Products = _plain_products


def _layer(
    cell: _Cell,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    sequence_lens: Tensor | None,
    initial: dict[str, Tensor | None],
    *,
    node: Node,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
    clip: float | None = None,
    activations: list[str] | None = None,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    output_sequence: int = 0,  # only says whether Y may be left out
) -> tuple[Tensor | None, ...]:
    passes = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    direction = "forward" if direction == "foward" else direction  # the default of GRU-1
    backward = passes[one_of("direction", direction, passes)]
    one_of("layout", layout, (0, 1))
    check_shape("X", x, (None, None, None))
    check_shape("R", r, (None, None, None))
    x = x.moveaxis(layout, 0)
    (steps, batch, width), count = x.shape, len(backward)
    size = r.shape[2] if hidden_size is None else hidden_size
    rows = cell.gates * size
    check_shape("W", w, (count, rows, width))
    check_shape("R", r, (count, rows, size))
    check_shape("B", b, (count, 2 * rows))
    check_shape("sequence_lens", sequence_lens, (batch,))
    for name, value in initial.items():
        check_shape(name, value, (batch, count, size) if layout else (count, batch, size))

    each = len(cell.default_activations)
    names = activations or cell.default_activations * count
    if len(names) not in (each * count, each * 2):  # RNN's default names two, whatever the direction
        raise InvalidModelError(f"it names {len(names)} activations, but needs {each * count}")
    resolved = resolve_activations(names, activation_alpha, activation_beta)
    running = None
    if sequence_lens is not None:
        require((sequence_lens >= 0) & (sequence_lens <= steps), f"sequence_lens must be from 0 to {steps}")
        running = (iota(steps, sequence_lens.dtype)[:, None] < sequence_lens)[..., None]

    outputs, finals = [], []
    for index, reverse in enumerate(backward):
        biases = full((2 * rows,), 0, x.dtype) if b is None else b[index]
        bias, step = cell.bind(index, biases[:rows], biases[rows:])
        own = resolved[index * each : (index + 1) * each]
        recurring = r[index].transposed().widened().materialize()  # so that no step converts it
        step = partial(_step_if_running, partial(step, r=recurring, activations=own, clip=clip))
        state = tuple(
            full((batch, size), 0, x.dtype) if value is None else value.along(layout, index)
            for value in initial.values()
        )
        projected = cell.products(index)[0](x, w[index].transposed()) + bias
        sequences = [projected] if running is None else [projected, running]
        hiddens, state = over_time(step, state, sequences, reverse)
        finals.append(state)
        if node.wants(0):
            outputs.append(hiddens)
    y = stack(outputs, 1) if outputs else None
    if y is not None:
        y = y if running is None else where(running[:, None], y, 0)
        y = y.moveaxis(2, 0) if layout else y
    return y, *(stack(parts, layout) for parts in zip(*finals, strict=True))


def _step_if_running(
    step: Callable[..., State], state: State, projected: Tensor, running: Tensor | None = None
) -> State:
    """A sequence that has ended keeps its state."""
    updated = step(projected, state)
    if running is None:
        return updated
    return tuple(where(running, new, old) for new, old in zip(updated, state, strict=True))


@operator("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    node: Node,
    **attributes: Any,
) -> tuple[Tensor | None, ...]:
    cell = _Cell(1, ("Tanh",), lambda index, wb, rb: (wb + rb, rnn_step))
    return _layer(cell, x, w, r, b, sequence_lens, {"initial_h": initial_h}, node=node, **attributes)


@operator("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    node: Node,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor | None, ...]:
    def bind(index: int, wb: Tensor, rb: Tensor) -> tuple[Tensor, Callable[..., State]]:
        if not linear_before_reset:
            return wb + rb, partial(gru_step, linear_before_reset=False, reset_bias=None)
        size = rb.size // 3
        step = partial(gru_step, linear_before_reset=True, reset_bias=rb[2 * size :])
        return wb + rb[: 2 * size].pad([(0, size)]), step

    cell = _Cell(3, ("Sigmoid", "Tanh"), bind)
    return _layer(cell, x, w, r, b, sequence_lens, {"initial_h": initial_h}, node=node, **attributes)


@operator("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    node: Node,
    input_forget: int,
    products: Products = _plain_products,
    **attributes: Any,
) -> tuple[Tensor | None, ...]:
    def bind(index: int, wb: Tensor, rb: Tensor) -> tuple[Tensor, Callable[..., State]]:
        check_shape("P", p, (w.shape[0], 3 * r.shape[2]))
        peepholes = None if p is None else p[index]
        step = partial(lstm_step, input_forget=bool(input_forget), peepholes=peepholes)
        return wb + rb, partial(step, product=products(index)[1])

    cell = _Cell(4, ("Sigmoid", "Tanh", "Tanh"), bind, products)
    initial = {"initial_h": initial_h, "initial_c": initial_c}
    return _layer(cell, x, w, r, b, sequence_lens, initial, node=node, **attributes)
