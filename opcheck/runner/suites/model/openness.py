"""Follows the values of which nothing is known, and keeps the node that is the cause."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from opcheck.runner.suites.model.graph import label
from opcheck.runner.suites.model.walk import Visit
from opcheck.spec.domains import is_onnx_domain
from opcheck.spec.graphs import SMALL, operator_of, opsets, schema_of
from opcheck.spec.operands import node_roles
from opcheck.support.text import words

SHAPE_READERS = ("Shape", "Size")

_VALUE_SHAPED = words(
    "NonZero Unique Compress NonMaxSuppression If Loop Scan SequenceMap StringSplit StringNormalizer "
    "ImageDecoder"
)
_BY_POSITION = ("SequenceAt", "SequenceInsert", "SequenceErase")  # a sequence's tensors differ in shape


@dataclass(frozen=True)
class Open:
    cause: str  # the subject of "decides", such as "the draw of Bernoulli node 'gate'"
    shape: bool = False  # not even the number of elements is known


def left_open(visit: Visit, given: Mapping[str, Open], *, draws_are_fed: bool) -> Open | None:
    """What is unknown of the node's outputs, where `given` says so of its inputs."""
    op = visit.node.op_type
    for state in given.values():
        if state.shape:
            return state
    if op in SHAPE_READERS or (draws_are_fed and visit.can_be_fed):
        return None
    for name, state in given.items():
        if _may_decide_a_shape(visit, name):
            return replace(state, shape=True)
    if visit.draws:
        return Open(f"the draw of {label(visit.node)}", op in _VALUE_SHAPED)
    if visit.unknown and (op in _VALUE_SHAPED or not visit.stand_in):
        return Open(f"{label(visit.node)}, which the oracle cannot compute,", op in _VALUE_SHAPED)
    return next(iter(given.values()), None)


def _may_decide_a_shape(visit: Visit, name: str) -> bool:
    """Whether the shapes of the node's outputs may follow from the values of this input."""
    node, x = visit.node, visit.inputs[name]
    if node.op_type in _VALUE_SHAPED or visit.unknown:
        return True
    if (name, "shape") in zip(
        node.input, node_roles(node, schema_of(node, opsets(visit.model))), strict=True
    ):
        return True
    is_count = isinstance(x, np.ndarray) and x.dtype.kind == "i" and x.itemsize >= 4 and x.size <= SMALL
    return is_count and (node.op_type in _BY_POSITION or not is_onnx_domain(operator_of(node)[0]))
