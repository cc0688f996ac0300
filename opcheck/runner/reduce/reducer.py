"""Tries the steps that passes propose, and keeps one only if the backend still fails the same way."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from opcheck.records import Result
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.description import Description
from opcheck.runner.execution.executor import Executor
from opcheck.runner.execution.observation import in_variant

Check = Callable[[Case], bool]  # whether the spec decides a candidate's expected values

_WORDS = re.compile("[A-Za-z]+")


def is_same_failure(one: Result, other: Result, renamed: Iterable[str] = ()) -> bool:
    """Counts, shapes and values may differ, and so may the names in `renamed`."""
    ignored = set(_WORDS.findall(" ".join(renamed)))

    def manner(result: Result) -> tuple[object, ...]:
        what = result.message.partition(" of ")[0] if result.status == "fail" else result.message
        return result.status, result.phase, [word for word in _WORDS.findall(what) if word not in ignored]

    return manner(one) == manner(other)


@dataclass
class Reducer:
    """What a pass works on. Cases are in their base form, and run in the failure's variant."""

    case: Case  # the smallest so far
    result: Result  # how that one fails
    executor: Executor
    fresh: bool = False  # each candidate gets a process of its own
    by_status: bool = False  # any failure with the same status will do

    def consider(self, candidate: Case, is_decided: Check | None = None) -> bool:
        """Keeps the candidate if it fails the same way. `is_decided` may be slow, so it is asked last."""
        # A blunt case could not show that the fault was fixed.
        if not candidate.data_sets or (candidate.undecided and not self.case.undecided):
            return False
        backend, variant = self.result.backend, self.result.variant
        try:
            shown, description = in_variant(candidate, Description(candidate.name, self.result.op), variant)
        except Exception:  # it has no such variant
            return False
        result = self.executor.observe(shown, backend, description, variant, fresh=self.fresh).result
        before, after = ({info.name for info in case.model.graph.output} for case in (self.case, candidate))
        is_same = self.by_status or is_same_failure(self.result, result, before ^ after)
        if (
            kept := result.status == self.result.status
            and is_same
            and (not is_decided or is_decided(candidate))
        ):
            self.case, self.result = candidate, result
        return kept


Pass = Callable[[Reducer], object]


def reduce(
    case: Case, failure: Result, executor: Executor, passes: Sequence[Pass], *, by_status: bool = False
) -> tuple[Case, Result]:
    """Runs each pass in turn. Gives the smallest case and how it fails, or `case` itself if no step was kept.

    The backend stays open between candidates, so one may spoil it for the next. If the smallest case does not
    fail in a fresh process too, the work is done again with a fresh process for each.
    """
    for fresh in (False, True):
        reducer = Reducer(case, failure, executor, fresh, by_status)
        for reduction in passes:
            reduction(reducer)
        reducer.fresh = True
        if fresh or reducer.case is case or reducer.consider(reducer.case):
            break
    return reducer.case, reducer.result


def repeated(*steps: Callable[[Reducer], bool], most: int = 24) -> Pass:
    """A pass that goes back to the first step whenever one keeps a candidate, until none does."""
    return lambda reducer: all(any(step(reducer) for step in steps) for _ in range(most))
