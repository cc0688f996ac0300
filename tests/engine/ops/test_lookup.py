import numpy as np
import pytest

from opcheck.engine.ops.lookup import find
from tests.engine.support import run_tensors

LOW, HIGH = -(2**63), 2**63 - 1
RNG = np.random.default_rng(0)
KEYS = {
    "dense": np.arange(-20, 80),
    "repeated": RNG.integers(0, 30, 100),
    "all alike": np.full(20, 7),
    "the whole range": np.append(RNG.integers(LOW, HIGH, 100), [LOW, HIGH]),
    "clustered": np.append(RNG.integers(0, 300, 100), [HIGH]),
}


@pytest.mark.parametrize("name", KEYS)
def test_each_integer_finds_the_last_equal_key(target, name):
    keys = KEYS[name]
    x = np.concatenate([keys, keys - 1, keys + 1, [LOW, HIGH, 0]])
    last = {key: position for position, key in enumerate(keys.tolist())}
    got = run_tensors(lambda x: find(x, keys), x, target=target)
    assert got.tolist() == [last.get(value, -1) for value in x.tolist()]


def test_many_strings_find_only_the_keys():
    keys, texts = ["1", "a", "a"], np.array(["0", "1", "a", "2", ""] * 40, object)
    assert run_tensors(lambda x: find(x, keys), texts).tolist() == [-1, 0, 2, -1, -1] * 40
