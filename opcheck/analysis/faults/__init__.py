"""Turns results into faults: the things to fix, worst first. Imports nothing heavy.

Each operator's failures are divided by how they show (signs.py) and what triggers them (search.py), and the
pieces with one cause are joined again (merging.py). Function bodies and graphs come last (blame.py).
"""

import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from opcheck.analysis.faults.blame import Suspects, combinations
from opcheck.analysis.faults.merging import Cause, merge
from opcheck.analysis.faults.missing import Abilities
from opcheck.analysis.faults.pieces import Piece, find_pieces
from opcheck.analysis.faults.signs import Sign, grade_of, sign_of
from opcheck.analysis.faults.titles import title, triggers
from opcheck.analysis.scores import grouped, operator_name
from opcheck.records import GRAPH_OP, Result, as_charged, shown_status
from opcheck.statuses import BUGS, MEANINGS, PROBLEMS, ShownStatus, severity_label, severity_rank

# By status, and by severity for wrong answers. An error stops a model, which a lost digit does not.
WORST_FIRST = ("crash", "values", "shape", "timeout", "special", "precision", "error", "tolerance")


@dataclass(frozen=True, eq=False)
class Fault:
    """Results of one backend that have one cause."""

    id: str  # the same in any run, for as long as the fault shows in the same way
    title: str  # one printable line
    status: ShownStatus
    severity: str  # the worst of its wrong answers; empty for another status, or if the run states none
    ops: list[str]  # that have the fault, those with the most cases first
    triggers: list[str]  # in words: what its cases share and passing ones mostly lack
    results: list[Result]  # the very rows that were given
    smallest: Result
    rank: int  # lowest for the worst kind

    @property
    def backend(self) -> str:
        return self.smallest.backend

    @property
    def count(self) -> int:
        return len(self.results)

    @property
    def cases(self) -> list[str]:
        """Each once, though it may fail in several variants."""
        return sorted({result.case for result in self.results})

    @property
    def label(self) -> str:
        """Such as "crash" or "wrong only at special values"."""
        return severity_label(self.severity) or MEANINGS[self.status].label

    @property
    def is_the_backends(self) -> bool:
        """False for disputed cases and for those that did not load, which are grouped too."""
        return bool(MEANINGS[self.status].fault)


def find_faults(results: Iterable[Result]) -> list[Fault]:
    """Worst first. Give the passes too, which show what is no trigger. Variants and suites may mix."""
    by_backend = grouped(results, lambda result: result.backend).values()
    faults = [fault for own in by_backend for fault in _of_backend(own)]
    return sorted(faults, key=lambda fault: (fault.rank, -_at_its_worst(fault), fault.title, fault.id))


def _at_its_worst(fault: Fault) -> int:
    """A mild fault with one bad case should not lead the bad ones by its size."""
    return sum(result.severity == fault.severity for result in fault.results)


def _of_backend(results: list[Result]) -> Iterator[Fault]:
    passed = [result for result in results if result.status == "pass"]
    problems = [result for result in results if result.status in PROBLEMS]
    if not problems:
        return
    # A graph that is charged to one node is grouped with that node's facts.
    rows = [replace(as_charged(result), choices=[]) if result.culprit else result for result in problems]
    given = {id(row): result for row, result in zip(rows, problems, strict=True) if row is not result}
    for cause, pieces in _causes(rows, passed).items():
        yield _fault(cause, pieces, given)


