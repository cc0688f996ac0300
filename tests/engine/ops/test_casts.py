import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opcheck.spec import dtypes
from opcheck.spec.dtypes import BFLOAT16, FLOAT8E8M0, FLOAT16, FLOAT32, FLOAT64, INT64, STRING
from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op

INF, NAN = np.inf, np.nan
# Exponent bits, exponent bias, and the codes without their sign that are not finite numbers.
FORMATS = {
    dtypes.FLOAT8E4M3FN: (4, 7, {0x7F: NAN}),
    dtypes.FLOAT8E4M3FNUZ: (4, 8, {}),
    dtypes.FLOAT8E5M2: (5, 15, {0x7C: INF, 0x7D: NAN, 0x7E: NAN, 0x7F: NAN}),
    dtypes.FLOAT8E5M2FNUZ: (5, 16, {}),
    dtypes.FLOAT6E2M3: (2, 1, {}),
    dtypes.FLOAT6E3M2: (3, 3, {}),
    dtypes.FLOAT4E2M1: (2, 1, {}),
}
NARROW_INTEGERS = [dtypes.INT4, dtypes.UINT4, dtypes.INT2, dtypes.UINT2]


def cast(x, dtype, **options):
    result = run_op("Cast", x, to=dtype.code, **options)
    assert result.dtype == dtype.numpy
    return result


def texts(*values):
    return np.array(values, object)


def every_pattern(dtype):
    return np.arange(1 << dtype.bits).astype(f"u{dtype.numpy.itemsize}").view(dtype.numpy)


def magnitude_of(code, dtype):
    exponent_bits, bias, _ = FORMATS[dtype]
    steps = 1 << (dtype.bits - 1 - exponent_bits)
    exponent, fraction = divmod(code, steps)
    return (bool(exponent) + fraction / steps) * 2.0 ** (max(exponent, 1) - bias)


def meanings(dtype):
    """The value of each bit pattern, from the format's definition."""
    half = [FORMATS[dtype][2].get(code, magnitude_of(code, dtype)) for code in range(1 << (dtype.bits - 1))]
    values = np.array(half + [-value for value in half])
    if dtype.name.endswith("uz"):
        values[len(half)] = NAN
    return values


def grid_of(dtype):
    """The finite magnitudes, and the next one that an unbounded exponent would give."""
    count = min(FORMATS[dtype][2], default=1 << (dtype.bits - 1))
    return np.array([magnitude_of(code, dtype) for code in range(count + 1)])


def by_the_tables(x, dtype, saturate):
    grid = grid_of(dtype)
    upper = np.searchsorted(grid, np.abs(x)).clip(1, len(grid) - 1)
    middle = (grid[upper - 1] + grid[upper]) / 2
    rounds_up = (np.abs(x) > middle) | ((np.abs(x) == middle) & (upper % 2 == 0))
    nearest = np.where(rounds_up, grid[upper], grid[upper - 1])
    overflow = grid[-2] if saturate or dtype.bits < 8 else INF if dtype is dtypes.FLOAT8E5M2 else NAN
    signed = np.copysign(np.where(nearest > grid[-2], overflow, nearest), x)
    return np.where(np.isnan(x), NAN, signed + 0.0 if dtype.name.endswith("uz") else signed)


def assert_same_values(actual, expected):
    assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def as_float64(x):
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return x.astype(np.float64)


def sources_for(dtype):
    """Every half pattern, and each rounding boundary of `dtype` with its two neighbours."""
    yield every_pattern(FLOAT16)
    yield every_pattern(BFLOAT16)
    grid = grid_of(dtype)
    for wide in (np.float32, np.float64):
        limits = np.finfo(wide)
        points = np.array([*grid, *(grid[1:] + grid[:-1]) / 2, limits.max / 2, limits.tiny, INF, NAN], wide)
        points = np.concatenate([points, np.nextafter(points, wide(INF)), np.nextafter(points, wide(0))])
        yield np.concatenate([points, -points])


