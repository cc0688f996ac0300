"""Schedules a product on the CPU: a shared routine fills a tile, and the kernel finishes it while hot."""

from itertools import product as combinations
from math import prod

from opcheck.engine.compiler import loops
from opcheck.engine.compiler.cpu_matmul import STRIP_BYTES, Product, strip_width
from opcheck.engine.compiler.cpu_writer import LANES, LINE, STREAMED_FROM, CpuWriter
from opcheck.engine.compiler.expr import Builder, Expr, stride_of, walk
from opcheck.engine.compiler.kernel import Call, Kernel, Local, Phase, Pointer, extent_of, load, store
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.compiler.walks import Walk
from opcheck.engine.sizes import divides, same, smaller, typical

MULTIPLY, PACK = "opcheck_multiply_", "opcheck_pack_"  # and then the routine's name

_DECLARATIONS = (
    f"void {MULTIPLY}{{0}}(i64, i64, const void *, i64 *, const i64 *, i64, i64,"
    " void *, i64, void *, i64, i64 *, const void *, i64);"
    f" void {PACK}{{0}}(void *, i64, const void *, i64, i64, i64);"
)
_ROWS, _MOST_ROWS = 24, 144  # of a tile; the first is a multiple of each height that the routine works in
_TURNED_ROWS = 48  # a multiple of those heights too, and of a vector
_SHALLOW = 32  # a depth up to which a tile should stay in the first cache, and fetching ahead hides nothing
_LONGEST_RUN = 768
_PANEL_BYTES = 1 << 17  # of the right operand, for one tile
_FETCHED_FROM = 1 << 18  # bytes of a buffer that is unlikely to be in the cache
_THREADED_FROM = 1 << 18  # multiplications


