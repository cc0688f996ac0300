"""Schedules a product on the CPU: a shared routine fills a tile, and the kernel finishes it while hot."""

from itertools import product as combinations
from math import prod

from opcheck.engine.compiler import loops
from opcheck.engine.compiler.cpu_matmul import STRIP_BYTES, Product, strip_width
from opcheck.engine.compiler.cpu_writer import STREAMED_FROM, CpuWriter
from opcheck.engine.compiler.expr import Builder, Expr, stride_of, walk
from opcheck.engine.compiler.kernel import Call, Kernel, Local, Phase, Pointer, load, store
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.compiler.walks import Walk
from opcheck.engine.sizes import is_open, same, smaller, typical

MULTIPLY, PACK = "opcheck_multiply_", "opcheck_pack_"  # and then the routine's name

_DECLARATIONS = (
    f"void {MULTIPLY}{{0}}(i64, i64, const void *, i64 *, const i64 *, i64, i64,"
    " void *, i64, void *, i64, i64 *);"
    f" void {PACK}{{0}}(void *, i64, const void *, i64, i64, i64);"
)
_ROWS, _MOST_ROWS = 24, 144  # of a tile; the first is a multiple of each height that the routine works in
_SHALLOW = 32  # a depth up to which a tile should stay in the first cache, and fetching ahead hides nothing
_LONGEST_RUN = 768
_PANEL_BYTES = 1 << 17  # of the right operand, for one tile
_FETCHED_FROM = 1 << 18  # bytes of a buffer that is unlikely to be in the cache
_THREADED_FROM = 1 << 18  # multiplications


def schedule(kernel: Kernel, node: Primitive, threads: int) -> Call:
    """`kernel` computes each of its elements from one of the product's."""
    loops.simplify(kernel)
    return _Tiles(kernel, node, *_tile(node, threads)).call()


def _runs(described: Product, itemsize: int) -> list[tuple[int, int]]:
    """The offset in bytes and the length of each."""
    *outer, _ = described.left.axes[1] or ((1, 1),)
    length = described.depth // prod(extent for extent, _ in outer)
    count = ceil_div(typical(length), _LONGEST_RUN)
    piece = ceil_div(length, count)
    starts = map(sum, combinations(*([k * stride for k in range(extent)] for extent, stride in outer)))
    return [
        ((start + done * described.step) * itemsize, smaller(piece, length - done))
        for start in starts
        for done in (k * piece for k in range(count))
        if done < length
    ]


def _position(exprs: Builder, flat: Expr, walk: Walk) -> Expr:
    indices = exprs.unflatten(flat, [extent for extent, _ in walk])
    return exprs.linear(zip(indices, (stride for _, stride in walk), strict=True))