@pytest.mark.parametrize("dtype", FORMATS, ids=str)
def test_every_pattern_of_a_narrow_float_decodes(dtype, target):
    for wide in (FLOAT16, BFLOAT16, FLOAT32, FLOAT64):
        assert_same_values(as_float64(cast(every_pattern(dtype), wide, target=target)), meanings(dtype))
    assert_array_equal(cast(every_pattern(dtype), dtypes.BOOL, target=target), meanings(dtype) != 0)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("dtype", FORMATS, ids=str)
def test_casts_to_a_narrow_float_follow_the_tables(dtype, saturate, target):
    for x in [*sources_for(dtype), every_pattern(dtypes.INT16), every_pattern(dtypes.FLOAT8E5M2)]:
        decided = ~np.isnan(as_float64(x)) | (dtype.bits == 8)  # the smaller types have no NaN
        codes = cast(x, dtype, saturate=saturate, target=target).view(np.uint8)
        expected = by_the_tables(as_float64(x), dtype, saturate)
        assert_same_values(meanings(dtype)[codes][decided], expected[decided])


def test_every_pattern_of_e8m0_decodes(target):
    expected = [*(2.0 ** (code - 127) for code in range(255)), NAN]
    for wide in (FLOAT32, FLOAT64):
        assert_array_equal(cast(every_pattern(FLOAT8E8M0), wide, target=target), expected)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("round_mode", ["up", "down", "nearest"])
def test_casts_to_e8m0_follow_round_mode(round_mode, saturate, target):
    halves = every_pattern(BFLOAT16)[: 1 << 15]
    singles = halves.astype(np.float32).view(np.uint32)
    neighbours = np.concatenate([singles[1:] - 1, singles + 1]).view(np.float32)
    for x in (halves, every_pattern(FLOAT16)[: 1 << 15], neighbours):
        exact = as_float64(x)
        fraction, exponent = np.frexp(exact.clip(2.0**-127, 2.0**127))
        carry = {"up": fraction > 0.5, "down": 0, "nearest": fraction >= 0.75}[round_mode]
        valid = ~np.isnan(exact) if saturate else (exact >= 2.0**-127) & (exact <= 2.0**127)
        actual = cast(x, FLOAT8E8M0, saturate=saturate, round_mode=round_mode, target=target)
        assert_array_equal(actual.view(np.uint8), np.where(valid, exponent + 126 + carry, 255))


@pytest.mark.parametrize("dtype", NARROW_INTEGERS, ids=str)
def test_narrow_integers_decode_and_keep_the_low_bits(dtype, target):
    span = 1 << dtype.bits
    values = (np.arange(span) - dtype.min) % span + dtype.min
    for wide in (INT64, FLOAT16, FLOAT32):
        assert_array_equal(cast(every_pattern(dtype), wide, target=target), values)
    for x in (every_pattern(dtypes.INT8), every_pattern(dtypes.UINT8), every_pattern(dtypes.INT4)):
        assert_array_equal(cast(x, dtype, target=target).view(np.uint8), x.astype(int) % span)


@pytest.mark.parametrize("dtype", NARROW_INTEGERS, ids=str)
def test_floats_truncate_to_narrow_integers_and_give_zero_out_of_range(dtype, target):
    whole = np.trunc(np.nan_to_num(as_float64(every_pattern(FLOAT16))))
    expected = np.where((whole >= dtype.min) & (whole <= dtype.max), whole, 0)
    assert_array_equal(cast(every_pattern(FLOAT16), dtype, target=target).astype(int), expected)


def test_bfloat16_keeps_the_range_of_float32_and_rounds_to_even(target):
    patterns = every_pattern(BFLOAT16)
    assert_same_values(as_float64(cast(patterns, FLOAT32, target=target)), as_float64(patterns))
    codes = np.arange(0x7F80, dtype=np.uint32)
    for low_bits, carry in [(0, 0), (0x7FFF, 0), (0x8000, codes & 1), (0x8001, 1)]:
        x = (codes << 16 | low_bits).view(np.float32)
        assert_array_equal(cast(x, BFLOAT16, target=target).view(np.uint16), codes + carry)


