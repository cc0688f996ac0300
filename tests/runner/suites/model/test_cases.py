from pathlib import Path

import numpy as np
import pytest

from opcheck.runner.suites.model import walk
from opcheck.runner.suites.model.request import ModelRequest
from opcheck.runner.suites.model.suite import open_model
from opcheck.support.errors import UsageError
from tests.runner.suites.model.support import (
    PLANTED,
    model_of,
    network,
    problems,
    results_of,
    save,
    whole,
)

pytestmark = pytest.mark.usefixtures("workdir")


def stages(results):
    return [result.status for result in results if result.case.startswith("stage")]


def test_like_nodes_share_a_case_and_weights_stay_initializers():
    suite = open_model(ModelRequest(save(network(3))))
    assert [case.op for case in suite.index] == ["(graph)", "MatMul", "Add", "Relu", "Softmax"]
    assert suite.notes["node_0000_mm0_MatMul"] == "MatMul node 'mm0', for 3 nodes like it"
    assert {case.standing for case in suite.index[1:]} == {"corroborated"}
    graph = suite.load("node_0000_mm0_MatMul").model.graph
    assert ([i.name for i in graph.input], [t.name for t in graph.initializer]) == (["h0"], ["w0"])
    assert len(open_model(ModelRequest(Path("net.onnx"), every_node=True)).index) == 11


def test_a_changed_model_or_a_trimmed_cache_is_walked_again(own_cache):
    walks = []

    def opened():
        return open_model(ModelRequest(Path("net.onnx")), lambda: walks.append(1))

    save(network(1))
    first = opened()
    assert (opened().index, len(walks)) == (first.index, 1)
    (first.folder / "whole_model").unlink()
    assert (opened().digest, len(walks)) == (first.digest, 2)
    save(network(1, gain=2))
    assert opened().digest != first.digest


def test_a_deep_model_is_held_closely_and_honest_backends_pass():
    results = results_of(network(40), shapes=("batch=16",))
    assert (problems(results), whole(results)) == ([], {"pass"})
    [data] = open_model(ModelRequest(Path("net.onnx"), shapes=("batch=16",))).load("whole_model").data_sets
    assert np.median(data.allowances[0] / data.outputs[0]) < 1e-3


@pytest.mark.parametrize("options", [{"quantised": True, "width": 128}, {"dtype": np.float16}])
def test_where_rounding_piles_up_stages_pass_honest_backends_and_catch_a_fused_fault(options):
    model = network(8, **options)
    results = results_of(model, shapes=("batch=64",))
    assert problems(results) == []
    assert stages(results).count("pass") >= 4
    if options.get("quantised"):
        assert "fail" in stages(results_of(model, [PLANTED + "fusion"], shapes=("batch=64",)))


def test_static_quantisation_stays_in_one_stage_with_the_node_that_it_follows():
    lines = " ".join(
        f"d{i} = DequantizeLinear(q{i}, s, z) v{i} = DequantizeLinear(w, t) m{i} = MatMul(d{i}, v{i}) "
        f"q{i + 1} = QuantizeLinear(m{i}, s, z)"
        for i in range(3)
    )
    w = np.random.default_rng(0).integers(-60, 60, (64, 64), np.int8)
    weights = {"w": w, "s": np.float32(0.03), "t": np.float32(0.003), "z": np.uint8(128)}
    results = results_of(model_of(f"g (uint8[64, 64] q0) => (uint8[64, 64] q3) {{ {lines} }}", **weights))
    assert (problems(results), stages(results)) == ([], ["pass"] * 6)
    nodes = open_model(ModelRequest(Path("net.onnx"))).load("stage_002").model.graph.node
    assert [node.op_type for node in nodes] == ["DequantizeLinear"] * 2 + ["MatMul", "QuantizeLinear"]


def test_a_comparison_that_rounding_tips_is_followed():
    text = """g (float[999] x) => (float[999] y) {
        e = Exp(x) l = Log(e) above = Greater(l, x) y = Where(above, l, x) }"""
    assert whole(results_of(model_of(text))) == {"pass"}


def test_a_zero_point_at_a_tie_ends_a_stage():
    """A symmetric range, as of a phase, puts it there. Then every quantised value may be off by one."""
    rng = np.random.default_rng(0)
    np.savez("in.npz", h0=np.append(rng.normal(0, 0.03, 254), [-np.pi, np.pi]).reshape(8, 32))
    results = results_of(network(2, quantised=True), inputs=Path("in.npz"))
    assert (problems(results), set(stages(results)), whole(results)) == ([], {"pass"}, {"pass"})


def test_a_stage_ends_before_it_outgrows_a_message(monkeypatch, own_cache):
    monkeypatch.setattr("opcheck.runner.suites.model.stages.MOST_STAGE_WEIGHTS", 9000)
    assert stages(results_of(network(6), ["numpy"])) == ["pass"] * 3


def test_a_product_in_blocks_is_the_same_product(monkeypatch, own_cache):
    monkeypatch.setattr(walk, "_BLOCK", 64)
    text = "g (float[3, 20] x, float[30, 20] w, float[30] c, float[30, 9] v) => (float[3, 9] y)"
    results = results_of(model_of(text + "{ h = Gemm<transB = 1>(x, w, c) y = MatMul(h, v) }"))
    assert {result.status for result in results} == {"pass"}


