"""What a gate found. `check` fills it in, and reports show it."""

from dataclasses import dataclass

from opcheck.records import Result, Status


@dataclass(frozen=True)
class Judged:
    """A result beside what the expectations say of it."""

    result: Result
    expected: tuple[Status, ...]
    reason: str = ""

    @property
    def surprise(self) -> str:
        """What to call the result, if it is not as expected."""
        if self.result.flaky:
            return "flaky case"
        if self.result.status == "pass":
            return "unexpected pass"
        return "new failure" if "pass" in self.expected else "changed failure"

    @property
    def transition(self) -> str:
        seen = filter(None, (self.result.status, self.result.flaky))
        return f"{' or '.join(self.expected)} -> {' or '.join(seen)}"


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
