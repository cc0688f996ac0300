"""Runs a model's cases, names their nodes in the run file, and locates what no node explains."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from opcheck.records import Result, Run, write_run
from opcheck.runner.backends import is_same_backend
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.description import kind_of
from opcheck.runner.cases.layout import write_case
from opcheck.runner.execution.executor import Executor
from opcheck.runner.reduce.reducer import reduce
from opcheck.runner.reduce.sections import CASE_NAME, Sections
from opcheck.runner.suites.model.graph import label, working
from opcheck.runner.suites.model.request import ModelRequest
from opcheck.runner.suites.model.stand_in import ONLY_COMPARED
from opcheck.runner.suites.model.suite import ModelSuite, blaming
from opcheck.statuses import FAULTS
from opcheck.support.files import is_stream
from opcheck.support.kit import BackendOptions

_OWN_STAND_IN = "this backend is the stand-in, and cannot vouch for itself. Name another with --stand-in"
_DATA_SET = re.compile(r"^data set (\d+)")


@dataclass(frozen=True)
class Finding:
    result: Result  # of the stage or the whole model that was searched
    text: str
    folder: Path | None  # holds the smallest part that still goes wrong, as a case


def unexplained(run: Run) -> list[Result]:
    """For each backend and variant, a graph that went wrong in a way that no node did alone.

    A stage comes before the whole, since it is smaller and more closely held. A search for a timeout would
    wait for it many times over.
    """
    columns = defaultdict(list)
    for result in run.results:
        if result.status in FAULTS and result.phase != "load":
            columns[result.backend, result.variant].append(result)
    found = []
    for results in columns.values():
        explained = {result.status for result in results if kind_of(result) == "node"} | {"timeout"}
        graphs = [result for result in results if result.status not in explained]
        found += sorted(graphs, key=lambda result: (kind_of(result) == "model", result.case))[:1]
    return found


def locate(
    run: Run, suite: ModelSuite, request: ModelRequest, timeout: float, python: str | None = None
) -> Iterator[Finding]:
    failures = unexplained(run)
    for name, step in dict.fromkeys((result.case, _data_set_of(result)) for result in failures):
        with blaming(request), TemporaryDirectory(dir=suite.folder) as scratch:
            case = suite.load(name)
            has_steps = len(case.data_sets) > 1
            case = replace(case, data_sets=[case.data_sets[step]])
            sections = Sections(case, request, Path(scratch))
            for number, failed in enumerate(failures, start=1):
                if (failed.case, _data_set_of(failed)) != (name, step):
                    continue
                with Executor(timeout, BackendOptions(python=python)) as executor:
                    # A message changes with the place where the graph is cut, so only the status counts.
                    part, result = reduce(case, failed, executor, [sections.bisect], by_status=True)
                folder = None
                if part is not case and run.path and not is_stream(run.path):
                    # The run's id keeps apart the cases of runs that are written to one path in turn.
                    folder = run.path.parent / f"{run.header.id}.divergence-{number}" / CASE_NAME
                    write_case(part, folder)
                text = _not_again(case, has_steps) if part is case else _where(part, result)
                yield Finding(failed, text, folder)


def _data_set_of(result: Result) -> int:
    """The one that went wrong. Only a wrong answer tells which."""
    return int(match[1]) if (match := _DATA_SET.match(result.message)) else 0


def _not_again(case: Case, has_steps: bool) -> str:
    if has_steps:
        return (
            "it does not go wrong in a single step: the fault is in what a session keeps from the step "
            "before, or in inputs whose shapes are not known in advance"
        )
    changes = "with its local functions inlined" if case.model.functions else "as a copy of its nodes"
    return (
        f"it does not go wrong when run again {changes}: the fault is in how the model's file is "
        "read, or it comes and goes"
    )


def _where(part: Case, result: Result) -> str:
    assert part.subject
    nodes = working(part.model.graph.node)
    if len(nodes) <= 1:
        company = "It goes wrong alone on these values"
    else:
        operators = ", ".join(node.op_type for node in nodes[:12]) + ", ..." * (len(nodes) > 12)
        company = f"It takes {len(nodes)} nodes together, from {label(nodes[0])} on: {operators}"
    what = (
        f"'{part.subject.output[0]}' diverges first, at" if result.status == "fail" else "it first stops at"
    )
    return f"{what} {label(part.subject)}: {result.message.rstrip('.')}. {company}"


def _weighed(result: Result, stand_in: str) -> Result:
    """To agree with the stand-in is a pass for any backend but the stand-in itself."""
    if result.status != "skipped" or not result.message.endswith(ONLY_COMPARED):
        return result
    if not is_same_backend(result.backend, stand_in):
        return structs.replace(result, status="pass", message="")
    return structs.replace(result, message=result.message.removesuffix(ONLY_COMPARED) + _OWN_STAND_IN)


def is_own_stand_in(result: Result) -> bool:
    """Of an annotated result."""
    return result.message.endswith(_OWN_STAND_IN)


def annotate(run: Run, suite: ModelSuite, findings: list[Finding], stand_in: str) -> Run:
    """Adds to each result which nodes it is about, and what a search found. Rewrites the run file."""
    found = {id(finding.result): finding.text for finding in findings}

    def noted(result: Result) -> Result:
        parts = suite.notes[result.case], result.note, found.get(id(result))
        result = _weighed(result, stand_in)
        first = int(span[1]) if (span := re.match(r"steps (\d+)", parts[0])) else 1
        message = _DATA_SET.sub(lambda match: f"step {first + int(match[1])}", result.message)
        return structs.replace(result, message=message, note="; ".join(filter(None, parts)))

    run = replace(run, results=list(map(noted, run.results)))
    if run.path and not is_stream(run.path):
        write_run(run, run.path)
    return run
