"""The installed onnx's node tests, built once and cached."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opcheck.runner.suites.packed import cached_pack
from opcheck.runner.suites.suite import Source, Suite, Wanted
from opcheck.support.versions import package_version

if TYPE_CHECKING:
    from opcheck.runner.cases.case import Case


def _open(wanted: Wanted) -> Suite:
    digest = _source_digest()
    pack = cached_pack(f"onnx-{package_version('onnx')}-{digest}-numpy-{package_version('numpy')}", _build)
    return Suite(wanted.name, digest, pack.index, pack.load, fuller="matrix")


SOURCE = Source(_open)


def _source_digest() -> str:
    """Hashes the code that makes the cases, so that it is known before they are built.

    The version of ml_dtypes counts, as it decides casts that are out of range.
    """
    package = find_spec("onnx")
    assert package and package.origin
    digest = hashlib.sha256(f"{package_version('onnx')} {package_version('ml_dtypes')}".encode())
    for path in sorted(Path(package.origin).parent.glob("backend/test/case/node/**/*.py"), key=str):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@contextmanager
def _same_inputs_everywhere() -> Iterator[None]:
    """Pins the two functions of NumPy through which onnx makes inputs that differ between machines.

    `empty` leaves what was in memory, and the last bit of `exp` in float32 follows the CPU.
    """
    from unittest.mock import patch

    import numpy as np

    def rounded_exp(x: Any, *more: Any, exp: Any = np.exp, **options: Any) -> Any:
        if getattr(x, "dtype", None) == np.float32 and not more and not options:
            return exp(x.astype(np.float64)).astype(np.float32)
        return exp(x, *more, **options)

    with patch.multiple(np, empty=np.zeros, exp=rounded_exp):
        yield


def _build() -> Iterator["Case"]:
    from onnx.backend.test.case.node import collect_testcases

    from opcheck.runner.cases.case import Case, DataSet, fed_inputs
    from opcheck.runner.cases.describe import as_expansion, unexpanded_name
    from opcheck.runner.cases.values import from_python

    # The cases overflow and divide by zero on purpose.
    with warnings.catch_warnings(action="ignore"), _same_inputs_everywhere():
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
