"""The installed onnx's node tests, built once and cached."""

import hashlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opcheck.runner.suites import OFFICIAL
from opcheck.runner.suites.packed import PackedSuite, cached_suite
from opcheck.versions import package_version

if TYPE_CHECKING:
    from opcheck.runner.case import Case


def open_official() -> PackedSuite:
    digest = _source_digest()
    key = f"onnx-{package_version('onnx')}-{digest}-numpy-{package_version('numpy')}"
    return replace(cached_suite(OFFICIAL, key, _build), digest=digest)


def _source_digest() -> str:
    """Hashes the code that makes the cases, not their values.

    That code computes with NumPy, whose last bits vary with the CPU, and shards from unlike machines must
    still count as one suite. The version of ml_dtypes counts, as it decides casts that are out of range.
    """
    package = find_spec("onnx")
    assert package and package.origin
    digest = hashlib.sha256(f"{package_version('onnx')} {package_version('ml_dtypes')}".encode())
    for path in sorted(Path(package.origin).parent.glob("backend/test/case/node/**/*.py"), key=str):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _build() -> Iterator["Case"]:
    from onnx.backend.test.case.node import collect_testcases

    from opcheck.runner.case import Case, DataSet, fed_inputs
    from opcheck.runner.suites.describe import as_expansion, unexpanded_name
    from opcheck.runner.values import from_python

    with warnings.catch_warnings(action="ignore"):  # the cases overflow and divide by zero on purpose
        tests: dict[str, Any] = {test.name: test for test in collect_testcases(None)}
    for name, test in sorted(tests.items()):
        graph = test.model.graph
        data_sets = [
            DataSet(
                [from_python(v, info.type) for v, info in zip(inputs, fed_inputs(graph), strict=True)],
                [from_python(v, info.type) for v, info in zip(outputs, graph.output, strict=True)],
            )
            for inputs, outputs in test.data_sets
        ]
        case = Case(name, test.model, data_sets, test.rtol, test.atol)
        plain = tests.get(unexpanded_name(name) or "")
        yield as_expansion(case, Case(plain.name, plain.model, [])) if plain else case
