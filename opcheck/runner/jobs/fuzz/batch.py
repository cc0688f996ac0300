"""One batch of graphs: drawn, run, and followed up where they go wrong.

`fuzz_batch` needs nothing but its `Batch`. That and the `Harvest` can be pickled, so it may run anywhere.
"""

import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from opcheck.records import Result, is_verdict, shown_status
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.codec import case_digest
from opcheck.runner.cases.description import GRAPH_OP, Description
from opcheck.runner.execution.anatomy import Anatomy, all_working, working
from opcheck.runner.execution.charging import Charger, is_chargeable
from opcheck.runner.execution.executor import Executor
from opcheck.runner.execution.observation import Observation
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.jobs.fuzz.draw import Drawn, draw
from opcheck.runner.jobs.fuzz.keys import fault_key, note_fault
from opcheck.runner.jobs.fuzz.lessons import Lessons, Traits
from opcheck.runner.jobs.fuzz.scope import Scope
from opcheck.runner.reduce.candidates import attempt
from opcheck.runner.reduce.passes import fewer_nodes, shrinking, smaller_tensors
from opcheck.runner.reduce.reducer import Reducer, reduce
from opcheck.statuses import BUGS, FAULTS, ShownStatus
from opcheck.support.kit import BackendOptions

NAME_PREFIX = "test_fuzz_"
GRACE = 5  # seconds after the end, in which a fault that was found may still be reduced


@dataclass(frozen=True)
class Target:
    backend: str
    options: BackendOptions
    timeout: float  # seconds for one graph
    scope: Scope


@dataclass(frozen=True)
class Batch:
    target: Target
    seed: int
    numbers: range
    lessons: Lessons
    seconds: float  # after which it draws no more
    earlier: tuple[Case, ...] = ()  # that earlier runs left, to be run again


@dataclass(frozen=True)
class Finding:
    case: Case  # reduced
    seen: Observation  # in a fresh process


@dataclass
class Harvest:
    statuses: Counter[ShownStatus] = field(default_factory=Counter)  # of the graphs that were run
    nodes: int = 0  # in those graphs, apart from constants
    unconfirmed: int = 0  # graphs that went wrong, but not in a fresh process
    findings: list[Finding] = field(default_factory=list)
    lessons: Lessons = field(default_factory=Lessons)  # the new ones
    earlier: list[Result] = field(default_factory=list)

    def add(self, other: "Harvest") -> None:
        self.statuses.update(other.statuses)
        self.nodes += other.nodes
        self.unconfirmed += other.unconfirmed
        self.findings += other.findings
        self.lessons.add(other.lessons)


Runners = tuple[Executor, Witnesses]


@contextmanager
def open_runners(target: Target, worker: int = 0, scratch: Path | None = None) -> Iterator[Runners]:
    with (
        Executor(target.timeout, target.options, worker=worker, scratch=scratch) as executor,
        Witnesses(target.timeout, scratch) as witnesses,
    ):
        yield executor, witnesses


def fuzz_batch(batch: Batch, runners: Runners | None = None) -> Harvest:
    """`runners` keep the backend open from one batch to the next. Raises `UsageError`."""
    if runners:
        return _Search(batch, *runners).run()
    with open_runners(batch.target) as own:
        return _Search(batch, *own).run()


