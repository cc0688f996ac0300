import numpy as np
import pytest

from opcheck.engine.ops.over_time import over_time
from opcheck.engine.targets import open_target
from opcheck.engine.tensor import constant, full, where
from opcheck.spec.dtypes import FLOAT32
from tests.engine.support import run_op, run_tensors


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def mixing(weights):
    def step(state, x, running):
        a, b, c = state
        return where(running, (a @ weights + x).tanh(), a), c * 0.5 + a, b - x

    return step


def passing_on(_):
    """Parts that no kernel would compute: one twice, a row as it is, and a constant."""
    return lambda state, x, running: (state[1], x, x)


def resetting(_):
    return lambda state, x, running: (state[1] + state[2], full(x.shape, 2, FLOAT32), state[2])


@pytest.mark.parametrize("make_step", [mixing, passing_on, resetting])
@pytest.mark.parametrize(
    ("times", "batch", "size", "reverse"),
    [(2, 1, 5, False), (5, 3, 7, True), (4, 2, 96, True), (7, 40, 64, False)],
)
def test_a_step_that_is_traced_once_gives_what_each_step_in_turn_does(
    compiled, make_step, times, batch, size, reverse
):
    def program(x, running, first, weights):
        stacked, last = over_time(make_step(weights), (first, -first, first), [x, running], reverse)
        return stacked, *last

    inputs = (
        normal(times, batch, size),
        normal(times, batch, 1) > -1,
        normal(batch, size),
        normal(size, size) / size,
    )
    target = open_target(compiled)
    for _ in range(2):  # traced, and replayed
        got = run_tensors(program, *inputs, target=target, replay_key=1)
        for actual, expected in zip(got, run_tensors(program, *inputs), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_the_step_is_traced_once_for_any_length(compiled):
    traced = []

    def step(state, x):
        traced.append(x)
        return (state[0] + x,)

    x = np.arange(300, dtype=np.float32)[:, None]
    y = run_tensors(lambda x: over_time(step, (constant([0], FLOAT32),), [x])[0], x, target=compiled)
    assert len(traced) == 1
    np.testing.assert_array_equal(y, x.cumsum(0))


def test_a_loop_goes_on_from_a_segment_before_it_and_into_one_after(compiled):
    def program(x):
        start = (x * 2).materialize()
        sign = 1 if (start.sum() > 0).item() else -1
        sums, _ = over_time(lambda state, row: (state[0] + row * sign,), (start[0],), [start])
        return sums if (sums.max() > 20).item() else -sums

    target = open_target(compiled)
    for value in (1, 5, -1, -5, 1, 5):
        x = np.full((4, 3), value, np.float32)
        got = run_tensors(program, x, target=target, replay_key=1)
        np.testing.assert_array_equal(got, run_tensors(program, x))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_operators_at_sizes_that_use_the_product_routine(compiled, op, gates, dtype):
    floats = (
        normal(6, 5, 24),
        normal(2, gates * 72, 24) / 5,
        normal(2, gates * 72, 72) / 8,
        normal(2, gates * 144),
    )
    inputs = *(x.astype(dtype) for x in floats), np.int32([6, 0, 3, 1, 6])
    got, expected = (
        run_op(op, *inputs, outputs=2, hidden_size=72, direction="bidirectional", target=target)
        for target in (compiled, "numpy")
    )
    for pair in zip(got, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=20 * np.finfo(dtype).eps)
