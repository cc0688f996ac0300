"""Pack and Unpack: small codes as a stream of bits along one axis."""

from opcheck.engine.ops.arguments import one_of, require
from opcheck.engine.registry import operator
from opcheck.engine.tensor import Tensor, constant, iota
from opcheck.spec.dtypes import UINT8, UINT32, UINT64
from opcheck.support.errors import InvalidModelError

_WORDS = {UINT8.code: UINT8, UINT32.code: UINT32}


@operator("Pack")
def pack(
    x: Tensor, *, axis: int, output_type: int, bits: int | None, radix: int | None, group_size: int | None
) -> Tensor:
    word = _WORDS[one_of("output_type", output_type, _WORDS)]
    radix, places, width = _grouping(bits, radix, group_size)
    require(x <= radix - 1, f"a code is not below {radix}")
    rows = x.moveaxis(axis, -1).cast(UINT64)
    groups = -(-rows.shape[-1] // places.size)
    digits = rows.pad([(0, groups * places.size - rows.shape[-1])])
    indices = (digits.reshape((*rows.shape[:-1], groups, places.size)) * places).sum(-1)
    return (
        _regrouped(indices, width, word.bits, -(-groups * width // word.bits)).cast(word).moveaxis(-1, axis)
    )


@operator("Unpack")
def unpack(
    x: Tensor, count: Tensor, *, axis: int, bits: int | None, radix: int | None, group_size: int | None
) -> Tensor:
    radix, places, width = _grouping(bits, radix, group_size)
    rows, codes = x.moveaxis(axis, -1), count.item()
    groups = -(-codes // places.size)
    if codes < 0 or rows.shape[-1] != -(-groups * width // x.dtype.bits):
        raise InvalidModelError(f"{rows.shape[-1]} words of {x.dtype} do not hold exactly {codes} codes")
    if x.dtype is UINT8 and bits in (1, 2, 4, 8):
        return unpack_bytes(rows, bits)[..., :codes].moveaxis(-1, axis)
    digits = _regrouped(rows.cast(UINT64), x.dtype.bits, width, groups)[..., None] // places % radix
    return (
        digits.reshape((*rows.shape[:-1], groups * places.size))[..., :codes].cast(UINT8).moveaxis(-1, axis)
    )


def unpack_bytes(x: Tensor, bits: int) -> Tensor:
    """Splits each uint8 of the last axis into its codes, the lowest bits first. `bits` divides 8."""
    if bits == 8:
        return x
    codes = (x[..., None] >> constant(range(0, 8, bits), UINT8)) & ((1 << bits) - 1)
    return codes.reshape((*x.shape[:-1], x.shape[-1] * 8 // bits))


def _grouping(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, Tensor, int]:
    """The radix, the value of each place in a group, and the number of bits that a group takes."""
    if bits is not None and radix is None and group_size is None:
        radix, group_size = 1 << one_of("bits", bits, range(1, 9)), 1
    elif bits is not None or radix is None or group_size is None:
        raise InvalidModelError("it needs either bits, or both radix and group_size")
    if not (2 <= radix <= 256 and 0 < group_size < 63 and radix**group_size < 1 << 63):
        raise InvalidModelError("radix must be from 2 to 256, and radix ** group_size from 2 to 2 ** 63 - 1")
    places = constant([radix**place for place in range(group_size)], UINT64)
    return radix, places, (radix**group_size - 1).bit_length()


def _regrouped(fields: Tensor, width: int, new_width: int, count: int) -> Tensor:
    """Reads the last axis, a stream of `width`-bit fields, as `count` fields of `new_width` bits."""
    spanned = -(-(new_width - 1) // width) + 1  # the most old fields that a new one overlaps
    start = iota(count, UINT64)[:, None] * new_width
    source = start // width + iota(spanned, UINT64)
    # Only the first field can begin before `start`. A shift by 64 bits or more gives 0.
    begins = source * width
    later = begins.maximum(start)
    parts = (fields.pad([(0, spanned)]).take(source, -1) >> (later - begins)) << (later - start)
    return parts.sum(-1) & ((1 << new_width) - 1)