def _tile(node: Primitive, threads: int) -> tuple[int, int]:
    """The height and width of a task's part of the result."""
    (*batch, m, n), (described,) = node.shape, node.params
    strip = strip_width(n, node.dtype)
    rows, depth, matrices = typical(m), typical(described.depth), typical(prod(batch))
    most_rows = _ROWS if depth <= _SHALLOW else _MOST_ROWS
    strips, chunks = ceil_div(typical(n), strip), ceil_div(rows, most_rows)
    most = min(4, max(1, _PANEL_BYTES // (STRIP_BYTES * depth)))
    wide = next(
        count
        for count in range(most, 0, -1)
        if count == 1 or (strips % count == 0 and matrices * chunks * strips >= 4 * threads * count)
    )
    others = matrices * strips // wide
    while others * chunks % threads and others * chunks < 8 * threads and rows >= 12 * (chunks + 1):
        chunks += 1
    height = ceil_div(m, ceil_div(m, most_rows) + chunks - ceil_div(rows, most_rows))
    multiple = _ROWS if chunks > 8 else 6 if strip * node.dtype.numpy.itemsize == STRIP_BYTES else 8
    return smaller(m, ceil_div(height, multiple) * multiple), wide * strip


class _Tiles:
    def __init__(self, kernel: Kernel, node: Primitive, height: int, width: int) -> None:
        self.effects, self.exprs, self.node, self.width = kernel.effects, kernel.exprs, node, width
        self.product: Product = node.params[0]
        exprs, (*lead, m, n) = kernel.exprs, node.shape
        self.batch, self.chunk, self.tile = map(
            exprs.var, (prod(lead), ceil_div(m, height), ceil_div(n, width))
        )
        self.row, self.line = exprs.var(m), exprs.var(height)  # in the matrix, and in the tile
        self.rows = exprs.flatten([self.batch, self.row], [self.batch.extent, m])
        self.sums = Local(node.dtype, height * width, exprs.anchor())
        self.offsets = Local(self.row.dtype, height, exprs.anchor())
        self.panel = Local(node.dtype, self.product.depth * width, exprs.anchor())
        # A chunk of rows stays in the cache while packed tiles pass. Otherwise one packing serves all chunks.
        tasks = [self.chunk, self.tile] if self.product.packed else [self.tile, self.chunk]
        self.writer = CpuWriter(
            Kernel(exprs, [self.batch, *tasks], [Phase([], self.effects)], kernel.work, True)
        )

    def call(self) -> Call:
        self.writer.line(_DECLARATIONS.format(self.product.routine))
        for local in (self.sums, self.offsets, *[self.panel] * (not self.product.packed)):
            self.writer.declare(local)
        *lead, m, n = self.node.shape
        work = max(typical(m), 4) * typical(prod(lead) * n * self.product.depth)
        return self.writer.call(self._task, threaded=work >= _THREADED_FROM)

    def _task(self) -> None:
        writer, exprs, (m, n) = self.writer, self.exprs, self.node.shape[-2:]
        height, width = self.line.extent, self.width
        top, start = exprs.linear([(self.chunk, height)]), exprs.linear([(self.tile, width)])
        writer.line(f"i64 m0 = {writer.value(top)}, n0 = {writer.value(start)};")
        writer.line(f"i64 height = MIN({height}, {m} - m0), width = MIN({width}, {n} - n0);")
        operands, upcoming = f"{self._left()}, {self._right()}", self._upcoming(top, start)

        def multiply(into: str, pitch: int) -> None:
            routine = MULTIPLY + self.product.routine
            writer.line(f"{routine}(height, width, {operands}, {into}, {pitch}, {upcoming});")

        sums, corner = writer.array(self.sums), self._corner_in_result(top, start)
        if not corner:
            multiply(sums, width)
        rest = (n - 1) % width + 1 if is_open(n % width) else n % width
        if not same(n, rest):
            whole = exprs.var((n - rest) // width)
            with writer.block(f"if (n0 < {n - rest})"):
                if corner:
                    multiply(*corner)
                else:
                    writer.bind(whole, writer.value(exprs.index(self.tile)))
                    self._each_row(self._finishing(exprs.linear([(whole, width)]), width))
        if not same(rest, 0):
            with writer.block(f"if (n0 == {n - rest})"):
                if corner:
                    multiply(sums, width)
                self._each_row(self._finishing(exprs.linear((), n - rest), rest))

    def _corner_in_result(self, top: Expr, start: Expr) -> tuple[str, int] | None:
        """The address and pitch of a whole tile, if finishing would only copy it there."""
        phase = self._finishing(start, self.width)
        (column,), (effect, *others) = phase.loops, phase.effects
        (index, value), place = effect.args, effect.param[0]
        is_copy = not others and value.op == "load" and value.param is self.sums
        is_dense = all(atom.op == "var" for atom in index.args) and stride_of(index, column) == 1
        if not (is_copy and is_dense and typical(place.buffer.nbytes) < STREAMED_FROM):
            return None
        (first,) = self.exprs.replace([index], {self.row: top, column: self.exprs.zero})
        return f"{self.writer.array(place)} + {self.writer.value(first)}", stride_of(index, self.row) or 0

    def _operand(self, position: int, offset: int) -> str:
        buffer = self.node.operands[position].buffer
        assert buffer
        return self.writer.array(Pointer(buffer, offset))

    def _left(self) -> str:
        exprs, left, itemsize = self.exprs, self.product.left, self.node.operands[0].dtype.numpy.itemsize
        at = exprs.linear([(_position(exprs, self.rows, left.axes[0]), itemsize)])
        offset = exprs.make("value", (at,), None, at.dtype)
        self._each_row(Phase([], [store(exprs, self.offsets, exprs.index(self.line), offset)]))
        runs = _runs(self.product, itemsize)
        self.writer.line(
            f"static const i64 runs[] = {{{', '.join(f'{at}, {length}' for at, length in runs)}}};"
        )
        rows = f"{self._operand(0, left.offset)}, {self.writer.array(self.offsets)}"
        return f"{rows}, runs, {len(runs)}, {self.product.step * itemsize}"

    def _right(self) -> str:
        writer, exprs, right, depth = self.writer, self.exprs, self.product.right, self.product.depth
        (*stack, down, _), strip = right.axes, strip_width(self.node.shape[-1], self.node.dtype)
        matrix = writer.value(_position(exprs, exprs.index(self.batch), sum(stack, ())))
        b = f"{self._operand(1, right.offset)} + {matrix} + n0"
        if self.product.packed:
            return f"(void *)({b} * {depth}), {strip}"
        panel = f"{writer.array(self.panel)}, {strip}"
        packing = f"{PACK}{self.product.routine}({panel}, {b}, {down[0][1] if down else 0}, {depth}, width);"
        writer.line(f"if (task == begin || !m0) {packing}")
        return panel

    def _upcoming(self, top: Expr, start: Expr) -> str:
        """The address, pitch and item size of what finishing touches, for the routine to fetch ahead."""
        phase, listed = self._finishing(start, 2), []
        (column,) = phase.loops
        for access in (*phase.effects, *loops.global_loads(phase.effects)):
            index, is_load = access.args[0], access.op == "load"
            place, itemsize = access.param if is_load else access.param[0], access.dtype.numpy.itemsize
            pitch, nbytes = stride_of(index, self.row), typical(place.buffer.nbytes)
            is_cold = nbytes >= _FETCHED_FROM and (is_load or nbytes < STREAMED_FROM)
            is_cold = is_cold and typical(self.product.depth) > _SHALLOW
            if is_cold and pitch and stride_of(index, column) == 1 and not loops.global_loads([index]):
                (first,) = self.exprs.replace([index], {self.row: top, column: self.exprs.zero})
                address = f"(i64)({self.writer.array(place)} + {self.writer.value(first)})"
                listed.append(f"{address}, {pitch * itemsize}, {itemsize}")
        return f"(i64[]){{{', '.join([*listed[:3], '0'])}}}"

    def _finishing(self, start: Expr, count: int) -> Phase:
        """The kernel's own work, on `count` columns of a row."""
        exprs, column = self.exprs, self.exprs.var(count)
        (element,) = (expr for expr in walk(self.effects) if expr.op == "product")
        total = load(exprs, self.sums, exprs.linear([(self.line, self.width), (column, 1)]), self.line)
        nest = [var for var, _ in sorted(element.args[0].terms, key=lambda term: -typical(term[1]))]
        place = exprs.linear([(self.rows, self.node.shape[-1]), (start, 1), (column, 1)])
        indices = dict(zip(nest, exprs.unflatten(place, [var.extent for var in nest]), strict=True))
        return Phase([column], exprs.replace(exprs.replace(self.effects, {element: total}), indices))

    def _each_row(self, phase: Phase) -> None:
        with self.writer.block("for (i64 line = 0; line < height; line++)"):
            self.writer.bind(self.line, "line")
            self.writer.bind(self.row, "m0 + line")
            self.writer.vector_phase(phase)
