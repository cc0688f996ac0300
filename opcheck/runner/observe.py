"""Runs one case in a worker process, and brings back what the backend returned."""

import pickle
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import structs

from opcheck.records import Result, Variant
from opcheck.runner.backends.protocol import BackendOptions
from opcheck.runner.case import Case
from opcheck.runner.execute import Execution
from opcheck.runner.pool import Pool
from opcheck.runner.suites.protocol import Description
from opcheck.runner.worker import Plan


@dataclass(frozen=True)
class Observation:
    result: Result
    versions: dict[str, str]
    outputs: list[Any]  # for each data set, up to the first that did not pass; none after a crash
    sources: list[str]  # the generated C or CUDA, from the engine's compiled targets


@dataclass(frozen=True)
class _OneCase:
    """A `Suite` of one case."""

    case: Case
    index: list[Description]
    name: str = ""
    digest: str = ""

    def load(self, name: str) -> Case:
        return self.case


def observe(
    case: Case, description: Description, backend: str, variant: Variant = "base", timeout: float = 60
) -> Observation:
    """`case` is already in its variant. A crash or a hang is a result like any other."""
    with TemporaryDirectory(prefix="opcheck-") as folder:
        kept = Path(folder, "kept")
        suite = _OneCase(case, [description])
        plan = Plan(suite, suite.index, ["base"], [backend], BackendOptions(), partial(_keep, kept))
        with Pool(plan, 1, timeout) as pool:
            versions = pool.start()
            [result] = [result for batch in pool.results() for result in batch]
        ran = kept.exists() and result.status not in ("crash", "timeout")
        outputs, sources = pickle.loads(kept.read_bytes()) if ran else ([], [])
    return Observation(structs.replace(result, variant=variant), versions, outputs, sources)


def _keep(path: Path, execution: Execution) -> None:
    """Runs in the worker."""
    sources: list[str] = getattr(execution.prepared, "sources", list)()
    with suppress(pickle.PicklingError, TypeError, AttributeError):  # a backend may return anything at all
        path.write_bytes(pickle.dumps((execution.outputs, sources)))
