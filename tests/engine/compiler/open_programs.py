"""Seeded chains of primitives that ask nothing of their sizes, so that one trace can serve many."""

import random

import numpy as np

from opcheck.engine.sizes import highest
from opcheck.engine.tensor import constant, iota, positions, where
from opcheck.spec.dtypes import INT64
from tests.engine.compiler import random_programs as chains
from tests.engine.support import run_tensors

_MOST = 600_000  # elements


def assert_sizes_agree_with_numpy(seed, target):
    """Returns the number of runs."""
    rng = random.Random(seed)
    dtype, fixed = rng.choice(chains.TYPES), rng.choices(chains.SIZES[:17], k=rng.randint(0, 2))
    bases = [rng.choice([3, 9, 20, 50, 70] if len(fixed) > 1 else [5, 33, 150, 700, 3000])]
    bases += [rng.choice([4, 30, 60])] * (len(fixed) < 2 and bases[0] < 200 and rng.random() < 0.5)
    order = rng.sample(range(len(fixed + bases)), len(fixed + bases))
    runs = [bases, [base + 1 + k for k, base in enumerate(bases)]]
    runs += [[max(2, int(base * rng.uniform(0.4, 2.5))) for base in bases] for _ in range(8)]
    program = _program(seed, [(fixed + bases)[axis] for axis in order], dtype)
    for sizes in runs:
        shape = [(fixed + sizes)[axis] for axis in order]
        x = np.random.default_rng(seed).integers(0, 7, shape).astype(dtype.numpy)
        got = run_tensors(program, x, target=target, replay_key="same")
        assert np.array_equal(got, run_tensors(program, x)), (seed, shape)
    return len(runs)


def _program(seed, shape, dtype):
    """It leaves out the steps that make too much of an input of that shape."""
    rng, steps = random.Random(seed), []

    def program(x):
        for step, own_seed in steps:
            x = step(random.Random(own_seed), x, [x]) if x.ndim else x
        return x

    for _ in range(rng.randint(1, 5)):
        steps.append((rng.choice(_STEPS), rng.random()))
        made = run_tensors(program, np.zeros(shape, dtype.numpy))
        if made.size > _MOST or made.ndim > 5:
            steps.pop()
    return program


def _cut(rng, x, history):
    ends = rng.choice([(1, None), (None, -1), (-5, None), (0, 40), (None, None)])
    part = x.along(rng.randrange(x.ndim), slice(*ends, rng.choice([1, 1, 2, 3])))
    return part.flip(rng.randrange(x.ndim)) if rng.random() < 0.3 else part


def _flatten(rng, x, history):
    return x.flatten(rng.randrange(x.ndim))


def _fold_rows(rng, x, history):
    width = rng.choice([2, 3, 16])
    return x.pad([(0, -x.shape[-1] % width)]).reshape((*x.shape[:-1], -(-x.shape[-1] // width), width))


def _mask(rng, x, history):
    axis = rng.randrange(x.ndim)
    return where(positions(x.shape, axis) < x.shape[axis] // 2, x, 1)


def _take(rng, x, history):
    axis = rng.randrange(x.ndim)
    return x.take(iota(x.shape[axis] + 2) * 3 % (x.shape[axis] + 1), axis) if x.size else x


def _scatter(rng, x, history):
    axis = rng.randrange(x.ndim)
    return chains._small(x.scatter(x.cast(INT64), x.flip(axis), axis, rng.choice([None, "add", "max"])))


def _matmul(rng, x, history):
    if x.ndim > 1 and rng.random() < 0.5:
        return chains._small(x @ x.transposed() if x.shape[-2] < x.shape[-1] else x.transposed() @ x)
    table = np.arange(highest(x.shape[-1]))[:, None] + np.arange(rng.choice(chains.SIZES[:19]))
    return chains._small(x @ constant(table % 3, x.dtype)[: x.shape[-1]])


_STEPS = [
    chains.cast,
    chains.broadcast,
    chains.permute,
    chains.permute,
    chains.pad,
    chains.window,
    chains.join,
]
_STEPS += [chains.reduce, chains.normalise, chains.normalise, chains.scan, chains.sort]
_STEPS += [_cut, _flatten, _fold_rows, _mask, _take, _scatter, _matmul, _matmul]
