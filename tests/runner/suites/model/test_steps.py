from pathlib import Path

import numpy as np
import pytest

from opcheck.runner.suites.model.graph import OrderedGraph
from opcheck.runner.suites.model.request import ModelRequest, parse_request
from opcheck.runner.suites.model.steps import pairs_of
from opcheck.runner.suites.model.suite import open_model
from opcheck.support.errors import UsageError
from tests.runner.suites.model.support import decoder, model_of, results_of, save

pytestmark = pytest.mark.usefixtures("workdir")


def graph_of(source, target):
    model = model_of("g (float[2] a) => (float[2] b) { b = Neg(a) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = target
    model.graph.output[0].name = model.graph.node[0].output[0] = source
    return OrderedGraph(model)


def test_each_step_gets_the_cache_the_likeliest_token_and_the_next_position():
    request = ModelRequest(save(decoder()), shapes=("new=3",), steps=3)
    steps = open_model(request).load("whole_model").data_sets
    assert [[x.shape for x in step.inputs] for step in steps] == [
        [(1, 3), (1, 3), (1, 3), (1, 0, 8)],
        [(1, 1), (1, 4), (1, 1), (1, 3, 8)],
        [(1, 1), (1, 5), (1, 1), (1, 4, 8)],
    ]
    (logits, present), (token, _, position, past) = steps[1].outputs, steps[2].inputs
    assert (token.item(), position.item()) == (logits[0, -1].argmax(), 4)
    np.testing.assert_array_equal(past, present)


def test_a_prompt_alone_gets_an_empty_cache_a_mask_and_positions():
    np.savez("prompt.npz", input_ids=[[5, 7]])
    [step] = open_model(ModelRequest(save(decoder()), Path("prompt.npz"))).load("whole_model").data_sets
    assert [x.tolist() for x in step.inputs] == [[[5, 7]], [[1, 1]], [[0, 1]], [[]]]


@pytest.mark.parametrize("steps", [1, 3])
def test_a_decoder_passes_on_drawn_inputs(steps):
    results = results_of(decoder(), steps=steps)
    assert {result.status for result in results} == {"pass"}
    assert any(result.case.endswith("Softmax_step3") for result in results) == (steps == 3)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("present.0.key", "past_key_values.0.key"),
        ("present.11.decoder.value", "past_key_values.11.decoder.value"),
        ("present_key_self_0", "past_key_self_0"),
        ("present_3", "past_3"),
        ("state_out", "state"),
        ("out_n_layer_self_k_cache", "in_n_layer_self_k_cache"),
        ("new_h", "h"),
    ],
)
def test_the_usual_names_are_paired(source, target):
    assert pairs_of(graph_of(source, target), [], 2) == {target: source}


def test_other_names_are_paired_by_hand():
    assert pairs_of(graph_of("kv.7", "old.7"), ["kv.* = old.*"], 2) == {"old.7": "kv.7"}
    request = ModelRequest(Path("net.onnx"), steps=2, feed_back=("kv.*=old.*",))
    assert parse_request(request.suite) == request


@pytest.mark.parametrize(
    ("options", "steps", "message"),
    [
        ([], 2, "none is named like an input.*--feed-back"),
        (["output_0"], 2, "is not OUTPUT=INPUT"),
        (["outptu_0=input_0"], 2, "no output outptu_0. Did you mean output_0"),
        (["output_0=x"], 2, "no input x"),
        (["output_0=input_0"], 1, "Add --steps"),
    ],
)
def test_a_wrong_pair_is_explained(options, steps, message):
    with pytest.raises(UsageError, match=message):
        pairs_of(graph_of("output_0", "input_0"), options, steps)


def test_an_output_that_does_not_fit_its_input_is_explained():
    model = model_of("g (float[2] h) => (float[4] new_h) { new_h = Concat<axis = 0>(h, h) }")
    with pytest.raises(UsageError, match=r"step 2: h has shape \(4,\), and the model takes \(2\)"):
        open_model(ModelRequest(save(model), steps=2))


@pytest.mark.parametrize(
    "text",
    [
        "g (seq(float[n]) past, float[3] x) => (seq(float[n]) present) { present = SequenceInsert(past, x) }",
        "g (float[4, 8] inputs_embeds, float[8] h) => (float[4, 8] y, float[8] new_h) "
        "{ y = Add(inputs_embeds, h) new_h = Tanh(h) }",
        "g (float[8] inputs_embeds, float[8] h) => (float[8] new_h) { new_h = Add(inputs_embeds, h) }",
        """g (int64[2, n] input_ids, float[5] h) => (float[5] logits, float[5] new_h) {
            f = Cast<to = 1>(input_ids) s = ReduceSum<keepdims = 0>(f) logits = Add(h, s)
            new_h = Tanh(h) }""",
    ],
    ids=["ragged cache", "embeddings of a fixed length", "one embedding", "logits of no token"],
)
def test_inputs_that_cannot_move_on_by_a_token_stay(text):
    suite = open_model(ModelRequest(save(model_of(text)), steps=2))
    assert len(suite.load("whole_model").data_sets) == 2


def test_the_total_length_grows_by_all_the_tokens_of_a_step():
    text = """g (int64[1, 4] input_ids, int64 total_seq_len, int64[1, 4] h) => (int64[1, 4] new_h) {
        s = Add(input_ids, total_seq_len) new_h = Add(s, h) }"""
    first, second = open_model(ModelRequest(save(model_of(text)), steps=2)).load("whole_model").data_sets
    assert second.inputs[1] - first.inputs[1] == 4
