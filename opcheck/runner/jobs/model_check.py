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
    failures = dict(enumerate(unexplained(run), start=1))
    for name in dict.fromkeys(result.case for result in failures.values()):
        left = {number: failed for number, failed in failures.items() if failed.case == name}
        with blaming(request):
            case = suite.load(name)
            for step, data_set in enumerate(case.data_sets):
                suspects = {number: failed for number, failed in left.items() if _may_be_in(failed, step)}
                if not suspects:
                    continue
                alone = replace(case, data_sets=[data_set])
                with TemporaryDirectory(dir=suite.folder) as scratch:
                    sections = Sections(alone, request, Path(scratch))
                    for number, failed in suspects.items():
                        with Executor(timeout, BackendOptions(python=python)) as executor:
                            # A message changes with the place of the cut, so only the status counts.
                            part, result = reduce(alone, failed, executor, [sections.bisect], by_status=True)
                        if part is not alone:
                            yield Finding(left.pop(number), _where(part, result), _saved(part, run, number))
        yield from (Finding(failed, _not_again(case), None) for failed in left.values())


def _may_be_in(result: Result, step: int) -> bool:
    """Only a wrong answer tells in which data set it was."""
    return not (match := _DATA_SET.match(result.message)) or int(match[1]) == step


def _saved(part: Case, run: Run, number: int) -> Path | None:
    if not run.path or is_stream(run.path):
        return None
    # The run's id keeps apart the cases of runs that are written to one path in turn.
    folder = run.path.parent / f"{run.header.id}.divergence-{number}" / CASE_NAME
    write_case(part, folder)
    return folder


def _not_again(case: Case) -> str:
    if len(case.data_sets) > 1:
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
