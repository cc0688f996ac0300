"""What a gate found. The runner fills it in, and reports show it."""

from dataclasses import dataclass

from opcheck.records import Result, Run, Status

NOTHING_JUDGED = "no case was judged"


def is_unloaded(result: Result) -> bool:
    """The backend never saw the case, which is bad or which opcheck failed to make. That is no verdict."""
    return result.phase == "load" and result.status != "skipped"


def is_verdict(result: Result) -> bool:
    return result.status != "skipped" and result.phase != "load"


def judged_nothing(run: Run) -> bool:
    """One shard of several may well hold nothing to judge; their merge may not."""
    return run.header.shard in (None, "1/1") and not any(map(is_verdict, run.results))


@dataclass(frozen=True)
class Judged:
    """A result beside what the expectations say of it."""

    result: Result
    expected: tuple[Status, ...]
    reason: str = ""

    @property
    def surprise(self) -> str:
        """What to call the result, if it is not as expected."""
        if self.result.status == "pass":
            return "unexpected pass"
        return "new failure" if "pass" in self.expected else "changed failure"

    @property
    def transition(self) -> str:
        return f"{' or '.join(self.expected)} -> {self.result.status}"


@dataclass(frozen=True)
class Gate:
    surprises: list[Judged]  # new failures first, unexpected passes last
    known: list[Judged]  # failures, as expected
    unused: list[str]  # entries that match no case, where the run covers the whole suite
    obstacle: str  # why the run cannot pass whatever its results are, or nothing
    unloaded: list[Result]  # cases that the backend never saw, and that no entry excuses

    @property
    def passed(self) -> bool:
        return not (self.surprises or self.obstacle or self.unloaded)
