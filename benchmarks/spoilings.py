"""Counts the scored cases that pass a plainly wrong answer, in the matrix and in the float variants.

    python -m benchmarks.spoilings [--names] [OPERATOR ...]

Each output of the engine is spoilt in turn, and the judge gives its verdict. The spoilings are written apart
from those in sharpness.py, which they put to the test.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from benchmarks.mutants import run_engine
from opcheck.records import Variant
from opcheck.runner.cases.case import Case
from opcheck.runner.judge.compare import judge
from opcheck.runner.judge.randomness import judge_random
from opcheck.runner.suites import MATRIX, OFFICIAL, open_suite
from opcheck.runner.variants import Skipped, make_variant
from opcheck.spec.dtypes import Array

Spoil = Callable[[Array], Array]

SPOILINGS: dict[str, Spoil] = {
    "zeros": np.zeros_like,
    "NaN": lambda y: np.full_like(y, np.nan),
    "a fifth": lambda y: y * 1.2,
    "sign": lambda y: y * -1.0,
    "shuffled": lambda y: y.ravel()[np.random.default_rng(1).permutation(y.size)].reshape(y.shape),
    "sorted": lambda y: np.sort(y, axis=None).reshape(y.shape),
}
_FLOAT_VARIANTS: tuple[Variant, ...] = ("half", "bfloat16", "double")


def _spoilt(value: Any, spoil: Spoil) -> Any:
    if isinstance(value, list):
        return [_spoilt(item, spoil) for item in value]
    if not isinstance(value, np.ndarray) or value.dtype == object:
        return value
    return np.asarray(spoil(value)).astype(value.dtype)


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, list):
        return all(map(_is_same, a, b))
    if not isinstance(a, np.ndarray) or a.dtype == object:
        return True
    if a.dtype.kind in "iub":
        return np.array_equal(a, b)
    return np.allclose(a.astype(complex), b.astype(complex), rtol=1e-12, atol=0, equal_nan=True)


def _keeps_distribution(case: Case, name: str) -> bool:
    """Draws from one distribution may come in any order, and those around 0 with either sign."""
    node = case.model.graph.node[-1]
    centred = "Normal" in node.op_type and not any(a.name == "mean" and a.f for a in node.attribute)
    return (name == "shuffled" and node.op_type.startswith("Random")) or (name == "sign" and centred)


def passed_spoilings(case: Case) -> Iterator[str]:
    """The spoilings that change one of the exact outputs, and that the case passes."""
    data_set = case.data_sets[0]
    draws = judge_random(case, data_set, data_set.outputs) is not None
    if all(allowance is None for allowance in data_set.allowances or [0]) and not draws:
        return  # the judge demands equality
    answer = run_engine(case.model, deepcopy(data_set.inputs))

    def passes(position: int, spoil: Spoil) -> bool:
        exact = (answer if draws else data_set.outputs)[position]
        if _is_same(exact, _spoilt(exact, spoil)):
            return False
        outputs = [_spoilt(y, spoil) if k == position else y for k, y in enumerate(answer)]
        return (judge_random(case, data_set, outputs) or judge(case, data_set, outputs)).passed

    for name, spoil in SPOILINGS.items():
        counts = not _keeps_distribution(case, name) if draws else name != "sorted"
        with np.errstate(all="ignore"):
            is_passed = counts and any(passes(position, spoil) for position in range(len(answer)))
        if is_passed:
            yield name


def _report(suite_name: str, variant: Variant, ops: list[str], with_names: bool) -> None:
    suite, counts = open_suite(suite_name, ops or None, jobs=2), Counter[str]()
    for description in suite.index:
        if ops and description.op not in ops:
            continue
        try:
            case = make_variant(suite.load(description.name), variant)
        except Skipped:
            continue
        counts["not scored" if case.undecided else "scored"] += 1
        passed = [] if case.undecided else list(passed_spoilings(case))
        counts.update(passed + ["any"] * bool(passed))
        if with_names and (passed or case.undecided):
            print(f"  {variant} {case.name}: {case.undecided or ', '.join(passed)}")
    figures = ", ".join(f"{name} {counts[name]}" for name in ("scored", "not scored", "any", *SPOILINGS))
    print(f"{suite_name} {variant}: {figures}", flush=True)


def main(arguments: list[str]) -> None:
    ops = [argument for argument in arguments if argument != "--names"]
    _report(MATRIX, "base", ops, "--names" in arguments)
    for suite_name in (OFFICIAL, MATRIX):
        for variant in _FLOAT_VARIANTS:
            _report(suite_name, variant, ops, "--names" in arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
