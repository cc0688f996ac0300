"""Reverse-mode differentiation of the primitives. It is written on tensors, so it can be nested."""

from collections.abc import Callable, Sequence
from math import inf, pi, sqrt

from opcheck.engine.target import Params
from opcheck.engine.tensor import Tensor, apply, full, iota, positions, where
from opcheck.spec.dtypes import INT64
from opcheck.support.errors import UnsupportedError

Entry = tuple[str, Sequence[Tensor], Params, Tensor]  # a primitive, its operands and parameters, its result
# From the result's gradient, an operand's position, and the entry's operands, parameters and result.
Rule = Callable[[Tensor, int, Sequence[Tensor], Params, Tensor], Tensor]

_STEPS = frozenset({"floor", "ceil", "rint", "trunc", "floordiv"})  # flat wherever they are differentiable


def backpropagate(tape: Sequence[Entry], y: Tensor, xs: Sequence[Tensor]) -> list[Tensor]:
    """The gradient of the sum of `y` with respect to each of `xs`."""
    varying = set(xs)
    for op, operands, _, result in tape:
        if result.dtype.is_float and op not in _STEPS and not varying.isdisjoint(operands):
            varying.add(result)
    gradients = {y: full(y.shape, 1, y.dtype)} if y in varying else {}
    for op, operands, params, result in reversed(tape):
        if (g := gradients.pop(result, None)) is None or not result.size:
            continue
        for position, operand in enumerate(operands):
            if operand in varying and operand.size:
                part = _summed_to(_pull_back(op, g, position, operands, params, result), operand)
                gradients[operand] = gradients[operand] + part if operand in gradients else part
    return [gradients[x] if x in gradients else full(x.shape, 0, x.dtype) for x in xs]


def _pull_back(
    op: str, g: Tensor, position: int, operands: Sequence[Tensor], params: Params, y: Tensor
) -> Tensor:
    if op in _RULES:
        return _RULES[op](g, position, operands, params, y)
    if op not in _SLOPES:
        raise UnsupportedError(f"Gradient cannot differentiate through {op}")
    slope = _SLOPES[op][position](*operands, y)
    # A branch that `where` did not select may be infinite or NaN there, and must not leak.
    return g * where(g.eq(0) & ~(slope.abs() < inf), 0, slope)


def _summed_to(g: Tensor, operand: Tensor) -> Tensor:
    """Undoes broadcasting."""
    g = g.sum(range(g.ndim - operand.ndim))
    return g.sum([axis for axis, size in enumerate(operand.shape) if size != g.shape[axis]], keepdims=True)


def _sign(x: Tensor) -> Tensor:
    """1 at zero, which makes the usual stable forms of sigmoid and softplus right there too."""
    return 1 - 2 * (x < 0).to(x.dtype)


# For each operand of an elementwise primitive, the slope as a function of the operands and the result.
_SLOPES: dict[str, tuple[Callable[..., Tensor], ...]] = {
    "abs": (lambda x, y: _sign(x),),
    "exp": (lambda x, y: y,),
    "expm1": (lambda x, y: x.exp(),),
    "log": (lambda x, y: 1 / x,),
    "log1p": (lambda x, y: 1 / (1 + x),),
    "sqrt": (lambda x, y: 0.5 / y,),
    "erf": (lambda x, y: 2 / sqrt(pi) * (-x * x).exp(),),
    "sin": (lambda x, y: x.cos(),),
    "cos": (lambda x, y: -x.sin(),),
    "tan": (lambda x, y: 1 + y * y,),
    "asin": (lambda x, y: 1 / ((1 - x) * (1 + x)).sqrt(),),
    "acos": (lambda x, y: -1 / ((1 - x) * (1 + x)).sqrt(),),
    "atan": (lambda x, y: 1 / (1 + x * x),),
    "sinh": (lambda x, y: x.cosh(),),
    "cosh": (lambda x, y: x.sinh(),),
    "tanh": (lambda x, y: 1 - y * y,),
    "asinh": (lambda x, y: 1 / y.cosh(),),
    "acosh": (lambda x, y: 1 / y.sinh(),),
    "atanh": (lambda x, y: 1 / ((1 - x) * (1 + x)),),
    "mul": (lambda a, b, y: b, lambda a, b, y: a),
    "div": (lambda a, b, y: 1 / b, lambda a, b, y: -y / b),
    "mod": (lambda a, b, y: full((), 1, a.dtype), lambda a, b, y: ((y - a) / b).rint()),
    "fmod": (lambda a, b, y: full((), 1, a.dtype), lambda a, b, y: ((y - a) / b).rint()),
    "pow": (
        lambda a, b, y: where(b.eq(0), 0, b * a ** (b - 1)),
        lambda a, b, y: where(a.eq(0), 0, y * a.log()),
    ),
    "atan2": (lambda a, b, y: b / (a * a + b * b), lambda a, b, y: -a / (a * a + b * b)),
    "copysign": (lambda a, b, y: _sign(a) * _sign(b), lambda a, b, y: full((), 0, a.dtype)),
    "logaddexp": (lambda a, b, y: (a - y).exp(), lambda a, b, y: (b - y).exp()),
}


def _numbered(x: Tensor) -> Tensor:
    return iota(x.size).reshape(x.shape)


def _gathered_back(g: Tensor, sources: Tensor, x: Tensor) -> Tensor:
    """Adds each gradient to the element of `x` whose flat position `sources` gives."""
    flat = full((x.size,), 0, g.dtype).scatter(sources.reshape((g.size,)), g.reshape((g.size,)), 0, "add")
    return flat.reshape(x.shape)


