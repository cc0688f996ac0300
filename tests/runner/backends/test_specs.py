import ast
import sys
from pathlib import Path

import pytest

from opcheck.runner import backends
from opcheck.runner.backends import BACKENDS, is_same_backend, open_backend, parse_backends
from opcheck.support.errors import UsageError
from opcheck.support.kit import BackendOptions


@pytest.mark.parametrize(
    ("text", "specs"),
    [
        (" NumPy, c ,,numpy,", ["numpy", "c"]),
        ("onnxruntime:CUDA,py:a.b:C", ["onnxruntime:CUDA", "py:a.b:C"]),
        ("cmd:run -O=1,2 {model},reference", ["cmd:run -O=1,2 {model}", "reference"]),
        ("cmd:run --langs=a,c {model},cmd:other,", ["cmd:run --langs=a,c {model}", "cmd:other"]),
        ("cmd:run 'a,c,b' {model}", ["cmd:run 'a,c,b' {model}"]),
        ("cmd:run --shape=1,,2 {model}", ["cmd:run --shape=1,,2 {model}"]),
    ],
)
def test_a_list_splits_at_commas_outside_templates(text, specs):
    assert parse_backends(text) == specs


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("onxruntime", "Did you mean onnxruntime"),
        ("py:", "does not say what to run"),
        ("reference:CPU", "takes nothing after its name"),
        ("onnxruntime:NoSuch", "no provider 'NoSuch'. It has .*CPU"),
        ("openvino:NoSuch", "no device 'NoSuch'"),
        ("py:no_such_module", "cannot import no_such_module"),
        ("py:json", "has no prepare"),
        ("py:json:JSONDecodr", "Did you mean JSONDecoder"),
        ("cmd:./no_such {model} {inputs} {outputs}", "not an executable"),
        ("cmd:true {model} {output}", "lacks {outputs}"),
        ("cmd:true 'open {model} {outputs}", "No closing quotation"),
    ],
)
def test_a_wrong_backend_is_one_clear_message(spec, message):
    with pytest.raises(UsageError, match=message):
        open_backend(spec, BackendOptions())


def test_a_missing_runtime_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "opcheck.runner.backends.ort", raising=False)
    with pytest.raises(UsageError, match=r"onnxruntime is not installed.*pip install onnxruntime"):
        open_backend("onnxruntime", BackendOptions())


def test_spellings_of_one_device_are_the_same_backend():
    assert is_same_backend("onnxruntime", "onnxruntime:cpuExecutionProvider")
    assert is_same_backend("openvino:CPU", "openvino")
    assert not is_same_backend("onnxruntime", "onnxruntime:CUDA")
    assert not is_same_backend("numpy", "c")


def our_imports(path):
    """With those of the modules beside it that it imports, in their place."""
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8"), feature_version=(3, 8)))
    found = [n for n in nodes if isinstance(n, ast.ImportFrom) and n.module.startswith("opcheck")]
    names = set()
    for module, name in ((n.module, alias.name) for n in found for alias in n.names):
        beside = f"{module}.{name}".partition(f"{backends.__name__}.")[2].partition(".")[0]
        names |= our_imports(path.with_name(f"{beside}.py")) if beside else {f"{module}.{name}"}
    return names


@pytest.mark.parametrize("name", [name for name, e in BACKENDS.items() if not (e.is_engine or e.is_command)])
def test_an_adapter_needs_nothing_of_opcheck_but_the_kit(name):
    path = Path(backends.__file__).with_name(BACKENDS[name].adapter.partition(".")[0] + ".py")
    assert all(name.startswith("opcheck.support.kit") for name in our_imports(path))
    assert not our_imports(path.parents[2] / "support" / "kit.py")
