"""Counts how many of the faults each suite catches, and lists those that the matrix suite does not.

python -m benchmarks.faults [OPERATOR ...]
"""

import sys
from dataclasses import replace

from benchmarks.faults import FAULTS, catches
from benchmarks.mutants import print_rates
from opcheck.runner.suites import MATRIX, OFFICIAL, open_suite


def main(ops: list[str]) -> None:
    faults = [fault for fault in FAULTS if not ops or fault.op in ops]
    for name in (OFFICIAL, MATRIX):
        suite = open_suite(name, {fault.op for fault in faults}, jobs=2)
        outcomes = [(fault, any(catches(suite, fault))) for fault in faults]
        print_rates(name, [(fault.kind, is_caught) for fault, is_caught in outcomes])
    quick = replace(suite, index=[case for case in suite.index if case.quick])
    print_rates("--quick", [(fault.kind, any(catches(quick, fault))) for fault in faults])
    for fault, is_caught in outcomes:
        if not is_caught:
            print("survives:", fault.name)


if __name__ == "__main__":
    main(sys.argv[1:])