def _selection(op: str) -> Rule:
    """For a primitive that copies elements: the same primitive on their positions says which."""

    def rule(g: Tensor, position: int, operands: Sequence[Tensor], params: Params, y: Tensor) -> Tensor:
        x, *others = operands
        return _gathered_back(g, apply(op, [_numbered(x), *others], params, y.shape, INT64, INT64), x)

    return rule


def _pad(g: Tensor, position: int, operands: Sequence[Tensor], params: Params, y: Tensor) -> Tensor:
    x = operands[0]
    if position:
        return where(full(x.shape, 1, INT64).pad(params).eq(0), g, 0)
    return g[tuple(slice(lead, lead + size) for (lead, _), size in zip(params, x.shape, strict=True))]


def _concat(g: Tensor, position: int, operands: Sequence[Tensor], params: Params, y: Tensor) -> Tensor:
    (axis,) = params
    start = sum(piece.shape[axis] for piece in operands[:position])
    return g.along(axis, slice(start, start + operands[position].shape[axis]))


def _share_of_product(x: Tensor, zeros: Tensor, nonzero_product: Tensor) -> Tensor:
    """The product of the other factors, given how many of all the factors are zero and the rest's product."""
    own = x.eq(0)
    return where(zeros.eq(own.to(INT64)), nonzero_product / where(own, 1, x), 0)


def _without_zeros(x: Tensor) -> Tensor:
    return where(x.eq(0), 1, x)


def _scatter(g: Tensor, position: int, operands: Sequence[Tensor], params: Params, y: Tensor) -> Tensor:
    (x, indices, updates), (axis, combiner) = operands, params
    own = operands[position]

    def at_own(values: Tensor) -> Tensor:
        return values.take_along(indices, axis) if position else values

    def count(in_x: Tensor, in_updates: Tensor) -> Tensor:
        return at_own(in_x.to(INT64).scatter(indices, in_updates.to(INT64), axis, "add"))

    if combiner == "add":
        return at_own(g)
    if combiner == "mul":
        product = _without_zeros(x).scatter(indices, _without_zeros(updates), axis, "mul")
        return at_own(g) * _share_of_product(own, count(x.eq(0), updates.eq(0)), at_own(product))
    if combiner:
        ties = count(x.eq(y), updates.eq(y.take_along(indices, axis)))
        return where(own.eq(at_own(y)), at_own(g) / ties.to(g.dtype), 0)
    winners = full(x.shape, -1, INT64).scatter(indices, _numbered(updates), axis)
    return where(at_own(winners).eq(_numbered(updates) if position else -1), at_own(g), 0)


def _reduce(g: Tensor, position: int, operands: Sequence[Tensor], params: Params, y: Tensor) -> Tensor:
    (x,), (combiner, axes) = operands, params
    if combiner == "add":
        return g.broadcast_to(x.shape)
    if combiner == "mul":
        zeros = x.eq(0).to(INT64).sum(axes, keepdims=True)
        return g * _share_of_product(x, zeros, _without_zeros(x).prod(axes, keepdims=True))
    reached = x.eq(y).to(x.dtype)
    return g * reached / reached.sum(axes, keepdims=True)


def _scan(g: Tensor, position: int, operands: Sequence[Tensor], params: Params, y: Tensor) -> Tensor:
    (x,), (combiner, axis) = operands, params

    def from_the_end(values: Tensor, combiner: str = "add") -> Tensor:
        return values.flip(axis).scan(combiner, axis).flip(axis)

    if combiner == "add":
        return from_the_end(g)
    if combiner == "mul":
        zeros = x.eq(0).to(INT64).scan("add", axis)
        weighted = g * _without_zeros(x).scan("mul", axis)
        at_first_zero = from_the_end(where(zeros.eq(1), weighted, 0))
        return where(x.eq(0), at_first_zero, from_the_end(g * y) / _without_zeros(x))
    if combiner == "logaddexp":
        rising, falling = (from_the_end(part.maximum(0).log() - y, combiner) for part in (g, -g))
        return (x + rising).exp() - (x + falling).exp()
    leaders = where(x.eq(y), positions(x.shape, axis), 0).scan("max", axis)
    return full(x.shape, 0, g.dtype).scatter(leaders, g, axis, "add")


_RULES: dict[str, Rule] = {
    "add": lambda g, position, operands, params, y: g,
    "sub": lambda g, position, operands, params, y: -g if position else g,
    "neg": lambda g, position, operands, params, y: -g,
    "max": lambda g, position, operands, params, y: where(operands[0].eq(y).ne(bool(position)), g, 0),
    "min": lambda g, position, operands, params, y: where(operands[0].eq(y).ne(bool(position)), g, 0),
    "where": lambda g, position, operands, params, y: where(operands[0].eq(position == 1), g, 0),
    "cast": lambda g, position, operands, params, y: g.to(operands[0].dtype),
    "materialize": lambda g, position, operands, params, y: g,
    "broadcast": lambda g, position, operands, params, y: g,
    "reshape": lambda g, position, operands, params, y: g.reshape(operands[0].shape),
    "permute": lambda g, position, operands, params, y: g.permute(map(params.index, range(y.ndim))),
    "matmul": lambda g, position, operands, params, y: (
        operands[0].transposed() @ g if position else g @ operands[1].transposed()
    ),
    "slice": _selection("slice"),
    "window": _selection("window"),
    "take": _selection("take"),
    "pad": _pad,
    "concat": _concat,
    "scatter": _scatter,
    "reduce": _reduce,
    "scan": _scan,
}
