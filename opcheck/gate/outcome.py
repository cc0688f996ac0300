"""What a gate found. `check` fills it in, and reports show it."""

from dataclasses import dataclass
from typing import Literal

from opcheck.records import Result, is_unloaded
from opcheck.statuses import ShownStatus

Expected = ShownStatus | Literal["claimed"]  # an entry's `status`

_SURPRISES = {
    "pass": "unexpected pass",
    "eased": "eased pass",
    "unclaimed": "unclaimed case",
    "skipped": "skipped case",
}


def outcome(result: Result) -> ShownStatus:
    """What an entry's `status` is held against."""
    return "eased" if result.eased else result.status


def outcomes(result: Result) -> tuple[ShownStatus, ...]:
    """None for a case that is skipped whatever the backend does. One that the backend skips has a phase."""
    if result.status == "skipped" and not result.phase:
        return ()
    return (outcome(result), result.flaky) if result.flaky else (outcome(result),)


def is_telling(result: Result) -> bool:
    """Whether it can confirm or refute an entry."""
    return bool(outcomes(result)) and not is_unloaded(result)


@dataclass(frozen=True)
class Judged:
    """A result beside what the expectations say of it."""

    result: Result
    expected: tuple[Expected, ...]
    reason: str = ""

    @property
    def surprise(self) -> str:
        """What to call the result, if it is not as expected."""
        if self.result.flaky:
            return "flaky case"
        failure = "new failure" if "pass" in self.expected else "changed failure"
        return _SURPRISES.get(outcome(self.result), failure)

    @property
    def transition(self) -> str:
        return f"{' or '.join(self.expected)} -> {' or '.join(outcomes(self.result))}"


@dataclass(frozen=True)
class Gate:
    surprises: list[Judged]  # new failures first, unexpected passes last
    known: list[Judged]  # failures, as expected
    unused: list[str]  # entries that match no case, where the run covers the whole suite
    obstacle: str  # why the run cannot pass whatever its results are, or nothing
    unloaded: list[Result]  # cases that the backend never saw, and that no entry excuses
    outgrown: list[str]  # a line for each entry that excuses more cases than its count

    @property
    def passed(self) -> bool:
        return not (self.surprises or self.obstacle or self.unloaded or self.outgrown)
