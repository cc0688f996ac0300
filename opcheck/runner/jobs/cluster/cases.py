"""A run's work as a cluster's job. Cases are made here and sent; a machine puts them through its own pool."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import Any

from opcheck.records import Result
from opcheck.runner.cases import codec
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.description import BadCaseError, Description
from opcheck.runner.execution.executor import Executor
from opcheck.runner.execution.worker import Work
from opcheck.runner.jobs.cluster.client import Cluster, Machine, Outcome
from opcheck.support.errors import UsageError, error_message
from opcheck.support.kit import BackendOptions, ReportedError

_LEAST_SECONDS = 2  # of a batch
_SECONDS_PER_OPENING = 10  # a batch with a failure opens its backend again, which must stay a small share
_TASKS_A_SECOND = 50  # that a whole cluster should ask of its scheduler
_MOST_CASES = 256
_MOST_BYTES = 8 << 20


@dataclass(frozen=True)
class _Sent:
    number: int
    description: Description
    content: bytes | Exception  # the case, or why it cannot be loaded
    units: list[int]


@contextmanager
def spread(
    address: str, work: Work, units: Sequence[int], timeout: float, options: BackendOptions
) -> Iterator[tuple[Outcome, Iterator[list[Result]]]]:
    """Gives one machine's versions and hardware, and results as they finish."""
    nothing = _Arrived(Path(), len(work.cases))
    job = _CasesJob(replace(work, cases=nothing, load=nothing.load), timeout, replace(options, threads=1))
    with Cluster(address, job, work.backends) as cluster:
        first = cluster.start()
        yield first, _Dealer(cluster, work, units, first.seconds_to_open).results()


class _Dealer:
    """Sizes each batch by the pace so far: small at first and as the end nears, so that no machine waits."""

    def __init__(self, cluster: Cluster, work: Work, units: Sequence[int], seconds_to_open: float) -> None:
        self._cluster, self._work, self._units = cluster, work, units
        self._least_seconds = max(_LEAST_SECONDS, _SECONDS_PER_OPENING * seconds_to_open)
        self._left, self._done, self._seconds = len(units), 0, 0.0

    def results(self) -> Iterator[list[Result]]:
        cluster, batches = self._cluster, self._batches()
        while self._left or cluster.busy:
            while self._left and cluster.has_room:
                cluster.submit(next(batches))
            outcomes = cluster.finished()
            results = [result for outcome in outcomes for result in outcome.value]
            self._done += len(results)
            self._seconds += sum(outcome.seconds for outcome in outcomes)
            yield results

    def _batches(self) -> Iterator[list[_Sent]]:
        batch: list[_Sent] = []
        units = size = 0
        for number, own in groupby(self._units, lambda unit: unit // self._work.units_per_case):
            description = self._work.cases[number]
            batch.append(sent := _Sent(number, description, self._content(description.name), list(own)))
            units += len(sent.units)
            size += len(sent.content) if isinstance(sent.content, bytes) else 0
            if units >= self._wanted() or size >= _MOST_BYTES or len(batch) == _MOST_CASES:
                self._left -= units
                yield batch
                batch, units, size = [], 0, 0

    def _wanted(self) -> float:
        threads = self._cluster.threads
        seconds = max(self._least_seconds, threads / _TASKS_A_SECOND)
        by_pace = seconds * self._done / max(self._seconds, 1e-3)
        return min(by_pace, 2 * self._done / threads, self._left / (4 * threads))

    def _content(self, name: str) -> bytes | Exception:
        try:
            return codec.encode(self._work.load(name))
        except BadCaseError as error:
            return BadCaseError(str(error))
        except UsageError:
            raise
        except Exception as error:
            return ReportedError(error_message(error))


@dataclass(frozen=True)
class _CasesJob:
    work: Work
    timeout: float
    options: BackendOptions

    @contextmanager
    def open(self, machine: Machine) -> Iterator[tuple[dict[str, str], Callable[[Any], Any]]]:
        arrived = _Arrived(machine.folder, len(self.work.cases))
        work = replace(self.work, cases=arrived, load=arrived.load)
        with Executor(self.timeout, self.options, machine.worker) as executor, executor.pool(work) as pool:

            def do(batch: list[_Sent]) -> list[Result]:
                results: list[Result] = []
                for finished in pool.results([unit for sent in batch for unit in arrived.add(sent)]):
                    machine.end_if_orphaned()
                    results += finished
                return results

            yield pool.start(), do


@dataclass(frozen=True)
class _Arrived(Sequence[Description]):
    """The run's cases, of which a machine holds those that it was sent.

    They lie in files, where a worker that is already running finds them, and they stay for it to replay.
    """

    folder: Path
    size: int

    def add(self, sent: _Sent) -> list[int]:
        (self.folder / str(sent.number)).write_bytes(pickle.dumps(sent.description))
        self._path(sent.description.name).write_bytes(pickle.dumps(sent.content))
        return sent.units

    def load(self, name: str) -> Case:
        if isinstance(content := pickle.loads(self._path(name).read_bytes()), Exception):
            raise content
        return codec.decode(content)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, number: Any) -> Any:
        return _description(self.folder, number)

    def _path(self, name: str) -> Path:
        return self.folder / sha256(name.encode(errors="surrogatepass")).hexdigest()


@lru_cache(_MOST_CASES)
def _description(folder: Path, number: int) -> Description:
    return pickle.loads((folder / str(number)).read_bytes())
