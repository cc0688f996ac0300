"""Shows how far a run has come: a bar on a terminal, and a plain line now and then anywhere else."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

from opcheck.records import Result

_REDRAW_SECONDS = 0.1
_LINE_SECONDS = 10


@contextmanager
def show_progress(total: int, console: Console) -> Iterator[Callable[[list[Result]], None]]:
    """Yields the function to call with each batch of results."""
    counts: Counter[str] = Counter()
    display, interval = (_bar, _REDRAW_SECONDS) if console.is_interactive else (_lines, _LINE_SECONDS)
    due = time.monotonic() + interval
    with display(total, console) as draw:

        def advance(batch: list[Result]) -> None:
            nonlocal due
            counts.update(result.status for result in batch)
            if time.monotonic() >= due:
                due = time.monotonic() + interval
                draw(counts.total(), ", ".join(f"{n:,} {status}" for status, n in counts.most_common()))

        yield advance


@contextmanager
def _lines(total: int, console: Console) -> Iterator[Callable[[int, str], None]]:
    yield lambda done, tally: console.out(f"{done:,}/{total:,}  {tally}", highlight=False)


@contextmanager
def _bar(total: int, console: Console) -> Iterator[Callable[[int, str], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}"
    # No refresh thread: workers are forked while the bar is up.
    with Progress(*columns, console=console, auto_refresh=False, transient=True) as progress:
        task = progress.add_task("starting", total=total)
        yield lambda done, tally: progress.update(task, completed=done, description=tally, refresh=True)
