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


def unloaded(case, message="bad case: model.onnx is missing"):
    return row(case, "error", phase="load", message=message)


# A case's name, and another that it fits when it is read loosely.
LOOKALIKES = [
    ("conv[3x3]", "conv3"),
    ("a*", "ab"),
    ("a?", "ab"),
    ("net_cpu", "net"),
    ("net_CUDA", "net"),
    ("Class::net", "net"),
    ("test_Abs", "test_abs"),
    ("test_abs", "test_Abs"),
    (" net ", "net"),
]
