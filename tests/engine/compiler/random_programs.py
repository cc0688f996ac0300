"""Seeded chains of primitives over random shapes. Values stay small integers, so every target is exact."""

import random
from math import prod

import numpy as np

from opcheck.engine.tensor import concat, constant, positions, where
from opcheck.spec import dtypes
from tests.engine.support import run_tensors

TYPES = [dtypes.FLOAT32] * 3 + [dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT64]
TYPES += [dtypes.INT32, dtypes.INT64, dtypes.INT8, dtypes.UINT16]
SIZES = [1, 1, 2, 2, 3, 4, 4, 5, 7, 8, 8, 12, 16, 17, 24, 33, 64, 70, 130, 300]
MAX_SIZE = 40_000


def random_input(seed):
    rng = random.Random(seed)
    while True:
        shape = [
            0 if rng.random() < 0.02 else rng.choice(SIZES) for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 4]))
        ]
        if rng.random() < 0.1:
            shape = rng.sample([rng.choice([4099, 9000, 36_000]), rng.choice([1, 1, 4])], 2)
        if prod(shape) <= MAX_SIZE:
            return np.random.default_rng(seed).integers(0, 7, shape).astype(rng.choice(TYPES).numpy)


def random_program(seed, trace=None):
    def program(x):
        rng, history = random.Random(seed), [x]
        for _ in range(rng.randint(1, 6)):
            step = rng.choice(STEPS if x.ndim else STEPS[:4])
            result = step(rng, x, history)
            if result.size <= MAX_SIZE and result.ndim <= 5:
                history.append(x := result)
                if trace is not None:
                    trace.append((step.__name__, x))
        return [x, rng.choice(history)] if rng.random() < 0.2 else [x]

    return program


def assert_agrees_with_numpy(seed, target):
    x, trace = random_input(seed), []
    expected = run_tensors(random_program(seed, trace), x)
    for got, wanted in zip(run_tensors(random_program(seed), x, target=target), expected, strict=True):
        assert got.dtype == wanted.dtype and np.array_equal(got, wanted), (x.shape, x.dtype, trace)


def _axis(rng, x):
    return rng.randrange(x.ndim)


def _small(x):
    return (x.cast(dtypes.INT32) & 7).cast(x.dtype) if x.dtype.is_float else x & 7


def _table(rng, shape, high, dtype):
    return constant(np.random.default_rng(rng.getrandbits(32)).integers(0, high, shape), dtype)


