"""Finds the parts of softmax(queries @ keys.T) under the left operand of a product."""

from dataclasses import dataclass, field
from math import inf

from opcheck.engine.compiler.nodes import Primitive, tensor_of
from opcheck.engine.sizes import same, same_shape
from opcheck.engine.target import Shape
from opcheck.engine.tensor import Tensor

_MODERATE = 256.0  # a scale is within this factor of 1

# The rows whose weights are set to 0, if any
NO_ROWS, ROWS_OF_NAN, ROWS_WITHOUT_KEYS = range(3)


@dataclass
class Weights:
    """`softmax(where(kept, queries @ keys.T * scale + bias, fill))`, along rows.

    `kept` and `bias` come with the shape to which they broadcast, since the scores may have been reshaped.
    """

    zeroed: int = NO_ROWS
    kept: tuple[Tensor, Shape] | None = None
    fill: float = -inf
    bias: tuple[Tensor, Shape] | None = None
    scale: float = 1.0
    factors: list[Tensor] = field(default_factory=list)


def weights_under(x: Tensor) -> Weights | None:
    node = outer = x.data.under_reshapes()
    if (parts := _parts(outer, "where")) and _scalar(parts[1]) == 0:
        node = parts[2]
    scores = _softmax_of(node)
    if scores is None or not _same_rows(scores, x.data) or not _same_rows(outer, x.data):
        return None
    if (zeroed := NO_ROWS if node is outer else _zeroed(outer, node, scores)) is None:
        return None
    found = Weights(zeroed)
    return found if _take_apart(scores, found) else None


def _zeroed(choice: Primitive, weights: Primitive, scores: Primitive) -> int | None:
    condition = choice.operands[0].under_reshapes()
    if _parts(condition, "ne") == [weights, weights]:
        return ROWS_OF_NAN
    match _parts(condition, "eq"):
        case [peak, level] if _scalar(level) == -inf and _is_column_of(choice.operands[0], choice):
            return ROWS_WITHOUT_KEYS if _along_rows(peak, "max", choice) is scores else None
    return None


def _parts(node: Primitive, op: str) -> list[Primitive]:
    return [x.under_reshapes() for x in node.operands] if node.op == op else []


def _scalar(node: Primitive) -> float | None:
    node = node.under_reshapes()
    if node.varies or node.size != 1:
        return None
    return node.params[0] if node.op == "full" else None if node.folded is None else node.folded.item()


def _along_rows(node: Primitive, combiner: str, user: Primitive) -> Primitive | None:
    """What the node reduces, if that gives one value for each row of its user."""
    if node.op != "reduce" or not node.operands or node.params != (combiner, (len(node.shape) - 1,)):
        return None
    return _same_rows(node.operands[0], user)


def _same_rows(operand: Primitive, user: Primitive) -> Primitive | None:
    base = operand.under_reshapes()
    is_alike = same(base.size, user.size) and all(
        x.shape and same(x.shape[-1], user.shape[-1]) for x in (operand, base)
    )
    return base if is_alike else None


def _is_column_of(operand: Primitive, user: Primitive) -> bool:
    return same_shape(operand.shape, (*user.shape[:-1], 1))


def _softmax_of(node: Primitive) -> Primitive | None:
    match _parts(node, "mul"):
        case [powers, inverse] if _parts(powers, "exp") and _parts(inverse, "div"):
            (shifted,), (one, total) = _parts(powers, "exp"), _parts(inverse, "div")
        case _:
            return None
    if _scalar(one) != 1 or _along_rows(total, "add", node) is not powers or not _parts(shifted, "sub"):
        return None
    scores, peak = _parts(shifted, "sub")
    are_columns = all(_is_column_of(x.operands[1], x) for x in (node, shifted))
    return scores if are_columns and _along_rows(peak, "max", shifted) is scores else None


def _take_apart(node: Primitive, found: Weights) -> bool:
    """Notes each step from the scores back to their product."""
    while node.op == "where" and node.operands:
        condition, chosen, other = node.operands
        kept = tensor_of(condition)
        if _scalar(other) is None:
            kept, chosen, other = ~kept, other, chosen
        fill, inner = _scalar(other), _same_rows(chosen, node)
        if fill is None or inner is None:
            return False
        if found.kept:
            if fill != found.fill or not same_shape(found.kept[1], node.shape):
                return False
            kept = kept & found.kept[0]
        found.kept, found.fill, node = (kept, node.shape), fill, inner
    if node.op == "add" and node.operands:
        for scores, bias in (node.operands, node.operands[::-1]):
            if (inner := _same_rows(scores, node)) and _is_scaled_product(inner, found):
                found.bias = tensor_of(bias), node.shape
                return True
    return _is_scaled_product(node, found)


def _is_scaled_product(node: Primitive, found: Weights) -> bool:
    scale = 1.0
    if node.op in ("mul", "div") and node.operands:
        factor, inner = _scalar(node.operands[1]), _same_rows(node.operands[0], node)
        if not factor or not 1 / _MODERATE <= factor <= _MODERATE or inner is None:
            return False
        scale, node = factor if node.op == "mul" else 1 / factor, inner
    found.scale, found.factors = scale, list(map(tensor_of, node.factors))
    return bool(node.factors)
