"""`opcheck merge`."""

from pathlib import Path

import click

from opcheck.cli import gate, options
from opcheck.cli.declare import PATH, as_command
from opcheck.support.errors import UsageError


@as_command
@click.argument("runs", metavar="RUN...", type=PATH, nargs=-1, required=True)
@options.out
@gate.options(configured=True)
def command(runs: tuple[Path, ...], out: Path | None, ci: gate.CI) -> None:
    """Join the shards of a run, and refuse a missing, repeated or mismatched one.

    Give every shard's run file, or a folder of them.
    """
    from opcheck.records import read_run, write_run
    from opcheck.report.text.terminal import print_summary
    from opcheck.runs import case_lists, store
    from opcheck.runs.merge import merge

    targets = {path.resolve() for path in (out, ci.junit) if path}
    shards = [read_run(file) for path in runs for file in _run_files(path, out)]
    gate.check_options(ci, out, lambda: [r.case for shard in shards for r in shard.results])
    if any(shard.path and shard.path.resolve() in targets for shard in shards):
        raise UsageError(
            "--out or --junit names one of the shards, which it would replace. Choose another file."
        )
    run = merge(shards)
    path = out or store.new_run_path(run.header.id)
    write_run(run, path)
    case_lists.write_lists(run, path)
    print_summary(run)
    print(f"Merged {len(shards)} shards into {path}")
    gate.conclude(run, ci, fine=True)


def _run_files(path: Path, out: Path | None) -> list[Path]:
    """A folder may also hold the result of an earlier merge."""
    if not path.is_dir():
        return [path]
    from opcheck.records import read_header

    files = sorted(path.rglob("*.jsonl"))
    files = [
        file for file in files if not (out and file.resolve() == out.resolve()) or read_header(file).shard
    ]
    if not files:
        raise UsageError(f"{path} holds no .jsonl run file.")
    return files
