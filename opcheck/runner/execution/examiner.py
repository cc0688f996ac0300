"""Makes sure that a failure or a surprise is the case's own, and not the work of chance or of earlier cases.

A fresh process for each failure would cost more than the rest of a run. So failures wait, and many are run
again in one fresh process, last first: whatever spoilt a case before now comes after it. Each gets a
process of its own only once damage is shown, and a case that fails by chance shows none.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from opcheck.analysis.scores import grouped
from opcheck.records import Result, is_unloaded, shown_status
from opcheck.runner.execution.host import Host
from opcheck.statuses import BUGS, FATAL, RANKS, Status

Verdicts = list[tuple[int, Result]]  # by the number of the unit

_LEAST_WAIT = 5  # seconds
_WAIT_PER_OPENING = 30  # so that opening the backend again takes a small share of the run
_CONTROLS = 3  # cases that passed, run after the failures to show that the process is still sound
_MOST_INQUIRIES = 3  # for one status in one batch, as each costs several processes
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


_Pair = tuple[_Trial, _Trial]  # a failure or a surprise, and its second trial


class Examiner:
    """For one backend in one worker. `attempt` runs a unit on the host, and judges it."""

    def __init__(
        self, host: Host, attempt: Callable[[int], Result], is_surprise: Callable[[Result], bool]
    ) -> None:
        self._host, self._attempt, self._is_surprise = host, attempt, is_surprise
        self._history: list[int] = []
        self._waiting: list[_Trial] = []
        self._began = self._due = time.monotonic()
        self._controls = deque[int](maxlen=_CONTROLS)
        self._damage: set[Status] = set()  # how cases have been shown to go wrong through no fault of theirs
        self._fickle: set[int] = set()  # units shown to go wrong by chance, which no damage excuses

    def examine(self, unit: int) -> Verdicts:
        """The verdicts that are now certain: this unit's, earlier ones', or none."""
        first = self._try(unit)
        verdicts: Verdicts = []
        is_doubtful = first.went_wrong and (first.earlier or first.never_began or _was_killed(first))
        if not (is_doubtful or self._is_surprise(first.result)):
            verdicts = [(unit, first.result)]
            self._controls.extend([unit] if first.result.status == "pass" else [])
        elif first.result.status in self._damage or not self._host.is_running:
            second = self._alone(unit)
            self._look_for_damage([(first, second)])
            verdicts = [(unit, self._verdict(first, second))]
        else:
            if not self._waiting:
                self._due = time.monotonic() + self._seconds_to_wait()
            self._waiting.append(first)
        return verdicts + (self.settle() if self._waiting and time.monotonic() > self._due else [])

    def settle(self) -> Verdicts:
        """The verdicts on all the failures that wait."""
        waiting, self._waiting = self._waiting[::-1], []
        if not waiting:
            return []
        self._host.close()
        pairs = [(first, self._try(first.unit)) for first in waiting]
        controls = [self._try(unit) for unit in self._controls]
        # One of the failures may have spoilt this process too. Then a case that passed no longer does.
        spoilt = any(control.went_wrong and self._is_damage(control) for control in controls)
        if not controls:  # nothing has passed yet, which may itself be the work of the first case
            self._isolate(pairs, [len(pairs) // 2])
        self._look_for_damage(pairs)
        doubtful = [
            position
            for position, (first, second) in enumerate(pairs)
            if spoilt or second.result.status in self._damage or second.result.status != first.result.status
        ]
        self._look_for_damage(self._isolate(pairs, doubtful))
        return [(first.unit, self._verdict(first, second)) for first, second in pairs]

    def _seconds_to_wait(self) -> float:
        """No longer than the run has lasted, so that its first failures show soon."""
        longest = _WAIT_PER_OPENING * self._host.seconds_to_open
        return max(_LEAST_WAIT, min(longest, time.monotonic() - self._began))

    def _isolate(self, pairs: list[_Pair], positions: list[int]) -> list[_Pair]:
        """Tries alone those that went wrong after others a second time. Returns the pairs that it changed."""
        changed = [p for p in positions if pairs[p][1].went_wrong and pairs[p][1].earlier]
        for position in changed:
            first = pairs[position][0]
            pairs[position] = first, self._alone(first.unit)
        return [pairs[position] for position in changed]

    def _try(self, unit: int) -> _Trial:
        if not self._host.is_running:
            self._history = []
        result = self._attempt(unit)
        self._history.append(unit)
        return _Trial(unit, result, self._history, len(self._history) - 1)

    def _alone(self, unit: int) -> _Trial:
        """Its own verdict: a pass in any process, or whatever a fresh one gives."""
        if not (trial := self._try(unit)).went_wrong or not trial.earlier:
            return trial
        self._host.close()
        return self._try(unit)

    def _look_for_damage(self, pairs: list[_Pair]) -> None:
        """Among the cases that went wrong only the first time. The first of the list is the latest."""
        recovered = [f for f, s in reversed(pairs) if f.earlier and f.went_wrong and not s.went_wrong]
        for status, trials in grouped(recovered, lambda trial: trial.result.status).items():
            for trial in trials[:_MOST_INQUIRIES]:
                if status in self._damage or self._is_damage(trial):
                    self._damage.add(status)
                else:
                    self._fickle.add(trial.unit)

    def _verdict(self, first: _Trial, second: _Trial) -> Result:
        before, after = first.result, second.result
        if second.never_began:
            return replace(after, phase="prepare")
        is_victim = before.status in self._damage and first.unit not in self._fickle
        innocent = is_victim or (first.never_began and not _was_killed(first))
        if innocent and before.status != after.status:
            return replace(after, damage=f"{before.status}: {before.message}")
        # One that was killed was so by the machine, since nothing makes it happen again.
        if (before.status, before.eased) == (after.status, after.eased) or _was_killed(first):
            return after
        worse, other = sorted((before, after), key=lambda result: RANKS[shown_status(result)])
        return worse if is_unloaded(other) else replace(worse, flaky=shown_status(other))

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
