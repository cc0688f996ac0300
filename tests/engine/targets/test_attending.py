"""The routine for a product with a softmax of another product, against `numpy`."""

from math import inf

import numpy as np
import pytest

from opcheck.engine.ops.softmax import softmax
from opcheck.engine.targets.c import CpuDevice
from opcheck.engine.targets.compiled import CompiledTarget
from opcheck.engine.tensor import iota, where
from tests.engine.support import run_op, run_tensors

LOWEST = float(np.finfo(np.float32).min)


def causal(s):
    return iota(s.shape[-1]) <= iota(s.shape[-2])[:, None] - 3  # so that the first rows have no key


def plain(s):
    return softmax(s, axis=-1)


def without_nan(s):
    return where((weights := plain(s)).isnan(), 0, weights)


def without_empty_rows(s):
    return where(s.max(-1, keepdims=True).eq(-inf), 0, plain(s))


SCORES = {
    "plain": lambda s, bias: s,
    "scaled": lambda s, bias: s / 8,
    "biased": lambda s, bias: bias + s * 0.5,
    "biased by keys": lambda s, bias: s + bias[:, :1, :1],
    "biased by rows": lambda s, bias: s + bias[..., :1],
    "masked": lambda s, bias: where(causal(s), s, -inf),
    "masked twice": lambda s, bias: where(causal(s), where(bias > 1, -inf, s + bias), -inf),
    "filled": lambda s, bias: where(causal(s), s, -2.0),
    "masked by adding": lambda s, bias: s + where(causal(s), bias[0, 0], -inf),
    "masked by the lowest": lambda s, bias: s + where(causal(s), bias[0, 0], LOWEST),
}
# Each is nearly what the routine computes.
OTHERS = {
    "along columns": lambda s, bias: softmax(s, axis=-2),
    "another peak": lambda s, bias: (e := (s - s.min(-1, keepdims=True) / 9).exp()) * (1 / e.sum(-1, True)),
    "a turned sum": lambda s, bias: (e := (s - s.max(-1, True)).exp()) * (1 / e.sum(-1, True)).transposed(),
    "longer rows": lambda s, bias: plain(s.flatten(2)).reshape(s.shape),
    "two fills": lambda s, bias: plain(where(causal(s), where(bias > 1, -3.0, s), -inf)),
    "scaled last": lambda s, bias: plain((s + bias) * 0.5),
    "dropped": lambda s, bias: where(bias > 0, 0, plain(s)),
    "dropped by columns": lambda s, bias: where(s.max(-1, True).eq(-inf).transposed(), 0, plain(s)),
    "transposed": lambda s, bias: plain(s).transposed(),
}


def operands(rng, rows, keys):
    depth, width = rng.integers(16, 70, 2)
    shapes = (2, rows, 3, depth), (2, keys, 3, depth), (2, 1, keys, width), (2, 3, rows, keys)
    return [rng.standard_normal(shape, np.float32) / 2 for shape in shapes]


def check(weigh, *arrays, target=None):
    """Returns whether the routine ran."""

    def program(q, k, v, bias):
        return weigh(q.moveaxis(1, 2) @ k.moveaxis(1, -1), bias) @ v

    target = target or CompiledTarget("c", CpuDevice(threads=3))
    got = run_tensors(program, *arrays, target=target, replay_key="same")
    np.testing.assert_allclose(got, run_tensors(program, *arrays), rtol=1e-4, atol=1e-5)
    return "opcheck_attend" in "".join(target.sources())


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize("weigh", [plain, without_nan, without_empty_rows])
def test_each_kind_of_mask_gives_the_same_weights_even_with_nan_behind_it(name, weigh):
    rng = np.random.default_rng([len(name), len(weigh.__name__)])
    arrays = operands(rng, int(rng.integers(24, 130)), int(rng.choice([32, 47, 96, 130, 401])))
    target = CompiledTarget("c", CpuDevice(threads=3))
    for spoilt, value in [(0, 1), (0, np.nan), (1, np.nan), (1, inf), (2, np.nan), (3, np.nan), (3, -inf)]:
        given = [x.copy() for x in arrays]
        given[spoilt][1, -1, -1, -1] = given[spoilt][0, 0, 0, 0] = value
        assert check(lambda s, bias: weigh(SCORES[name](s, bias)), *given, target=target)


@pytest.mark.parametrize("name", OTHERS)
def test_what_only_looks_like_attention_is_left_alone(name):
    assert not check(OTHERS[name], *operands(np.random.default_rng(0), 40, 40))


def test_one_trace_serves_many_lengths():
    target, depth = CompiledTarget("c", CpuDevice(threads=2)), 32
    for length in (70, 75, 81, 64, 120, 97):
        rng = np.random.default_rng(length)
        shapes = *[(2, length, 3, depth)] * 2, (2, 1, length, depth), (2, 3, length, length)
        arrays = [rng.standard_normal(shape, np.float32) / 2 for shape in shapes]
        assert check(lambda s, bias: without_nan(SCORES["masked twice"](s, bias)), *arrays, target=target)


def test_heads_that_share_keys_keep_their_own_causal_masks():
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((2, heads, 50, 24), np.float32) for heads in (6, 2, 2))
    got, wanted = (run_op("Attention", q, k, v, is_causal=1, target=name) for name in ("c", "numpy"))
    np.testing.assert_allclose(got, wanted, atol=1e-5)
