"""Follows the values of which nothing is known, and keeps the node that is the cause."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from opcheck.runner.suites.model.graph import label
from opcheck.runner.suites.model.walk import Visit
from opcheck.spec.graphs import SMALL

SHAPE_READERS = ("Shape", "Size")

_VALUE_SHAPED = ("NonZero", "Unique", "Compress", "NonMaxSuppression", "If", "Loop")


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
        x = visit.inputs[name]
        if op in _VALUE_SHAPED or (isinstance(x, np.ndarray) and x.dtype == np.int64 and x.size <= SMALL):
            return replace(state, shape=True)
    if visit.draws:
        return Open(f"the draw of {label(visit.node)}", op in _VALUE_SHAPED)
    if visit.unknown and (op in _VALUE_SHAPED or not visit.stand_in):
        return Open(f"{label(visit.node)}, which the oracle cannot compute,", op in _VALUE_SHAPED)
    return next(iter(given.values()), None)
