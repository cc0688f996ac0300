"""Reduces a failing generated case for as long as it still fails the same way."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ModelProto

from opcheck.records import Result
from opcheck.runner.cases.case import Case, Value
from opcheck.runner.cases.describe import describe
from opcheck.runner.execution.executor import Executor
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.suites.matrix import generate, models, plan
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.registry import declarations
from opcheck.runner.suites.matrix.standings import is_backed

_MOST_ROUNDS = 24


def shrink(case: Case, failure: Result, seed: int, timeout: float = 60) -> Case:
    """A case with fewer options, smaller shapes and simpler values, or the same one if none of those fails.

    `case` is in its base form, and `failure` says on which backend and in which variant it failed, and how.
    """
    if failure.status not in ("fail", "error", "crash") or not case.data_sets:
        return case
    draft = next(d for d in generate.drafts(failure.domain, failure.op, seed) if d.name == case.name)
    while plainer := {other.name: other for other in _with_one_default(draft, seed)}:
        found = _first_alike(
            [generate.case_of(other, seed) for other in plainer.values()], case, failure, timeout
        )
        if found is None:
            break
        case, draft = replace(found, standing=case.standing), plainer[found.name]
    with Witnesses() as witnesses:
        for _ in range(_MOST_ROUNDS):
            candidates = [*_smaller(case, draft, witnesses), *_simpler(case, draft, witnesses)]
            if (found := _first_alike(candidates, case, failure, timeout)) is None:
                break
            case = replace(found, name=f"{draft.name}_shrunk")
    return case


def _with_one_default(draft: Draft, seed: int) -> Iterator[Draft]:
    declaration = declarations()[draft.cell.schema.domain, draft.op]
    for name in draft.picks:
        picks = {other: label for other, label in draft.picks.items() if other != name}
        if plainer := plan.draft(declaration, draft.cell, picks, seed):
            yield plainer


def _smaller(case: Case, draft: Draft, witnesses: Witnesses) -> Iterator[Case]:
    """Keeps a part of one axis, or of all the axes of one length, since those often belong together."""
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
                smaller = _with_inputs(case, draft, cut)
                if smaller and (_is_part_of(smaller, case, start) or is_backed(smaller, witnesses)):
                    yield smaller


def _simpler(case: Case, draft: Draft, witnesses: Witnesses) -> Iterator[Case]:
    """Rounds one input's values, unless that makes ties or zeros, which an operator may not decide."""
    inputs = case.data_sets[0].inputs
    for position, values in enumerate(inputs):
        if not (isinstance(values, np.ndarray) and values.dtype.kind == "f"):
            continue
        for steps in (1, 4):
            with np.errstate(all="ignore"):
                rounded = np.asarray(np.round(values * steps) / steps)
            as_varied = np.unique(np.append(rounded, 0)).size == np.unique(np.append(values, 0)).size
            if as_varied and rounded.tobytes() != values.tobytes():
                simpler = _with_inputs(case, draft, [*inputs[:position], rounded, *inputs[position + 1 :]])
                if simpler and is_backed(simpler, witnesses):
                    yield simpler


def _with_inputs(case: Case, draft: Draft, inputs: list[Value]) -> Case | None:
    """None if these inputs are not valid."""
    model = ModelProto()
    model.CopyFrom(case.model)
    models.describe_inputs(model, inputs)
    for output in model.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    with suppress(Exception):
        return replace(generate.with_expected_values(draft, model, inputs), standing=case.standing)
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


def _first_alike(cases: list[Case], original: Case, failure: Result, timeout: float) -> Case | None:
    """A blunt candidate stands only for a blunt case, since it could not show that the fault was fixed."""
    cases = [case for case in cases if case.data_sets and (original.undecided or not case.undecided)]
    if not cases:
        return None
    named = {str(position): case for position, case in enumerate(cases)}
    index = [replace(describe(case), name=name) for name, case in named.items()]
    with (
        Executor(timeout) as executor,
        executor.spread(index, named.__getitem__, [failure.backend], [failure.variant]) as (_, batches),
    ):
        alike = [int(r.case) for batch in batches for r in batch if _manner(r) == _manner(failure)]
    return cases[min(alike)] if alike else None


def _manner(result: Result) -> tuple[object, ...]:
    """How a case failed, without the counts, shapes and values that shrinking changes."""
    what = result.message.partition(" of ")[0] if result.status == "fail" else result.message
    return result.status, result.phase, re.sub(r"[^A-Za-z]+", " ", what)
