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
    edges = [
        0,
        info.smallest_subnormal,
        info.tiny,
        1e-20,
        0.5,
        1,
        1.5,
        2.5,
        88.7,
        88.8,
        89.4,
        103.9,
        709.7,
        745,
    ]
    edges = np.array([*edges, info.max, np.inf, np.nan], dtype)
    return np.concatenate([edges, -edges])


def edge_integers(dtype):
    values = {0, 1, 2, 3, 7, dtype.bits - 1, dtype.bits, dtype.max, dtype.max - 1, dtype.min, -1, -2, -7}
    return np.array(sorted(value for value in values if value >= dtype.min), dtype.numpy)


def sized(values, size):
    """As they are, or repeated until a kernel over them is optimised and uses the prelude's polynomials."""
    return values if size == "plain" else np.resize(values, 2048 // len(values) + len(values))


sizes = pytest.mark.parametrize("size", ["plain", "vectorised"])


def assert_same(got, wanted, what):
    assert got.dtype == wanted.dtype, what
    with np.errstate(invalid="ignore"):
        assert ((got == wanted) | ((got != got) & (wanted != wanted))).all(), what


def assert_within_four_ulp(got, wanted, what):
    with np.errstate(all="ignore"):
        rounded = wanted.astype(got.dtype)
        finite = np.isfinite(rounded)
        allowed = 4 * np.spacing(np.minimum(np.abs(rounded), np.finfo(got.dtype).max / 2))
        assert (np.abs(got - wanted) <= allowed)[finite].all(), what
    assert_same(got[~finite], rounded[~finite], what)
    assert (np.signbit(got) == np.signbit(rounded))[wanted == 0].all(), what


@pytest.mark.parametrize("count", [200, 6000], ids=["plain", "vectorised"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_functions_are_within_four_ulp_and_right_at_the_edges(compiled, dtype, count):
    rng, names = np.random.default_rng(0), sorted(FLOAT_FUNCTIONS - BINARY)
    wide = rng.choice([-1, 1], count) * np.exp(rng.uniform(-80, 7, count))
    x = np.concatenate([edge_floats(dtype), wide, rng.uniform(-5, 5, count)]).astype(dtype)
    results = run_tensors(lambda x: [elementwise(name, x) for name in names], x, target=compiled)
    exact = run_tensors(lambda x: [elementwise(name, x) for name in names], x.astype(np.float64))
    for name, got, wanted in zip(names, results, exact, strict=True):
        assert_within_four_ulp(got, wanted, name)


def test_float32_functions_hold_over_every_binade_and_near_the_zeros_of_sine_and_cosine():
    spread = np.arange(0, 1 << 32, 40009, np.uint32).view(np.float32)
    right_angles = np.float32([*np.arange(5000) * np.pi / 2, 2.1999385e10, 7.729179e28])
    x = np.concatenate([spread, right_angles])
    y = np.random.default_rng(0).permutation(x)
    names = [*sorted(FLOAT_FUNCTIONS - {"logaddexp"}), "fmod", "pow"]

    def program(x, y):
        return [elementwise(name, x, *[y] * (name in {*BINARY, "fmod", "pow"})) for name in names]

    with np.errstate(invalid="ignore"):
        exact = run_tensors(program, x.astype(np.float64), y.astype(np.float64))
    for name, got, wanted in zip(names, run_tensors(program, x, y, target="c"), exact, strict=True):
        assert_within_four_ulp(got, wanted, name)
        if name == "fmod":
            assert_same(got, wanted.astype(np.float32), name)


def test_results_that_float32_holds_are_exact():
    """The oracle lets such a result decide a comparison or a cast."""
    base, exponent = (
        np.arange(1, 301, dtype=np.float32)[:, None],
        np.float32([-2, -1, 0, 0.5, 1, 2, 3, 4, 10]),
    )

    def program(base, exponent, zero):
        return base**exponent, zero.cos(), zero.cosh(), zero.exp(), (zero + 1).acos(), (zero + 30).erf()

    inputs = base, exponent, np.zeros(3000, np.float32)
    exact = run_tensors(program, *(x.astype(np.float64) for x in inputs))
    for got, wanted in zip(run_tensors(program, *inputs, target="c"), exact, strict=True):
        assert (got == wanted)[wanted.astype(np.float32) == wanted].all()


@sizes
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_binary_float_operations_agree_with_numpy_at_the_edges(compiled, dtype, size):
    names = ["add", "sub", "mul", "div", "max", "min", "mod", "fmod", "lt", "le", "eq", "ne", "copysign"]
    edges = sized(edge_floats(dtype), size)

    def program(a, b):
        return [elementwise(name, a, b) for name in names]

    results = run_tensors(program, edges[:, None], edges, target=compiled)
    for name, got, wanted in zip(names, results, run_tensors(program, edges[:, None], edges), strict=True):
        assert_same(got, wanted, name)
    angles = run_tensors(lambda y, x: y.atan2(x), edges[:, None], edges, target=compiled)
    assert_within_four_ulp(angles, np.arctan2(edges[:, None], edges, dtype=np.float64), "atan2")


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_vectorised_integer_division_is_exact(dtype):
    rng, edges = np.random.default_rng(0), edge_integers(dtype)
    a, b = rng.integers(dtype.min, dtype.max, (2, 3000), dtype.numpy, endpoint=True)
    b >>= rng.integers(0, dtype.bits, b.size, dtype.numpy)
    a = np.concatenate([a, a - a % (b | 1) - 1, edges.repeat(edges.size)])
    b = np.concatenate([b, b | 1, np.tile(edges, edges.size)])

    def program(a, b):
        return a / b, a // b, a % b, a.fmod(b), a // 7

    for got, wanted in zip(run_tensors(program, a, b, target="c"), run_tensors(program, a, b), strict=True):
        assert_same(got, wanted, dtype)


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


@sizes
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_follow_ieee_754_for_every_sign_and_edge(compiled, dtype, size):
    values = sized(np.concatenate([edge_floats(dtype), np.array([2, 3, -2, -3, 7, -8], dtype)]), size)
    got = run_tensors(lambda x, y: x**y, values[:, None], values, target=compiled)
    with np.errstate(all="ignore"):
        wanted = (values[:, None].astype(np.float64) ** values).astype(dtype)
    np.testing.assert_allclose(got, wanted, rtol=2 * np.finfo(dtype).eps)
    assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(wanted)].all()
