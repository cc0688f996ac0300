"""What follows a run or a merge: the gate, the JUnit file, the GitHub job summary and the exit code."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from opcheck.cli import INTERRUPTED
from opcheck.cli.declare import FILE, Decorator, flag, group, option
from opcheck.support.errors import UsageError
from opcheck.support.files import is_stream, write_text

if TYPE_CHECKING:
    from opcheck.gate.expectations import Expectations
    from opcheck.gate.outcome import Gate
    from opcheck.records import Run
    from opcheck.runner.suites.suite import Suite


@dataclass(frozen=True)
class CI:
    expect: Path | None
    update: bool
    junit: Path | None


def options(*, configured: bool) -> Decorator:
    return group(
        "ci",
        CI,
        option(
            "--expect",
            type=FILE,
            help="Known failures, in TOML. Any other result exits 1.",
            configured=configured,
        ),
        flag("--update", help="Rewrite the --expect file to agree with this run."),
        option("--junit", type=FILE, help="Write the results as JUnit XML.", configured=configured),
        heading="CI",
    )


def check_options(ci: CI, out: Path | None, case_names: Callable[[], Iterable[str]] = tuple) -> None:
    """Finds a mistake before the run rather than after it."""
    from opcheck.runs import case_lists
    from opcheck.support import own_files

    expect, update, junit = ci.expect, ci.update, ci.junit
    if update and not expect:
        raise UsageError("--update rewrites an expectations file. Name it with --expect FILE.")
    lists = case_lists.list_paths(out) if out and out.name else ()
    paths = [path.resolve() for path in (expect, junit, out, *lists) if path and not is_stream(path)]
    if len(set(paths)) < len(paths):
        raise UsageError(
            "--expect, --junit, --out and the lists beside it must be different files, "
            "or one would replace another."
        )
    if junit:
        own_files.refuse_to_replace(junit, own_files.is_junit, "a JUnit report", "--junit")
    if out:
        own_files.refuse_to_replace(out, own_files.is_run, "a run file")
        case_lists.check_lists(out, case_names)
    if expect and (expect.exists() or not update):
        from opcheck.gate.expectations import read_expectations

        read_expectations(expect)


def known(ci: CI, suite: "Suite") -> "Expectations | None":
    """What the run itself needs of the gate: which results to try again, and which cases not to run."""
    if not ci.expect:
        return None
    return _expectations(ci.expect).in_suite(suite.name, {case.name for case in suite.index})


def _expectations(path: Path) -> "Expectations":
    from opcheck.gate.expectations import Expectations, read_expectations

    return read_expectations(path) if path.exists() else Expectations([])


def conclude(run: "Run", ci: CI, *, fine: bool) -> NoReturn:
    """Writes the reports that CI asks for, and exits by the gate or, if there is none, by `fine`."""
    from opcheck.records import judged_nothing

    gate = _apply_gate(run, ci.expect, ci.update) if ci.expect else None
    if ci.junit:
        from opcheck.report.text.junit import junit_xml

        write_text(ci.junit, junit_xml(run, gate))
    if os.environ.get("GITHUB_STEP_SUMMARY"):
        from opcheck.report.text.job_summary import job_summary

        add_to_job_summary(job_summary(run, gate))
    if not run.complete:
        sys.exit(INTERRUPTED)
    if not gate and judged_nothing(run):
        say_nothing_was_judged()
        sys.exit(1)
    sys.exit(0 if (gate.passed if gate else fine) else 1)


def say_nothing_was_judged() -> None:
    print(
        "No case was judged: each was skipped, not claimed or not loaded, "
        "so this shows nothing about the backend."
    )


def add_to_job_summary(markdown: str) -> None:
    """Under GitHub Actions, adds to the job's page. A failure to do so must not change the verdict."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(path).open("a", encoding="utf-8") as file:
                file.write(markdown)
        except OSError as error:
            print(f"note: cannot write the job summary {path}: {error.strerror}.", file=sys.stderr)


def _apply_gate(run: "Run", expect: Path, update: bool) -> "Gate":
    from rich.console import Console

    from opcheck.analysis.messages import short_message
    from opcheck.gate.check import check
    from opcheck.report.text.gate import gate_text

    if update and run.complete:
        from opcheck.gate.update import update_file

        done = update_file(expect, run, short_message)
        print(
            f"\n{expect}: {len(done.added)} added, {len(done.changed)} changed, {len(done.removed)} removed."
        )
    elif update:
        print(f"\n{expect} was not updated, since the run is incomplete.")
    gate = check(run, _expectations(expect))
    Console().print(gate_text(gate, run), soft_wrap=True)
    return gate
