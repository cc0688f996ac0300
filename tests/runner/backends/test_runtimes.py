"""onnxruntime, onnx.reference and OpenVINO: values cross unharmed, and only a refusal is `unsupported`."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import helper, parser

from opcheck.runner.backends import open_backend
from opcheck.runner.execution.observation import run_case
from opcheck.runner.judge.compare import compare
from opcheck.spec import dtypes
from opcheck.support.errors import UnsupportedError
from opcheck.support.kit import BackendOptions
from tests.runner.small_suites import make_case

ONE = np.array([1], np.float32)
BFLOAT = np.array([1.5, -2], ml_dtypes.bfloat16)
TEXTS = np.array(["é", ""], object)


def run(backend, graph, *inputs, opset=21):
    model = parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 1, "mine": 1]> g {graph}'
    )
    return open_backend(backend, BackendOptions(threads=1)).prepare(model).run(list(inputs))


def assert_same(actual, expected):
    assert compare("outputs", actual, expected, None).message == ""


@pytest.mark.parametrize("backend", ["onnxruntime", "reference", "openvino"])
@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8e4m3fn", "float8e5m2", "int4", "uint4"])
def test_small_types_cross_in_both_directions(backend, name):
    dtype = dtypes.BY_NAME[name]
    wide = np.array([1, 2, 6], np.float32)  # an odd count, which half fills the last byte of int4
    small = wide.astype(dtype.numpy)
    assert_same(
        run(backend, f"(float[3] x) => ({name}[3] y) {{ y = Cast<to={dtype.code}>(x) }}", wide), [small]
    )
    assert_same(run(backend, f"({name}[3] x) => (float[3] y) {{ y = Cast<to=1>(x) }}", small), [wide])


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("string[2]", TEXTS),
        ("seq(float[1])", [ONE, 2 * ONE]),
        ("seq(float[1])", []),
        ("optional(float[1])", ONE),
        ("optional(float[1])", None),
        ("bfloat16[0]", BFLOAT[:0]),
        ("bfloat16", BFLOAT[0].reshape(())),
    ],
)
def test_onnxruntime_carries_any_value_beside_a_bfloat16_output(declared, value):
    graph = f"({declared} a, bfloat16[2] b) => ({declared} y, bfloat16[2] z)"
    graph += "{ y = Identity(a) z = Identity(b) }"
    assert_same(
        run("onnxruntime", graph, np.asarray(value) if "bf" in declared else value, BFLOAT), [value, BFLOAT]
    )


@pytest.mark.parametrize("backend", ["onnxruntime", "reference"])
def test_an_optional_is_its_element(backend):
    assert_same(run(backend, "(float[1] x) => (optional(float[1]) y) { y = Optional(x) }", ONE), [ONE])
    graph = "(float[1] x) => (optional(seq(float[1])) y) { s = SequenceConstruct(x) y = Optional(s) }"
    assert_same(run(backend, graph, ONE), [[ONE]])


@pytest.mark.parametrize("backend", ["onnxruntime", "reference", "openvino"])
def test_an_unknown_operator_is_refused_but_a_broken_model_is_an_error(backend):
    with pytest.raises(UnsupportedError):
        run(backend, "(float[1] x) => (float[1] y) { y = mine.Foo(x) }", ONE)
    with pytest.raises(Exception, match=r"\w") as raised:
        run(
            backend,
            "(float[2] a, float[3] b) => (float[3] y) { y = Add(a, b) }",
            ONE.repeat(2),
            ONE.repeat(3),
        )
    assert not isinstance(raised.value, UnsupportedError)


RNN = "(float[1,1,1] x) => (float[1,1,1,1] y) { y = RNN<hidden_size=1, layout=1>(x, x, x) }"
GRU = "(double[1,1,1] x, double[1,3,1] w) => (double[1,1,1,1] y) { y = GRU<hidden_size=1>(x, w, w) }"
WRAP = '(float[1] x) => (float[3] y) <int64[2] p = {1, 1}> { y = Pad<mode="wrap">(x, p) }'


@pytest.mark.parametrize(
    ("backend", "graph", "inputs", "opset"),
    [
        ("onnxruntime", RNN, [ONE.reshape(1, 1, 1)], 21),
        ("onnxruntime", GRU, [np.ones((1, 1, 1)), np.ones((1, 3, 1))], 21),
        ("openvino", WRAP, [ONE], 21),
        ("openvino", "(float[1] x) => (float[1] y) { y = Dropout<is_test=0>(x) }", [ONE], 6),
        ("openvino", "(uint8[1] x) => (uint8[1] y) { y = ReduceMax(x) }", [ONE.astype(np.uint8)], 12),
        ("reference", "(float[1,1] x) => (float[1,1] y) { y = Gemm(x, x, x) }", [ONE.reshape(1, 1)], 1),
    ],
)
def test_a_refusal_in_words_is_unsupported_whatever_its_exception(backend, graph, inputs, opset):
    with pytest.raises(UnsupportedError):
        run(backend, graph, *inputs, opset=opset)


def test_a_nodes_name_does_not_make_openvinos_error_a_refusal():
    graph = "(float[2] a, float[3] b) => (float[3] unsupported) { unsupported = Add(a, b) }"
    with pytest.raises(RuntimeError, match="unsupported"):
        run("openvino", graph, ONE.repeat(2), ONE.repeat(3))


def test_onnxruntime_refuses_a_future_opset_and_a_missing_kernel():
    with pytest.raises(UnsupportedError, match="opset"):
        run("onnxruntime", "(float[1] x) => (float[1] y) { y = Abs(x) }", ONE, opset=99)
    with pytest.raises(UnsupportedError, match="NOT_IMPLEMENTED"):
        run("onnxruntime", "(bfloat16[2] x) => (bfloat16[2] y) { y = Sin(x) }", BFLOAT, opset=22)


@pytest.mark.skipif("AzureExecutionProvider" not in onnxruntime.get_available_providers(), reason="CPU only")
@pytest.mark.parametrize(
    ("graph", "inputs"),
    [
        ("(float[1] x) => (float[1] y) { y = Abs(x) }", [ONE]),
        ("() => (float[1] y) <float[1] x = {1}> { y = Abs(x) }", []),
        ("() => (float y) { y = Constant<value_float=1.0>() }", []),
    ],
)
def test_a_provider_that_leaves_the_work_to_the_cpu_does_not_pass(graph, inputs):
    with pytest.raises(UnsupportedError):  # this provider has no kernels of its own
        run("onnxruntime:azure", graph, *inputs)


def test_onnxruntime_is_fed_the_maps_that_it_can_take_and_is_not_blamed_for_the_rest():
    graph = "(map(string, {0}) x) => ({0}[1,1] y)"
    graph += '{{ y = ai.onnx.ml.DictVectorizer<string_vocabulary=["a"]>(x) }}'
    assert_same(run("onnxruntime", graph.format("float"), {"a": ONE.reshape(())}), [ONE.reshape(1, 1)])
    with pytest.raises(UnsupportedError, match="Python API cannot carry"):
        run("onnxruntime", graph.format("double"), {"a": np.array(1.0)})


def test_openvino_computes_float32_in_float32():
    x = np.full((32, 32), 1 + 2**-12, np.float32)
    graph = "(float[32,32] a, float[32,32] b) => (float[32,32] y) { y = MatMul(a, b) }"
    assert_same(run("openvino", graph, x, np.eye(32, dtype=np.float32)), [x])


def test_onnxruntime_loads_without_its_telemetry(tmp_path):
    code = "from opcheck.runner.backends import ort; ort.OnnxRuntimeBackend('CPU', ort.kit.BackendOptions())"
    subprocess.run([sys.executable, "-c", code], env={"HOME": tmp_path, "TMPDIR": tmp_path}, check=True)
    assert list(tmp_path.iterdir()) == []  # it would keep a device id and a session file


def test_openvino_loads_without_its_telemetry():
    code = (
        "import sys; from opcheck.runner.backends import ov;"
        "ov.OpenVinoBackend('CPU', ov.kit.BackendOptions());"
        "print([name for name in sys.modules if 'telemetry' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_locale_that_the_machine_lacks_skips_the_case():
    words = np.array(["Aa"], object)
    node = helper.make_node("StringNormalizer", ["x"], ["y"], case_change_action="UPPER", locale="xx_YY")
    case = make_case("test_locale", [node], {"x": words}, {"y": np.array(["AA"], object)})
    result = run_case(case, open_backend("onnxruntime", BackendOptions()), "onnxruntime").result
    assert (result.status, "needs the locale xx_YY" in result.message) == ("skipped", True)
