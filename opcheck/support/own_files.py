"""Tells opcheck's earlier output, which it may replace, from a file of the user's, which it may not."""

import re
from collections.abc import Callable
from pathlib import Path

from opcheck.support.errors import UsageError
from opcheck.support.files import is_stream

# Whether opcheck wrote a file, given that it exists and is not empty.
Recogniser = Callable[[Path], bool]

_HEAD = 1 << 16  # bytes


def refuse_to_replace(path: Path, is_ours: Recogniser, kind: str, option: str = "--out") -> None:
    """Raises `UsageError` if writing `kind` to `path` would lose what someone else put there."""
    if path.is_file() and not is_stream(path) and _head(path).strip() and not is_ours(path):
        raise UsageError(
            f"{path} exists, and is not {kind} as opcheck wrote it. Move it, or choose another {option}."
        )


def _head(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_HEAD)


def _starting(*forms: str) -> Recogniser:
    """The forms of every release stay here, since users keep the files."""
    return lambda path: any(re.match(form, _head(path)) for form in forms)


is_run = _starting(
    r'\{"format": ?\d+, ?"id": ?"\d{8}-\d{6}-[0-9a-f]{6}"',  # perhaps cut short by a full disk
    r'\{(?=.*"format":)(?=.*"suite_digest":)(?=.*"backends":)',
)
is_junit = _starting(r'<\?xml [^>]*>\s*<testsuites name="opcheck"')
is_status_document = _starting(r"# ONNX operator status\n\n\| backend \| suite \| variant \|")
is_faults_json = _starting(r'\{\n  "faults": \[(?:\],\n  "excused": |\n    \{\n      "id": "[0-9a-f]{8}",\n)')
is_diff = _starting(
    r"old: .* passed.*\nnew: .* passed",
    r"### opcheck: .*\n\n- old: .*\n- new: ",
    r'\{\s*"old": ?\{\s*"label":(?s:.*?)"complete":(?s:.*?)"new": ?\{\s*"label":',
    r"\s*<!doctype html>(?s:.*?)<title>Diff · opcheck</title>",
)
