"""`opcheck merge`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from opcheck.cli import gate, options
from opcheck.support.errors import UsageError


def command(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Every shard's run file, or a folder of them.")
    ],
    out: options.Out = None,
    expect: gate.Expect = None,
    update: gate.Update = False,
    junit: gate.Junit = None,
) -> None:
    """Join the shards of a run, and refuse a missing, repeated or mismatched one."""
    from opcheck.records import read_run, write_run
    from opcheck.report.text.terminal import print_summary
    from opcheck.runs import store
    from opcheck.runs.merge import merge

    targets = {path.resolve() for path in (out, junit) if path}
    shards = [read_run(file) for path in runs for file in _run_files(path, out)]
    gate.check_options(
        expect, update, junit, out, lambda: [r.case for shard in shards for r in shard.results]
    )
    if any(shard.path and shard.path.resolve() in targets for shard in shards):
        raise UsageError(
            "--out or --junit names one of the shards, which it would replace. Choose another file."
        )
    run = merge(shards)
    path = out or store.new_run_path(run.header.id)
    write_run(run, path)
    store.write_lists(run, path)
    print_summary(run)
    print(f"Merged {len(shards)} shards into {path}")
    gate.conclude(run, expect, update, junit, fine=True)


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
