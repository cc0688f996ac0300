import gc
import threading

import numpy as np
import pytest
from onnx import parser

from opcheck import backend
from opcheck.support.errors import InvalidModelError


def prepare(text, target, **options):
    return backend.prepare(
        parser.parse_model(f'<ir_version: 10, opset_import: ["": 22]> {text}'), target=target, **options
    )


def kernels_compiled(prepared):
    return sum(source.count(" kernel") for source in prepared.session.target.sources())


def floats(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def forbid_tracing(monkeypatch):
    monkeypatch.setattr("opcheck.engine.session.evaluate", lambda *_: pytest.fail("traced again"))


def test_a_second_run_replays_the_launches_with_the_new_data(compiled, monkeypatch):
    prepared = prepare("g (float[3] x) => (float[3] y) { y = Neg(x) }", compiled)
    prepared.run([floats(3)])
    forbid_tracing(monkeypatch)
    for value in range(12):
        assert prepared.run([np.full(3, value, np.float32)])[0].tolist() == [-value] * 3


def test_a_hot_model_gives_the_same_bits_as_its_first_run():
    prepared = prepare("g (float[9, 50] x) => (float[9, 50] y) { y = LogSoftmax(x) }", "c")
    results = {prepared.run([floats(9, 50)])[0].tobytes() for _ in range(20)}
    assert len(results) == 1


def test_new_shapes_and_new_shape_inputs_are_traced_again(compiled):
    prepared = prepare(
        "g (float[n] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }", compiled
    )
    for shape in [(2, 3), (3, 2), (2, 3), (4, 2), (2, 3)]:
        x = floats(shape[0] * shape[1])
        assert np.array_equal(prepared.run([x, np.array(shape)])[0], x.reshape(shape))


def test_a_shape_that_depends_on_data_follows_each_run(compiled):
    prepared = prepare("g (float[3] x) => (int64[1, n] y) { y = NonZero(x) }", compiled)
    for values, wanted in ([[1, 0, 1], [0, 2]], [[0, 1, 0], [1]], [[0, 0, 0], []]):
        assert prepared.run([np.array(values, np.float32)])[0].tolist() == [wanted]


def test_a_bad_index_is_caught_in_a_replay_and_the_model_still_works(compiled):
    prepared = prepare("g (float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }", compiled)
    x = floats(3)
    prepared.run([x, np.array([1])])
    with pytest.raises(InvalidModelError, match="Gather node #0: an index is out of range"):
        prepared.run([x, np.array([1 << 40])])
    assert prepared.run([x, np.array([-1])])[0] == x[2]


@pytest.mark.parametrize("size", [5, 100_000])
def test_an_array_handed_to_the_caller_is_never_overwritten(compiled, size):
    prepared = prepare("g (float[n] x) => (float[n] y, float[n] z) { y = Relu(x) z = Identity(y) }", compiled)
    kept = [prepared.run([np.full(size, value, np.float32)])[value % 2][1:][::2] for value in range(12)]
    gc.collect()
    assert [set(view.tolist()) for view in kept] == [{value} for value in range(12)]


def test_arithmetic_on_initializers_is_done_by_kernels(compiled):
    prepared = prepare("g () => (float[2] y) <float[2] w = {1, 2}> { y = Add(w, w) }", compiled)
    for _ in range(2):
        (y,) = prepared.run([])
        assert y.tolist() == [2, 4]
        assert (prepared.session.target.launches, prepared.session.target.host_ops) == (1, set())
        y[:] = 0


def test_strings_show_as_host_operators(compiled):
    prepared = prepare("g (string[1] x) => (string[1] y) { y = Identity(x) }", compiled)
    assert prepared.run([np.array(["a"], object)])[0].tolist() == ["a"]
    assert prepared.session.target.host_ops == {"Identity"}


LSTM = """g (float[t, 2, 3] x, float[1, 16, 3] w, float[1, 16, 4] r) => (float[t, 1, 2, 4] y) {
    y = LSTM <hidden_size = 4> (x, w, r) }"""
LOOP = """g (int64 trips, float[t, 4] rows, float[4] start) => (float[4] total, float[n, 4] all) {
    total, all = Loop (trips, "", start) <body = b (int64 i, bool go, float[4] sum) => (on, next, each) {
        on = Identity(go)
        row = Gather(rows, i)
        next = Add(sum, row)
        each = Neg(next)
    }> }"""


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        (LSTM, lambda steps: [floats(steps, 2, 3), floats(1, 16, 3), floats(1, 16, 4)]),
        (LOOP, lambda steps: [np.array(steps), floats(steps, 4), floats(4)]),
    ],
    ids=["LSTM", "Loop"],
)
def test_five_steps_and_five_hundred_compile_as_many_kernels(compiled, text, inputs):
    counts = []
    for steps in (5, 500):
        prepared = prepare(text, compiled)
        wanted = prepare(text, "numpy").run(inputs(steps))[0]
        np.testing.assert_allclose(prepared.run(inputs(steps))[0], wanted, rtol=1e-4)
        counts.append(kernels_compiled(prepared))
    assert counts[0] == counts[1]


def test_temporaries_share_memory():
    steps = " ".join(f"t{k + 1} = CumSum(t{k}, axis)" for k in range(20))
    prepared = prepare(f"g (float[64, 64] t0) => (float[64, 64] t20) <int64 axis = {{0}}> {{ {steps} }}", "c")
    prepared.run([floats(64, 64)])
    assert prepared.session.target.arena.nbytes == 2 * 64 * 64 * 4


def test_a_profile_names_the_nodes_of_each_kernel(compiled):
    prepared = prepare("g (float[3] x) => (float[3] y) { t = Exp(x) y = Neg(t) }", compiled, profile=True)
    prepared.run([floats(3)])
    ((name, seconds),) = prepared.session.target.timings
    assert name == "Exp node #0 + Neg node #1" and seconds > 0


def test_threads_may_share_a_model_and_the_pool():
    models = [prepare("g (float[n] x) => (float[n] y) { y = Sqrt(x) }", "c", threads=2) for _ in range(2)]
    right = []

    def work(value):
        x = np.full(200_000, value * value, np.float32)
        right.extend((models[value % 2].run([x])[0] == value).all() for _ in range(30))

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 120
