"""The CPU's shortcuts: routines written in C, for work that loops over elements express badly."""

from collections.abc import Callable, Sequence

from opcheck.engine.compiler import cpu_matmul, cpu_tiles
from opcheck.engine.compiler.cpu_writer import LINE
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.nodes import Primitive, tensor_of
from opcheck.engine.target import Params, Shape
from opcheck.engine.targets.routines.calling import Work, call
from opcheck.spec.dtypes import DType

_LONGEST_SORT = 1 << 31  # it counts in 32 bits
_ROWS_TOGETHER = 48  # as in grouped_product.c


def _argsort(keys: Primitive, params: Params, shape: Shape) -> Work | None:
    size, (descending,) = keys.shape[-1], params
    lists = 2 * (keys.dtype.numpy.itemsize + 4) * (size + 32)
    work = Work((size, shape[-1], int(descending)), keys.size // size, lists, size > 64)
    return work if size < _LONGEST_SORT else None


def _true_positions(mask: Primitive, params: Params, shape: Shape) -> Work:
    return Work((mask.size, shape[0]), 1, 0)


def _suppress(boxes: Primitive, params: Params, shape: Shape) -> Work:
    size, most = shape[-1], min(params[0], shape[-1])
    rows = boxes.size // 4 // size
    return Work((rows, size, most), rows, 5 * boxes.dtype.numpy.itemsize * (most + 64), most > 16)


def _determinant(matrices: Primitive, params: Params, shape: Shape) -> Work:
    size = matrices.shape[-1]
    copy = size * (size * matrices.dtype.numpy.itemsize + LINE)
    return Work((size,), matrices.size // size**2, copy, size > 8)


def _grouped_product(
    rows: Primitive, weights: Primitive, groups: Primitive, shape: Shape
) -> Primitive | None:
    """None where packing all the matrices in each run would cost more than copying those that are used."""
    count, depth, width = weights.shape
    if not rows.dtype.is_float or (weights.varies and groups.size < count):
        return None
    strip = cpu_matmul.strip_width(width, rows.dtype)
    scratch = _ROWS_TOGETHER * cpu_matmul.STRIP_BYTES + 8 * (groups.size + 1) + 16 * depth
    sizes = groups.size, groups.shape[1], count, depth, width, strip
    multiply = f"{cpu_tiles.MULTIPLY}f{rows.dtype.bits}"
    work = Work(sizes, count * ceil_div(width, strip), scratch, shared=multiply)
    packed = cpu_matmul.pack(tensor_of(weights)).data
    return call("grouped_product", work, [rows, packed, groups], shape, rows.dtype)


_WORK: dict[str, Callable[[Primitive, Params, Shape], Work | None]] = {
    "argsort": _argsort,
    "true_positions": _true_positions,
    "suppress": _suppress,
    "determinant": _determinant,
}


def shortcut(
    op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType, tuned_from: int
) -> Primitive | None:
    """None for small work, whose composed form is quicker to build."""
    x = operands[0]
    if op == "grouped_product":
        return (
            _grouped_product(x, operands[1], operands[2], shape) if operands[1].size >= tuned_from else None
        )
    work = _WORK[op](x, params, shape) if op in _WORK else None
    if work is None or (x.bulk < tuned_from and not work.many_steps):
        return None
    return call(op, work, operands, shape, dtype)
