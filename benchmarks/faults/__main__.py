"""Counts how many of the faults each suite catches, and lists those that the quick cases miss.

python -m benchmarks.faults [OPERATOR ...]
"""

import sys
from dataclasses import replace

from benchmarks.faults import FAULTS, HELD_OUT, Fault, catches
from benchmarks.mutants import print_rates
from opcheck.runner.suites import MATRIX, OFFICIAL, open_suite
from opcheck.runner.suites.suite import Suite


def missed(title: str, suite: Suite, faults: list[Fault], suspects: list[Fault]) -> list[Fault]:
    """Prints the rates. Only the suspects are tried, since a part of the suite catches the others."""
    left = [fault for fault in suspects if not any(catches(suite, fault))]
    print_rates(title, [(fault.kind, fault not in left) for fault in faults])
    return left


def measure(title: str, faults: list[Fault]) -> None:
    official, matrix = (
        open_suite(name, {fault.op for fault in faults}, jobs=2) for name in (OFFICIAL, MATRIX)
    )
    quick = replace(matrix, index=[case for case in matrix.index if case.quick])
    missed(f"{title}: {OFFICIAL}", official, faults, faults)
    by_quick = missed(f"{title}: --quick", quick, faults, faults)
    by_all = missed(f"{title}: {MATRIX}", matrix, faults, by_quick)
    for fault in by_quick:
        print("survives:" if fault in by_all else "survives --quick:", fault.name)


def main(ops: list[str]) -> None:
    for title, faults in ("seen", FAULTS), ("held out", HELD_OUT):
        if wanted := [fault for fault in faults if not ops or fault.op in ops]:
            measure(title, wanted)


if __name__ == "__main__":
    main(sys.argv[1:])
