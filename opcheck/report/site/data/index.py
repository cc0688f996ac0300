"""What every page loads: the backends, sheets and operators, and the words for them."""

from dataclasses import asdict
from typing import Any

from opcheck.analysis import grid as spec
from opcheck.analysis.grades import EVIDENCE, GRADES
from opcheck.analysis.scores import grouped, operator_name
from opcheck.analysis.status_lines import PHASES
from opcheck.records import Result
from opcheck.report.commands import run_options
from opcheck.report.site import words
from opcheck.report.site.data.catalogue import Catalogue
from opcheck.spec.domains import is_onnx_domain
from opcheck.statuses import BUGS, MEANINGS, plural
from opcheck.support.text import one_line, plain, shell_command


def index_data(catalogue: Catalogue, has_graphs: bool) -> dict[str, Any]:
    backends = [backend.name for backend in catalogue.backends]
    foreign = set(catalogue.operators).difference(spec.operators())
    rows = (
        r
        for s in catalogue.sheets
        for r, op in zip(s.sheet.results, s.operators, strict=True)
        if op in foreign
    )
    observed = grouped(rows, operator_name)
    return {
        "grades": [
            {
                **grade._asdict(),
                "label": words.grade_label(grade),
                "words": [MEANINGS[grade.status].label, plural(grade.status)],
                "afterCount": words.after_count(grade),
                "look": words.look(grade),
                "counted": grade.is_counted,
                "bug": grade.status in BUGS,
            }
            for grade in GRADES
        ],
        "filters": words.status_filters(),
        "evidence": EVIDENCE,
        "terms": words.TERMS,
        "phases": {phase: text for phase, text in PHASES.items() if phase},
        "dtypes": spec.DTYPE_NAMES,
        "backends": list(map(plain, backends)),
        "suites": {plain(each.suite): words.suite_name(each.suite) for each in catalogue.comparisons},
        "variants": {plain(each.variant): words.variant_name(each.variant) for each in catalogue.comparisons},
        "hasGraphs": has_graphs,
        "sheets": [
            {
                "backend": plain(sheet.name),
                "variant": plain(sheet.variant),
                "suite": plain(sheet.suite),
                "partial": one_line(sheet.partial),
                "options": shell_command(run_options(sheet.header, sheet.backend, sheet.variant)),
            }
            for sheet in (each.sheet for each in catalogue.sheets)
        ],
        "comparisons": [
            {
                "suite": plain(each.suite),
                "variant": plain(each.variant),
                "members": [catalogue.sheets[member] for member in each.members],
                "rivals": [catalogue.sheets[rival] for rival in each.rivals],
            }
            for each in catalogue.comparisons
        ],
        "operators": [_operator(name, observed.get(name, [])) for name in catalogue.operators],
    }


def _operator(name: str, results: list[Result]) -> dict[str, Any]:
    known = spec.operators().get(name)
    domain = known.domain if known else results[0].domain
    return {
        "name": plain(name),
        "domain": plain(domain) or "ai.onnx",
        "custom": not is_onnx_domain(domain),
        "versions": list(map(asdict, known.versions if known else _observed_versions(results))),
    }


def _observed_versions(results: list[Result]) -> list[spec.SpecVersion]:
    """For an operator whose schema is not at hand, only the results tell its versions."""
    opsets = {r.version: max(r.version, r.opset or 0) for r in results if r.version is not None}
    starts = sorted(opsets)
    ends = [since - 1 for since in starts[1:]] + [opsets[since] for since in starts[-1:]]
    return [spec.SpecVersion(since, end, [], False) for since, end in zip(starts, ends, strict=True)]
