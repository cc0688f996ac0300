"""Tries the steps that passes propose, and keeps one only if the backend still fails the same way."""

import math
import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opcheck.records import Result
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.description import Description
from opcheck.runner.execution.anatomy import no_stricter, wrong_outputs
from opcheck.runner.execution.executor import Executor
from opcheck.runner.execution.observation import in_variant

Check = Callable[[Case], bool]  # whether the spec decides a candidate's expected values

_WORDS = re.compile("[A-Za-z]+")
_GROSS = 1e-2  # of the largest expected value; an error that large is no matter of accuracy


def is_same_failure(one: Result, other: Result, renamed: Iterable[str] = ()) -> bool:
    """Counts, shapes and values may differ, and so may the names in `renamed`."""
    names = "|".join(map(re.escape, sorted(renamed, key=len, reverse=True))) or "(?!)"

    def manner(result: Result) -> tuple[object, ...]:
        if result.status == "fail":
            what = re.sub(rf"^(data set \d+: )?(output ({names})(?=[:[]))?", "", result.message)
            what = what.partition(" of ")[0]
        else:
            what = re.sub(rf"(?<![A-Za-z\d])({names})(?![A-Za-z\d])", "", result.message)
        return result.status, result.phase, _WORDS.findall(what)

    return manner(one) == manner(other)


@dataclass
class Reducer:
    """What a pass works on. Cases are in their base form, and run in the failure's variant."""

    case: Case  # the smallest so far
    result: Result  # how that one fails
    executor: Executor
    fresh: bool = False  # each candidate gets a process of its own
    by_status: bool = False  # any failure with the same status will do
    deadline: float = math.inf  # by `time.monotonic`; after it, no candidate is tried

    def __post_init__(self) -> None:
        self._first = self.case
        self._first_error = _relative_error(self.case, self.result)

    def trial(self, candidate: Case) -> Result | None:
        """How the backend does on it. None if it does not exist in the variant, or if time is up."""
        if time.monotonic() > self.deadline:
            return None
        backend, variant = self.result.backend, self.result.variant
        candidate = no_stricter(self._first, candidate)
        try:
            shown, description = in_variant(candidate, Description(candidate.name, self.result.op), variant)
        except Exception:
            return None
        return self.executor.observe(shown, backend, description, variant, fresh=self.fresh).result

    def consider(self, candidate: Case, is_decided: Check | None = None) -> bool:
        """Keeps the candidate if it fails the same way. `is_decided` may be slow, so it is asked last."""
        # A blunt case could not show that the fault was fixed.
        if not candidate.data_sets or (candidate.undecided and not self.case.undecided):
            return False
        result = self.trial(candidate)
        if not (result and result.status == self.result.status):
            return False
        if not (self.by_status or self._is_same(candidate, result)):
            return False
        if kept := not is_decided or is_decided(candidate):
            self.case, self.result = no_stricter(self._first, candidate), result
        return kept

    def _is_same(self, candidate: Case, result: Result) -> bool:
        """A wrong value must not turn into a NaN, nor an error into a far slighter one."""
        first, error = self._first_error, _relative_error(candidate, result)
        if first < math.inf == error or error < min(first, _GROSS) / 10:
            return False
        if result.status == "fail":
            return is_same_failure(self.result, result, _output_names(self.case) ^ _output_names(candidate))
        return is_same_failure(self.result, result, _all_names(self.case) | _all_names(candidate))


def _relative_error(case: Case, result: Result) -> float:
    """NaN, which passes no comparison, unless the values of floats are wrong."""
    if result.status != "fail" or result.worst_ulp is None or not result.worst_error:
        return math.nan
    wrong = wrong_outputs(case, result)
    sizes = [
        np.abs(value[np.isfinite(value)]).max(initial=0)
        for data_set in case.data_sets
        for info, value in zip(case.model.graph.output, data_set.outputs, strict=True)
        if info.name in wrong and isinstance(value, np.ndarray) and value.dtype != object
    ]
    return result.worst_error / (float(max(sizes, default=0)) or 1.0)


def _output_names(case: Case) -> set[str]:
    return {info.name for info in case.model.graph.output}


def _all_names(case: Case) -> set[str]:
    return {name for node in case.model.graph.node for name in (node.name, *node.input, *node.output) if name}


Pass = Callable[[Reducer], object]


def reduce(
    case: Case,
    failure: Result,
    executor: Executor,
    passes: Sequence[Pass],
    *,
    by_status: bool = False,
    deadline: float = math.inf,
) -> tuple[Case, Result]:
    """Runs each pass in turn. Gives the smallest case and how it fails, or `case` itself if no step was kept.

    The backend stays open between candidates, so one may spoil it for the next. If the smallest case does not
    fail in a fresh process too, the work is done again with a fresh process for each.
    """
    for fresh in (False, True):
        reducer = Reducer(case, failure, executor, fresh, by_status, deadline)
        for reduction in passes:
            reduction(reducer)
        reducer.fresh, reducer.deadline = True, math.inf
        if fresh or reducer.case is case or reducer.consider(reducer.case):
            break
    return reducer.case, reducer.result


def repeated(*steps: Callable[[Reducer], bool], most: int = 24) -> Pass:
    """A pass that goes back to the first step whenever one keeps a candidate, until none does."""
    return lambda reducer: all(any(step(reducer) for step in steps) for _ in range(most))
