"""Makes sure that a failure or a surprise is the case's own, and not the work of chance or of earlier cases.

A fresh process for each failure would cost more than the rest of a run. So failures wait, and many are run
again in one fresh process, last first: whatever spoilt a case before now comes after it.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from opcheck.records import Result, is_unloaded, shown_status
from opcheck.runner.execution.host import Host
from opcheck.statuses import BUGS, FATAL, RANKS, Status

Verdicts = list[tuple[int, Result]]  # by the number of the unit

_LEAST_WAIT = 5  # seconds
_WAIT_PER_OPENING = 30  # so that opening the backend again takes a small share of the run
_KILLED = "killed by SIGKILL"


@dataclass(frozen=True)
class _Trial:
    unit: int
    result: Result
    history: list[int]  # the units that its process ran, then and later
    earlier: int  # how many of them came before it

    @property
    def went_wrong(self) -> bool:
        return self.result.status in BUGS and (self.result.phase != "load" or self.never_began)

    @property
    def never_began(self) -> bool:
        """Its process was already dead or stuck."""
        return self.result.phase == "load" and self.result.status in FATAL


class Examiner:
    """For one backend in one worker. `attempt` runs a unit on the host, and judges it."""

    def __init__(
        self, host: Host, attempt: Callable[[int], Result], is_surprise: Callable[[Result], bool]
    ) -> None:
        self._host, self._attempt, self._is_surprise = host, attempt, is_surprise
        self._history: list[int] = []
        self._waiting: list[_Trial] = []
        self._due = 0.0
        self._last_pass: int | None = None
        self._damage: set[Status] = set()  # how cases have been shown to go wrong through no fault of theirs

    def examine(self, unit: int) -> Verdicts:
        """The verdicts that are now certain: this unit's, earlier ones', or none."""
        first = self._try(unit)
        verdicts: Verdicts = []
        is_doubtful = first.went_wrong and (first.earlier or first.never_began or _was_killed(first))
        if not (is_doubtful or self._is_surprise(first.result)):
            verdicts = [(unit, first.result)]
        elif first.result.status in self._damage or not self._host.is_running:
            verdicts = self._decide([(first, self._alone(unit))])
        else:
            if not self._waiting:
                wait = max(_LEAST_WAIT, _WAIT_PER_OPENING * self._host.seconds_to_open)
                self._due = time.monotonic() + wait
            self._waiting.append(first)
        return verdicts + (self.settle() if self._waiting and time.monotonic() > self._due else [])

    def settle(self) -> Verdicts:
        """The verdicts on all the failures that wait."""
        waiting, self._waiting = self._waiting[::-1], []
        if not waiting:
            return []
        self._host.close()
        pairs = [(first, self._try(first.unit)) for first in waiting]
        # One of the failures may have spoilt this process too. Then a case that passed no longer does.
        spoilt = self._last_pass is not None and self._try(self._last_pass).went_wrong
        # One wrong answer of chance casts no doubt on hundreds of errors, each of which would cost a process.
        doubted = self._damage | {f.result.status for f, s in pairs if f.went_wrong and not s.went_wrong}
        for position, (first, second) in enumerate(pairs):
            status = second.result.status
            is_doubtful = spoilt or status in doubted or status != first.result.status
            if second.went_wrong and second.earlier and is_doubtful:
                pairs[position] = first, self._alone(first.unit)
        return self._decide(pairs)

    def _try(self, unit: int) -> _Trial:
        if not self._host.is_running:
            self._history = []
        result = self._attempt(unit)
        self._history.append(unit)
        if result.status == "pass":
            self._last_pass = unit
        return _Trial(unit, result, self._history, len(self._history) - 1)

    def _alone(self, unit: int) -> _Trial:
        """Its own verdict: a pass in any process, or whatever a fresh one gives."""
        if not (trial := self._try(unit)).went_wrong or not trial.earlier:
            return trial
        self._host.close()
        return self._try(unit)

    def _decide(self, pairs: list[tuple[_Trial, _Trial]]) -> Verdicts:
        """Each pair is a failure or a surprise, and its second trial. The first of the list is the latest."""
        recovered = {
            f.result.status: f
            for f, second in reversed(pairs)
            if f.earlier and f.went_wrong and not second.went_wrong
        }
        self._damage |= {
            s for s, trial in recovered.items() if s not in self._damage and self._is_damage(trial)
        }
        return [(first.unit, self._verdict(first, second)) for first, second in pairs]

    def _verdict(self, first: _Trial, second: _Trial) -> Result:
        before, after = first.result, second.result
        if second.never_began:
            return replace(after, phase="prepare")
        innocent = before.status in self._damage or (first.never_began and not _was_killed(first))
        if innocent and before.status != after.status:
            return replace(after, damage=f"{before.status}: {before.message}")
        # One that was killed was so by the machine, since nothing makes it happen again.
        if before.status == after.status or _was_killed(first):
            return after
        worse, other = sorted((before, after), key=lambda result: RANKS[shown_status(result)])
        return worse if is_unloaded(other) else replace(worse, flaky=other.status)

    def _is_damage(self, trial: _Trial) -> bool:
        """Whether it goes wrong each time after the same cases and never alone, unlike a fault of chance.

        A kernel that reads memory which it never wrote does that too, as fresh memory holds zeros. So alone
        it gets dirty memory, and a wrong answer is excused only if cases that had passed now go wrong too.
        """
        shown = all(self._passes_alone(trial.unit) and self._repeats(trial) for _ in range(2))
        self._host.close()
        return shown

    def _passes_alone(self, unit: int) -> bool:
        self._host.close()
        self._host.start(dirty_memory=True)
        return not self._try(unit).went_wrong

    def _repeats(self, trial: _Trial) -> bool:
        units, passed = trial.history[: trial.earlier + 1], list[int]()
        slack = len(units) // 8  # leaked memory runs out a little sooner or later each time
        self._host.close()
        for count, unit in enumerate(units + units[:slack], start=1):
            status = self._try(unit).result.status
            alike = status == trial.result.status
            if not self._host.is_running:
                return alike and count >= len(units) - slack
            if alike and count == len(units):
                sample = passed[:: len(passed) // 4 + 1] if status == "fail" else []
                return 2 * sum(self._try(earlier).went_wrong for earlier in sample) >= len(sample)
            passed += [unit] * (status == "pass")
        return False


def _was_killed(trial: _Trial) -> bool:
    return trial.result.status == "crash" and trial.result.message.startswith(_KILLED)
