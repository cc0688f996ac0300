"""The matrix suite: generated cases for every operator version and dtype, cached operator by operator.

`declare` and `Draft` are how an operator joins it; draft.py explains them.
"""

import hashlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Collection, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

from opcheck.runner.cases.case import Case
from opcheck.runner.cases.description import Description
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.suites import DEFAULT_SEED, MATRIX
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.registry import declarations, declare
from opcheck.runner.suites.matrix.standings import is_shipped
from opcheck.runner.suites.packed import PackedSuite, cached_suite, find_cached
from opcheck.spec.domains import is_onnx_domain, selecting_names
from opcheck.spec.plugin_loader import plugins_digest
from opcheck.support.cache import source_digest
from opcheck.support.processes import context
from opcheck.support.versions import package_version

__all__ = ["Draft", "declare", "open_matrix"]

Operator = tuple[str, str]  # domain and name

_WORTH_A_NOTICE = 20  # operators, which take a few seconds


@dataclass(frozen=True)
class MatrixSuite:
    name: str
    digest: str
    index: list[Description]
    parts: dict[str, PackedSuite]  # by case name
    witnesses: str

    def load(self, name: str) -> Case:
        return self.parts[name].load(name)


def open_matrix(ops: Collection[str] | None = None, seed: int = DEFAULT_SEED, jobs: int = 1) -> MatrixSuite:
    """The cases of these operators, or of all. What is not cached is generated, on `jobs` processes."""
    wanted = {op.lower() for op in ops or ()}
    operators = sorted(
        operator
        for operator in declarations()
        if ops is None or not wanted.isdisjoint(map(str.lower, selecting_names(*operator)))
    )
    witnesses = ""
    if not all(is_shipped(*operator) for operator in operators):
        with Witnesses() as installed:
            witnesses = str(installed)
    keys = {operator: _key(operator, seed, witnesses) for operator in operators}
    found = {op: find_cached(MATRIX, key, partial(_generate, op, seed)) for op, key in keys.items()}
    missing = [operator for operator, part in found.items() if part is None]
    if len(missing) > _WORTH_A_NOTICE:
        print(f"Generating the cases of {len(missing)} operators. They are cached.", file=sys.stderr)
    if (workers := min(jobs, len(missing))) > 1:
        with ProcessPoolExecutor(workers, context(), _end_with_parent) as pool:
            made = pool.map(_part, missing, map(keys.get, missing), [seed] * len(missing))
            found |= zip(missing, made, strict=True)
    parts = [part or _part(operator, keys[operator], seed) for operator, part in found.items()]
    index = [description for part in parts for description in part.index]
    by_name = {name: part for part in parts for name in part.places}
    return MatrixSuite(MATRIX, _digest(seed), index, by_name, witnesses)


def _end_with_parent() -> None:
    """Makes a worker stop at once on Ctrl-C, and not outlive a parent that is killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def _part(operator: Operator, key: str, seed: int) -> PackedSuite:
    return cached_suite(MATRIX, key, partial(_generate, operator, seed))


def _generate(operator: Operator, seed: int) -> list[Case]:
    from opcheck.runner.suites.matrix.generate import generate  # which loads the oracle

    return generate(*operator, seed)


def _digest(seed: int) -> str:
    """Of what makes the cases, so that it is known without generating them all."""
    return _hash([source_digest(), plugins_digest(), package_version("onnx"), str(seed)])


@cache
def _shared_key(seed: int) -> str:
    packages = map(package_version, ("onnx", "numpy", "ml_dtypes"))
    return _hash([str(seed), *packages])


def _key(operator: Operator, seed: int, witnesses: str) -> str:
    domain, op = operator
    # An edited plugin costs none of ONNX's own cases.
    own = [] if is_onnx_domain(domain) else [plugins_digest(), "" if is_shipped(domain, op) else witnesses]
    return f"matrix-{_shared_key(seed)}/{op}-{_hash([domain, *own])}"


def _hash(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