def arithmetic(rng, x, history):
    others = [y for y in history if y.shape == x.shape and y.dtype is x.dtype]
    shape = [size if rng.random() < 0.5 else 1 for size in x.shape]
    y = rng.choice([*others, _table(rng, shape, 5, x.dtype)])
    return _small(rng.choice([x + y, x * y + 1, x.maximum(y), where(x > y, x, y + 2), x // (y + 1)]))


def cast(rng, x, history):
    return x.cast(rng.choice(TYPES))


def broadcast(rng, x, history):
    axis = rng.randint(0, x.ndim)
    return x.unsqueeze(axis).broadcast_to((*x.shape[:axis], rng.choice(SIZES[:12]), *x.shape[axis:]))


def reshape(rng, x, history):
    shape, left = [], x.size
    while left > 1 and len(shape) < 3 and rng.random() < 0.7:
        shape.append(rng.choice([size for size in range(1, 131) if left % size == 0]))
        left //= shape[-1]
    return x.reshape(rng.sample([*shape, left], len(shape) + 1))


def permute(rng, x, history):
    return x.permute(rng.sample(range(x.ndim), x.ndim))


def cut(rng, x, history):
    axis = _axis(rng, x)
    start = rng.randint(0, x.shape[axis] // 3)
    part = x.along(axis, slice(start, None, rng.choice([1, 1, 2, 3])))
    return part.flip(axis) if rng.random() < 0.3 else part


def pad(rng, x, history):
    return x.pad(
        [(rng.randint(0, 3), rng.randint(0, 3)) for _ in range(rng.randint(1, x.ndim))], rng.randint(0, 7)
    )


def window(rng, x, history):
    count = rng.randint(1, min(x.ndim, 2))
    padded = x.pad([(rng.randint(0, 2), rng.randint(0, 2))] * count, 3) if rng.random() < 0.6 else x
    sizes, steps, dilations = ([rng.randint(1, most) for _ in range(count)] for most in (4, 3, 2))
    windows = padded.window(sizes, steps, dilations)
    if rng.random() < 0.2 or not windows.size:
        return windows
    return _small(windows.reduce(rng.choice(["add", "max"]), range(-count, 0)))


def join(rng, x, history):
    axis = _axis(rng, x)
    return concat(
        [rng.choice([x, _small(x + 1), x.along(axis, slice(1))]) for _ in range(rng.randint(2, 6))], axis
    )


def take(rng, x, history):
    axis = _axis(rng, x)
    if not x.size:
        return x
    if rng.random() < 0.5:
        return x.take_along(x.cast(dtypes.INT64) + positions(x.shape, axis) - 3, axis)
    if rng.random() < 0.4:  # tables and rows that have a schedule of their own
        places, rows = np.arange(x.shape[axis]), x[(..., *[slice(1)] * (x.ndim - 1 - axis))]
        tables = places.repeat(rng.randint(1, 3)), np.pad(places, (rng.randint(0, 3), 2), "wrap")
        return rng.choice(
            [*(x.take(constant(t), axis) for t in tables), x.take_along(rows.cast(dtypes.INT64), axis)]
        )
    shape = [rng.choice(SIZES[:14]) for _ in range(rng.randint(0, 2))]
    return x.take(_table(rng, shape, x.shape[axis] + 2, dtypes.INT64) - 1, axis)


def scatter(rng, x, history):
    axis = _axis(rng, x)
    shape = [size if other == axis or rng.random() < 0.5 else 1 for other, size in enumerate(x.shape)]
    indices = _table(rng, shape, x.shape[axis] + 1, dtypes.INT64)
    return _small(x.scatter(indices, x.flip(axis), axis, rng.choice([None, None, "add", "max", "min"])))


def reduce(rng, x, history):
    axes = rng.sample(range(x.ndim), rng.randint(1, x.ndim))
    return _small(x.reduce(rng.choice(["add", "add", "max", "min"]), axes, rng.random() < 0.5))


def normalise(rng, x, history):
    axes = rng.sample(range(x.ndim), rng.randint(1, x.ndim))
    shifted = _small(x.max(axes, keepdims=True) - x)
    total = _small(shifted.sum(axes, keepdims=True) + (x * x).min(axes, keepdims=True))
    return _small(shifted // (total + 1) + shifted)


def scan(rng, x, history):
    return _small(x.scan(rng.choice(["add", "max", "min"]), _axis(rng, x)))


def sort(rng, x, history):
    return (x.argsort(_axis(rng, x), rng.random() < 0.5) % 7).cast(x.dtype)


def matmul(rng, x, history):
    if x.ndim > 1 and x.shape[-2] <= 70 and rng.random() < 0.4:
        return _small(x @ x.transposed())
    batch = [size if rng.random() < 0.5 else 1 for size in x.shape[:-2]]
    if x.ndim > 1 and rng.random() < 0.4:
        return _small(_table(rng, (*batch, rng.choice(SIZES[:16]), x.shape[-2]), 3, x.dtype) @ x)
    return _small(x @ _table(rng, (*batch, x.shape[-1], rng.choice(SIZES[:19])), 3, x.dtype))


STEPS = [arithmetic, cast, broadcast, reshape, permute, permute, cut, pad, window, window, join, take]
STEPS += [scatter, reduce, reduce, normalise, normalise, scan, sort, matmul, matmul]
