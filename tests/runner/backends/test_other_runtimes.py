"""Other teams' runtimes: values cross unharmed, and only a refusal is `unsupported`."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from onnx import parser

from opcheck.runner.backends import open_backend
from opcheck.runner.judge.compare import compare
from opcheck.spec import dtypes
from opcheck.support import kit
from tests.runner.backends.installed import CLANG, ROOT, RUNTIMES, WEB, needs, python_of, variables_of
from tests.runner.small_suites import opcheck

ONE = np.array([1], np.float32)
EVERY = pytest.mark.parametrize("name", [needs(name) for name in RUNTIMES])


def start(name, variables=(), **settings):
    with pytest.MonkeyPatch.context() as patch:
        for key, value in {**variables_of(name), **dict(variables)}.items():
            patch.setenv(key, value)
        return open_backend(name, kit.BackendOptions(threads=1, settings=settings, python=python_of(name)))


opened = cache(start)


def model_of(graph):
    mine = ', "mine": 1' * ("mine." in graph)
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": 21{mine}]> g {graph}')


def run(name, graph, *inputs):
    return opened(name).prepare(model_of(graph)).run(list(inputs))


def assert_same(actual, expected):
    assert compare("outputs", actual, expected, None).message == ""


def declared(array):
    name = {"float32": "float", "float64": "double"}.get(str(array.dtype), kit.dtype_name(array.dtype))
    return name + (str(list(array.shape)) if array.shape else "")


def assert_transposes(name, *arrays):
    """One graph for all, whose outputs are listed in the reverse of their nodes' order."""
    inputs = ", ".join(f"{declared(x)} x{k}" for k, x in enumerate(arrays))
    outputs = ", ".join(reversed([f"{declared(x.T)} y{k}" for k, x in enumerate(arrays)]))
    nodes = " ".join(
        f"y{k} = {'Transpose' if x.ndim > 1 else 'Identity'}(x{k})" for k, x in enumerate(arrays)
    )
    assert_same(run(name, f"({inputs}) => ({outputs}) {{ {nodes} }}", *arrays), [x.T for x in arrays[::-1]])


@EVERY
def test_each_type_keeps_its_extreme_values_and_outputs_keep_their_order(name):
    integers = [np.iinfo(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
    arrays = [np.array([[i.min, i.max, 0], [1, 2, i.max - 1]], i.dtype) for i in integers]
    arrays += [np.array([[1 / 3, -2, np.inf], [0, 5, 6]], f"float{bits}") for bits in (16, 32, 64)]
    assert_transposes(name, *arrays, np.eye(2, 3, dtype=bool))


@EVERY
def test_scalars_and_empty_and_large_tensors_keep_their_shapes(name):
    shapes = [(), (1,), (0,), (2, 3, 4), (300, 200)]  # the last is more than a pipe holds
    assert_transposes(name, *(np.arange(np.prod(s), dtype=np.float32).reshape(s) for s in shapes))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *(needs(name, "bfloat16") for name in ("tvm", "iree", "tinygrad")),
        *(needs(name, "float8e5m2") for name in ("tvm", "iree")),
        needs("iree", "int4"),
    ],
)
def test_a_narrow_type_crosses_as_itself(name, dtype):
    try:
        assert_transposes(name, np.array([[1, -2], [3, 6]]).astype(dtypes.BY_NAME[dtype].numpy))
    except kit.MachineError as lack:
        pytest.skip(str(lack))


@pytest.mark.parametrize("name", [needs("opencv")])
def test_opencv_takes_bfloat16_and_its_widened_answer_is_not_cast_back(name):
    x = np.array([1, -2]).astype(dtypes.BY_NAME["bfloat16"].numpy)
    assert_same(
        run(name, "(bfloat16[2] x) => (bfloat16[2] y) { y = Identity(x) }", x), [x.astype(np.float32)]
    )


@pytest.mark.parametrize("name", [needs(WEB)])
def test_strings_cross_to_javascript(name):
    assert_transposes(name, np.array([["é", ""], ["a b\n", "end"]], object), ONE)


@EVERY
def test_a_shape_is_an_int64_tensor_and_a_size_a_scalar(name):
    graph = "(float[2,3] x) => (int64[2] shape, int64 size) { shape = Shape(x) size = Size(x) }"
    assert_same(run(name, graph, np.ones((2, 3), np.float32)), [np.array([2, 3]), np.array(6)])


@EVERY
def test_one_model_runs_twice(name):
    prepared = opened(name).prepare(model_of("(float[1] x, float[1] unused) => (float[1] y) { y = Neg(x) }"))
    assert_same([prepared.run([ONE, ONE]), prepared.run([3 * ONE, ONE])], [[-ONE], [-3 * ONE]])


@EVERY
def test_an_unknown_operator_is_refused(name):
    with pytest.raises(kit.UnsupportedError, match=r"(?i)foo|mine"):
        run(name, "(float[1] x) => (float[1] y) { y = mine.Foo(x) }", ONE)


