"""Times the fuzzer: graphs a second, their mean size, and the median size of its reduced cases.

python benchmarks/fuzz.py [--backend B] [--graphs N] [--seed N] [--jobs N]
"""

import math
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click

from opcheck.support.machine import share_cores, threads_each


@click.command(help=__doc__)
@click.option("--backend", default="onnxruntime")
@click.option("--graphs", default=7000)
@click.option("--seed", default=3)
@click.option("--jobs", default=2)
def main(backend: str, graphs: int, seed: int, jobs: int) -> None:
    share_cores(jobs)  # before NumPy is imported

    from opcheck.runner.jobs.fuzz.batch import Target
    from opcheck.runner.jobs.fuzz.campaign import Plan, fuzz
    from opcheck.runner.jobs.fuzz.scope import scope_of
    from opcheck.support.kit import BackendOptions

    target = Target(backend, BackendOptions(threads_each(jobs)), 20, scope_of(backend))
    with TemporaryDirectory() as folder:
        outcome = fuzz(Plan(target, seed, Path(folder), graphs=graphs, jobs=jobs))
    judged, sizes = outcome.total.statuses.total(), [entry.nodes for entry in outcome.entries]
    print(f"{judged:,} graphs in {outcome.seconds:.1f} s: {judged / outcome.seconds:.0f} a second")
    print(f"{outcome.total.nodes / judged:.1f} nodes on average")
    print(f"{len(sizes)} faults, whose median case has {median(sizes) if sizes else math.nan:g} nodes")
    if outcome.lost:
        raise click.ClickException(f"{len(outcome.lost)} batches were lost: {outcome.lost[0]}")


if __name__ == "__main__":
    main()
