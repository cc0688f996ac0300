"""Rewrites an expectations file to agree with a run. Entries that need no change keep every byte."""

import re
import tomllib
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import tomlkit

from opcheck.analysis.scores import partial_reason
from opcheck.gate.expectations import ANY, FORMAT, Entry, Expectations, allows, parse_entries
from opcheck.records import Result, Run, Status, is_unloaded
from opcheck.statuses import COUNTED
from opcheck.support.case_names import escaped, reads_as_itself
from opcheck.support.errors import UsageError
from opcheck.support.files import lock_for, write_text
from opcheck.support.settings_file import read_text

_NEW_FILE = f"# Known failures, for `opcheck run --expect`. Comments are kept.\nformat = {FORMAT}\n"
_TABLE_START = re.compile(r"""^(?=[ \t]*\[\[[ \t]*["']?known["']?[ \t]*\]\])""", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class Update:
    added: list[Entry]
    changed: list[Entry]  # as they now read
    removed: list[Entry]


@dataclass(frozen=True)
class _EntryText:
    entry: Entry
    above: str  # the comments and blank lines since the entry before
    table: str


def update_file(path: Path, run: Run, explain: Callable[[Result], str]) -> Update:
    """`explain` gives the reason of a new entry."""
    if not run.complete:
        raise UsageError(f"the run is incomplete, so {path} was left as it was.")
    with lock_for(path):  # shards on one machine may update one file at once
        original = read_text(path) if path.exists() else _NEW_FILE
        entries = parse_entries(original, path)
        revised = _revise(entries, run)
        kept = [new for entry in entries if (new := revised.get(entry, entry))]
        added = _additions(Expectations(kept).in_suite_of(run), run, explain)
        if revised or added or not path.exists():
            text = _rewrite(original.replace("\r\n", "\n"), entries, revised, added, path)
            text = text.replace("\n", "\r\n") if "\r\n" in original else text
            _check_reads_back(text, kept + added, path)
            write_text(path, text)
    changed = [new for new in revised.values() if new]
    return Update(added, changed, [old for old, new in revised.items() if new is None])


def _check_reads_back(text: str, entries: list[Entry], path: Path) -> None:
    try:
        if Counter(parse_entries(text.encode().decode(), path)) != Counter(entries):
            raise UsageError("its entries would differ from those meant.")
    except (UsageError, UnicodeError) as error:
        raise UsageError(
            f"{path} was left as it was, since the update would not read back: {error}"
        ) from error


def _revise(entries: list[Entry], run: Run) -> dict[Entry, Entry | None]:
    """The new form of each entry that the run refutes as a whole; None for one that is no longer needed."""
    expectations = Expectations(entries).in_suite_of(run)
    outcomes: dict[Entry, set[Status]] = defaultdict(set)
    fallbacks: dict[Entry, set[Entry]] = defaultdict(set)
    untried: set[Entry] = set()  # these speak for a case that the backend never saw
    for result in run.results:
        if is_unloaded(result):
            untried.update(expectations.matching(result)[:1])
        elif result.status in COUNTED and (matching := expectations.matching(result)):
            outcomes[matching[0]].add(result.status)
            fallbacks[matching[0]].update(entry for entry in matching if entry != matching[0])

    is_partial = bool(partial_reason(run))
    ran_every_backend = {entry.backend for entry in entries} <= {ANY, *run.header.backends}
    revised: dict[Entry, Entry | None] = {}
    for entry, (status, *others) in outcomes.items():
        speaks_for_more = (
            (expectations.is_glob(entry) and is_partial)
            or (entry.backend == ANY and not ran_every_backend)
            or entry.variant == ANY
            or entry in untried
        )
        if others or speaks_for_more or allows(entry, status):
            continue
        needless = allows(None, status) and not fallbacks[entry]
        revised[entry] = None if needless else replace(entry, statuses=(status,))
    removed = {entry for entry, new in revised.items() if new is None}
    for entry, wider in fallbacks.items():
        if (
            wider
            and wider <= removed
            and entry not in untried
            and outcomes[entry] == {"pass"} == set(entry.statuses)
        ):
            revised[entry] = None  # it was an exception to entries that are gone
    return revised


def _additions(expectations: Expectations, run: Run, explain: Callable[[Result], str]) -> list[Entry]:
    """An entry for each result that is still a surprise. It overrides any wider entry."""
    added, lookalikes = [], set(run.header.lookalikes)
    for result in run.results:
        if not is_unloaded(result) and not allows(expectations.entry_for(result), result.status):
            reason = "" if result.status == "pass" else explain(result)
            plain = reads_as_itself(result.case) and result.case not in lookalikes
            exact = not plain or any(escaped(text) != text for text in (result.case, result.backend))
            added.append(
                Entry(result.case, (result.status,), result.backend, result.variant, reason, exact=exact)
            )
    return sorted(added, key=lambda entry: entry.key)


def _rewrite(
    text: str, entries: list[Entry], revised: dict[Entry, Entry | None], added: list[Entry], path: Path
) -> str:
    """Old entries stay in their order. A new one goes before the first that sorts after it."""
    preamble, blocks, ending = _split(text, entries, path)
    pending = deque(added)
    parts = [preamble]
    for block in blocks:
        while pending and pending[0].key < block.entry.key:
            parts.append(_new_table(pending.popleft()))
        new = revised.get(block.entry, block.entry)
        if new is None:
            parts.append(block.above)
        else:
            parts.append(
                block.above + (block.table if new == block.entry else _with_status(block.table, new))
            )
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


def _is_toml(text: str) -> bool:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return False
    return True


def _with_status(table: str, entry: Entry) -> str:
    document = tomlkit.parse(table)
    [[fields]] = document.values()
    fields[next(key for key in fields if key.lower() == "status")] = entry.statuses[0]
    return document.as_string()


def _new_table(entry: Entry) -> str:
    fields = {
        "case": escaped(entry.case),
        "exact": entry.exact,
        "backend": escaped(entry.backend),
        "variant": "" if entry.variant == "base" else entry.variant,
        "status": entry.statuses[0],
        "reason": entry.reason.encode(errors="backslashreplace").decode(),
    }
    lines = [f"{key} = {tomlkit.item(value).as_string()}\n" for key, value in fields.items() if value]
    return "[[known]]\n" + "".join(lines)