class _Search:
    def __init__(self, batch: Batch, executor: Executor, witnesses: Witnesses) -> None:
        self._batch, self._executor, self._witnesses = batch, executor, witnesses
        self._end = time.monotonic() + batch.seconds
        self._harvest, self._known = Harvest(), batch.lessons.in_brief()
        self._learners = self._known, self._harvest.lessons
        self._charger = Charger(lambda case, _: self._observe(case).result)  # findings are confirmed later

    def run(self) -> Harvest:
        batch, harvest = self._batch, self._harvest
        for case in batch.earlier:
            result = self._observe(case, fresh=True).result
            harvest.earlier.append(self._charger.charged(case, result) if is_chargeable(result) else result)
        for number in batch.numbers:
            if time.monotonic() > self._end:
                break
            if not (drawn := draw(batch.target.scope, self._known, batch.seed, number)):
                continue
            case = drawn.case
            result = self._executor.observe(
                case, batch.target.backend, Description(case.name, GRAPH_OP)
            ).result
            harvest.statuses[shown_status(result)] += 1
            harvest.nodes += len(working(case.model.graph.node))
            if result.status == "pass":
                for lessons in self._learners:
                    lessons.note_passes(drawn.traits)
            elif result.status in FAULTS and is_verdict(result):
                self._follow_up(drawn, result)
        return harvest

    def _observe(self, case: Case, fresh: bool = False) -> Observation:
        return self._executor.observe(case, self._batch.target.backend, fresh=fresh)

    def _follow_up(self, drawn: Drawn, result: Result) -> None:
        case = drawn.case
        if result.phase == "prepare" or result.message.startswith("data set 0"):  # no second run is needed
            case = replace(case, data_sets=case.data_sets[:1])
        anatomy = Anatomy(case)
        if not (culprit := attempt(self._charger.culprit, anatomy, result)):
            self._reduce(case, result)
            return
        place, own = culprit
        self._learn(drawn.traits[place], own)
        if own.status in BUGS:
            self._reduce(anatomy.alone(place), own)
        elif result.status in BUGS:
            self._reduce(case, result)
        if own.status in ("unsupported", "error"):
            self._survey(anatomy, drawn.traits)

    def _survey(self, anatomy: Anatomy, traits: list[Traits]) -> None:
        """A graph that did not run says nothing about its other nodes, so the new ones are tried alone."""
        for place, own in enumerate(traits):
            is_due = not self._known.has_tried(own) and time.monotonic() < self._end
            if is_due and (alone := attempt(anatomy.alone, place)):
                self._learn(own, result := self._observe(alone).result)
                if result.status in BUGS and is_verdict(result):
                    self._reduce(alone, result)

    def _learn(self, traits: Traits, result: Result) -> None:
        for lessons in self._learners:
            if result.status == "pass":
                lessons.note_passes([traits])
            elif result.status in FAULTS:
                lessons.note_failure(traits, result.status)

    def _reduce(self, case: Case, failure: Result) -> None:
        """Stops as soon as the fault proves to be a known one."""
        witnesses, deadline = self._witnesses, self._end + GRACE
        reducer = Reducer(case, failure, self._executor, deadline=deadline)
        if len(all_working(case.model)) > 1:
            fewer_nodes(witnesses, reducer)
        if failure.status == "unsupported" and reducer.case.kind == "node":
            return
        if fault_key(reducer.case, reducer.result) in self._known.faults:
            self._note(reducer.case, reducer.result)
            return
        with_few_nodes = reducer.case, reducer.result
        if failure.status != "timeout":  # or each step would wait for it
            if reducer.case.kind == "node":
                fewer_nodes(witnesses, reducer)  # for its data sets and outputs
            smaller_tensors(witnesses, reducer)
        finding = self._confirmed(reducer.case, failure)
        if finding is None and self._observe(case, fresh=True).result.status == failure.status:
            # A step damaged the process.
            small, _ = reduce(case, failure, self._executor, shrinking(None, witnesses), deadline=deadline)
            finding = self._confirmed(small, failure)
        if finding is None:
            self._harvest.unconfirmed += 1
        else:
            self._harvest.findings.append(finding)
            self._note(finding.case, finding.seen.result)
            self._note(*with_few_nodes)

    def _note(self, case: Case, result: Result) -> None:
        for lessons in self._learners:
            note_fault(lessons, case, result)

    def _confirmed(self, case: Case, failure: Result) -> Finding | None:
        """None unless it goes wrong in a fresh process too."""
        operators = [node.op_type.lower() for node in all_working(case.model)]
        name = NAME_PREFIX + "_".join(
            [*(re.sub(r"[^a-z0-9]", "", op) for op in operators[:4]), case_digest(case)[:6]]
        )
        case = replace(
            case, name=name, standing="corroborated" if self._witnesses.agree(case) else "self-only"
        )
        seen = self._observe(case, fresh=True)
        if seen.result.status != failure.status:
            return None
        if is_chargeable(seen.result):
            seen = replace(seen, result=self._charger.charged(case, seen.result))
        return Finding(case, replace(seen, sources=[]))
