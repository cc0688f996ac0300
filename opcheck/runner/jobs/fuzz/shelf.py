"""The folder that the fuzzer fills: one case and its reproducer for each distinct fault."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryFile

from opcheck.analysis.faults import Fault, find_faults
from opcheck.records import Result, is_verdict
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.description import BadCaseError, kind_of
from opcheck.runner.cases.layout import MODEL
from opcheck.runner.execution.anatomy import all_working
from opcheck.runner.jobs.fuzz.batch import NAME_PREFIX, Finding
from opcheck.runner.jobs.fuzz.keys import WrongTogether, fault_key, note_fault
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
    together: WrongTogether | None
    finding: Finding | None  # None for a case that was there before


class Shelf:
    """It changes nothing in the folder that it did not write itself, in this run."""

    def __init__(self, folder: Path, python: str | None = None) -> None:
        self.entries: list[Entry] = []  # worst first
        self._folder, self._python = folder, python
        self._items: list[_Item] = []
        self._places: dict[str, Path] = {}  # by the name of a case
        self._written: dict[str, dict[Path, int]] = {}  # its files, as they were written

    def open(self) -> list[Case]:
        """The cases that earlier runs left."""
        try:
            make_folder(self._folder)
            TemporaryFile(dir=self._folder).close()
        except OSError as error:
            raise UsageError(
                f"cannot write to {self._folder}: {error.strerror}. Choose another --out."
            ) from error
        if not any(self._folder.glob(f"{NAME_PREFIX}*/{MODEL}")):
            return []
        suite = open_path(str(self._folder))
        cases = []
        for name in (case.name for case in suite.index if case.name.startswith(NAME_PREFIX)):
            with suppress(BadCaseError):  # a damaged case shows no fault, so its fault gets a new one
                cases.append(suite.load(name))
        return cases

    def recall(self, earlier: Iterable[tuple[Case, Result]]) -> Lessons:
        """Those that still go wrong are known faults."""
        lessons = Lessons()
        for case, result in earlier:
            if result.status in FAULTS and is_verdict(result) and not _refuses_a_node(result):
                note_fault(lessons, case, result)
                self._items.append(_item(case, result))
                self._places[result.case] = self._folder / result.case
        self.add([])
        return lessons

    def add(self, findings: list[Finding]) -> None:
        """A later finding can show that two earlier ones are one fault, so all are grouped anew."""
        for finding in findings:
            if all(item.result.case != finding.case.name for item in self._items):
                self._items.append(_item(finding.case, finding.seen.result, finding))
        entries, kept = [], set()
        for fault in _faults(self._items):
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


def _item(case: Case, result: Result, finding: Finding | None = None) -> _Item:
    key = None if result.culprit else fault_key(case, result)
    return _Item(
        result, len(all_working(case.model)), key if isinstance(key, WrongTogether) else None, finding
    )


def _faults(items: list[_Item]) -> list[Fault]:
    """A report joins all wrong graphs with the same operators. Reduced ones can be told further apart."""
    kinds = [item.together for item in items if item.together]
    kinds.sort(key=lambda kind: (len(kind.operators), len(kind.links)))
    groups = defaultdict(list)
    for item in items:
        least = next((kind for kind in kinds if item.together and kind.is_part_of(item.together)), None)
        groups[least].append(item.result)
    return sorted((fault for own in groups.values() for fault in find_faults(own)), key=attrgetter("rank"))


def _refuses_a_node(result: Result) -> bool:
    return result.status == "unsupported" and (result.culprit is not None or kind_of(result) != "graph")


def _files(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}
