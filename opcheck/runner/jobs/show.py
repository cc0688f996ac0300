"""Finds the one case that `opcheck show` runs, and a smaller one that fails as it does."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from opcheck.records import Result, Variant, is_verdict
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.describe import describe
from opcheck.runner.cases.description import BadCaseError, Description
from opcheck.runner.execution.anatomy import working
from opcheck.runner.execution.executor import Executor
from opcheck.runner.execution.observation import Observation, in_variant
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.reduce.passes import REDUCIBLE, shrinking
from opcheck.runner.reduce.reducer import Reducer, reduce
from opcheck.runner.reduce.sections import Sections
from opcheck.runner.suites.model.request import ModelRequest, parse_request
from opcheck.runner.suites.selection import Selection, choose
from opcheck.runner.suites.suite import MODEL_PREFIX, Suite
from opcheck.support.errors import Skipped, UsageError, error_message
from opcheck.support.kit import BackendOptions
from opcheck.support.machine import usable_cores


def load_case(name: str, suite: str, seed: int | None) -> tuple[Suite, Case, Description]:
    chosen = choose(suite, Selection(cases=(name,)), seed, usable_cores())
    [description] = chosen.cases
    try:
        return chosen.suite, chosen.suite.load(description.name), description
    except BadCaseError as error:
        raise UsageError(f"bad case: {error}") from error


def case_in_variant(case: Case, description: Description, variant: Variant) -> tuple[Case, Description]:
    try:
        return in_variant(case, description, variant)
    except Skipped as reason:
        raise UsageError(f"{description.name} has no {variant} variant: {reason}") from reason
    except Exception as error:
        raise UsageError(
            f"cannot make the {variant} variant of {case.name}: {error_message(error)}"
        ) from error


def shrunk(
    suite: Suite, base: Case, failure: Result, timeout: float, options: BackendOptions | None = None
) -> tuple[Case, Observation] | None:
    """A smaller case that fails in the same way, and the answer to it, if there is one."""
    is_refused_graph = failure.status == "unsupported" and len(working(base.model.graph.node)) > 1
    if not is_verdict(failure) or not (failure.status in REDUCIBLE or is_refused_graph):
        return None
    with Executor(timeout, options) as executor, Witnesses() as witnesses:
        passes = shrinking(suite.plainer, witnesses)
        if suite.name.startswith(MODEL_PREFIX) and base.kind != "node":
            passes.insert(0, partial(_bisect, parse_request(suite.name)))
        small, _ = reduce(base, failure, executor, passes)
        if small is base:
            return None
        small, description = case_in_variant(small, describe(small), failure.variant)
        seen = executor.observe(small, failure.backend, description, failure.variant, fresh=True)
    return small, seen


def _bisect(request: ModelRequest, reducer: Reducer) -> None:
    """A real model is too deep for the oracle's bounds, so it is first cut with measured ones."""
    with TemporaryDirectory() as scratch:
        Sections(reducer.case, request, Path(scratch)).bisect(reducer)
