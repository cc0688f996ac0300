"""`--resume` and `--rerun`: a stored run that gives `opcheck run` its options."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from opcheck.cli.declare import Command, group, option
from opcheck.statuses import BUGS, Status
from opcheck.support.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from opcheck.records import Run
    from opcheck.runner.jobs.resume import Rerun

_STILL_CONFIGURED = ("jobs", "expect", "junit")  # the config's other keys would change what the run is
_STATUSES = get_args(Status)


class RunCommand(Command):
    """The stored run's options take the place of the config's, so that the command line still comes first."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = {} if ctx.resilient_parsing else self._parsed(ctx, args)
        if names := [given[key] for key in ("resume", "rerun") if key in given]:
            from opcheck.records import read_header
            from opcheck.runner.jobs.recipe import Recipe

            header = read_header(_find(names[0]))
            words = Recipe.of(header, with_gate=True).arguments()
            words += ["--shard", header.shard] if header.shard and "resume" in given else []
            try:
                brought = self._parsed(ctx, words)
            except click.UsageError as error:
                raise UsageError(f"{names[0]} needs a later opcheck: {error.format_message()}") from error
            kept = {key: value for key, value in (ctx.default_map or {}).items() if key in _STILL_CONFIGURED}
            ctx.default_map = kept | brought
        return super().parse_args(ctx, args)

    def _parsed(self, ctx: click.Context, words: list[str]) -> dict[str, Any]:
        return self.make_parser(ctx).parse_args(list(words))[0]


@dataclass(frozen=True)
class Earlier:
    resume: str | None
    rerun: str | None
    status: Sequence[str]

    def __post_init__(self) -> None:
        if self.resume is not None and self.rerun is not None:
            raise UsageError("--resume finishes a run, and --rerun makes a new one. Choose one.")
        if self.status and self.rerun is None:
            raise UsageError("--status chooses among the results of a run. Name that with --rerun RUN.")

    def resumed(self, out: Path | None) -> "Run | None":
        if self.resume is None:
            return None
        from opcheck.records import read_run
        from opcheck.runner.jobs.resume import refuse_if_running
        from opcheck.runner.suites.suite import MODEL_PREFIX

        path = _find(self.resume)
        if out and out.resolve() != path.resolve():
            raise UsageError(f"--resume goes on in {path} itself. Leave out --out, or resume a copy.")
        refuse_if_running(path)
        run = read_run(path)
        if run.header.suite.startswith(MODEL_PREFIX):
            raise UsageError(f"{path} is a model's run, which cannot be resumed. Use `opcheck model` again.")
        return run

    def to_rerun(self, backends: list[str], variants: list[str]) -> "Rerun | None":
        """Exits with 0 if a whole run has nothing to run again, which is where the fixing of bugs ends."""
        if self.rerun is None:
            return None
        from opcheck.records import read_run
        from opcheck.runner.jobs.resume import Rerun

        run, statuses = read_run(_find(self.rerun)), self._statuses()
        rerun = Rerun.of(run, statuses, backends, variants)
        unfinished = f"{run.path} is incomplete. --resume runs the cases that it lacks."
        if not rerun.keys():
            nothing = f"no result in {run.path} is {' or '.join(statuses)}"
            if not run.complete:
                raise UsageError(f"{nothing}, but {unfinished}")
            print(f"Nothing to run again: {nothing}.")
            sys.exit(0)
        if not run.complete:
            print(f"note: {unfinished}", file=sys.stderr)
        return rerun

    def _statuses(self) -> list[str]:
        words = ",".join(self.status).lower().replace(",", " ").split() or [""] * len(self.status) or BUGS
        for word in words:
            if word not in _STATUSES:
                raise UsageError(
                    f"--status takes {', '.join(_STATUSES)}, not {word!r}.{did_you_mean(word, _STATUSES)}"
                )
        return [status for status in _STATUSES if status in words]


options = group(
    "earlier",
    Earlier,
    option("--resume", metavar="RUN", help="Finish an interrupted run, in its own file."),
    option("--rerun", metavar="RUN", help="Run some of its cases again, as a new run."),
    option("--status", multiple=True, metavar="S,...", help=f"Which to rerun; by default {','.join(BUGS)}."),
    heading="Earlier runs (RUN is a run file or id, and brings its options)",
)


def _find(name: str) -> Path:
    from opcheck.runs.revisions import stored_named
    from opcheck.runs.store import runs_dir

    if Path(name).is_file():
        return Path(name)
    if found := name.strip() and stored_named(name):
        return found.path
    raise UsageError(f"{name!r} is no run file, and no id of a run in {runs_dir()}.")
