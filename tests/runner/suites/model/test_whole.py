from pathlib import Path

import numpy as np
import pytest

from opcheck.runner.suites.model.request import ModelRequest
from opcheck.runner.suites.model.suite import open_model
from tests.runner.suites.model.support import (
    LIGHT,
    PLANTED,
    model_of,
    network,
    problems,
    results_of,
    save,
    whole,
)

pytestmark = pytest.mark.usefixtures("workdir")

# As in Piper, the draws decide how long the output is.
SPEECH = """g (float[1, 30] x) => (float[1, n] y) {
    [noise] r = RandomNormalLike(x) m = Less(r, x) i = NonZero(m) f = Cast<to = 1>(i) s = ReduceMean(f, zero)
    d = Div(s, ten) t = Tanh(d) y = Neg(t) }"""
# As in Kokoro, a phase is so large that its last bits decide its sine.
PHASE = """g (float[500] x) => (float[500] y) {
    e = Exp(x) p = Mul(e, huge) [phase] s = Sin(p) t = Tanh(s) y = Neg(t) }"""
ODDS = """g (float[4000, 3] x) => (float[4000, 1] y) {
    p = LogSoftmax(x) c = Multinomial(p) f = Cast<to = 1>(c) t = Tanh(f) y = Neg(t) }"""
WEIGHTS = {"zero": np.int64([0]), "ten": np.float32(10), "huge": np.float32(1e7)}


def opened(text, **request):
    return open_model(ModelRequest(save(model_of(text, **WEIGHTS)), **request))


def as_saved(results):
    return [result for result in results if result.case == "whole_model_as_saved"]


@pytest.mark.parametrize("text", [SPEECH, PHASE, ODDS])
def test_a_model_that_draws_or_rounding_decide_is_judged_whole(text):
    results = results_of(model_of(text, **WEIGHTS), ["numpy", "onnxruntime", PLANTED + "long_graphs"])
    assert [r.status for r in results if r.case == "whole_model"] == ["pass", "pass", "fail"]
    assert [problem for problem in problems(results) if not problem[1].startswith(PLANTED)] == []


def test_the_draw_that_keeps_the_file_from_running_is_named():
    for _ in ("made", "cached"):
        suite = opened(SPEECH)
        assert suite.not_run == "the draw of RandomNormalLike node 'noise' decides the shape of output y"
        assert "the same draws for RandomNormalLike node 'noise'" in suite.notes["whole_model"]


def test_a_few_draws_are_enough_to_judge_their_node():
    results = results_of(model_of(SPEECH, **WEIGHTS))
    assert {result.status for result in results} == {"pass"}


def test_the_same_numbers_are_drawn_when_the_cases_are_made_again():
    first, again = (opened(SPEECH, every_node=every).load("whole_model") for every in (False, True))
    np.testing.assert_array_equal(first.data_sets[0].inputs[1], again.data_sets[0].inputs[1])


def test_the_odds_of_a_draw_that_is_fed_are_checked():
    assert [info.name for info in opened(ODDS).load("whole_model").model.graph.output] == ["y", "p"]


def test_a_model_that_ends_in_a_draw_is_judged_by_its_odds():
    text = "g (float[1, 99] x) => (int32[1, 1] y) { t = Tanh(x) p = LogSoftmax(t) y = Multinomial(p) }"
    assert [info.name for info in opened(text).load("whole_model").model.graph.output] == ["y", "p"]
    assert whole(results_of(model_of(text))) == {"pass"}


def test_the_odds_may_lie_inside_a_local_function():
    text = """g (float[1, 99] x) => (int32[1, 1] y) { t = Tanh(x) y = local.Pick(t) }
        <domain: "local", opset_import: ["": 18]> Pick (a) => (c) { p = LogSoftmax(a) c = Multinomial(p) }"""
    results = results_of(model_of(text))
    assert (problems(results), whole(results)) == ([], {"pass"})


@pytest.mark.parametrize(
    "sized",
    [
        "e = Cast<to = 6>(r) z = Constant<value = int32[1] {0}>() y = Slice(x, z, e)",
        "s = Squeeze(r) y = Range(ten, s, ten)",
        "y = Resize(x, , r)",
    ],
)
def test_a_draw_may_decide_a_shape_through_an_operand_of_any_type(sized):
    text = f"""g (float[99] x) => (float[n] y) {{
        r = RandomUniform<shape = [1], low = 20.0, high = 99.0>() {sized} }}"""
    results = results_of(model_of(text, **WEIGHTS))
    assert (problems(results), whole(results)) == ([], {"pass"})
    assert opened(text).not_run.endswith("decides the shape of output y")


def test_a_drawn_index_decides_no_shape():
    text = """g (float[1, 50] x) => (float[1, 1, 1] y) {
        c = Multinomial<dtype = 7>(x) y = Gather<axis = 1>(x, c) }"""
    assert "whole_model_as_saved" in opened(text).notes


