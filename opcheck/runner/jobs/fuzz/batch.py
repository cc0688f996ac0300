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

from opcheck.analysis.faults.signs import sign_of
from opcheck.records import Result, is_verdict, shown_status
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.codec import case_digest
from opcheck.runner.cases.describe import describe
from opcheck.runner.cases.description import GRAPH_OP, Description
from opcheck.runner.execution.anatomy import Anatomy, working
from opcheck.runner.execution.charging import Charger
from opcheck.runner.execution.executor import Executor
from opcheck.runner.execution.observation import Observation
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.jobs.fuzz.draw import Drawn, draw
from opcheck.runner.jobs.fuzz.lessons import FaultKey, Lessons, Traits, links_of, name_of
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


def fault_key(case: Case, result: Result) -> FaultKey:
    """Finer than the fault analysis, which sees only the first failure of each key."""
    nodes = working(case.model.graph.node)
    if len(nodes) == 1:
        facts = describe(replace(case, kind="node", subject=nodes[0]))
        return name_of(nodes[0]), facts.dtype, *sorted(facts.attributes), sign_of(result)
    return *sorted(set(map(name_of, nodes))), "fail" if result.status == "fail" else sign_of(result)


def note_fault(lessons: Lessons, case: Case, result: Result) -> None:
    lessons.faults.add(fault_key(case, result))
    if links := links_of(case.model.graph.node):
        lessons.combinations.add(links)


class _Search:
    def __init__(self, batch: Batch, executor: Executor, witnesses: Witnesses) -> None:
        self._batch, self._executor, self._witnesses = batch, executor, witnesses
        self._end = time.monotonic() + batch.seconds
        self._harvest, self._known = Harvest(), batch.lessons.in_brief()
        self._learners = self._known, self._harvest.lessons
        self._charger = Charger(lambda case, _: self._observe(case).result)  # findings are confirmed later

    def run(self) -> Harvest:
        batch, harvest = self._batch, self._harvest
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
        anatomy = Anatomy(drawn.case)
        if not (culprit := attempt(self._charger.culprit, anatomy, result)):
            self._reduce(drawn.case, result)
            return
        place, own = culprit
        self._learn(drawn.traits[place], own)
        if own.status in BUGS:
            self._reduce(anatomy.alone(place), own)
        elif result.status in BUGS:
            self._reduce(drawn.case, result)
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
        if len(working(case.model.graph.node)) > 1:
            fewer_nodes(witnesses, reducer)
        if fault_key(reducer.case, reducer.result) in self._known.faults:
            self._note(reducer.case, reducer.result)
            return
        nodes_only = reducer.case, reducer.result
        if failure.status != "timeout":  # or each step would wait for it
            smaller_tensors(witnesses, reducer)
        if self._keep(reducer.case, failure):
            self._note(*nodes_only)
        elif (
            self._observe(case, fresh=True).result.status == failure.status
        ):  # a step had damaged the process
            small, _ = reduce(case, failure, self._executor, shrinking(None, witnesses), deadline=deadline)
            self._keep(small, failure)
        else:
            self._harvest.unconfirmed += 1

    def _note(self, case: Case, result: Result) -> None:
        for lessons in self._learners:
            note_fault(lessons, case, result)

    def _keep(self, case: Case, failure: Result) -> bool:
        """Whether it goes wrong in a fresh process too."""
        operators = [node.op_type.lower() for node in working(case.model.graph.node)]
        name = NAME_PREFIX + "_".join(
            [*(re.sub(r"[^a-z0-9]", "", op) for op in operators[:4]), case_digest(case)[:6]]
        )
        case = replace(
            case, name=name, standing="corroborated" if self._witnesses.agree(case) else "self-only"
        )
        seen = self._observe(case, fresh=True)
        if seen.result.status != failure.status:
            return False
        if case.kind == "graph":
            seen = replace(seen, result=self._charger.charged(case, seen.result))
        self._harvest.findings.append(Finding(case, replace(seen, sources=[])))
        self._note(case, seen.result)
        return True
