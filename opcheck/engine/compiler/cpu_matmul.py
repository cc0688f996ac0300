"""Large matrix products on the CPU: a shared routine fills a tile, and the kernel finishes it while hot."""

from dataclasses import dataclass
from itertools import product as combinations
from math import prod

from opcheck.engine.compiler import loops
from opcheck.engine.compiler.cpu_writer import LINE, CpuWriter
from opcheck.engine.compiler.expr import Builder, Expr, walk
from opcheck.engine.compiler.kernel import Call, Kernel, Local, Phase, Pointer, load, store
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.nodes import Primitive, tensor_of
from opcheck.engine.compiler.walks import Walk, Walks, dense_walks, walks_of
from opcheck.engine.tensor import Tensor, apply
from opcheck.spec.dtypes import DType

MULTIPLY, PACK = "opcheck_multiply_", "opcheck_pack_"  # and then the routine's name
QUADS = "quads"  # the routine for bytes; the others are named after their type

_DECLARATIONS = (
    f"void {MULTIPLY}{{0}}(i64, i64, const void *, i64 *, const i64 *, i64, i64, void *, i64, void *, i64);"
    f" void {PACK}{{0}}(void *, i64, const void *, i64, i64, i64);"
)
_STRIP_BYTES = 256  # the widest strip of columns that the routine holds in registers
_ROWS, _MOST_ROWS = 24, 144  # of a tile; the first is a multiple of each height that the routine works in
_LONGEST_RUN = 768
_MOST_RUNS = 1024
_PANEL_BYTES = 1 << 17  # of the right operand, for one tile
_FEWEST_COLUMNS = 4
_FEWEST_ROWS = 3  # that repay packing
_FEW_ROWS = 16
_THREADED_FROM = 1 << 18  # multiplications


@dataclass(frozen=True)
class Product:
    """Where the operands lie in their buffers. The left has two axes: all its rows, and the depth."""

    routine: str
    left: Walks
    depth: int  # in steps of the routine
    step: int  # of the left operand, in elements
    right: Walks
    packed: bool


