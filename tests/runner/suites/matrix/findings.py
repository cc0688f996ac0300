"""The findings page, the expectations file that links to it, and a way to check them."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

import pytest

from opcheck.gate.expectations import allows, read_expectations
from opcheck.records import Result
from opcheck.runner.backends import open_backend
from opcheck.runner.cases.describe import describe
from opcheck.runner.execution.executor import observe
from opcheck.runner.execution.observation import run_case
from opcheck.support.kit import BackendOptions

DOCS = Path(__file__).parents[4] / "docs"
PAGE = (DOCS / "findings.md").read_text(encoding="utf-8")
FINDINGS, _, OF_GRAPHS = PAGE.partition("\n## Graphs\n")
EXPECTED = read_expectations(DOCS.parent / "results/expected/onnxruntime-matrix.toml")


def on_the_named_version(package):
    return pytest.mark.skipif(
        f"{package} {version(package)}" not in FINDINGS, reason=f"the findings are of another {package}"
    )


@cache
def _backend(name):
    return open_backend(name, BackendOptions(threads=1))


def outcome(case, backend):
    """Runs the case here, unless it is known to kill its process."""
    if allows(EXPECTED.entry_for(Result(case.name, "", backend, "base", "crash")), "crash"):
        return observe(case, describe(case), backend).result
    return run_case(case, _backend(backend), backend).result
