import gc
import threading
import weakref

import numpy as np
import pytest

from opcheck.engine.compiler.fuse import fuse
from opcheck.engine.targets import open_target, segments, trace
from opcheck.engine.tensor import constant, from_host
from opcheck.support.errors import InvalidModelError
from tests.engine.emulated_gpu import emulated_target
from tests.engine.support import run_tensors
from tests.engine.targets.branching_programs import assert_runs_agree_with_numpy
from tests.engine.targets.test_compiled import floats, forbid_tracing, prepare


@pytest.fixture(autouse=True)
def no_divergence(monkeypatch):
    """A trace that cannot follow a replay starts afresh, which would hide a fault in following."""
    monkeypatch.setattr("opcheck.engine.targets.compiled.Diverged", ())


@pytest.mark.parametrize("seed", range(24))
def test_runs_that_branch_draw_and_fail_agree_with_numpy(seed):
    assert_runs_agree_with_numpy(seed, open_target("c", threads=2))


@pytest.mark.parametrize("seed", range(24, 28))
def test_they_agree_on_an_emulated_gpu(seed):
    assert_runs_agree_with_numpy(seed, emulated_target(compiles_for_gpu=False))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("limit", "value"), [("KEPT_PATHS", 2), ("KEPT_BYTES", 6000)])
def test_they_agree_while_paths_are_dropped(seed, limit, value, monkeypatch):
    monkeypatch.setattr(segments, limit, value)
    assert_runs_agree_with_numpy(seed, open_target("c", threads=2))


NON_ZERO = "g (float[n] x) => (int64[1, k] y) { e = Floor(x) y = NonZero(e) }"
BRANCH = """g (int64 step, float[2] x) => (float[2] y) <int64 zero = {0}> {
    later = Greater(step, zero)
    y = If (later) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Abs(x) }> }"""
HALVING = """g (float x) => (float y, float[n] all) <float one = {1}, float two = {2}, bool yes = {1}> {
    y, all = Loop ("", yes, x) <body = b (int64 i, bool go, float v) => (on, half, each) {
        half = Div(v, two)
        on = Greater(half, one)
        each = Identity(v)
    }> }"""
WORDS = "g (string[2] x, int64[1] i) => (string[1] y) { y = Gather(x, i) }"
# A model, inputs that are traced, and others that take the same ways
WAYS = {
    "NonZero": (NON_ZERO, [[[1, 0, 1]], [[0, 0, 1]], [[0, 0, 0]]], [[[0, 2, 2]], [[0.5, 0, 0]], [[3, 0, 0]]]),
    "If": (BRANCH, [[0, [1, -2]], [1, [3, 4]]], [[7, [5, 6]], [-4, [-7, 8]]]),
    "Loop": (HALVING, [[20], [3], [100]], [[4], [127], [17]]),
    "strings": (WORDS, [[["a", "b"], [0]]], [[["c", "d"], [-1]]]),
}


@pytest.mark.parametrize(("text", "traced", "replayed"), WAYS.values(), ids=WAYS)
def test_other_data_that_take_a_known_way_are_not_traced(compiled, monkeypatch, text, traced, replayed):
    wanted = [prepare(text, "numpy").run(inputs) for inputs in replayed]
    prepared = prepare(text, compiled)
    for inputs in traced:
        prepared.run(inputs)
    forbid_tracing(monkeypatch)
    for inputs, outputs in zip(replayed, wanted, strict=True):
        assert [y.tolist() for y in prepared.run(inputs)] == [y.tolist() for y in outputs]


@pytest.mark.parametrize(
    "node", ["RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial <sample_size = 64>"]
)
def test_a_replay_draws_afresh_unless_it_has_a_seed(compiled, monkeypatch, node):
    seeded_node = node.replace(">", ", seed = 2.0>") if "<" in node else f"{node} <seed = 2.0>"
    texts = [f"g (float[1, 64] x) => (y) {{ y = {each} (x) }}" for each in (node, seeded_node)]
    x = [np.full((1, 64), 0.5, np.float32)]
    fresh, seeded = (prepare(text, compiled) for text in texts)
    wanted = seeded.run(x)[0].tobytes()
    draws = {fresh.run(x)[0].tobytes(), wanted}
    forbid_tracing(monkeypatch)
    assert len(draws | {fresh.run(x)[0].tobytes() for _ in range(3)}) == 5
    assert seeded.run(x)[0].tobytes() == wanted
    assert fresh.session.target.host_ops == {node.split()[0]}