def multiply(a: Tensor, b: Tensor, batch: tuple[int, ...]) -> Tensor | None:
    """None where sums of products are quicker. `a` may be uint8, with four int8 in each element of `b`."""
    right: Primitive = b.data
    right.products += 1
    (m, n), quads = (a.shape[-2], b.shape[-1]), a.dtype is not b.dtype
    packs = not right.varies or right.products > 1
    if not quads and (a.dtype.bits < 32 or n < _FEWEST_COLUMNS or (m < _FEWEST_ROWS and not packs)):
        return None
    if packs:
        right.packed = right.packed or _pack(b).data
        b = tensor_of(right.packed).reshape((*b.shape[:-2], 1, -1))
    stacked = (*batch, *b.shape[-2:])
    base, walks = walks_of(b.data, stacked)
    if len(walks.axes[-2]) > 1 or [stride for _, stride in walks.axes[-1]] not in ([], [1]):
        if m <= _FEW_ROWS and n > _FEW_ROWS and not quads:  # turning `a` round costs less than turning `b`
            turned = a.transposed().pad([(0, max(_FEWEST_COLUMNS - m, 0))]).materialize()
            return (b.transposed() @ turned)[..., :m].transposed()
        base, walks = dense_walks(b.data, stacked)
    left_base, left, step = _left(a, batch, 4 if quads else 1)
    routine = (
        QUADS if quads else f"{'f' if a.dtype.is_float else 'u'}{a.dtype.bits}"
    )  # signed types wrap alike
    described = Product(routine, left, a.shape[-1] // (4 if quads else 1), step, walks, packs)
    base.pinned = left_base.pinned = True
    operands = [tensor_of(left_base), tensor_of(base)]
    return apply("product", operands, (described,), (*batch, m, n), b.dtype, b.dtype)


def _strip(columns: int, dtype: DType) -> int:
    lanes = LINE // dtype.numpy.itemsize
    return min(_STRIP_BYTES // dtype.numpy.itemsize, ceil_div(columns, lanes) * lanes)


def _pack(b: Tensor) -> Tensor:
    """Each matrix as strips of columns, each contiguous. It pays for an operand that is used again."""
    strip = _strip(b.shape[-1], b.dtype)
    strips = b.pad([(0, -b.shape[-1] % strip)]).reshape((*b.shape[:-1], -1, strip))
    return strips.moveaxis(-2, -3).materialize()


def _left(a: Tensor, batch: tuple[int, ...], together: int) -> tuple[Primitive, Walks, int]:
    """It is read in place if its depth comes in runs that are worth a loop, and can be loaded `together`."""
    stacked = (*batch, *a.shape[-2:])
    base, walks = walks_of(a.data, stacked)
    *outer, (length, step) = walks.axes[-1] or ((1, 1),)
    if (outer and (length < 8 or a.shape[-1] > length * _MOST_RUNS)) or (
        together > 1 and (step != 1 or length % together)
    ):
        (base, walks), step = dense_walks(a.data, stacked), 1
    return base, Walks(walks.offset, (sum(walks.axes[:-1], ()), walks.axes[-1])), step * together


def _runs(described: Product, itemsize: int) -> list[tuple[int, int]]:
    """The offset in bytes and the length of each."""
    *outer, _ = described.left.axes[1] or ((1, 1),)
    length = described.depth // prod(extent for extent, _ in outer)
    piece = loops.even_width(length, _LONGEST_RUN, 1)
    starts = map(sum, combinations(*([k * stride for k in range(extent)] for extent, stride in outer)))
    return [
        ((start + done * described.step) * itemsize, min(piece, length - done))
        for start in starts
        for done in range(0, length, piece)
    ]


def _position(exprs: Builder, flat: Expr, walk: Walk) -> Expr:
    indices = exprs.unflatten(flat, [extent for extent, _ in walk])
    return exprs.linear(zip(indices, (stride for _, stride in walk), strict=True))


def _tile(node: Primitive, threads: int) -> tuple[int, int]:
    """The height and width of a task's part of the result."""
    (*batch, m, n), (described,) = node.shape, node.params
    strip = _strip(n, node.dtype)
    strips, chunks = ceil_div(n, strip), ceil_div(m, _MOST_ROWS)
    most = min(4, max(1, _PANEL_BYTES // (_STRIP_BYTES * described.depth)))
    wide = next(
        count
        for count in range(most, 0, -1)
        if count == 1 or (strips % count == 0 and prod(batch) * chunks * strips >= 4 * threads * count)
    )
    others = prod(batch) * strips // wide
    while others * chunks % threads and others * chunks < 8 * threads and m >= 12 * (chunks + 1):
        chunks += 1
    height = ceil_div(m, chunks)
    multiple = _ROWS if chunks > 8 else 6 if strip * node.dtype.numpy.itemsize == _STRIP_BYTES else 8
    return min(m, ceil_div(height, multiple) * multiple), wide * strip


def schedule(kernel: Kernel, node: Primitive, threads: int) -> Call:
    """`kernel` computes each of its elements from one of the product's."""
    loops.simplify(kernel)
    exprs, (*lead, m, n), dtype = kernel.exprs, node.shape, node.dtype
    described: Product = node.params[0]
    (left, right), k, strip = node.operands, described.depth, _strip(n, dtype)
    height, width = _tile(node, threads)
    batch, chunk, tile = map(exprs.var, (prod(lead), ceil_div(m, height), ceil_div(n, width)))
    row, line = exprs.var(m), exprs.var(height)  # in the matrix, and in the tile
    rows = exprs.flatten([batch, row], [batch.extent, m])
    sums = Local(dtype, height * width, exprs.anchor())
    offsets = Local(row.dtype, height, exprs.anchor())
    panel = Local(dtype, k * width, exprs.anchor())

    (element,) = (expr for expr in walk(kernel.effects) if expr.op == "product")
    strides = sorted(element.args[0].terms, key=lambda term: -term[1])

    def finishing(start: Expr, count: int) -> Phase:
        column = exprs.var(count)
        effects = exprs.replace(
            kernel.effects, {element: load(exprs, sums, exprs.linear([(line, width), (column, 1)]))}
        )
        place = exprs.linear([(rows, n), (start, 1), (column, 1)])
        indices = exprs.unflatten(place, [var.extent for var, _ in strides])
        replacements = {var: index for (var, _), index in zip(strides, indices, strict=True)}
        return Phase([column], exprs.replace(effects, replacements))

    # A packed operand serves a chunk of rows from the cache. Otherwise, packing a tile serves all chunks.
    tasks = [batch, chunk, tile] if described.packed else [batch, tile, chunk]
    writer = CpuWriter(Kernel(exprs, tasks, [Phase([], kernel.effects)], kernel.work, True))
    runs = _runs(described, left.dtype.numpy.itemsize)
    writer.line(_DECLARATIONS.format(described.routine))
    writer.line(f"static const i64 runs[] = {{{', '.join(f'{at}, {length}' for at, length in runs)}}};")
    for local in (sums, offsets, *[panel] * (not described.packed)):
        writer.declare(local)

    def operand(source: Primitive, offset: int) -> str:
        assert source.buffer
        return writer.array(Pointer(source.buffer, offset))

    def each_row(phase: Phase) -> None:
        with writer.block("for (i64 line = 0; line < height; line++)"):
            writer.bind(line, "line")
            writer.bind(row, "m0 + line")
            writer.vector_phase(phase)

    def write_task() -> None:
        m0, n0 = (writer.value(exprs.linear([term])) for term in ((chunk, height), (tile, width)))
        writer.line(f"i64 m0 = {m0}, height = MIN({height}, {m} - m0), width = MIN({width}, {n} - {n0});")
        at = exprs.linear([(_position(exprs, rows, described.left.axes[0]), left.dtype.numpy.itemsize)])
        each_row(
            Phase([], [store(exprs, offsets, exprs.index(line), exprs.make("value", (at,), None, at.dtype))])
        )
        *stack, down, _ = described.right.axes
        matrix = writer.value(_position(exprs, exprs.index(batch), sum(stack, ())))
        b = f"{operand(right, described.right.offset)} + {matrix} + {n0}"
        if described.packed:
            b = f"(void *)({b} * {k})"
        else:
            arguments = f"{writer.array(panel)}, {strip}, {b}, {down[0][1] if down else 0}, {k}, width"
            writer.line(f"if (task == begin || !m0) {PACK}{described.routine}({arguments});")
            b = writer.array(panel)
        a = f"{operand(left, described.left.offset)}, {writer.array(offsets)}, runs, {len(runs)}"
        step = described.step * left.dtype.numpy.itemsize
        c = f"{writer.array(sums)}, {width}"
        writer.line(f"{MULTIPLY}{described.routine}(height, width, {a}, {step}, {b}, {strip}, {c});")
        if n >= width:
            whole = exprs.var(n // width)
            with writer.block(f"if (width == {width})"):
                writer.bind(whole, writer.value(exprs.index(tile)))
                each_row(finishing(exprs.linear([(whole, width)]), width))
        if n % width:
            with writer.block(f"if (width < {width})"):
                each_row(finishing(exprs.linear((), n - n % width), n % width))

    return writer.call(write_task, threaded=prod(lead) * max(m, 4) * n * k >= _THREADED_FROM)
