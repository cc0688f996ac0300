import itertools

import pytest

from opcheck.records import Header, Run, write_run
from opcheck.runs.store import runs_dir


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Stores a run of the given results, each a day after the one before."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPCHECK_RESULTS", str(tmp_path / "results"))
    days = itertools.count(1)

    def add(results, *, complete=True, **fields):
        day = next(days)
        backends = list(dict.fromkeys(result.backend for result in results))
        variants = list(dict.fromkeys(result.variant for result in results))
        time = f"2026-01-{day:02}T12:00:00+00:00"
        header = Header(f"run{day}", time, "onnx", "abc", backends, variants, **fields)
        write_run(Run(header, results, complete), runs_dir() / f"run{day}.jsonl")
        return header.id

    return add