def test_the_users_own_file_still_runs_and_the_node_that_blurs_it_is_named():
    [result] = as_saved(results_of(model_of(PHASE, **WEIGHTS), ["numpy"]))
    assert result.status == "skipped"
    assert "rounding at Sin node 'phase' leaves output y too uncertain" in result.message
    assert opened(PHASE).load(result.case).model == model_of(PHASE, **WEIGHTS)


def test_equal_and_huge_logits_are_checked_before_their_last_bits_decide_the_softmax():
    results = results_of(LIGHT / "light_squeezenet.onnx")
    assert (problems(results), whole(results)) == ([], {"pass"})
    assert {result.status for result in as_saved(results)} == {"skipped"}


def test_a_loop_that_draws_is_not_replaced_by_its_results():
    text = """g (float[99] x, bool go) => (int64[1, n] i, float[99] y) {
        [sample] r = If(go) <then_branch = a () => (float[99] u) { u = RandomUniformLike(x) },
            else_branch = b () => (float[99] u) { u = Abs(x) }>
        m = Less(r, x) i = NonZero(m) y = Neg(x) }"""
    suite = opened(text)
    assert [info.name for info in suite.load("whole_model").model.graph.output] == ["y"]
    assert suite.notes["whole_model"].startswith("the draw of If node 'sample' decides the shape of output i")


def test_a_subgraph_reads_the_fed_draw():
    text = """g (float[4000] x, bool go) => (float[4000] y) { r = RandomNormalLike(x)
        y = If(go) <then_branch = a () => (float[4000] u) { u = Add(r, x) },
            else_branch = b () => (float[4000] u) { u = Abs(x) }> }"""
    assert whole(results_of(model_of(text))) == {"pass"}


def test_products_that_may_round_their_input_to_8_bits_are_judged_whole():
    rng, size = np.random.default_rng(0), 64
    product = f"com.microsoft.MatMulNBits<K = {size}, N = {size}, block_size = 32, accuracy_level = 4>"
    lines = " ".join(f"m{i} = {product}(h{i}, b, s) t{i} = Tanh(m{i}) h{i + 1} = Neg(t{i})" for i in range(8))
    weights = {"b": rng.integers(0, 256, (size, 2, 16), np.uint8), "s": np.full((size, 2), 0.04, np.float32)}
    model = model_of(f"g (float[16, {size}] h0) => (float[16, {size}] h8) {{ {lines} }}", **weights)
    results = results_of(model, ["numpy", "onnxruntime", PLANTED + "long_graphs"])
    assert [r.status for r in results if r.case == "whole_model"] == ["pass", "pass", "fail"]


@pytest.mark.parametrize("batch", [1, 4])
def test_a_long_quantised_lstm_is_judged_by_its_last_state(batch):
    rng = np.random.default_rng(0)
    weights = {name: rng.integers(-127, 128, (1, 64, 256), np.int8) for name in "wr"}
    text = f"""g (float[200, {batch}, 64] x) => (float[1, {batch}, 64] y) {{
        all, h = com.microsoft.DynamicQuantizeLSTM<hidden_size = 64>(x, w, r, , , , , , s, z, s, z)
        t = Tanh(h) y = Neg(t) }}"""
    model = model_of(text, **weights, s=np.float32([0.001]), z=np.int8([0]))
    results = results_of(model, ["numpy", "onnxruntime", PLANTED + "long_graphs"])
    assert [r.status for r in results if r.case == "whole_model"] == ["pass", "pass", "fail"]
    assert {r.status for r in results if r.case.startswith("node")} == {"pass"}


def test_a_quantised_lstm_that_starts_from_silence_still_passes():
    rng = np.random.default_rng(0)
    weights = {name: rng.integers(-127, 128, (1, 64, 256), np.int8) for name in "wr"}
    weights |= {
        "b": rng.normal(size=(1, 512)).astype(np.float32),
        "s": np.float32([0.003]),
        "z": np.int8([0]),
    }
    text = """g (float[200, 4, 64] x) => (float[200, 1, 4, 64] y) {
        y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 64>(x, w, r, b, , , , , s, z, s, z) }"""
    np.savez("silence.npz", x=np.zeros((200, 4, 64)))
    assert problems(results_of(model_of(text, **weights), inputs=Path("silence.npz"))) == []


def test_a_model_too_large_for_one_message_says_so(monkeypatch):
    monkeypatch.setattr("opcheck.runner.suites.model.cases._MOST_BYTES", 1)
    suite = open_model(ModelRequest(save(network(1, width=7))))
    assert ("whole_model" in suite.notes, "one ONNX message holds 2" in suite.not_run) == (False, True)