def test_a_host_step_that_fails_in_a_replay_names_its_node(compiled):
    prepared = prepare("g (float[1, 2] x) => (int32[1, 1] y) { y = Multinomial(x) }", compiled)
    prepared.run([floats(1, 2)])
    with pytest.raises(InvalidModelError, match=r"^Multinomial node #0: each row needs"):
        prepared.run([np.full((1, 2), np.nan, np.float32)])


def test_a_new_branch_fuses_only_what_follows_its_guard(monkeypatch):
    prepared, flushes = prepare(NON_ZERO, "c"), []
    prepared.run([[1, 0, 1]])
    monkeypatch.setattr(trace, "fuse", lambda *arguments: flushes.append(1) or fuse(*arguments))
    assert prepared.run([[1, 0, 0]])[0].tolist() == [[0]]
    assert len(flushes) == 1


def test_the_paths_used_longest_ago_are_dropped(monkeypatch):
    monkeypatch.setattr(segments, "KEPT_PATHS", 3)
    prepared = prepare("g (float[n] x) => (float[n] y) { y = Neg(x) }", "c")
    for size in (1, 2, 3, 1, 4):
        prepared.run([floats(size)])
    assert {root[1][0] for root in prepared.session.target.tree.roots} == {(1,), (3,), (4,)}


@pytest.mark.parametrize("replay_key", ["same", None])
def test_what_is_made_from_weights_is_made_once_for_all_shapes(compiled, replay_key):
    target, weights = (
        open_target(compiled, profile=True),
        np.arange(6400, dtype=np.float32).reshape(80, 80) % 3,
    )

    def program(x):
        return x @ constant(weights).scan("add", 0)

    launched = []
    for rows in (30, 31, 32):
        x = np.ones((rows, 80), np.float32)
        assert np.array_equal(
            run_tensors(program, x, target=target, replay_key=replay_key), x @ weights.cumsum(0)
        )
        launched.append(len(target.timings) - target.launches)
    assert launched[0] > 0 and launched[1:] == [0, 0]


def test_what_is_made_from_a_changing_host_array_is_made_again(compiled):
    target, table = open_target(compiled), np.zeros(5000, np.float32)
    for value in (1, 2):
        table[:] = value
        total = run_tensors(lambda: from_host(table).scan("add", 0)[-1], target=target, replay_key="same")
        assert total == 5000 * value


def test_a_model_keeps_no_input_or_output_alive():
    prepared = prepare(NON_ZERO, "c")
    for _ in range(2):
        x = floats(100_000) + 1
        (y,) = prepared.run([x])
        references = weakref.ref(x), weakref.ref(y.base)
        del x, y
        gc.collect()
        assert [reference() for reference in references] == [None, None]


def test_a_program_that_does_not_repeat_itself_is_traced_afresh(monkeypatch):
    monkeypatch.undo()
    target, traces = open_target("c"), []

    def program(x):
        traces.append(1)
        y = x * 2 if len(traces) == 1 else x + x + 0
        return y + 1 if (y > 0).item() else y - 1

    results = [run_tensors(program, np.float32(x), target=target, replay_key="same") for x in (1, -1, 2, -2)]
    assert results == [3, -3, 5, -5]


def test_threads_may_share_a_model_that_branches():
    prepared, right = prepare(NON_ZERO, "c", threads=2), []

    def work(seed):
        for x in np.random.default_rng(seed).integers(0, 2, (60, 4)).astype(np.float32):
            right.append(np.array_equal(prepared.run([x])[0], np.nonzero(x)))

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 240
