"""A product with weights in a few bits, whose left operand may be rounded to int8 block by block."""

from opcheck.engine.compiler.compressed import STRIP, blocks_under
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.compiler.quantised import in_words
from opcheck.engine.targets.routines.calling import Work, call
from opcheck.engine.tensor import Tensor
from opcheck.spec.dtypes import FLOAT32, INT8, UINT8

_LARGEST_CODE = 127


def multiply(a: Tensor, b: Tensor, block_size: int) -> Primitive | None:
    """None unless `b` is constant codes without a sign, whose blocks are those of the rounding."""
    found = blocks_under(b)
    if found is None or found.codes.dtype is not UINT8 or block_size % found.size:
        return None
    (depth, width), codes = b.shape, found.codes
    if found.bits == 4:
        low, high = codes.reshape((-1, 2, 4, width)).split([1, 1], 1)
        codes = (low | high << 4).reshape((-1, width))
    blocks = a.cast(FLOAT32).materialize().reshape((a.shape[0], depth // found.size, found.size))
    steps = (blocks.abs().max(-1, keepdims=True) / _LARGEST_CODE).materialize()
    rounded = (blocks / steps).rint().cast(INT8).materialize()
    zeros = found.in_strips(found.zeros) if found.zeros.ndim else found.zeros.broadcast_to((STRIP,))
    operands = [steps, rounded.cast(FLOAT32).sum(-1), rounded]
    operands += [found.in_strips(in_words(codes, 8)), found.in_strips(found.scales), zeros]
    sizes = a.shape[0], width, blocks.shape[1], found.size // 4, 8 // found.bits, int(found.zeros.ndim > 0)
    work = Work(sizes, ceil_div(width, STRIP), 0, is_product=True)
    return call("block_product", work, [x.data for x in operands], (a.shape[0], width), FLOAT32)
