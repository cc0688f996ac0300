"""Official cases that their own graph or the spec contradicts. They are known by content, never by name."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def entries() -> dict[str, dict[str, Any]]:
    """By kind of mistake: its `proof`, and its `cases` by digest."""
    return tomllib.loads(files(__package__).joinpath("errata.toml").read_text(encoding="utf-8"))


def disputed(case_digest: str, *, raised: bool = False) -> str | None:
    """Why a mismatch is the case's own fault, or None. With `raised`, why an error in running it is."""
    for entry in entries().values():
        if case_digest in entry["cases"] and (not raised or entry.get("invalid_inputs")):
            return entry["proof"]
    return None


def has_no_right_answer(case_digest: str) -> bool:
    """Whether the spec leaves the case open, so that the oracle's values would be no better than its own."""
    return any(case_digest in entry["cases"] for entry in entries().values() if entry.get("no_right_answer"))
