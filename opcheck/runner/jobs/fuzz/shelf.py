"""The folder that the fuzzer fills: one case and its reproducer for each distinct fault."""

import os
import shutil
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile

from opcheck.analysis.faults import Fault, find_faults
from opcheck.records import Result, is_verdict
from opcheck.runner.cases.description import UNKNOWN_OP, kind_of
from opcheck.runner.cases.layout import MODEL
from opcheck.runner.execution.anatomy import working
from opcheck.runner.execution.executor import Executor
from opcheck.runner.jobs.fuzz.batch import NAME_PREFIX, Finding, note_fault
from opcheck.runner.jobs.fuzz.lessons import Lessons
from opcheck.runner.jobs.repro import write_repro
from opcheck.runner.suites.folder import open_path
from opcheck.statuses import FAULTS
from opcheck.support.errors import UsageError
from opcheck.support.files import make_folder


@dataclass(frozen=True)
class Entry:
    fault: Fault
    folder: Path
    nodes: int
    is_new: bool  # and not left by an earlier run


@dataclass(frozen=True)
class _Item:
    result: Result
    nodes: int
    finding: Finding | None = None  # None for a case that was there before


class Shelf:
    """It changes nothing in the folder that it did not write itself, in this run."""

    def __init__(self, folder: Path, python: str | None = None) -> None:
        self.entries: list[Entry] = []  # worst first
        self._folder, self._python = folder, python
        self._items: list[_Item] = []
        self._places: dict[str, Path] = {}  # by the name of a case
        self._written: dict[str, dict[Path, int]] = {}  # its files, as they were written

    def open(self, executor: Executor, backend: str, jobs: int) -> Lessons:
        """Runs the cases that earlier runs left. Those that still go wrong are known faults."""
        try:
            make_folder(self._folder)
            TemporaryFile(dir=self._folder).close()
        except OSError as error:
            raise UsageError(
                f"cannot write to {self._folder}: {error.strerror}. Choose another --out."
            ) from error
        lessons = Lessons()
        if not any(self._folder.glob(f"{NAME_PREFIX}*/{MODEL}")):
            return lessons
        suite = open_path(str(self._folder))
        cases = [case for case in suite.index if case.name.startswith(NAME_PREFIX) and case.op != UNKNOWN_OP]
        with executor.spread(cases, suite.load, [backend], jobs=min(jobs, len(cases)) or 1) as (_, batches):
            results = sorted(
                (result for batch in batches for result in batch), key=lambda result: result.case
            )
        for result in results:
            if result.status in FAULTS and is_verdict(result) and not _refuses_a_node(result):
                note_fault(lessons, case := suite.load(result.case), result)
                self._items.append(_Item(result, len(working(case.model.graph.node))))
                self._places[result.case] = self._folder / result.case
        self.add([])
        return lessons

    def add(self, findings: list[Finding]) -> None:
        """A later finding can show that two earlier ones are one fault, so all are grouped anew."""
        for finding in findings:
            if all(item.result.case != finding.case.name for item in self._items):
                self._items.append(
                    _Item(finding.seen.result, len(working(finding.case.model.graph.node)), finding)
                )
        entries, kept = [], set()
        for fault in find_faults(item.result for item in self._items):
            names = set(fault.cases)
            own = (item for item in self._items if item.result.case in names)
            item = min(
                own, key=lambda item: (bool(item.finding), item.nodes, item.result.standing == "self-only")
            )
            if item.finding and item.result.case not in self._written:
                self._write(item.finding)
            kept.add(item.result.case)
            entries.append(Entry(fault, self._places[item.result.case], item.nodes, bool(item.finding)))
        for name in self._written.keys() - kept:
            place = self._places.pop(name)  # one that the user has touched is theirs from now on
            if self._written.pop(name) == _files(place):
                shutil.rmtree(place)
        self.entries = entries

    def _write(self, finding: Finding) -> None:
        name = finding.case.name
        if name not in self._places:
            places = (self._folder / (name + f"_{n}" * (n > 1)) for n in count(1))
            self._places[name] = next(place for place in places if not os.path.lexists(place))
        write_repro(finding.case, finding.seen, self._places[name], self._python)
        self._written[name] = _files(self._places[name])


def _refuses_a_node(result: Result) -> bool:
    return result.status == "unsupported" and (result.culprit is not None or kind_of(result) != "graph")


def _files(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}
