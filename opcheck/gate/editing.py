"""Edits the text of an expectations file. Entries that need no change keep every byte."""

import re
import tomllib
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from textwrap import wrap
from typing import Any

import tomlkit

from opcheck.gate.conditions import one_or_list
from opcheck.gate.entries import ANY, Entry
from opcheck.support.case_names import escaped
from opcheck.support.errors import UsageError

NEW_FILE = "# Known failures, for `opcheck run --expect`. Comments are kept.\nformat = 1\n"

_WIDTH = 110
_TABLE_START = re.compile(r"""^(?=[ \t]*\[\[[ \t]*["']?known["']?[ \t]*\]\])""", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class _EntryText:
    entry: Entry
    above: str  # the comments and blank lines since the entry before
    table: str


def rewritten(
    text: str, entries: list[Entry], revised: Mapping[Entry, Entry | None], added: list[Entry], path: Path
) -> str:
    """Old entries stay in their order. A new one goes before the first that sorts after it."""
    preamble, blocks, ending = _split(text, entries, path)
    pending = deque(sorted(added, key=_order))
    parts = [_in_format(preamble, max((e.format for e in (*added, *revised.values()) if e), default=1))]
    for block in blocks:
        while pending and _order(pending[0]) < _order(block.entry):
            parts.append(_new_table(pending.popleft()))
        new = revised.get(block.entry, block.entry)
        if new is None:
            # A rule is written again when one case changes, so what its comments say may still hold.
            parts.append(block.above + ("".join(_comments(block.table)) if block.entry.count else ""))
        else:
            parts.append(block.above + (block.table if new == block.entry else _revised(block.table, new)))
    parts += [*map(_new_table, pending), ending]
    return "\n\n".join(part.strip("\n") for part in parts if part.strip()) + "\n"


def _split(text: str, entries: list[Entry], path: Path) -> tuple[str, list[_EntryText], str]:
    """Cuts the text at each table. Editing it as one tomlkit document takes seconds for a long file."""
    pieces = [""]
    for piece in _TABLE_START.split(text):
        pieces[-1] += piece
        if _is_toml(pieces[-1]):  # or else the cut fell inside a multi-line string
            pieces.append("")
    head, *tables = pieces[:-1]
    if len(tables) != len(entries) or any(key.lower() == "known" for key in tomllib.loads(head)):
        raise UsageError(f"{path}: --update needs each entry as a [[known]] table, not in an inline array.")
    preamble, above = _cut_trailing_comments(head)
    if not preamble:
        preamble, _, above = above.rpartition("\n\n") if tables else (above, "", "")
    blocks = []
    for entry, piece in zip(entries, tables, strict=True):
        table, after = _cut_trailing_comments(piece)
        blocks.append(_EntryText(entry, above, table))
        above = after
    return preamble, blocks, above


def _cut_trailing_comments(text: str) -> tuple[str, str]:
    lines = [f"{line}\n" for line in text.split("\n")]
    end = len(lines)
    while end and lines[end - 1].lstrip()[:1] in ("", "#"):
        end -= 1
    while not _is_toml("".join(lines[:end])):  # a multi-line string's last line may start with `#`
        end += 1
    return "".join(lines[:end]), "".join(lines[end:])[:-1]


def _comments(table: str) -> Iterator[str]:
    """Each as a line. A `#` starts one if the table means the same without the rest of its line."""
    meaning, end = repr(tomllib.loads(table)), 0
    for mark in re.finditer("#(?=(.*))", table):
        without = table[: mark.start()] + table[mark.end(1) :]
        if mark.start() >= end and _is_toml(without) and repr(tomllib.loads(without)) == meaning:
            end = mark.end(1)
            yield f"#{mark[1]}\n"


def _is_toml(text: str) -> bool:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return False
    return True


def _order(entry: Entry) -> tuple[str, ...]:
    """A rule stands by the cases of its first operator."""
    ops = entry.conditions.ops
    return f"test_{ops[0].lower()}" if ops else entry.case, entry.backend, entry.variant, entry.title


def _in_format(preamble: str, needed: int) -> str:
    """So that a release which lacks the new keys asks for an upgrade."""
    document = tomlkit.parse(preamble)
    key = next((key for key in document if key.lower() == "format"), "format")
    if document.get(key, 1) >= needed:
        return preamble
    document[key] = needed
    return document.as_string()


def _revised(table: str, entry: Entry) -> str:
    document = tomlkit.parse(table)
    [[fields]] = document.values()
    for key in fields:
        if key.lower() == "count":
            fields[key] = entry.count
        elif key.lower() == "status":
            fields[key] = one_or_list(entry.statuses)
    return document.as_string()


def _new_table(entry: Entry) -> str:
    is_nameless = entry.case == ANY and entry.conditions
    fields = {
        **entry.conditions.as_table(),
        "case": "" if is_nameless else one_or_list(tuple(map(escaped, entry.cases))),
        "exact": entry.exact,
        "backend": escaped(entry.backend),
        "suite": "" if entry.suite == ANY else entry.suite,
        "variant": "" if entry.variant == "base" else entry.variant,
        "status": one_or_list(entry.statuses),
        "count": entry.count,
        "reason": entry.reason.encode(errors="backslashreplace").decode(),
        "link": entry.link,
    }
    return "[[known]]\n" + "".join(f"{key} = {_toml(value)}\n" for key, value in fields.items() if value)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(name).as_string()} = {_toml(item)}" for name, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    text: str = tomlkit.item(value).as_string()
    if not isinstance(value, list) or len(text) < _WIDTH - 15 or any(" " in item for item in value):
        return text
    lines = wrap(f"{text[1:-1]},", _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return "\n  ".join(["[", *lines]) + "\n]"
