import numpy as np
import pytest

from opcheck.engine.gradients import backpropagate
from opcheck.engine.ops.activations import softplus
from opcheck.engine.ops.softmax import log_softmax
from opcheck.engine.target import FLOAT_FUNCTIONS, active_target
from opcheck.engine.tensor import Tensor, concat, constant, elementwise, iota, where
from opcheck.spec.dtypes import INT64
from tests.engine.support import run_tensors

BINARY = ("add", "sub", "mul", "div", "mod", "fmod", "pow", "max", "min", "atan2", "copysign", "logaddexp")
COMBINERS = ("add", "mul", "max", "min")


def places():
    return constant([2, 0, 2, 2], INT64)


FUNCTIONS = {
    **{op: lambda x, op=op: elementwise(op, x + (op == "acosh")) for op in FLOAT_FUNCTIONS - set(BINARY)},
    **{op: lambda x, op=op: elementwise(op, x[:2, None], x[2]) for op in BINARY},
    **{f"reduce_{how}": lambda x, how=how: x.reduce(how, 1) for how in COMBINERS},
    **{f"scan_{how}": lambda x, how=how: x.scan(how, 1) for how in (*COMBINERS, "logaddexp")},
    **{
        f"scatter_{how}": lambda x, how=how: x.scatter(places(), x.flip(0) * 1.1, 1, how)
        for how in (None, *COMBINERS)
    },
    "abs": lambda x: (-x).abs(),
    "where": lambda x: where(x > 0.5, (x - 0.5).sqrt(), x),
    "views": lambda x: x[::-2, 1:].reshape((1, 2, 3)).permute([1, 2, 0]).broadcast_to((2, 2, 3, 2)),
    "pad": lambda x: x.pad([(1, 0), (2, 1)], x[0, 0]),
    "window": lambda x: x.window([2, 2], [1, 1], [1, 2]),
    "concat": lambda x: concat([x, x[:, :1], x * x], 1),
    "take": lambda x: x.take(places(), 1),
    "matmul": lambda x: x.reshape((2, 2, 3)) @ x,
    "log_softmax": lambda x: log_softmax(x, axis=1),
}
# Functions that are smooth at zero, though their definitions divide or branch there.
AT_ZERO = {"sigmoid": Tensor.sigmoid, "softplus": softplus}
AT_ZERO |= {name: FUNCTIONS[name] for name in ("reduce_mul", "scan_mul", "scatter_mul")}


def check(function, point):
    def loss(x):
        y = function(x)
        return (y * (iota(y.size, y.dtype).reshape(y.shape) + 1).cos()).sum()

    def slope(x):
        tape = active_target().tape = []
        y = loss(x)
        active_target().tape = None
        return backpropagate(tape, y, [x])[0]

    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    differences = [
        (run_tensors(loss, point + step) - run_tensors(loss, point - step)) / 2e-6 for step in steps
    ]
    np.testing.assert_allclose(run_tensors(slope, point).ravel(), differences, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", sorted(FUNCTIONS))
def test_each_primitive_matches_finite_differences(name):
    check(FUNCTIONS[name], np.random.default_rng(8).uniform(0.1, 0.9, (3, 4)))


@pytest.mark.parametrize("name", AT_ZERO)
def test_zeros_do_not_break_a_smooth_function(name):
    check(AT_ZERO[name], np.array([[0.5, 0, 0.7, 0.2], [0, 0.3, 0, 0.9], [0.4, 0.6, 0.8, 0]]))
