"""Measures whether one real fault comes out as one fault.

python -m benchmarks.grouping findings RUN          onnxruntime's matrix run, against docs/findings.md
python -m benchmarks.grouping planted [SEED [N]]    a fault in each of N operators at once
"""

import sys
import time
import tomllib
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.planted_run import draw_faults, planted_results
from opcheck.analysis.faults import Fault, find_faults
from opcheck.analysis.scores import grouped
from opcheck.records import Result, read_run

EXPECTATIONS = Path(__file__).parents[1] / "results/expected/onnxruntime-matrix.toml"


def measure(results: list[Result], truth: dict[int, str], kind: Callable[[str], str] = str) -> None:
    """`truth` names the real fault of each result, by its `id`. Those of one `kind` are related."""
    started = time.process_time()
    faults = find_faults(results)
    print(f"{len(results):,} results gave {len(faults)} faults in {time.process_time() - started:.2f} CPU s")
    holds = {fault: {truth[id(r)] for r in fault.results if id(r) in truth} for fault in faults}
    mixed = [fault for fault, names in holds.items() if len(set(map(kind, names))) > 1]
    pure = sum(id(r) in truth for fault in faults if fault not in mixed for r in fault.results)
    found: dict[str, list[Fault]] = {
        name: [fault for fault in faults if name in holds[fault]] for name in sorted(set(truth.values()))
    }
    whole = [name for name, own in found.items() if len(own) == 1 and own[0] not in mixed]
    print(f"{pure} of {len(truth)} results are in a fault that holds nothing unrelated")
    print(f"{len(whole)} of {len(found)} real faults are exactly one fault; {len(mixed)} faults are mixed")
    for name, own in found.items():
        if len(own) > 1:
            print(f"split: {name}", *(f"\n    {fault.count} {fault.title}" for fault in own))
    for fault in mixed:
        print(f"mixed: {fault.title}", *(f"\n    {name}" for name in sorted(holds[fault])))


def findings(path: Path) -> None:
    results = read_run(path).results
    links = _links(results)
    for title, statuses in (("Wrong answers and crashes", ("fail", "crash")), ("Errors", ("error",))):
        print(title)
        wanted = [result for result in results if result.status in statuses]
        print(
            f"{sum(id(r) not in links for r in wanted)} of {len(wanted)} belong to no row, and are left out"
        )
        measure(results, {id(r): links[id(r)] for r in wanted if id(r) in links})


def _links(results: list[Result]) -> dict[int, str]:
    """The row of docs/findings.md that the expectations file gives each result."""
    entries = [each for each in tomllib.loads(EXPECTATIONS.read_text())["known"] if "link" in each]
    return {
        id(result): entry["link"].partition("#")[2]
        for status, own in grouped(results, lambda result: result.status).items()
        if status in ("fail", "crash", "error")
        for entry in entries
        if status in entry["status"]
        for result in own
        if fnmatchcase(result.case, entry["case"])
    }


def planted(by_name: dict[str, list[Result]]) -> None:
    """Faults that are planted in the same way in several operators, and so named alike, are related."""
    truth = {id(r): name for name, own in by_name.items() for r in own if r.status == "fail"}
    results = [result for own in by_name.values() for result in own]
    measure(results, truth, lambda name: name.partition(": ")[2])


def main(what: str, *arguments: str) -> None:
    if what == "findings":
        findings(Path(*arguments))
    else:
        seed, operators = map(int, (*arguments, *("0", "1000")[len(arguments) :]))
        planted(planted_results(draw_faults(seed, operators)))


if __name__ == "__main__":
    main(*sys.argv[1:])
