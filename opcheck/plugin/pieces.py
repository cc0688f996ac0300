"""What a definition uses to bring allowances with it: ONNX's own operators, and margins of its own.

On every target but the oracle these cost nothing.
"""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from opcheck.engine.graph import Step, signature_of
from opcheck.engine.ops.linalg import centred
from opcheck.engine.registry import Node
from opcheck.engine.target import active_target
from opcheck.engine.tensor import Tensor, full, where
from opcheck.runner.oracle.bounded import wide
from opcheck.runner.oracle.target import OracleTarget
from opcheck.spec.dtypes import FLOAT64, INT32, UINT8

_OPSET = 24  # fixed, so that a plugin means the same under every onnx
_MOST_WAYS = 9


def onnx_operator(op: str, /, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    """The first output of one of ONNX's operators, as opset 24 has it, with all that its node is allowed."""
    return onnx_outputs(op, 1, *inputs, **attributes)[0]


def onnx_outputs(op: str, count: int, /, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
    """As `onnx_operator`, for the first `count` outputs. An attribute of None keeps its default."""
    signature = signature_of("", op, _OPSET)
    given = {name: value for name, value in attributes.items() if value is not None}
    step = Step(op, op, (), (op,) * count, signature, signature.defaults | given)
    node = {"node": Node(signature.version, step.outputs, lambda *_: None)} if signature.takes_node else {}

    def evaluate() -> list[Tensor]:
        result = signature.function(*inputs, **step.attributes, **node)
        return list(result[:count]) if isinstance(result, tuple) else [result]

    target = active_target()
    if isinstance(target, OracleTarget):
        return target.evaluate_part(step, list(inputs), evaluate)
    return evaluate()


def loosened(x: Tensor, margin: Callable[[], Tensor]) -> Tensor:
    """The same values, from which an honest kernel may be further off by `margin()`, which broadcasts."""
    if not isinstance(active_target(), OracleTarget) or not x.size:
        return x
    extra = np.abs(wide(margin().broadcast_to(x.shape).data.value))
    error = np.where(extra > 0, x.data.bound() + extra, x.data.signed_error())
    return Tensor(x.shape, x.dtype, x.stored, replace(x.data, error=error))


def leaping(x: Tensor) -> Tensor:
    """The same integers, for a definition in which one of them reaches a result by several ways.

    A kernel takes a step that is in doubt whole, and by all those ways at once. The oracle adds errors in
    quadrature, which holds only for errors with room to spare.
    """
    if not isinstance(active_target(), OracleTarget) or x.data.error is None:
        return x
    return Tensor(x.shape, x.dtype, x.stored, replace(x.data, error=x.data.error * _MOST_WAYS**0.5))


def byte_steps(steps: Tensor, zero_point: Tensor) -> Tensor:
    """Whole floats as int32, which are known to lie within uint8 once the zero point is added.

    A compiler sees the bytes, and multiplies them as such. The oracle is spared the zero point's doubt.
    """
    if isinstance(active_target(), OracleTarget):
        return steps.cast(INT32)
    return centred((steps + zero_point.to(steps.dtype)).cast(UINT8), zero_point)


def unspecified(x: Tensor, places: Callable[[], Tensor]) -> Tensor:
    """The same values, which are not scored wherever `places()` is true."""
    return loosened(x, lambda: where(places(), full((), inf, FLOAT64), 0))
