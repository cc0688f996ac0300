"""The fuzzer's batches as a cluster's job. A machine draws, runs and reduces its own graphs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from opcheck.runner.jobs.cluster.client import Cluster, Machine
from opcheck.runner.jobs.fuzz.batch import Batch, Harvest, Target, open_runners
from opcheck.runner.jobs.fuzz.crew import Lost, harvest_of


@dataclass(frozen=True)
class _GraphsJob:
    target: Target

    @contextmanager
    def open(self, machine: Machine) -> Iterator[tuple[dict[str, str], Callable[[Any], Any]]]:
        with open_runners(self.target, machine.worker) as runners:
            versions = runners[0].versions(self.target.backend)
            yield versions, lambda dealt: (dealt[0], harvest_of(dealt[1], runners))


@dataclass(frozen=True)
class ClusterCrew:
    """Stands where the fuzzer's own `Crew` does."""

    cluster: Cluster

    @property
    def busy(self) -> int:
        return self.cluster.busy

    @property
    def has_room(self) -> bool:
        return self.busy < self.cluster.threads  # one that waited its turn would run past the end

    def submit(self, ticket: int, batch: Batch) -> None:
        self.cluster.submit((ticket, batch))

    def finished(self) -> Iterator[tuple[int, Harvest | Lost]]:
        return (outcome.value for outcome in self.cluster.finished())


@contextmanager
def crew_on(address: str, target: Target) -> Iterator[ClusterCrew]:
    job = _GraphsJob(replace(target, options=replace(target.options, threads=1)))
    with Cluster(address, job, [target.backend]) as cluster:
        cluster.start()
        yield ClusterCrew(cluster)
