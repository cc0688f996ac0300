"""`opcheck fuzz`."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opcheck.cli import INTERRUPTED, gate, options
from opcheck.cli.declare import FOLDER, as_command, option
from opcheck.statuses import COUNTED, MEANINGS, status_count
from opcheck.support.errors import UsageError

if TYPE_CHECKING:
    from opcheck.runner.jobs.fuzz.campaign import Outcome, Plan

_DEFAULT_SECONDS = 300
_LINE_SECONDS = 10


@as_command
@options.backends
@option("--out", type=FOLDER, metavar="DIR", required=True, help="Gets one small case for each fault.")
@option("--time", "seconds", type=float, metavar="SECONDS", help="By default 300. With inf, until Ctrl-C.")
@option("--graphs", type=click.IntRange(1), metavar="N", help="Stop after this many, in place of a time.")
@option("--seed", type=click.IntRange(0), metavar="N", help="Repeats an earlier run. By default a new one.")
@options.ops(text="Build graphs of these operators alone.")
@options.jobs
@options.timeout(seconds=20)
@options.python
@options.cluster
def command(
    backends: list[str],
    out: Path,
    seconds: float | None,
    graphs: int | None,
    seed: int | None,
    ops: Sequence[str],
    jobs: int | None,
    timeout: float,
    python: str | None,
    cluster: str | None,
) -> None:
    """Run random graphs on a backend, and keep one small case for each fault."""
    from opcheck.support.machine import share_cores, threads_each, usable_cores

    if len(backends) > 1:
        raise UsageError("fuzz tests one backend at a time. Name one with --backend.")
    if seconds is not None and not seconds > 0:
        raise UsageError(f"--time is {seconds:g}, and must be more than 0 seconds.")
    share_cores(jobs := jobs or usable_cores())

    from secrets import randbelow

    from opcheck.runner.jobs.fuzz.batch import Target
    from opcheck.runner.jobs.fuzz.campaign import Plan, fuzz
    from opcheck.runner.jobs.fuzz.scope import scope_of
    from opcheck.runner.suites.selection import parse_selection
    from opcheck.support.kit import BackendOptions

    [backend] = backends
    scope = scope_of(backend, parse_selection(ops).ops)
    plan = Plan(
        Target(backend, BackendOptions(threads_each(jobs), python=python), timeout, scope),
        randbelow(1_000_000) if seed is None else seed,
        out.expanduser(),
        seconds or (math.inf if graphs else _DEFAULT_SECONDS),
        graphs or math.inf,
        jobs,
        cluster,
    )
    print(f"Fuzzing with --seed {plan.seed}. Ctrl-C stops, and keeps what was found.", file=sys.stderr)
    with _progress() as show:
        outcome = fuzz(plan, show)
    _print_summary(plan, outcome)
    if outcome.interrupted:
        sys.exit(INTERRUPTED)
    if outcome.lost and not outcome.entries:
        raise UsageError("some graphs were lost, so this run does not clear the backend. Run it again.")
    has_answers = any(outcome.total.statuses[status] for status in COUNTED if status != "unsupported")
    if not has_answers:
        gate.say_nothing_was_judged()
    sys.exit(1 if outcome.entries or not has_answers else 0)


@contextmanager
def _progress() -> Iterator[Callable[["Outcome"], None]]:
    """One line that is kept up to date on a terminal, and a plain line now and then anywhere else."""
    from rich.console import Console
    from rich.live import Live

    from opcheck.support.text import count

    console, due = Console(stderr=True), time.monotonic() + _LINE_SECONDS
    # No refresh thread: workers are forked while it is up.
    live = Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
    )

    def show(outcome: "Outcome") -> None:
        nonlocal due
        graphs = count(outcome.total.statuses.total(), "graph")
        line = f"{outcome.seconds:.0f} s  {graphs}  {count(len(outcome.entries), 'fault')}"
        if console.is_interactive:
            live.update(line, refresh=True)
        elif time.monotonic() >= due:
            due = time.monotonic() + _LINE_SECONDS
            console.out(line, highlight=False)

    with live if console.is_interactive else nullcontext():
        yield show


def _print_summary(plan: "Plan", outcome: "Outcome") -> None:
    from rich.console import Console
    from rich.text import Text

    from opcheck.report.text.terminal import status_tag
    from opcheck.support.text import count, one_line, plain, shell_command

    total, lines = outcome.total, list[Text]()
    for entry in outcome.entries:
        lines.append(Text.assemble(status_tag(entry.fault.status), "  ", (entry.fault.title, "bold")))
        facts = count(entry.nodes, "node") + ("" if entry.is_new else ", from an earlier run")
        lines.append(Text(f"      {plain(str(entry.folder))}  ({facts})", "dim"))
    graphs = total.statuses.total()
    tally = ", ".join(status_count(s, total.statuses[s]) for s in MEANINGS if total.statuses[s])
    rate, nodes = graphs / max(outcome.seconds, 0.1), total.nodes / max(graphs, 1)
    pace = f"{rate:,.0f} a second, of {nodes:.1f} nodes on average"
    lines += [Text()] * bool(lines)
    lines.append(
        Text(f"{count(graphs, 'graph')} in {outcome.seconds:.0f} s ({pace}): {tally or 'none ended'}.")
    )
    if total.unconfirmed:
        lines.append(
            Text(f"{count(total.unconfirmed, 'graph')} went wrong, but not in a fresh process.", "yellow")
        )
    for cause in dict.fromkeys(outcome.lost):
        lines.append(Text(f"opcheck lost a batch of graphs: {one_line(cause, 600)}", "yellow"))
    found = f"{count(len(outcome.entries), 'distinct fault')} with --seed {plan.seed}."
    if outcome.entries:
        again = ["opcheck", "run", "--suite", str(plan.out), "--backend", plan.target.backend]
        again += ["--python", plan.target.options.python] if plan.target.options.python else []
        found += f" To run their cases: {shell_command(again)}"
    Console().print(Text("\n").join([*lines, Text(found, "bold")]), soft_wrap=True)
