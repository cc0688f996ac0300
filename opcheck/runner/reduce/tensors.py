"""Steps that cut a case's inputs and round their values. The oracle gives the new expected values."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.runner.cases.case import Case, Value
from opcheck.runner.judge.sharpness import undecided
from opcheck.runner.reduce.reducer import Check, Reducer
from opcheck.runner.suites.matrix.generate import expected_values
from opcheck.runner.suites.matrix.models import describe_inputs
from opcheck.spec.graphs import forget_shapes


def cut_an_axis(is_decided: Check, reducer: Reducer) -> bool:
    """Keeps a part of one axis, or of all the axes of one length, since those often belong together."""
    case = reducer.case
    inputs: list[Any] = case.data_sets[0].inputs
    axes = [(i, axis) for i, x in enumerate(inputs) if isinstance(x, np.ndarray) for axis in range(x.ndim)]
    for length in sorted({inputs[i].shape[axis] for i, axis in axes} - {0, 1}, reverse=True):
        alike = [(i, axis) for i, axis in axes if inputs[i].shape[axis] == length]
        last_axes = [(i, axis) for i, axis in alike if axis == inputs[i].ndim - 1]
        groups = dict.fromkeys(map(tuple, [alike, last_axes, *([one] for one in alike)]))
        parts = dict.fromkeys(
            [(0, 1), (length - 1, length), (0, length // 2), (length // 2, length), (1, length)]
        )
        for start, stop in parts:
            for group in filter(None, groups):
                cut = list(inputs)
                for i, axis in group:
                    cut[i] = cut[i].take(range(start, stop), axis)
                if smaller := recomputed(case, cut):
                    is_slice = _is_part_of(smaller, case, start)
                    if reducer.consider(smaller, None if is_slice else is_decided):
                        return True
    return False


def round_an_input(is_decided: Check, reducer: Reducer) -> bool:
    """Rounds one input's values, unless that makes ties or zeros, which an operator may not decide."""
    inputs = reducer.case.data_sets[0].inputs
    for position, values in enumerate(inputs):
        if not (isinstance(values, np.ndarray) and values.dtype.kind == "f"):
            continue
        for steps in (1, 4):
            with np.errstate(all="ignore"):
                rounded = np.asarray(np.round(values * steps) / steps)
            as_varied = np.unique(np.append(rounded, 0)).size == np.unique(np.append(values, 0)).size
            if as_varied and rounded.tobytes() != values.tobytes():
                simpler = recomputed(reducer.case, [*inputs[:position], rounded, *inputs[position + 1 :]])
                if simpler and reducer.consider(simpler, is_decided):
                    return True
    return False


def recomputed(case: Case, inputs: list[Value]) -> Case | None:
    """The case on other inputs, or None if they are not valid."""
    model = deepcopy(case.model)
    describe_inputs(model, inputs)
    del model.graph.value_info[:]
    forget_shapes(model.graph.output)
    bounds = (bound for bound in case.data_sets[0].allowances or () if isinstance(bound, np.ndarray))
    scores_sign_of_zero = any(np.signbit(bound).any() for bound in bounds)
    with suppress(Exception):
        data_set = expected_values(model, inputs, scores_sign_of_zero)
        name = f"{case.name.removesuffix('_shrunk')}_shrunk"
        changed = replace(case, name=name, model=model, data_sets=[data_set])
        return replace(changed, undecided=undecided(changed))
    return None


def _is_part_of(smaller: Case, case: Case, start: int) -> bool:
    """Whether its expected values are a slice of the case's, and so as well decided as those."""
    for part, whole in zip(smaller.data_sets[0].outputs, case.data_sets[0].outputs, strict=True):
        if not (isinstance(part, np.ndarray) and isinstance(whole, np.ndarray) and part.ndim == whole.ndim):
            return False
        window = [
            slice(None) if n == m else slice(start, start + n)
            for n, m in zip(part.shape, whole.shape, strict=True)
        ]
        if whole[(*window, ...)].tobytes() != part.tobytes():
            return False
    return True
