"""Measures the dashboard's build on many results: copies of your runs, under other backends' names.

python benchmarks/dashboard.py matrix-onnxruntime.jsonl matrix-numpy.jsonl --results 600000
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import count, cycle
from pathlib import Path

from msgspec import structs

from opcheck.records import Run, read_run, write_run


def write_copies(sources: list[Path], wanted: int, folder: Path) -> int:
    total = 0
    for number, run in zip(count(1), cycle([read_run(path) for path in sources])):
        if total >= wanted:
            break
        names = {backend: f"{backend}-{number}" for backend in run.header.backends}
        header = replace(run.header, id=f"copy-{number}", backends=list(names.values()))
        rows = [structs.replace(row, backend=names[row.backend]) for row in run.results[: wanted - total]]
        write_run(Run(header, rows, True), folder / f"{header.id}.jsonl")
        total += len(rows)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument(
        "--results", type=int, default=600_000, help="the last copy is cut short to give this many"
    )
    parser.add_argument("--keep", type=Path, help="a new folder, to keep the copies and the site in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        with ProcessPoolExecutor(1) as pool:  # or the build would inherit this process's peak memory
            total = pool.submit(write_copies, options.runs, options.results, folder / "runs").result()
        command = [
            sys.executable,
            "-m",
            "opcheck",
            "report",
            folder / "runs",
            "--html",
            "--out",
            folder / "site",
        ]
        start = time.perf_counter()
        build = subprocess.Popen(command, env=os.environ | {"OPCHECK_CACHE": f"{scratch}/cache"})
        _, failure, usage = os.wait4(build.pid, 0)
        if failure:
            sys.exit("the build failed")
        size = sum(path.stat().st_size for path in (folder / "site").rglob("*"))
        print(
            f"{total:,} results: {usage.ru_utime + usage.ru_stime:.1f} CPU s, "
            f"{time.perf_counter() - start:.1f} s in all, "
            f"peak {usage.ru_maxrss >> 10} MiB, site {size >> 20} MiB"
        )


if __name__ == "__main__":
    main()
