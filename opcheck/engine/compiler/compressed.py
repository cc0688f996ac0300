"""A row or two times weights that are stored in a few bits. Memory limits it, so they are never expanded."""

from math import gcd

from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.compiler.quantised import beneath, in_words
from opcheck.engine.compiler.walks import changes_along, walks_of
from opcheck.engine.tensor import Tensor, iota
from opcheck.spec.dtypes import FLOAT32, INT32, UINT8

_MOST_ROWS = 2
_STRIP = 64
_HEADROOM = 2048.0  # eight codes of less than 256


def multiply(a: Tensor, b: Tensor) -> Tensor | None:
    """None unless `b` is constant codes, with a zero point and a scale for whole blocks of its rows."""
    if b.ndim != 2 or a.shape[0] > _MOST_ROWS or b.data.varies or b.dtype is not FLOAT32:
        return None
    if (found := beneath(b.data)) is None or found.scale is None:
        return None
    signed = found.codes.dtype is not UINT8
    bits = 4 if _largest(found.codes.data) < 16 else 8
    count, (depth, columns) = 32 // bits, b.shape
    block = gcd(*(_block(x) for x in (found.zero, found.scale) if isinstance(x, Tensor)))
    if block % count:
        return None

    def in_strips(x: Tensor) -> Tensor:
        """`(strips, blocks, words, 1, columns)`."""
        strips = x.pad([(0, -columns % _STRIP)]).reshape(
            (depth // block, -1, 1, ceil_div(columns, _STRIP), _STRIP)
        )
        return strips.moveaxis(3, 0).materialize()

    shifts = 32 - bits * (iota(count, INT32)[:, None] + 1)
    words = in_strips(in_words(found.codes, bits))
    codes = (words << shifts) >> 32 - bits if signed else (words >> 32 - bits - shifts) & (1 << bits) - 1
    steps = codes.cast(FLOAT32)
    if isinstance(found.zero, Tensor):
        is_one_value = not any(changes_along(found.zero.data))
        zero = found.zero.cast(FLOAT32)
        steps = steps - (zero[0, 0] if is_one_value else in_strips(zero[::block]))
    # Scaled exactly, so that a word's sum cannot overflow before its own scale applies.
    left = a.materialize().reshape((-1, 1, depth // block, block // count, count, 1)) * (1 / _HEADROOM)
    sums = ((left * steps).sum(-2, keepdims=True) * in_strips(found.scale[::block])).sum([2, 3, 4])
    return (sums * _HEADROOM).materialize().reshape((a.shape[0], -1))[:, :columns]


def _block(parameter: Tensor) -> int:
    """How many rows in turn share their values."""
    *_, (extent, stride) = (1, 1), *walks_of(parameter.data, parameter.shape)[1].axes[0]
    return 1 if stride else extent


def _largest(codes: Primitive) -> int:
    base = walks_of(codes, codes.shape)[0]
    masks = [x.params[0] for x in base.operands if x.op == "full"] if base.op == "and" else []
    return min(masks, default=255) if codes.dtype is UINT8 else 255
