"""Large matrix products on the CPU: tiles of the right operand are packed for one shared inner routine."""

from collections.abc import Callable
from math import prod

from opcheck.engine.compiler import loops
from opcheck.engine.compiler.access import broadcast_index, strided_layout
from opcheck.engine.compiler.cpu_writer import LINE, CpuWriter
from opcheck.engine.compiler.expr import Expr
from opcheck.engine.compiler.fuse import Asker
from opcheck.engine.compiler.group import Group, Tuning
from opcheck.engine.compiler.kernel import Call, Kernel, Local, Phase, Pointer, store
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.compiler.scalars import type_name
from opcheck.engine.target import VIEWS
from opcheck.engine.tensor import Tensor

ROUTINE = "opcheck_multiply_"  # and then the element type

_PARAMETERS = "i64, i64, i64, const void *, i64, i64, const void *, i64, i64, void *, i64, int"
_STRIP_BYTES = 256  # the widest strip of columns that the routine holds in registers
_ROWS = 6  # and how many rows
_DEPTH = 384
_TILE_BYTES = 1024


def pack(b: Tensor) -> Tensor:
    """The matrix as strips of columns, each contiguous. It pays for an operand that is used again."""
    width = _STRIP_BYTES // b.stored.numpy.itemsize
    return b.pad([(0, -b.shape[1] % width)]).reshape((b.shape[0], -1, width)).permute((1, 0, 2)).materialize()


def _pointer(node: Primitive, offset: int = 0) -> Pointer:
    assert node.buffer
    return Pointer(node.buffer, offset)


