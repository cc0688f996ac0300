import numpy as np
import pytest

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, WIDTH, SIZE = 4, 3, 2, 5


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def operands(op, directions=2):
    rng, rows = np.random.default_rng(1), GATES[op] * SIZE
    shapes = [
        (STEPS, BATCH, WIDTH),
        (directions, rows, WIDTH),
        (directions, rows, SIZE),
        (directions, 2 * rows),
    ]
    shapes += [(directions, BATCH, SIZE)] + [(directions, BATCH, SIZE), (directions, 3 * SIZE)] * (
        op == "LSTM"
    )
    return [rng.uniform(-1, 1, shape) for shape in shapes]


def naive_step(op, x, h, c, w, r, b, p, clip=np.inf, linear_before_reset=0, input_forget=0):
    gates = GATES[op]
    wb, rb = b.reshape(2, gates, SIZE)
    xs, hs = (w @ x).reshape(gates, SIZE) + wb, (r @ h).reshape(gates, SIZE) + rb

    def f(z):
        return sigmoid(z.clip(-clip, clip))

    def g(z):
        return np.tanh(z.clip(-clip, clip))

    if op == "RNN":
        return g(xs[0] + hs[0]), c
    if op == "GRU":
        update, reset = f(xs[0] + hs[0]), f(xs[1] + hs[1])
        memory = reset * hs[2] if linear_before_reset else r[2 * SIZE :] @ (reset * h) + rb[2]
        return (1 - update) * g(xs[2] + memory) + update * h, c
    pi, po, pf = p.reshape(3, SIZE)
    i = f(xs[0] + hs[0] + pi * c)
    c = (1 - i if input_forget else f(xs[2] + hs[2] + pf * c)) * c + i * g(xs[3] + hs[3])
    return f(xs[1] + hs[1] + po * c) * np.tanh(c), c


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        *((op, attributes) for op in GATES for attributes in ({}, {"clip": 0.5})),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"input_forget": 1}),
    ],
)
def test_both_directions_follow_the_equations_within_each_sequence(op, attributes, layout):
    x, w, r, b, h0, *cell = operands(op)
    c0, p = cell or (h0, h0)
    lengths = np.array([4, 1, 3], np.int32)
    y, finals = np.zeros((STEPS, 2, BATCH, SIZE)), np.zeros((2, 2, BATCH, SIZE))
    for d, n in np.ndindex(2, BATCH):
        h, c = h0[d, n], c0[d, n]
        for t in range(lengths[n])[:: -1 if d else 1]:
            h, c = naive_step(op, x[t, n], h, c, w[d], r[d], b[d], p[d], **attributes)
            y[t, d, n] = h
        finals[:, d, n] = h, c
    x[1:, 1] = np.nan  # padding must not leak
    x, h0, c0 = (np.moveaxis(value, 1, 0) if layout else value for value in (x, h0, c0))
    inputs = [x, w, r, b, lengths, h0] + [c0, p] * (op == "LSTM")
    got = run_op(op, *inputs, outputs=2 + bool(cell), direction="bidirectional", layout=layout, **attributes)
    np.testing.assert_allclose(np.moveaxis(got[0], 0, 2) if layout else got[0], y, atol=1e-12)
    for state, expected in zip(got[1:], finals, strict=False):
        np.testing.assert_allclose(np.moveaxis(state, 0, layout), expected, atol=1e-12)


def test_only_activations_that_take_alpha_consume_one():
    x, w, r = np.full((1, 1, 1), -2.0), np.ones((2, 1, 1)), np.zeros((2, 1, 1))
    names = ["Tanh", "LeakyRelu"]
    y = run_op("RNN", x, w, r, direction="bidirectional", activations=names, activation_alpha=[0.25])
    np.testing.assert_allclose(y.ravel(), [np.tanh(-2), -0.5])


def test_thresholded_relu_keeps_a_value_equal_to_alpha():
    x = np.array([0.25, 0.5]).reshape(2, 1, 1)
    y = run_op(
        "RNN",
        x,
        np.ones((1, 1, 1)),
        np.zeros((1, 1, 1)),
        activations=["ThresholdedRelu"],
        activation_alpha=[0.5],
    )
    assert y.ravel().tolist() == [0, 0.5]


def test_the_misspelt_default_of_the_first_gru_means_forward():
    x, w, r, *_ = operands("GRU", 1)
    np.testing.assert_array_equal(
        run_op("GRU", x, w, r, opset=1, outputs=2)[1], run_op("GRU", x, w, r, outputs=2)[1]
    )


def test_no_steps_leave_the_initial_state():
    x, w, r, b, h0 = operands("RNN", 1)
    y, last = run_op("RNN", x[:0], w, r, b, None, h0, outputs=2)
    assert y.shape == (0, 1, BATCH, SIZE)
    np.testing.assert_array_equal(last, h0)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"direction": "sideways"}, "direction is 'sideways'"),
        ({"direction": "bidirectional"}, "input W has shape"),
        ({"hidden_size": 4}, "input W has shape"),
        ({"activations": ["Tanh"]}, "names 1 activations"),
        ({"activations": ["Tanh", "Tanh", "Cube"]}, "'Cube'"),
    ],
)
def test_invalid_attributes_are_named(attributes, message):
    with pytest.raises(InvalidModelError, match=message):
        run_op("LSTM", *operands("LSTM", 1)[:3], **attributes)
