import numpy as np
import pytest
from onnx import parser

from opcheck import backend
from opcheck.support.errors import InvalidModelError


def run(graph, *inputs, opset=21):
    return backend.prepare(parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {graph}')).run(
        list(inputs)
    )


LOOP = """g (int64 trips, bool go, float[2] x) => (float[2] y, float[N, 2] seen) {
    y, seen = Loop (trips, %s, x) <body = b (int64 i, bool going, float[2] a)
        => (bool stop, float[2] next, float[2] s) {
        stop = Constant <value = bool {0}> ()  next = Add (a, a)  s = Identity (a)
    }>
}"""
X = np.array([1, 2], np.float32)


@pytest.mark.parametrize(("condition", "go", "trips"), [('""', True, 3), ("go", True, 1), ("go", False, 0)])
def test_a_loop_obeys_its_body_only_when_given_a_condition(condition, go, trips):
    y, seen = run(LOOP % condition, np.array(3), np.array(go), X)
    assert y.tolist() == (X * 2**trips).tolist()
    assert seen.shape == (trips, 2)
    assert seen.dtype == np.float32


SUM = "body = b (float s, float e) => (float next, float out) { next = Add (s, e)  out = Identity (next) }"


def test_scan_reverses_inputs_and_outputs_separately():
    graph = """g (float s, float[3] x) => (float last, float[3] y) {
        last, y = Scan <num_scan_inputs = 1, scan_input_directions = [1],
            scan_output_directions = [%d], %s> (s, x) }"""
    x = np.array([1, 2, 4], np.float32)
    assert run(graph % (0, SUM), np.float32(0), x)[1].tolist() == [4, 6, 7]
    assert run(graph % (1, SUM), np.float32(0), x)[1].tolist() == [7, 6, 4]


def test_batched_scan_runs_backward_from_each_sequences_own_end():
    graph = f"""g (int64[3] n, float[3] s, float[3, 3] x) => (float[3] last, float[3, 3] y) {{
        last, y = Scan <num_scan_inputs = 1, directions = [1], {SUM}> (n, s, x) }}"""
    x = np.tile(np.float32([1, 2, 4]), (3, 1))
    last, y = run(graph, np.array([3, 2, 0]), np.float32([0, 10, 20]), x, opset=8)
    assert last.tolist() == [7, 13, 20]
    assert y.tolist() == [[4, 6, 7], [12, 13, 0], [0, 0, 0]]


def test_batched_scan_goes_forward_by_default():
    graph = f"""g (float[1] s, float[1, 2] x) => (float[1] last, float[1, 2] y) {{
        last, y = Scan <num_scan_inputs = 1, {SUM}> ("", s, x) }}"""
    assert run(graph, np.float32([0]), X[None], opset=8)[1].tolist() == [[1, 3]]


def test_split_to_sequence_ignores_keepdims_when_split_is_given():
    graph = "g (float[2] x, int64 n) => (seq(float) y) { y = SplitToSequence <keepdims = 0> (x%s) }"
    assert [y.shape for y in run(graph % ", n", X, np.array(1))[0]] == [(1,), (1,)]
    assert [y.shape for y in run(graph % "", X, np.array(1))[0]] == [(), ()]


def test_a_negative_position_inserts_before_that_element():
    graph = "g (seq(float) s, float[2] x, int64 at) => (seq(float) y) { y = SequenceInsert (s, x, at) }"
    assert [y[0] for y in run(graph, [X * 2, X * 3], X, np.array(-1))[0]] == [2, 1, 3]
    with pytest.raises(InvalidModelError, match="position 3 is out of range"):
        run(graph, [X, X], X, np.array(3))


def test_an_empty_optional_has_no_element_to_get():
    with pytest.raises(InvalidModelError, match="optional is empty"):
        run("g (optional(float) x) => (float y) { y = OptionalGetElement (x) }", None)