def schedule(kernel: Kernel, node: Primitive, threads: int) -> Call:
    """`kernel` computes each of its elements from one of the product's."""
    loops.simplify(kernel)
    (element,) = (expr for expr in walk(kernel.effects) if expr.op == "product")
    nest = [var for var, _ in sorted(element.args[0].terms, key=lambda term: -typical(term[1]))]
    if nest and (following := kernel.outer[kernel.outer.index(nest[-1]) + 1 :]):
        return _TurnedTiles(kernel, node, element, nest, extent_of(following)).call()
    return _Tiles(kernel, node, element, nest, *_tile(node, threads)).call()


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
    """`nest` has the kernel's loops in the order of the product's elements."""

    def __init__(
        self, kernel: Kernel, node: Primitive, element: Expr, nest: list[Expr], height: int, width: int
    ) -> None:
        self.element, self.nest = element, nest
        self.effects, self.exprs, self.node, self.width = kernel.effects, kernel.exprs, node, width
        self.product: Product = node.params[0]
        exprs, (*lead, m, n) = kernel.exprs, node.shape
        self.batch, self.tile = exprs.var(prod(lead)), exprs.var(ceil_div(n, width))
        chunks, self.top = self._chunks(m, height)
        self.row, self.line = exprs.var(m), exprs.var(height)  # in the matrix, and in the tile
        self.rows = exprs.flatten([self.batch, self.row], [self.batch.extent, m])
        self.sums = Local(node.dtype, height * width, exprs.anchor())
        self.offsets = Local(self.row.dtype, height, exprs.anchor())
        self.panel = Local(node.dtype, self.product.depth * width, exprs.anchor(), lasting=True)
        tasks = self._in_order(chunks)
        self.writer = CpuWriter(Kernel(exprs, tasks, [Phase([], self.effects)], kernel.work, True))

    def _in_order(self, chunks: list[Expr]) -> list[Expr]:
        """A chunk of rows stays cached while packed tiles pass. Otherwise one packing serves all chunks."""
        if not self.product.packed:
            return [self.batch, self.tile, *chunks]
        strides = [typical(stride) for _, stride in self.product.left.axes[0]]
        if self.batch.moves and 0 < strides[0] < strides[-1]:  # the matrices are interleaved, as groups are
            return [*chunks, self.batch, self.tile]
        return [self.batch, *chunks, self.tile]

    def _chunks(self, rows: int, height: int) -> tuple[list[Expr], Expr]:
        """The loops over the tiles of a column, and a tile's first row."""
        chunk = self.exprs.var(ceil_div(rows, height))
        return [chunk], self.exprs.linear([(chunk, height)])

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
        top, start = self.top, exprs.linear([(self.tile, width)])
        writer.line(f"i64 m0 = {writer.value(top)}, n0 = {writer.value(start)};")
        writer.line(f"i64 height = MIN({height}, {m} - m0), width = MIN({width}, {n} - n0);")
        operands = f"{self._left()}, {self._right()}"
        upcoming = f"{self._upcoming(top, start)}, {self._next_panel()}"

        def multiply(into: str, pitch: int) -> None:
            routine = MULTIPLY + self.product.routine
            writer.line(f"{routine}(height, width, {operands}, {into}, {pitch}, {upcoming});")

        sums, corner = writer.array(self.sums), self._corner_in_result(top, start)
        if corner and divides(LINE, n * self.node.dtype.numpy.itemsize):  # the routine writes whole vectors
            multiply(*corner)
            return
        if not corner:
            multiply(sums, width)
        rest = n - loops.in_whole_steps(n, width)
        if not same(n, rest):
            whole = exprs.var((n - rest) // width)
            with writer.block(f"if (n0 < {n - rest})"):
                if corner:
                    multiply(*corner)
                else:
                    writer.bind(whole, writer.value(exprs.index(self.tile)))
                    self._finish(exprs.linear([(whole, width)]), width)
        if not same(rest, 0):
            with writer.block(f"if (n0 == {n - rest})"):
                if corner:
                    multiply(sums, width)
                self._finish(exprs.linear((), n - rest), rest)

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
        writer, exprs, depth = self.writer, self.exprs, self.product.depth
        strip = strip_width(self.node.shape[-1], self.node.dtype)
        matrix, pitch = self._matrix(exprs.index(self.batch))
        if self.product.packed:
            return f"(void *)({matrix} + n0 * {depth}), {strip}"
        panel, number = f"{writer.array(self.panel)}, {strip}", writer.value(self._panels_done())
        packing = f"{PACK}{self.product.routine}({panel}, {matrix} + n0, {pitch}, {depth}, width);"
        writer.line(f"if (*HELD(scratch) != {number}) *HELD(scratch) = {number}, {packing}")
        return panel

    def _matrix(self, number: Expr) -> tuple[str, int]:
        """The address of one of the right operand's, and the distance between its rows."""
        *stack, down, _ = self.product.right.axes
        start = self.writer.value(_position(self.exprs, number, sum(stack, ())))
        return f"{self._operand(1, self.product.right.offset)} + {start}", down[0][1] if down else 0

    def _panels_done(self) -> Expr:
        """With this task's own."""
        return self.exprs.linear([(self.batch, self.tile.extent), (self.tile, 1)], 1)

    def _next_panel(self) -> str:
        """Where the columns lie that the next task will pack, if they are unlikely to be in the cache."""
        source = self.node.operands[1]
        if self.product.packed or source.bulk * source.dtype.numpy.itemsize < _FETCHED_FROM:
            return "0, 0"
        number, tile = self.exprs.divide(self._panels_done(), self.tile.extent)
        matrix, pitch = self._matrix(number)
        return f"{matrix} + {self.writer.value(tile)} * {self.width}, {pitch}"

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
        total = load(exprs, self.sums, exprs.linear([(self.line, self.width), (column, 1)]), self.line)
        return Phase([column], self._effects_at(self.rows, exprs.linear([(start, 1), (column, 1)]), total))

    def _effects_at(self, row: Expr, column: Expr, total: Expr) -> list[Expr]:
        exprs, place = self.exprs, self.exprs.linear([(row, self.node.shape[-1]), (column, 1)])
        indices = exprs.unflatten(place, [var.extent for var in self.nest])
        effects = exprs.replace(self.effects, {self.element: total})
        return exprs.replace(effects, dict(zip(self.nest, indices, strict=True)))

    def _finish(self, start: Expr, count: int) -> None:
        self._each_row(self._finishing(start, count))

    def _each_row(self, phase: Phase) -> None:
        with self.writer.block("for (i64 line = 0; line < height; line++)"):
            self.writer.bind(self.line, "line")
            self.writer.bind(self.row, "m0 + line")
            self.writer.vector_phase(phase)


class _TurnedTiles(_Tiles):
    """For a result that lies along the product's rows, in runs of `run`. A run's last tile steps back."""

    def __init__(self, kernel: Kernel, node: Primitive, element: Expr, nest: list[Expr], run: int) -> None:
        self.run = run
        height = _TURNED_ROWS * min(max(typical(run) // (32 * _TURNED_ROWS), 1), 4)
        super().__init__(kernel, node, element, nest, height, strip_width(node.shape[-1], node.dtype))

    def _chunks(self, rows: int, height: int) -> tuple[list[Expr], Expr]:
        exprs = self.exprs
        runs, chunk = exprs.var(rows // self.run), exprs.var(ceil_div(self.run, height))
        within = exprs.clamp(exprs.linear([(chunk, height)]), self.run - height + 1)
        return [runs, chunk], exprs.linear([(runs, self.run), (within, 1)])

    def _finish(self, start: Expr, count: int) -> None:
        """As in a transposition, rows are interleaved in groups."""
        exprs, height = self.exprs, self.line.extent
        groups, row, column, filled = map(exprs.var, (height // LANES, LANES, count, self.width))
        line = exprs.linear([(groups, LANES), (row, 1)])
        turned = Local(self.node.dtype, self.sums.size, exprs.anchor())

        def place(var: Expr) -> Expr:
            return exprs.linear([(groups, self.width * LANES), (var, LANES), (row, 1)])

        self.writer.declare(turned)
        total = load(exprs, self.sums, exprs.linear([(line, self.width), (filled, 1)]), groups)
        staging = loops.unroll(exprs, [store(exprs, turned, place(filled), total)], row)
        self.writer.vector_phase(Phase([groups, filled], staging))
        rows = exprs.linear([(self.batch, self.row.extent), (self.top, 1), (line, 1)])
        at = exprs.linear([(start, 1), (column, 1)])
        effects = self._effects_at(rows, at, load(exprs, turned, place(column)))
        self.writer.vector_phase(Phase([column, groups, row], effects))