class TiledProduct:
    """A task computes one tile of columns, for all rows or a share of them, some depth at a time.

    The node's one parameter says whether its right operand is packed. If not, whatever is fused into that
    operand, such as a convolution's windows, is computed as each tile is packed.
    """

    def __init__(
        self, node: Primitive, ask: Callable[[Primitive, Asker], None], tuning: Tuning, threads: int
    ) -> None:
        (a, self.b), (self.packed,) = node.operands, node.params
        self.node, self.threads = node, threads
        *self.batch, self.m, self.n = node.shape
        self.k = a.shape[-1]
        self.strip = _STRIP_BYTES // node.dtype.numpy.itemsize
        self.left = strided_layout(a)
        self.left.base.pinned = True
        ask(self.left.base, None)
        self.group = group = Group((*self.batch, self.k, self.n), node.size * self.k, tuning, flat=True)
        self.element = () if self.packed else broadcast_index(group.exprs, group.index, self.b.shape)
        _pin_padding(self.b)
        ask(self.b, None if self.packed else (group, self.element))

    def call(self) -> Call:
        exprs, (m, n, k), batch = self.group.exprs, (self.m, self.n, self.k), self.group.axes[:-2]
        # Columns may be rows of an image. Tiles then hold whole rows, so that packing copies runs.
        value = exprs.zero if self.packed else self.group.value(self.b, self.element)
        columns = Kernel(exprs, self.group.axes[-1:], [Phase([], [value])], 0, True)
        loops.simplify(columns)
        width = self._tile_width(columns.outer[-1].extent if len(columns.outer) > 1 else self.strip)
        tile = exprs.var(ceil_div(n, width))
        tasks = tile.extent * prod(self.batch)
        shares = 1 if tasks % self.threads == 0 or tasks >= 3 * self.threads else self.threads
        height = ceil_div(ceil_div(m, shares), _ROWS) * _ROWS
        share, depth = exprs.var(ceil_div(m, height)), loops.even_width(k, _DEPTH, 1)

        result = store(exprs, _pointer(self.node), exprs.zero, exprs.zero)
        writer = CpuWriter(Kernel(exprs, [*batch, share, tile], [Phase([], [result])], self.group.work, True))
        *batch_strides, a_row, a_step = self.left.strides
        lead = zip(reversed(batch), reversed(batch_strides), strict=False)
        a_start = exprs.linear([*lead, (share, height * a_row)])
        out_start = exprs.linear([(exprs.flatten(batch, self.batch), m * n), (share, height * n)])
        routine = ROUTINE + type_name(self.node.dtype).replace("i", "u")  # signed integers wrap alike
        writer.line(f"void {routine}({_PARAMETERS});")

        def write_task() -> None:
            m0, n0 = (writer.value(exprs.linear([term])) for term in ((share, height), (tile, width)))
            writer.line(f"i64 n0 = {n0}, width = MIN({width}, {n} - n0), height = MIN({height}, {m} - {m0});")
            with writer.block(f"for (i64 k0 = 0; k0 < {k}; k0 += {depth})"):
                writer.line(f"i64 depth = MIN({depth}, {k} - k0);")
                right = (
                    self._packed(writer) if self.packed else self._pack_tile(writer, columns, width, depth)
                )
                a = f"{writer.array(_pointer(self.left.base, self.left.offset))} + {writer.value(a_start)}"
                left, out = f"{a} + k0 * {a_step}, {a_row}, {a_step}", f"out + {writer.value(out_start)} + n0"
                writer.line(f"{routine}(height, width, depth, {left}, {right}, {out}, {n}, k0 > 0);")

        return writer.call(write_task, threaded=True)

    def _tile_width(self, unit: int) -> int:
        """Whole units that waste few lanes of the last vector, and leave work for every thread."""
        units, usual = ceil_div(self.n, unit), _TILE_BYTES // self.node.dtype.numpy.itemsize
        tasks = ceil_div(2 * self.threads, prod(self.batch)) if self.threads > 1 else 1
        most = max(1, min(units, 3 * usual // (2 * unit), max(ceil_div(units, tasks), self.strip // unit)))

        def cost(count: int) -> tuple[float, int]:
            tiles = [count * unit] * (units // count) + [units % count * unit]
            return sum(
                ceil_div(4 * t, self.strip) + ceil_div(t, self.strip) / 2 for t in tiles
            ), -units % count

        return min(self.n, unit * min(range(most, most // 2, -1), key=cost))

    def _packed(self, writer: CpuWriter) -> str:
        start = f"{writer.array(_pointer(self.b))} + n0 * {self.k} + k0 * {self.strip}"
        return f"{start}, {self.strip}, {self.k * self.strip}"

    def _pack_tile(self, writer: CpuWriter, columns: Kernel, width: int, depth: int) -> str:
        exprs, itemsize = self.group.exprs, self.node.dtype.numpy.itemsize
        pitch = (ceil_div(width * itemsize, LINE) | 1) * LINE // itemsize  # odd, to spread over cache sets
        panel = Local(self.node.dtype, depth * pitch + self.strip, exprs.anchor())
        writer.declare(panel)
        rows: list[Expr] = columns.outer[:-1]
        run, offset = columns.outer[-1], exprs.var(panel.size)
        packing = store(exprs, panel, exprs.linear([(offset, 1), (run, 1)]), columns.effects[0])
        with writer.block("for (i64 k = k0; k < k0 + depth; k++)"):
            writer.bind(self.group.axes[-2], "k")
            if rows:
                with writer.block(
                    f"for (i64 row = n0 / {run.extent}; row * {run.extent} < n0 + width; row++)"
                ):
                    writer.bind_flat(rows, "row")
                    writer.bind(offset, f"(k - k0) * {pitch} + row * {run.extent} - n0")
                    writer.vector_phase(Phase([run], [packing]))
            else:
                writer.bind(offset, f"(k - k0) * {pitch} - n0")
                with writer.block("for (i64 n = n0; n < n0 + width; n++)", "omp simd"):
                    writer.bind(run, "n")
                    writer.effect(packing)
        return f"{writer.array(panel)}, {pitch}, {self.strip}"


def _pin_padding(node: Primitive) -> None:
    """Padding is written out once, so that packing a window of it needs no bounds checks."""
    while (node.op in VIEWS or node.op == "cast") and not node.pinned:
        if node.op == "pad":
            node.pinned = True
        else:
            node = node.operands[0]
