"""The training domain: optimiser steps, and Gradient."""

from collections.abc import Callable, Sequence
from functools import partial

from opcheck.engine.gradients import backpropagate
from opcheck.engine.ops.arguments import one_of, scalar
from opcheck.engine.registry import Node, Value, operator
from opcheck.engine.target import active_target
from opcheck.engine.tensor import Tensor, where
from opcheck.spec.dtypes import FLOAT64
from opcheck.support.errors import InvalidModelError

training_operator = partial(operator, domain="ai.onnx.preview.training")


def _updated(
    inputs: Sequence[Tensor], roles: int, update: Callable[..., tuple[Tensor, ...]]
) -> tuple[Tensor, ...]:
    """Inputs and outputs are listed role by role: every tensor, then every gradient, and so on."""
    count, extra = divmod(len(inputs), roles)
    if extra:
        raise InvalidModelError(f"it needs {roles} inputs for each optimised tensor, but has {len(inputs)}")
    results = [update(*inputs[tensor::count]) for tensor in range(count)]
    return tuple(output for role in zip(*results, strict=True) for output in role)


def _number(name: str, x: Tensor) -> Tensor:
    return scalar(name, x).to(FLOAT64)


@training_operator("Adagrad")
def adagrad(
    rate: Tensor, step: Tensor, *inputs: Tensor, decay_factor: float, epsilon: float, norm_coefficient: float
) -> tuple[Tensor, ...]:
    decayed = _number("R", rate) / (1 + _number("T", step) * decay_factor)

    def update(x: Tensor, g: Tensor, h: Tensor) -> tuple[Tensor, ...]:
        g = norm_coefficient * x + g
        h = h + g * g
        return x - decayed.to(x.dtype) * g / (h.sqrt() + epsilon), h

    return _updated(inputs, 3, update)


@training_operator("Adam")
def adam(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> tuple[Tensor, ...]:
    t = _number("T", step)
    adjusted = _number("R", rate) * where(t > 0, (1 - beta**t).sqrt() / (1 - alpha**t), 1)

    def update(x: Tensor, g: Tensor, v: Tensor, h: Tensor) -> tuple[Tensor, ...]:
        g = norm_coefficient * x + g
        v, h = alpha * v + (1 - alpha) * g, beta * h + (1 - beta) * g * g
        return (1 - norm_coefficient_post) * (x - adjusted.to(x.dtype) * v / (h.sqrt() + epsilon)), v, h

    return _updated(inputs, 4, update)


@training_operator("Momentum")
def momentum(
    rate: Tensor, step: Tensor, *inputs: Tensor, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> tuple[Tensor, ...]:
    one_of("mode", mode, ("standard", "nesterov"))

    def update(x: Tensor, g: Tensor, v: Tensor) -> tuple[Tensor, ...]:
        g = norm_coefficient * x + g
        v = alpha * v + where(_number("T", step) > 0, beta * g, g)
        return x - _number("R", rate).to(x.dtype) * (g + alpha * v if mode == "nesterov" else v), v

    return _updated(inputs, 3, update)


@training_operator("Gradient")
def gradient(*inputs: Tensor, node: Node, xs: list[str], y: str, zs: list[str] | None) -> tuple[Tensor, ...]:
    """Where `y` has several elements, the gradient is that of their sum."""
    names = [*xs, *(zs or ())]
    if len(names) != len(inputs):
        raise InvalidModelError(f"xs and zs name {len(names)} tensors, but it has {len(inputs)} inputs")
    wanted = [position for position in range(len(xs)) if node.wants(position)]
    if not all(inputs[position].dtype.is_float for position in wanted):
        raise InvalidModelError("every tensor in xs whose gradient is asked for must be of a float type")
    variables = [x.materialize() for x in inputs]  # distinct, even where one tensor is given twice
    feeds: dict[str, Value] = dict(zip(names, variables, strict=True))
    target = active_target()
    outer, target.tape = target.tape, []
    try:
        result = node.reevaluate(feeds, y)
        tape = target.tape
    finally:
        target.tape = outer
    if outer is not None:  # a gradient of this gradient is being taken
        outer += tape
    if not isinstance(result, Tensor) or not result.dtype.is_float:
        raise InvalidModelError(f"'{y}' must be a tensor of a float type")
    gradients = dict(zip(wanted, backpropagate(tape, result, [variables[i] for i in wanted]), strict=True))
    return tuple(
        gradients.get(position, inputs[position]) for position in range(len(xs))
    )  # the rest is unread
