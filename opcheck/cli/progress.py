"""Shows how far a run has come: a bar on a terminal, and a plain line now and then anywhere else."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console

from opcheck.records import Result, shown_status
from opcheck.statuses import ShownStatus, status_count
from opcheck.support.text import one_line

_REDRAW_SECONDS = 0.1
_LINE_SECONDS = 10
_NAMED_OPERATORS = 3


class Tally:
    """The results so far. `earlier` are those of a run that is resumed, which say nothing of the pace."""

    def __init__(self, total: int, earlier: Iterable[Result] = ()) -> None:
        self._total = total
        self._statuses: Counter[ShownStatus] = Counter()
        self._wrong: Counter[str] = Counter()  # by operator
        self._count(earlier)
        self._start: tuple[float, int] | None = None  # from the first result, as opening a backend is slow

    @property
    def done(self) -> int:
        return self._statuses.total()

    def add(self, batch: list[Result], now: float) -> None:
        self._count(batch)
        if batch and self._start is None:
            self._start = now, self.done

    def text(self, now: float) -> str:
        wrong = status_count("fail", self._wrong.total())
        if self._wrong:
            most = [one_line(op) for op, _ in self._wrong.most_common(_NAMED_OPERATORS)]
            wrong += f" ({', '.join(most + ['...'] * (len(self._wrong) > len(most)))})"
        others = [status_count(status, n) for status, n in self._statuses.most_common() if status != "fail"]
        return ", ".join([*self._time_left(now), wrong, *others])

    def _time_left(self, now: float) -> Iterator[str]:
        if self._start and self.done > self._start[1]:
            seconds = (now - self._start[0]) / (self.done - self._start[1]) * (self._total - self.done)
            hours, minutes = divmod(round(seconds / 60), 60)
            amount = f"{hours} h {minutes} min" if hours else f"{minutes} min"
            yield f"{amount if seconds >= 100 else f'{seconds:.0f} s'} left"

    def _count(self, results: Iterable[Result]) -> None:
        for result in results:
            self._statuses[shown_status(result)] += 1
            if result.status == "fail":
                self._wrong[result.op] += 1


@contextmanager
def show_progress(
    total: int, console: Console, earlier: Iterable[Result] = ()
) -> Iterator[Callable[[list[Result]], None]]:
    """Yields the function to call with each batch of results. `total` counts the `earlier` ones too."""
    tally = Tally(total, earlier)
    display, interval = (_bar, _REDRAW_SECONDS) if console.is_interactive else (_lines, _LINE_SECONDS)
    due = time.monotonic() + interval
    with display(total, console) as draw:

        def advance(batch: list[Result]) -> None:
            nonlocal due
            tally.add(batch, now := time.monotonic())
            if now >= due:
                due = now + interval
                draw(tally.done, tally.text(now))

        yield advance


@contextmanager
def _lines(total: int, console: Console) -> Iterator[Callable[[int, str], None]]:
    yield lambda done, tally: console.out(f"{done:,}/{total:,}  {tally}", highlight=False)


@contextmanager
def _bar(total: int, console: Console) -> Iterator[Callable[[int, str], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = BarColumn(20), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
    # No refresh thread: workers are forked while the bar is up.
    with Progress(*columns, console=console, auto_refresh=False, transient=True) as progress:
        task = progress.add_task("starting", total=total)
        yield lambda done, tally: progress.update(task, completed=done, description=tally, refresh=True)
