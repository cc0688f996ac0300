"""Sums up what a backend's stored results say of each operator and dtype that a model needs."""

from dataclasses import dataclass
from pathlib import Path

from opcheck.records import Result
from opcheck.runner.jobs.model_support.cells import needed_cells
from opcheck.runner.jobs.model_support.evidence import stored_results, weigh
from opcheck.support.text import count, shell_command


@dataclass(frozen=True)
class Support:
    basis: str  # which results were read
    rows: list[tuple[str, str, int, list[Result], str]]  # operator, dtypes, nodes, results, and any doubt
    tally: str
    to_test_more: str  # a command, or nothing
    confirmed: bool  # in every cell


def model_support(model: Path, backend: str) -> Support:
    cells, stored = needed_cells(model), stored_results(backend)
    evidence = {cell: weigh(cell, stored) for cell in cells}
    rows = []
    for cell in sorted(cells, key=lambda cell: (cell.domain, cell.op, cell.dtype, sorted(cell.dtypes))):
        name = ".".join(filter(None, (cell.domain, cell.op))) + (f"-{cell.version}" if cell.version else "")
        types = ",".join([cell.dtype, *sorted(cell.dtypes - {cell.dtype})])
        rows.append((name, types, cells[cell], evidence[cell].results, evidence[cell].doubt))
    confirmed = [found for found in evidence.values() if found.confirms]
    unsettled = [cell for cell, found in evidence.items() if not found.confirms and not found.is_troubled]
    untested = sum(not evidence[cell].results for cell in unsettled)
    passes = count(sum(len(found.results) for found in confirmed), "passing case")
    tally = f"{len(confirmed)} of {count(len(cells), 'cell')} confirmed" + f", by {passes}" * bool(confirmed)
    tally += f"; {len(cells) - len(confirmed) - len(unsettled)} with cases that did not pass"
    tally += f", {len(unsettled) - untested} with too little evidence, {untested} untested"
    ops = ",".join(sorted({cell.op for cell in unsettled if cell.version and cell.dtype != "?"}))
    more = ops and shell_command(["opcheck", "run", "--suite", "matrix", "--ops", ops, "--backend", backend])
    return Support(stored.basis, rows, tally, more, len(confirmed) == len(cells))
