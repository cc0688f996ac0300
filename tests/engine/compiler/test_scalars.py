import itertools

import numpy as np
import pytest

from opcheck.engine.target import FLOAT_FUNCTIONS
from opcheck.engine.tensor import elementwise
from opcheck.spec import dtypes
from tests.engine.support import run_tensors

BINARY = {"atan2", "copysign", "logaddexp"}
INTEGERS = [dtype for dtype in dtypes.ALL if dtype.is_integer and not dtype.is_narrow]
FLOATS = [dtype for dtype in dtypes.ALL if dtype.is_float and not dtype.is_narrow]


def edge_floats(dtype):
    info = np.finfo(dtype)
    edges = [0, info.smallest_subnormal, info.tiny, 1e-20, 0.5, 1, 1.5, 2.5, 88.7, 88.8, 103.9, 709.7, 745]
    edges = np.array([*edges, info.max, np.inf, np.nan], dtype)
    return np.concatenate([edges, -edges])


def edge_integers(dtype):
    values = {0, 1, 2, 3, 7, dtype.bits - 1, dtype.bits, dtype.max, dtype.max - 1, dtype.min, -1, -2, -7}
    return np.array(sorted(value for value in values if value >= dtype.min), dtype.numpy)


def assert_same(got, wanted, what):
    assert got.dtype == wanted.dtype, what
    with np.errstate(invalid="ignore"):
        assert ((got == wanted) | ((got != got) & (wanted != wanted))).all(), what


@pytest.mark.parametrize("count", [200, 6000], ids=["plain", "vectorised"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_functions_are_within_four_ulp_and_right_at_the_edges(compiled, dtype, count):
    rng, names = np.random.default_rng(0), sorted(FLOAT_FUNCTIONS - BINARY)
    wide = rng.choice([-1, 1], count) * np.exp(rng.uniform(-80, 7, count))
    x = np.concatenate([edge_floats(dtype), wide, rng.uniform(-5, 5, count)]).astype(dtype)
    results = run_tensors(lambda x: [elementwise(name, x) for name in names], x, target=compiled)
    exact = run_tensors(lambda x: [elementwise(name, x) for name in names], x.astype(np.float64))
    for name, got, wanted in zip(names, results, exact, strict=True):
        with np.errstate(all="ignore"):
            rounded = wanted.astype(dtype)
            finite = np.isfinite(rounded)
            allowed = 4 * np.spacing(np.minimum(np.abs(rounded), np.finfo(dtype).max / 2))
            assert (np.abs(got - wanted) <= allowed)[finite].all(), name
        assert_same(got[~finite], rounded[~finite], name)
        assert (np.signbit(got) == np.signbit(rounded))[wanted == 0].all(), name


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_binary_float_operations_agree_with_numpy_at_the_edges(compiled, dtype):
    names = ["add", "sub", "mul", "div", "max", "min", "mod", "fmod", "lt", "le", "eq", "ne", "copysign"]
    edges = edge_floats(dtype)

    def program(a, b):
        return [elementwise(name, a, b) for name in names]

    results = run_tensors(program, edges[:, None], edges, target=compiled)
    for name, got, wanted in zip(names, results, run_tensors(program, edges[:, None], edges), strict=True):
        assert_same(got, wanted, name)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operations_are_defined_for_every_pair_of_extremes(compiled, dtype):
    names = ["add", "sub", "mul", "div", "floordiv", "mod", "fmod", "pow", "shl", "shr", "max", "min", "xor"]
    edges = edge_integers(dtype)

    def program(a, b):
        return [elementwise(name, a, b) for name in names] + [-a, a.abs(), ~a]

    results = run_tensors(program, edges[:, None], edges, target=compiled)
    expected = run_tensors(program, edges[:, None], edges)
    for name, got, wanted in itertools.zip_longest(names, results, expected):
        assert_same(got, wanted, name)


@pytest.mark.parametrize("source", [*INTEGERS, *FLOATS, dtypes.BOOL], ids=str)
def test_casts_agree_with_numpy_at_the_edges(compiled, source):
    with np.errstate(all="ignore"):
        near_ties = [1 + 2**-8 + 2**-40, 1 + 2**-11 + 2**-40, 2.0**31, 2.0**63, -(2.0**63), 2.0**64, 65519.99]
        floats = np.concatenate([edge_floats(np.float64), near_ties]).astype(source.numpy)
    x = edge_integers(source) if source.is_integer else floats
    types = [*INTEGERS, *FLOATS, dtypes.BOOL]

    def program(x):
        return [x.cast(dtype) for dtype in types]

    for dtype, got, wanted in zip(
        types, run_tensors(program, x, target=compiled), run_tensors(program, x), strict=True
    ):
        assert_same(got, wanted, dtype)


@pytest.mark.parametrize("step", [1, 3], ids=["contiguous", "strided"])
def test_float16_rounding_is_right_at_every_tie(compiled, step):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = ((halves[:-1].astype(np.float64) + halves[1:]) / 2).astype(np.float32)
        x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [65520, 1e30]])
        x = x.astype(np.float32)
        wanted = x.astype(np.float16)

    def program(x, halves):
        narrowed = x[::step].cast(dtypes.FLOAT16)
        again = x[::step].cast(dtypes.FLOAT16).cast(dtypes.FLOAT32)
        return narrowed, again, halves[::step].cast(dtypes.FLOAT32)

    narrowed, again, widened = run_tensors(program, x.repeat(step), halves.repeat(step), target=compiled)
    assert_same(narrowed, wanted, "narrowed")
    assert_same(again, wanted.astype(np.float32), "an explicit cast survives fusion")
    assert_same(widened, halves.astype(np.float32), "widened")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_follow_ieee_754_for_every_sign_and_edge(compiled, dtype):
    values = np.concatenate([edge_floats(dtype), np.array([2, 3, -2, -3, 7, -8], dtype)])
    got = run_tensors(lambda x, y: x**y, values[:, None], values, target=compiled)
    with np.errstate(all="ignore"):
        wanted = (values[:, None].astype(np.float64) ** values).astype(dtype)
    np.testing.assert_allclose(got, wanted, rtol=2 * np.finfo(dtype).eps)
    assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(wanted)].all()