@pytest.mark.parametrize("flat", [False, True])
def test_a_4_bit_product_in_blocks_is_the_same_product(monkeypatch, flat):
    monkeypatch.setattr(walk, "_BLOCK", 128)
    rng, shape = np.random.default_rng(0), (-1,) if flat else (9, -1)
    weights = {
        "b": rng.integers(0, 256, (9, 2, 16), np.uint8),
        "s": rng.random(18, np.float32).reshape(shape),
        "z": rng.integers(0, 256, 9, np.uint8).reshape(shape),
        "c": rng.random(9, np.float32),
    }
    product = "com.microsoft.MatMulNBits<K = 64, N = 9, block_size = 32>(x, b, s, z, , c)"
    results = results_of(model_of(f"g (float[3, 64] x) => (float[3, 9] y) {{ y = {product} }}", **weights))
    assert {result.status for result in results} == {"pass"}


SUBGRAPHS = """g (float[4] x, bool go, int64 trips) => (float[4] y) {
    e = Exp(x)
    c = If(go) <then_branch = a () => (float[4] r) { r = Mul(e, w) },
        else_branch = b () => (float[4] r) { r = Neg(x) }>
    y = Loop(trips, go, c) <body = l (int64 i, bool on, float[4] s) => (bool more, float[4] t) {
        more = Identity(on) t = Add(s, e) }> }"""
FUNCTIONS = """g (float[4] x) => (float[4] y) { h = local.Twice(x) y = local.Twice(h) }
    <domain: "local", opset_import: ["" : 18]> Twice (a) => (b) { e = Tanh(a) b = Add(e, e) }"""
CONTAINERS = """g (float[4] x) => (float[] y, optional(float[4]) o) {
    e = Exp(x) none = SequenceEmpty() s = SequenceInsert(none, e) t = SequenceInsert(s, w)
    y = ConcatFromSequence<axis = 0>(t) o = Optional(e) }"""
CLASSIFIER = """g (float[5, 4] x) => (string[5] name, seq(map(int64, float)) p) {
    s = Softmax(x) p = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1, 2, 3]>(s)
    i = ArgMax<axis = 1, keepdims = 0>(s)
    name = ai.onnx.ml.LabelEncoder<keys_int64s = [0, 1], values_strings = ["a", "b"]>(i) }"""
FLOAT_SIZES = """g (float[6] x) => (float[] y) {
    s = Shape(x) f = Cast<to = 1>(s) two = Constant<value_floats = [2.0]>() g = Mul(f, two) h = Floor(g)
    n = Cast<to = 7>(h) y = ConstantOfShape(n) }"""
PASSED_THROUGH = "g (float[4] x) => (float[4] x, float[4] w, float[4] y) { y = Neg(w) dead = Abs(x) }"
UNSORTED = "g (float[4] x) => (float[4] y) { y = Add(e, w) e = Exp(x) }"
NARROWED = "g (float[9999] x) => (float[9999] y) { e = Exp(x) h = Cast<to = 10>(e) y = Cast<to = 1>(h) }"


@pytest.mark.parametrize(
    "text", [SUBGRAPHS, FUNCTIONS, CONTAINERS, CLASSIFIER, FLOAT_SIZES, PASSED_THROUGH, UNSORTED, NARROWED]
)
def test_every_kind_of_node_can_be_cut_out(text):
    results = results_of(model_of(text, w=np.float32([1, 2, 3, 4])))
    assert [(r.case, r.backend, r.message) for r in results if r.status != "pass"] == []
    assert whole(results) == {"pass"}


def test_a_node_that_bends_the_spec_is_computed_by_the_stand_in_and_not_judged():
    text = "g (float[2, 2] x) => (float[2, 1] y) { r = ReduceMax<axes = [1, -1]>(x) y = Neg(r) }"
    statuses = {r.op: r.status for r in results_of(model_of(text, 13), ["onnxruntime"])}
    assert statuses == {"ReduceMax": "skipped", "Neg": "pass", "(graph)": "skipped"}


def test_an_operator_that_the_oracle_lacks_is_no_pass_for_the_stand_in():
    text = "g (float[4] x) => (float[4] y) { g = com.microsoft.SampleOp(x) y = Neg(g) }"
    statuses = {(r.op, r.backend): r.status for r in results_of(model_of(text))}
    assert statuses == {
        ("SampleOp", "onnxruntime"): "skipped",
        ("SampleOp", "numpy"): "unsupported",
        ("Neg", "onnxruntime"): "pass",
        ("Neg", "numpy"): "pass",
        ("(graph)", "onnxruntime"): "skipped",
        ("(graph)", "numpy"): "unsupported",
    }


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[odd] y = vendor.Odd(x)", "cannot compute Odd node 'odd'.*--stand-in"),
        ("[product] y = MatMul(x, x)", "MatMul node 'product'.*--shape or --inputs"),
        ("y = Neg(later) later = Neg(y)", "nothing before it defines its input 'later'"),
    ],
)
def test_a_model_that_cannot_run_is_explained(nodes, message):
    with pytest.raises(UsageError, match=message):
        open_model(ModelRequest(save(model_of(f"g (float[2, 3] x) => (float[] y) {{ {nodes} }}"))))
