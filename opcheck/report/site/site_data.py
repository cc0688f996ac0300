"""The data behind the dashboard's pages, split so that a page loads only what it shows."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from itertools import count
from typing import Any

from opcheck.analysis import grid as spec
from opcheck.analysis.faults import Fault, find_faults
from opcheck.analysis.features import Code, spell
from opcheck.analysis.scores import grouped, operator_name, proves_cell
from opcheck.analysis.sheets import Sheet, by_backend, results_of
from opcheck.analysis.status_lines import PHASES, blocked_by_dtype, operator_statuses
from opcheck.records import Result, shown_status
from opcheck.report.commands import reproduce_command, run_options
from opcheck.spec.domains import is_onnx_domain
from opcheck.statuses import BROKEN, MEANINGS, PROBLEMS, RANKS
from opcheck.support.text import one_line, plain, plain_lines, shell_command

Row = tuple[int, Result]  # with the index of its sheet

MAX_TEXT = 4000  # characters of a message or of stderr
_PLAIN_WORD = re.compile(r"\w[\w.,=+/:-]*", re.ASCII)


def data_files(sheets: list[Sheet]) -> dict[str, str]:
    """Scripts rather than JSON, since a page opened from a file may not fetch."""
    rows: dict[str, list[Row]] = {}
    for index, sheet in enumerate(sheets):
        for op, results in grouped(sheet.results, operator_name).items():
            rows.setdefault(op, []).extend((index, result) for result in results)
    names = sorted(rows.keys() | spec.operators().keys(), key=lambda name: (name.lower(), name))
    numbers = {name: number for number, name in enumerate(names)}
    sheet_of = {id(result): index for index, sheet in enumerate(sheets) for result in sheet.results}

    content: dict[str, Any] = {"index": _index(sheets, names, rows)}
    lines: dict[str, dict[int, list[Any]]] = {name: {} for name in names}
    cause_of: dict[int, int] = {}
    for number, own in enumerate(by_backend(sheets).values()):
        results = results_of(own)
        statuses, causes = operator_statuses(results), find_faults(results)
        for status in statuses:
            lines[status.op][number] = [[plain(p)] if isinstance(p, Code) else plain(p) for p in status.line]
        cause_of |= {id(result): index for index, cause in enumerate(causes) for result in cause.results}
        content[f"cells-{number}"] = _cells(results, sheet_of, numbers)
        content[f"failures-{number}"] = _failures(
            causes, blocked_by_dtype(results, statuses), sheet_of, numbers
        )
    for name, own_rows in rows.items():
        content[f"op-{numbers[name]}"] = {"lines": lines[name], **_cases(own_rows, sheets, cause_of)}
    return {
        f"data/{name}.js": f'opcheck.data["{name}"] = {json.dumps(value, separators=(",", ":"))};\n'
        for name, value in content.items()
    }


def _index(sheets: list[Sheet], names: list[str], rows: dict[str, list[Row]]) -> dict[str, Any]:
    backends = list(by_backend(sheets))
    return {
        "meanings": {status: meaning._asdict() for status, meaning in MEANINGS.items()},
        "groups": {"problem": [*PROBLEMS, "unloaded"], "broken": BROKEN},
        "phases": PHASES,
        "dtypes": spec.DTYPE_NAMES,
        "backends": list(map(plain, backends)),
        "sheets": [
            {
                "backend": backends.index(sheet.name),
                "variant": sheet.variant,
                "flag": sheet.flag,
                "suite": plain(sheet.suite),
                "partial": one_line(sheet.partial),
                "scores": {
                    scope: [counts.passed, counts.total]
                    for scope, counts in (("claim", sheet.score.scored.claim), ("spec", sheet.score.scored))
                },
                "broken_claims": sheet.broken_claims,
                "options": shell_command(run_options(sheet.header, sheet.backend, sheet.variant)),
            }
            for sheet in sheets
        ],
        "operators": [_operator(name, rows.get(name, [])) for name in names],
    }


def _operator(name: str, rows: list[Row]) -> dict[str, Any]:
    known = spec.operators().get(name)
    domain = known.domain if known else rows[0][1].domain
    versions = known.versions if known else _observed_versions([result for _, result in rows])
    totals = Counter((sheet, r.standing == "self-only", shown_status(r)) for sheet, r in rows)
    return {
        "name": plain(name),
        "domain": plain(domain) or "ai.onnx",
        "custom": not is_onnx_domain(domain),
        "known": bool(known),
        "versions": list(map(asdict, versions)),
        "totals": [[sheet, int(own), RANKS[status], n] for (sheet, own, status), n in totals.items()],
    }


def _observed_versions(results: list[Result]) -> list[spec.SpecVersion]:
    """For an operator whose schema is not at hand, only the results tell its versions."""
    opsets = {r.version: max(r.version, r.opset or 0) for r in results if r.version is not None}
    starts = sorted(opsets)
    ends = [since - 1 for since in starts[1:]] + [opsets[since] for since in starts[-1:]]
    return [spec.SpecVersion(since, end, [], False) for since, end in zip(starts, ends, strict=True)]


def _cells(results: list[Result], sheet_of: dict[int, int], numbers: dict[str, int]) -> list[list[Any]]:
    counts = Counter(
        (operator_name(r), r.version, r.dtype, sheet_of[id(r)], r.standing == "self-only", shown_status(r))
        for r in results
        if proves_cell(r)
    )
    return [
        [numbers[op], version, dtype, sheet, int(own), RANKS[status], n]
        for (op, version, dtype, sheet, own, status), n in counts.items()
    ]


def _failures(
    causes: list[Fault], blocked: dict[str, list[Result]], sheet_of: dict[int, int], numbers: dict[str, int]
) -> dict[str, Any]:
    def places(results: Iterable[Result]) -> list[list[Any]]:
        """Counts by sheet, operator and status, each with one case as an example."""
        groups = grouped(results, lambda r: (sheet_of[id(r)], numbers[operator_name(r)], shown_status(r)))
        return [
            [sheet, op, RANKS[status], len(group), plain(group[0].case)]
            for (sheet, op, status), group in groups.items()
        ]

    # A case counts against the dtypes that block it, and otherwise against the dtype of its cell.
    blamed = {id(result) for results in blocked.values() for result in results}
    rest = grouped((r for cause in causes for r in cause.results if id(r) not in blamed), lambda r: r.dtype)
    return {
        "causes": [
            {
                "status": cause.status,
                "phase": cause.smallest.phase,
                "text": cause.title,
                "places": places(cause.results),
            }
            for cause in causes
        ],
        "dtypes": [
            {"name": name, "places": places(blocked.get(name or "", []) + rest.get(name, []))}
            for name in dict.fromkeys([*blocked, *rest])
        ],
    }


def _cases(rows: list[Row], sheets: list[Sheet], cause_of: dict[int, int]) -> dict[str, Any]:
    """`rows` holds [sheet, status, form] and, unless a plain pass, the index of its details."""
    # Each new item gets the next number, so that rows hold numbers and each item is stored once.
    forms, details, features = (defaultdict[Any, int](count().__next__) for _ in range(3))
    packed = []
    known: dict[tuple[Any, ...], tuple[int, ...]] = {}
    for sheet, r in rows:
        key = (repr(r.attributes), *r.optional_inputs, None, *r.optional_outputs)
        if key not in known:
            known[key] = tuple(features[feature] for feature in _features(r))
        form = (r.case, r.version, r.opset, r.dtype, tuple(r.dtypes), known[key], r.expanded, r.standing)
        row = [sheet, RANKS[shown_status(r)], forms[form]]
        # The page appends the sheet's options to the name, which is right only for one plain word.
        command = "" if _PLAIN_WORD.fullmatch(r.case) else reproduce_command(r, sheets[sheet].header)
        if r.status != "pass" or r.note or r.worst_error or command:
            errors = (_number(r.worst_error), _number(r.worst_ulp))
            told = (cause_of.get(id(r)), r.phase, r.message, r.note, r.stderr, *errors, command)
            row.append(details[told])
        packed.append(row)
    return {
        "rows": packed,
        "forms": [(plain(name), *rest) for name, *rest in forms],
        "features": [(plain(name), one_line(value, 60)) for name, value in features],
        "details": [
            (cause, phase, _block(message), _block(note), _block(stderr[-MAX_TEXT:]), *rest)
            for cause, phase, message, note, stderr, *rest in details
        ],
    }


def _features(result: Result) -> list[tuple[str, str]]:
    return [
        *((name, spell(value)) for name, value in result.attributes.items()),
        *((f"input {name}", "present") for name in result.optional_inputs),
        *((f"output {name}", "present") for name in result.optional_outputs),
    ]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}"


def _block(text: str) -> str:
    return "\n".join(plain_lines(text[:MAX_TEXT])) if text else ""
