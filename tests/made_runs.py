"""Runs made up in memory, for the tests of diffs, gates and merges."""

from opcheck.records import Header, Result, Run


def row(case, status, backend="numpy", variant="base", **fields):
    return Result(case, "Abs", backend, variant, status, **fields)


def made_run(*rows, complete=True, **header):
    """Each row is a `Result`, or a word such as "test_a:fail"."""
    results = [row(*item.split(":")) if isinstance(item, str) else item for item in rows]
    fields = {
        "id": "run",
        "time": "2026-01-02T03:04:05.000+00:00",
        "suite": "onnx",
        "suite_digest": "digest",
        "backends": list(dict.fromkeys(result.backend for result in results)),
        "variants": list(dict.fromkeys(result.variant for result in results)),
    }
    return Run(Header(**fields | header), results, complete)