def test_wide_values_round_only_once(target):
    above_a_tie = 2**60 + 2**52 + 1
    for x in (np.int64([above_a_tie, -above_a_tie]), np.uint64([above_a_tie])):
        assert_array_equal(np.abs(as_float64(cast(x, BFLOAT16, target=target))), 2.0**60 + 2.0**53)
    assert as_float64(cast(np.int64(2**60 + 1), FLOAT8E8M0, target=target)) == 2.0**61
    assert as_float64(cast(np.float64(1 + 2**-8 + 2**-40), BFLOAT16, target=target)) == 1 + 2**-7
    assert cast(np.float64(1 + 2**-11 + 2**-40), FLOAT16, target=target) == 1 + 2**-10


def test_strings_are_read_as_floats_in_every_notation():
    x = texts("+INF", "inf", "-iNf", "nAn", "1e-5", "1E8", "-0.25")
    assert_array_equal(cast(x, FLOAT32), np.float32([INF, INF, -INF, NAN, 1e-5, 1e8, -0.25]))
    assert_array_equal(as_float64(cast(texts("1e9", "-inf"), dtypes.FLOAT8E4M3FN)), [448, -448])
    assert cast(texts("0", "0.0", "2"), dtypes.BOOL).tolist() == [False, False, True]


def test_integers_and_strings_convert_exactly():
    for x in (np.int64([-(2**63), 2**63 - 1, 2**53 + 1]), np.uint64([2**64 - 1]), np.int8([-128])):
        assert cast(x, STRING).tolist() == [str(value) for value in x.tolist()]
        assert_array_equal(cast(cast(x, STRING), dtypes.from_numpy(x.dtype)), x)
    assert cast(texts("100.5", "-2.9", "1e3"), INT64).tolist() == [100, -2, 1000]


def test_floats_are_written_in_plain_notation():
    x = np.float32([[314.15926, 1e-7, 1e10], [NAN, INF, -INF]])
    assert cast(x, STRING).tolist() == [["314.15927", "0.0000001", "10000000000.0"], ["NaN", "INF", "-INF"]]


def test_version_1_names_the_type():
    assert run_op("Cast", np.float32([2.7]), to="INT32", opset=1).tolist() == [2]


def test_cast_like_passes_saturate_on():
    like = np.zeros(0, dtypes.FLOAT8E5M2.numpy)
    assert as_float64(run_op("CastLike", np.float32(1e9), like, saturate=0)) == INF


def test_bit_cast_keeps_every_bit():
    signalling_nan = np.uint16([0x7C01])
    assert run_op("BitCast", signalling_nan, to=FLOAT16.code).tobytes() == signalling_nan.tobytes()
    assert run_op("BitCast", np.complex64([1 + 2j]), to=INT64.code).tolist() == [0x400000003F800000]
    nibbles = run_op("BitCast", every_pattern(dtypes.INT4), to=dtypes.UINT4.code)
    assert nibbles.astype(int).tolist() == list(range(16))


@pytest.mark.parametrize(
    ("op", "x", "options", "message"),
    [
        ("Cast", texts("Hello"), {"to": FLOAT32.code}, "cannot read 'Hello' as float32"),
        ("Cast", texts("inf"), {"to": INT64.code}, "cannot read 'inf' as int64"),
        ("Cast", np.float32(1), {"to": 999}, "not an element type"),
        ("Cast", np.float32(1), {"to": "REAL", "opset": 1}, "must name an element type"),
        ("Cast", np.float32(1), {"to": dtypes.COMPLEX64.code}, "no cast to complex64"),
        ("Cast", np.float32(1), {"to": FLOAT8E8M0.code, "round_mode": "even"}, "round_mode"),
        ("BitCast", np.uint8(1), {"to": dtypes.UINT4.code}, "widths differ"),
    ],
)
def test_an_invalid_cast_says_why(op, x, options, message):
    with pytest.raises(InvalidModelError, match=message):
        run_op(op, x, **options)
