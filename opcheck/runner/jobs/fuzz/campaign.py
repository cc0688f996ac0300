"""A whole run of the fuzzer: deals batches, pools what they learn, and shelves what they find.

A batch is given the lessons of a fixed set of earlier ones. So a seed draws the same graphs however many
workers there are, and whichever of them is first.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from opcheck.engine.registry import load_operators
from opcheck.records import Result
from opcheck.runner.cases.case import Case
from opcheck.runner.execution.executor import Executor
from opcheck.runner.jobs.fuzz.batch import GRACE, Batch, Harvest, Target
from opcheck.runner.jobs.fuzz.cluster_crew import ClusterCrew, crew_on
from opcheck.runner.jobs.fuzz.crew import Crew, Lost
from opcheck.runner.jobs.fuzz.lessons import Lessons
from opcheck.runner.jobs.fuzz.shelf import Entry, Shelf
from opcheck.support.errors import UsageError

_BATCH_SIZE = 32
_LEAST_LAG, _MOST_LAG = 4, 128  # batches under way at once: few at first, while there is most to learn
_MOST_LOST = 3  # batches in a row
_PATIENCE = 30  # seconds, for a batch that should have ended


@dataclass(frozen=True)
class Plan:
    target: Target
    seed: int
    out: Path
    seconds: float = math.inf
    graphs: float = math.inf
    jobs: int = 1
    cluster: str | None = None  # a Dask scheduler, whose workers take the place of `jobs`


@dataclass
class Outcome:
    """So far."""

    total: Harvest = field(default_factory=Harvest)
    entries: list[Entry] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # why batches were lost
    seconds: float = 0.0
    interrupted: bool = False


def fuzz(plan: Plan, on_progress: Callable[[Outcome], None] = lambda _: None) -> Outcome:
    """After Ctrl-C, returns what had been found. Raises `UsageError`."""
    target, shelf = plan.target, Shelf(plan.out, plan.target.options.python)
    if not plan.cluster:
        with Executor(target.timeout, target.options) as executor:
            executor.versions(target.backend)  # so that one which cannot run leaves no folder behind
    earlier = shelf.open()
    load_operators()  # once here, and not in each process that is forked
    campaign = _Campaign(plan, shelf)
    try:
        with crew_on(plan.cluster, target) if plan.cluster else Crew(target, plan.jobs) as crew:
            campaign.begin(crew, earlier)
            while campaign.step(crew):
                on_progress(campaign.outcome)
    except KeyboardInterrupt:
        campaign.outcome.interrupted = True
    finally:
        campaign.close()
    return campaign.outcome


def _teachers(ticket: int) -> int:
    """How many batches, from the first on, this one learns from."""
    return max(0, ticket + 1 - min(max(ticket // 4, _LEAST_LAG), _MOST_LAG))


class _Campaign:
    def __init__(self, plan: Plan, shelf: Shelf) -> None:
        self._plan, self._shelf = plan, shelf
        self.outcome = Outcome()
        self._started = time.monotonic()
        self._dealt = self._pooled = self._shelved = self._lost_in_a_row = 0
        self._lessons = Lessons()
        self._unpooled: dict[int, Lessons] = {}
        self._unshelved: dict[int, Harvest] = {}

    def begin(self, crew: Crew | ClusterCrew, earlier: list[Case]) -> None:
        """Runs the earlier cases. Neither that nor the wait for a cluster's workers is part of the time."""
        plan, waiting, results = self._plan, list(enumerate(earlier)), dict[int, Result]()
        while waiting or crew.busy:
            while waiting and crew.has_room:
                ticket, case = waiting.pop()
                crew.submit(ticket, Batch(plan.target, plan.seed, range(0), Lessons(), math.inf, (case,)))
            for ticket, harvest in crew.finished():
                if isinstance(harvest, Lost):
                    self.outcome.lost.append(harvest.cause)
                else:
                    [results[ticket]] = harvest.earlier
        self._lessons = self._shelf.recall((earlier[ticket], results[ticket]) for ticket in sorted(results))
        self.outcome.entries = self._shelf.entries
        self._started = time.monotonic()

    def step(self, crew: Crew | ClusterCrew) -> bool:
        """False once it is over."""
        plan = self._plan
        self.outcome.seconds = time.monotonic() - self._started
        left = plan.seconds - self.outcome.seconds
        while crew.has_room and left > 0 and self._dealt * _BATCH_SIZE < plan.graphs and self._pool():
            first = self._dealt * _BATCH_SIZE
            numbers = range(first, int(min(first + _BATCH_SIZE, plan.graphs)))
            crew.submit(self._dealt, Batch(plan.target, plan.seed, numbers, self._lessons.in_brief(), left))
            self._dealt += 1
        if not crew.busy:
            return False
        if -left > GRACE + 3 * plan.target.timeout + _PATIENCE:
            self.outcome.lost.append(f"it had not ended {-left:.0f} s after the time was up")
            return False
        for ticket, harvest in crew.finished():
            self._take(ticket, harvest)
        return True

    def close(self) -> None:
        self._shelf.add([each for _, harvest in sorted(self._unshelved.items()) for each in harvest.findings])
        self.outcome.entries = self._shelf.entries

    def _pool(self) -> bool:
        """Whether all that the next batch learns from has ended."""
        while self._pooled < _teachers(self._dealt) and self._pooled in self._unpooled:
            self._lessons.add(self._unpooled.pop(self._pooled))
            self._pooled += 1
        return self._pooled >= _teachers(self._dealt)

    def _take(self, ticket: int, harvest: Harvest | Lost) -> None:
        self._lost_in_a_row = self._lost_in_a_row + 1 if isinstance(harvest, Lost) else 0
        if isinstance(harvest, Lost):
            if self._lost_in_a_row == _MOST_LOST:
                raise UsageError(f"the fuzzer's workers keep failing, the last with: {harvest.cause}")
            self.outcome.lost.append(harvest.cause)
            harvest = Harvest()
        self.outcome.total.add(harvest)
        self._unpooled[ticket], self._unshelved[ticket] = harvest.lessons, harvest
        while self._shelved in self._unshelved:  # in order, so that the same cases stand for the same faults
            if findings := self._unshelved[self._shelved].findings:
                self._shelf.add(findings)
                self.outcome.entries = self._shelf.entries
            del self._unshelved[self._shelved]
            self._shelved += 1
        if self._shelved and not self.outcome.total.statuses and not self.outcome.lost:
            raise UsageError("no graph can be made of these operators alone. Name more of them with --ops.")
