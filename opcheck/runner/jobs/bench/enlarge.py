"""Makes a large workload for any operator, by repeating one of its official cases along the first axis."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from math import isqrt
from typing import TypeGuard

import numpy as np

from opcheck.engine.session import Session
from opcheck.engine.targets import open_target
from opcheck.runner.cases.case import Case, DataSet, Value, fed_inputs
from opcheck.spec.dtypes import Array
from opcheck.spec.graphs import forget_shapes
from opcheck.support.errors import InvalidModelError

_SEQUENTIAL, _MOST_STEPS = ("RNN", "GRU", "Scan"), 300  # their first axis is time
_TRIAL = 5  # repeats
_ELEMENTS = {"large": 1 << 20, "odd": 1_000_003}


def enlarged(case: Case, size: str) -> Case | None:
    """None if the operator has no axis to grow along."""
    model = deepcopy(case.model)
    forget_shapes([*fed_inputs(model.graph), *model.graph.output])
    inputs, outputs = case.data_sets[0].inputs, case.data_sets[0].outputs
    for grown in _choices(inputs):
        try:
            trial = Session(model, open_target("numpy")).run(_repeated(inputs, grown, _TRIAL))
        except InvalidModelError:
            continue
        repeats = max(_ELEMENTS[size] // _largest([*outputs, *inputs]), 1)
        if _largest(trial) > _TRIAL * _largest(outputs):  # two of the output's axes grow
            repeats = isqrt(repeats)
        if any(node.op_type in _SEQUENTIAL for node in model.graph.node):
            repeats = min(repeats, _MOST_STEPS)
        repeats |= size == "odd"
        return replace(case, model=model, data_sets=[DataSet(_repeated(inputs, grown, repeats), [])])
    return None


def _largest(values: list[Value]) -> int:
    return max((value.size for value in values if _has_axes(value)), default=1)


def _has_axes(value: Value) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) and value.ndim > 0 and value.size > 1


def _choices(inputs: list[Value]) -> Iterator[set[int]]:
    """Which inputs may share the growing axis: the first alone, those of its rank, or those of its length."""
    if inputs and _has_axes(inputs[0]):
        shapes = {k: value.shape for k, value in enumerate(inputs) if _has_axes(value)}
        alike = {k for k, shape in shapes.items() if shape[0] == shapes[0][0]}
        if len(shapes[0]) > 1 or inputs[0].dtype != np.int64:  # such a vector may be a shape
            yield from ({0}, {k for k in alike if len(shapes[k]) == len(shapes[0])}, alike)


def _repeated(inputs: list[Value], grown: set[int], times: int) -> list[Value]:
    return [
        np.tile(value, (times,) + (1,) * (value.ndim - 1))
        if k in grown and isinstance(value, np.ndarray)
        else value
        for k, value in enumerate(inputs)
    ]
