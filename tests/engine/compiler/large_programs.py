"""Programs that press on a kernel's limits with little data: the width of indices, and shared memory."""

import numpy as np
from onnx import parser

from opcheck import backend
from opcheck.engine.tensor import constant, iota
from opcheck.spec import dtypes
from tests.engine.support import run_tensors

HUGE = 5_000_000_000
PLACES = np.array([0, 7, 2**31 - 1, 2**31, 3_000_000_000, 2**32 + 5, HUGE - 1])
DIGITS = np.arange(10)


def _numbers(count=HUGE):
    return iota(count, dtypes.INT64)


def _cycle():
    """The digits again and again, from a buffer of ten."""
    return constant(DIGITS, dtypes.INT64).broadcast_to((HUGE // 10, 10)).reshape((HUGE,))


# Each takes PLACES, and stands beside its answer. No tensor of HUGE elements ever gets a buffer.
WIDE_INDICES = {
    "take": (lambda at: _numbers().take(at), PLACES),
    "take from flipped": (lambda at: _numbers().flip(0).take(at), HUGE - 1 - PLACES),
    "take from broadcast": (lambda at: _cycle().take(at), PLACES % 10),
    "take from padding": (
        lambda at: constant(DIGITS, dtypes.INT64).pad([(2**32, HUGE)], -1).take(at),
        np.where(PLACES == 2**32 + 5, 5, -1),
    ),
    "take from transposed": (
        lambda at: _numbers().reshape((50_000, 100_000)).transposed().reshape((HUGE,)).take(at),
        PLACES % 50_000 * 100_000 + PLACES // 50_000,
    ),
    "short axes with long strides": (
        lambda at: _numbers().reshape((50_000, 100_000))[:, 3].take(at % 50_000),
        PLACES % 50_000 * 100_000 + 3,
    ),
    "slice across 2**31": (lambda at: _numbers()[2**31 - 4 : 2**31 + 4], 2**31 + np.arange(-4, 4)),
    "long steps": (lambda at: _numbers()[::1_000_000_000], np.arange(0, HUGE, 1_000_000_000)),
    "many steps": (lambda at: _numbers()[::100_001], np.arange(0, HUGE, 100_001)),
    "steps through broadcast": (lambda at: _cycle()[::100_001], np.arange(0, HUGE, 100_001) % 10),
    "rows": (
        lambda at: _numbers()[::50_000].reshape((100, 1000)).max(1),
        np.arange(0, HUGE, 50_000).reshape(100, 1000).max(1),
    ),
    "columns": (
        lambda at: _numbers()[::50_000].reshape((100, 1000)).sum(0),
        np.arange(0, HUGE, 50_000).reshape(100, 1000).sum(0),
    ),
    "scan": (lambda at: _numbers()[:: 10**9].scan("add", 0), np.arange(0, HUGE, 10**9).cumsum()),
    "dilated window": (lambda at: _numbers(4 * 10**9 + 2).window([5], [1], [10**9]).max(1), [4e9, 4e9 + 1]),
}


def assert_indexes_widely(name, target):
    program, wanted = WIDE_INDICES[name]
    assert run_tensors(program, PLACES, target=target).tolist() == list(wanted)


def assert_gathers_from_a_long_range(target):
    model = parser.parse_model("""<ir_version: 10, opset_import: ["": 22]>
        g (int64[1] at) => (int64[1] y) <int64 start = {0}, int64 limit = {5000000000}, int64 delta = {1}> {
            all = Range(start, limit, delta)
            y = Gather(all, at) }""")
    assert backend.prepare(model, target=target).run([np.array([3_000_000_000])])[0] == 3_000_000_000


# The dtype, the shape, the axis and how many sums are added up.
MANY_SUMS = [
    ("float16", (1000, 8192), 0, 7),
    ("float64", (1000, 128), 0, 60),
]


def assert_adds_many_sums(dtype, shape, axis, count, target):
    x = (np.random.default_rng(0).random(shape) < 0.02).astype(dtype)

    def program(x):
        sums = [(x * (k + 1)).sum(axis) for k in range(count)]
        while len(sums) > 1:
            sums = [*sums[2:], sums[0] + sums[1]]
        return sums[0]

    wanted = x.sum(axis, np.float64) * (count * (count + 1) // 2)
    assert np.array_equal(run_tensors(program, x, target=target), wanted.astype(dtype))
