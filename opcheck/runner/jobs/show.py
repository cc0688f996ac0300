"""Finds the one case that `opcheck show` runs, and a smaller one that fails as it does."""

from opcheck.records import Result, Variant
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.describe import describe
from opcheck.runner.cases.description import BadCaseError, Description
from opcheck.runner.execution.executor import Executor
from opcheck.runner.execution.observation import Observation, in_variant
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.reduce.passes import REDUCIBLE, shrinking
from opcheck.runner.reduce.reducer import reduce
from opcheck.runner.suites.selection import Selection, choose
from opcheck.runner.suites.suite import Suite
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
    if not suite.plainer or failure.status not in REDUCIBLE:
        return None
    with Executor(timeout, options) as executor, Witnesses() as witnesses:
        small, _ = reduce(base, failure, executor, shrinking(suite.plainer, witnesses))
        if small is base:
            return None
        small, description = case_in_variant(small, describe(small), failure.variant)
        seen = executor.observe(small, failure.backend, description, failure.variant, fresh=True)
    return small, seen
