"""Seeded programs whose course depends on their data, each run many times and compared with NumPy."""

import random

import numpy as np

from opcheck.engine.ops.arguments import require
from opcheck.engine.ops.compaction import true_positions
from opcheck.engine.tensor import constant, from_host, on_host, where
from opcheck.spec.dtypes import FLOAT32, INT32, INT64, STRING
from opcheck.support.errors import InvalidModelError
from tests.engine.compiler.random_programs import STEPS
from tests.engine.support import run_tensors

WEIGHTS = np.random.default_rng(0).integers(0, 3, (48, 48)).astype(np.float32)


class Dice:
    """Each run starts it afresh, so a run that draws twice, or not at all, gets other numbers than NumPy."""

    def reset(self, seed):
        self.generator = np.random.default_rng(seed)

    def roll(self, shape):
        return self.generator.integers(0, 3, shape)


def small(x):
    return (x.cast(INT32) & 7).cast(x.dtype)


def tally(x):
    return x.cast(FLOAT32).sum().cast(INT64)


def branch_on_data(rng, x, others, dice):
    return small(x + 1) if (tally(x) % 2).item() else small(x * 3)


def branch_on_input(rng, x, others, dice):
    knob = others[0]
    chosen = rng.choice([knob[0], knob[1] + knob[0], knob[1] > 0, knob])
    return x if np.sum(chosen.tolist()) % 2 else small(x + 2)


def compact(rng, x, others, dice):
    flat = x.reshape((x.size,))
    return flat.take(true_positions(flat[:3].cast(INT32) > 2))


def loop(rng, x, others, dice):
    for _ in range(4):
        x = small(x + 3).materialize()
        if (tally(x) % 3).eq(0).item():
            break
    return x


def draw(rng, x, others, dice):
    shape = x.shape
    (drawn,) = on_host(lambda: dice.roll(shape), [], INT64)
    if rng.random() < 0.5 and drawn.size and (drawn.reshape((-1,))[0] + 1).item() == 1:
        return x
    return small(x + drawn.cast(x.dtype))


def host_step(rng, x, others, dice):
    kept, total = on_host(
        lambda a: (a.ravel()[: 1 + int(a.sum()) % 2], a.sum() % 5), [x.cast(INT64)], INT64, INT64
    )
    return small(x + (tally(kept) + total).cast(x.dtype))


def strings(rng, x, others, dice):
    words = where(others[0] > 0, constant(["a", "b"], STRING), "c")
    return small(x + 1) if "a" in words.tolist() else small(x + tally(words.eq("b")).cast(x.dtype))


def check(rng, x, others, dice):
    require((tally(x) % 7).ne(rng.randrange(7)), "unlucky")
    return x


def raise_midway(rng, x, others, dice):
    if (tally(x) % 5).eq(1).item():
        raise InvalidModelError("unlucky")
    return x


def use_earlier(rng, x, others, dice):
    return small(x + (tally(rng.choice(others)) % 4).cast(x.dtype))


def multiply_by_weights(rng, x, others, dice):
    rows = x.cast(FLOAT32).reshape((x.size,))[:5].unsqueeze(1).broadcast_to((min(x.size, 5), 48))
    product = rows @ (constant(WEIGHTS) + rng.randrange(2)).materialize()
    return small(x + (tally(product) % 5).cast(x.dtype))


def leave_for_good(rng, x, others, dice):
    return from_host(x.to_host(), x.dtype) if rng.random() < 0.3 else x


TURNS = [branch_on_data, branch_on_input, compact, loop, draw, host_step, strings, check, raise_midway]
TURNS += [use_earlier, use_earlier, multiply_by_weights, leave_for_good]


def branching_program(seed, dice):
    def program(x, knob):
        choices, history = random.Random(seed), [knob, x]
        for _ in range(choices.randint(2, 7)):
            rng = random.Random(choices.random())
            if rng.random() < 0.7:
                result = rng.choice(TURNS)(rng, x, history, dice)
            else:
                result = rng.choice(STEPS if x.ndim else STEPS[:4])(rng, x, history[1:])
            if result.size <= 3000 and result.ndim <= 5:
                history.append(x := result)
        return [x, *choices.choices(history, k=choices.randrange(3))]

    return program


def outcome(program, inputs, target):
    try:
        return run_tensors(program, *inputs, target=target, replay_key="same")
    except InvalidModelError as error:
        assert "unlucky" in str(error)
        return []


def assert_runs_agree_with_numpy(seed, target, runs=24):
    """The caller reuses its input arrays, overwrites some outputs and keeps the others."""
    rng, dice, kept = np.random.default_rng(seed), Dice(), []
    program, dtype = branching_program(seed, dice), rng.choice([np.float32, np.int32])
    arrays, knob = [np.empty((rows, 5), dtype) for rows in rng.integers(1, 40, 2)], np.empty(2, np.int64)
    for run in range(runs):
        x = arrays[int(rng.random() < 0.2)]
        x[...], knob[...] = rng.integers(0, 7, x.shape), rng.integers(0, 2, 2)
        dice.reset(run)
        wanted = outcome(program, [x, knob], "numpy")
        dice.reset(run)
        got = outcome(program, [x, knob], target)
        assert len(got) == len(wanted), run
        for mine, theirs in zip(got, wanted, strict=True):
            assert mine.dtype == theirs.dtype and np.array_equal(mine, theirs), run
            if run % 2:
                mine[...] = 1
            else:
                kept.append((mine, theirs))
    assert all(np.array_equal(mine, theirs) for mine, theirs in kept)