@EVERY
def test_a_broken_model_is_an_error_whatever_its_names_say(name):
    graph = "(float[2,3] x) => (float[2,3] unsupported) { [unsupported] unsupported = MatMul(x, x) }"
    with pytest.raises(kit.ReportedError):
        run(name, graph, np.ones((2, 3), np.float32))


AXES = "(float[1] x, int64[1] axes) => (float[1] y) { y = ReduceSum(x, axes) }", [ONE, np.array([0])]
SEQUENCE = "(seq(float[1]) x) => (int64 y) { y = SequenceLength(x) }", [[ONE]]
TO_UINT64 = "(float[1] x) => (uint64[1] y) { y = Cast<to=13>(x) }", [ONE]
INTEGER_GEMM = "(int32[1,1] x) => (int32[1,1] y) { y = Gemm(x, x) }", [np.ones((1, 1), np.int32)]
COMPLEX = "(complex64[1] x) => (complex64[1] y) { y = Identity(x) }", [ONE.astype(np.complex64)]


@pytest.mark.parametrize(
    ("name", "case", "cause"),
    [
        needs("tract", AXES, "axes as a constant"),
        needs("tract", SEQUENCE, "carries no sequence"),
        needs("tract", COMPLEX, "carries no complex64"),
        needs("tvm", AXES, "constant axes"),
        needs("iree", ("(float[1] x) => (float[1] y) { y = Cast<to=1, saturate=0>(x) }", [ONE]), "onnx.Cast"),
        needs("opencv", TO_UINT64, "Cast: unsupported"),  # which OpenCV says only in its log
        needs("opencv", INTEGER_GEMM, "CV_32F"),
        needs("tinygrad", COMPLEX, "OnnxDataType"),
        needs(WEB, INTEGER_GEMM, "Could not find an implementation"),
    ],
)
def test_a_refusal_is_unsupported_and_gives_its_cause(name, case, cause):
    with pytest.raises(kit.UnsupportedError, match=cause):
        run(name, case[0], *case[1])


@EVERY
def test_the_pinned_version_is_recorded(name):
    pins = (ROOT / f"tools/runtimes/{name}.txt").read_text()
    versions = opened(name).versions()
    assert any(key.startswith(name) and version in pins for key, version in versions.items()), versions


@EVERY
def test_an_unknown_option_is_named(name):
    with pytest.raises(kit.UsageError, match="no option 'speed'"):
        start(name, speed=11)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        needs("tract", {"runtime": "default"}, {"runtime": "abacus"}),
        needs("opencv", {"winograd": False}, {"winograd": "abacus"}),
        needs("tinygrad", {"optimize": False}, {"device": "abacus"}),
        needs("tvm", {"target": {"kind": "llvm", "opt-level": 0}}, {"target": "abacus"}),
        needs("iree", {"flags": ["--iree-opt-level=O2"]}, {"flags": ["--abacus"]}),
        needs(WEB, {"opt_level": "none"}, {"opt_level": "abacus"}),
    ],
)
def test_an_option_is_tried_before_any_case(name, good, bad):
    prepared = start(name, **good).prepare(model_of("(float[1] x) => (float[1] y) { y = Neg(x) }"))
    assert_same(prepared.run([ONE]), [-ONE])
    with pytest.raises(kit.UsageError, match="abacus"):
        start(name, **bad)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("name", "ending", "raised"),
    [
        needs("tinygrad", "kill -SEGV $$", kit.CrashError),
        needs("tinygrad", "exit 1", kit.ReportedError),
        needs("iree", "kill -SEGV $$", kit.CrashError),
        needs(
            "iree",
            "echo 'error: failed to legalize unresolved materialization' >&2; exit 1",
            kit.ReportedError,
        ),
    ],
)
def test_a_compiler_that_dies_is_a_crash_and_one_that_gives_up_an_error(name, ending, raised, tmp_path):
    broken = tmp_path / "broken"
    compiler = script(tmp_path / "iree-compile", f'[ -e "{broken}" ] || exec {CLANG} "$@"\n{ending}')
    backend = start(name, {"CC": compiler, "IREE_TOOL_PATH": str(tmp_path)})
    broken.touch()
    with pytest.raises(raised):
        backend.prepare(model_of("(float[1] x) => (float[1] y) { y = Sin(x) }")).run([ONE])


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_a_missing_package_says_how_to_install_it(tmp_path):
    with pytest.raises(kit.UnavailableError, match="npm install onnxruntime-web"):
        start(WEB, {"NODE_PATH": ""}, folder=str(tmp_path))


@EVERY
def test_a_reproducer_runs_without_opcheck(name, workdir, monkeypatch):
    for key, value in variables_of(name).items():
        monkeypatch.setenv(key, value)
    python = python_of(name)
    elsewhere = ["--python", python] if python else []
    code, output = opcheck("show", "test_neg", "--backend", name, *elsewhere, "--repro", "bug")
    assert code == 0, output
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    command = [python or sys.executable, Path("bug/repro.py")]
    assert subprocess.check_output(command, env=variables, text=True) == "The outputs match.\n"