def _causes(rows: list[Result], passed: list[Result]) -> dict[Cause, list[Piece]]:
    pieces, rows = _without_search(rows, passed)
    kinds = grouped(rows, _kind)
    passes = grouped(passed, lambda result: (result.domain, result.op, result.expanded))

    def search(failed: list[Result]) -> Iterator[Piece]:
        for key, own in grouped(failed, lambda result: (result.domain, result.op, result.expanded)).items():
            yield from find_pieces(operator_name(own[0]), own, passes.get(key, []))

    pieces += search(kinds.get("node", []))
    if "charged" in kinds or "body" in kinds:
        suspects = Suspects(pieces)
        for kind, suspect in (("charged", suspects.of_node), ("body", suspects.of_body)):
            for piece, own in grouped(kinds.get(kind, []), suspect).items():
                if piece:
                    piece.others += tuple(own)
                else:
                    pieces += search(own)
    return merge(pieces) | {cause: [piece] for cause, piece in combinations(kinds.get("graph", []))}


def _kind(row: Result) -> str:
    return "charged" if row.culprit else "graph" if row.op == GRAPH_OP else "body" if row.expanded else "node"


def _without_search(rows: list[Result], passed: list[Result]) -> tuple[list[Piece], list[Result]]:
    """The pieces that need no trigger, and the other rows."""
    by_status = grouped(rows, shown_status)
    refused = by_status.pop("unsupported", [])
    excused = by_status.pop("disputed", []) + by_status.pop("unloaded", [])
    bugs = [row for status in BUGS for row in by_status.get(status, ())]
    pieces = [
        Piece(op, sign, own)
        for (op, sign), own in grouped(excused, lambda row: (operator_name(row), sign_of(row))).items()
    ]
    if refused:
        answered = (row for row in (*passed, *bugs) if not row.expanded and row.status != "error")
        abilities = Abilities(answered, refused)
        for (op, lacks), own in grouped(
            refused, lambda row: (operator_name(row), abilities.lacks(row))
        ).items():
            if lacks:
                pieces.append(Piece(op, Sign("unsupported"), own, lacks=lacks))
            else:
                bugs += own
    return pieces, bugs


def _fault(cause: Cause, pieces: list[Piece], given: dict[int, Result]) -> Fault:
    status = cause.sign.status
    own = [row for piece in pieces for row in piece.results]
    rows = own + [row for piece in pieces for row in piece.others]
    sizes: Counter[str] = Counter()
    for piece in pieces:
        if piece.op == GRAPH_OP:
            sizes.update(
                name for row in piece.results for name in dict.fromkeys(row.combination or [GRAPH_OP])
            )
        else:
            sizes[piece.op] += len(piece.results)
    operators = sorted(sizes, key=lambda name: (-sizes[name], name))
    if cause.scope == GRAPH_OP and cause.marks:
        operators = [name for name in operators if name in cause.marks] or operators
    kind, severity = str(status), ""
    if status == "fail":
        # Later nodes make a small error large, so the cases of single nodes say how bad it is.
        direct = [row for row in rows if _kind(row) == "node"] or rows
        kind = min((grade_of(row)[0] for row in direct), key=severity_rank)
        own = [row for row in direct if grade_of(row)[0] == kind]
        severity = max(row.severity for row in own)
    smallest = min(own, key=_size)
    order = (*WORST_FIRST, *MEANINGS)
    return Fault(
        id=f"{zlib.crc32(json.dumps(cause).encode()):08x}",
        title=title(pieces, operators, smallest),
        status=status,
        severity=severity,
        ops=operators,
        triggers=triggers(pieces),
        results=[given.get(id(row), row) for row in rows] if given else rows,
        smallest=given.get(id(smallest), smallest),
        rank=order.index(kind if kind in order else "values"),
    )


def _size(row: Result) -> tuple[object, ...]:
    """The plainest case first, and of those the one with the fewest elements."""
    extras = len(row.choices) + len(row.attributes) + len(row.optional_inputs) + len(row.optional_outputs)
    nodes = len(row.outline.nodes) + row.outline.omitted if row.outline else 1
    is_apart = row.expanded or bool(row.culprit), row.standing == "self-only", row.variant != "base"
    return (
        is_apart,
        nodes,
        (row.size or 0).bit_length() // 2 + extras,
        -(row.version or 0),
        len(row.case),
        row.case,
    )
