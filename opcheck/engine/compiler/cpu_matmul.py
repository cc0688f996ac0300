"""Large matrix products on the CPU: tiles of the right operand are packed, and a shared routine multiplies."""

from collections.abc import Callable
from math import prod

from opcheck.engine.compiler import loops
from opcheck.engine.compiler.access import broadcast_index, strided_layout
from opcheck.engine.compiler.cpu_writer import CpuWriter
from opcheck.engine.compiler.fuse import Asker
from opcheck.engine.compiler.group import Group, Tuning
from opcheck.engine.compiler.kernel import Call, Kernel, Local, Phase, Pointer, store
from opcheck.engine.compiler.nodes import Node
from opcheck.engine.compiler.scalars import type_name
from opcheck.engine.target import VIEWS
from opcheck.engine.tensor import Tensor

ROUTINE = "opcheck_multiply_"  # and then the element type

_STRIP_BYTES = 256  # the widest strip of columns that the routine holds in registers
_ROWS = 6  # and how many rows
_DEPTH = 384
_TILE_BYTES = 1024


def pack(b: Tensor) -> Tensor:
    """The matrix as strips of columns, each contiguous. It pays for an operand that is used again."""
    width = _STRIP_BYTES // b.stored.numpy.itemsize
    return b.pad([(0, -b.shape[1] % width)]).reshape((b.shape[0], -1, width)).permute((1, 0, 2)).materialize()


def plan(node: Node, ask: Callable[[Node, Asker], None], tuning: Tuning, threads: int) -> Callable[[], Call]:
    """`node` has operands `a` and `b`, and one parameter that says whether `b` is packed."""
    (a, b), (packed,) = node.operands, node.params
    *batch, m, n = node.shape
    k = a.shape[-1]
    left = strided_layout(a)
    left.base.pinned = True
    ask(left.base, None)
    group = Group((*batch, k, n), prod(node.shape) * k, tuning, flat=True)
    element = broadcast_index(group.exprs, group.index, b.shape) if not packed else ()
    if packed:
        ask(b, None)
    else:
        _pin_padding(b)
        ask(b, (group, element))

    def make() -> Call:
        exprs, name, itemsize = group.exprs, type_name(node.dtype), node.dtype.numpy.itemsize
        assert node.buffer and left.base.buffer
        *batch_vars, depth_var, column_var = group.axes
        out, strip = Pointer(node.buffer, 0), _STRIP_BYTES // itemsize

        # Columns may be rows of an image. Tiles then hold whole rows, so that packing copies runs.
        value = exprs.zero if packed else group.value(b, element)
        columns = Kernel(exprs, [column_var], [Phase([], [value])], 0, True)
        loops.simplify(columns)
        *row_vars, run = columns.outer
        unit = run.extent if row_vars else strip
        units, wanted_tasks = (
            loops.ceil_div(n, unit),
            loops.ceil_div(2 * threads, prod(batch)) if threads > 1 else 1,
        )
        per_tile = _units_per_tile(units, unit, _TILE_BYTES // itemsize, strip, wanted_tasks)
        width = min(per_tile * unit, n)
        tile = exprs.var(loops.ceil_div(n, width))
        shares = (
            1 if tile.extent * prod(batch) >= threads * (1 if tile.extent % threads == 0 else 3) else threads
        )
        height = loops.ceil_div(loops.ceil_div(m, shares), _ROWS) * _ROWS
        share = exprs.var(loops.ceil_div(m, height))
        depth = loops.even_width(k, _DEPTH, 1)
        pitch = (loops.ceil_div(width * itemsize, 64) | 1) * 64 // itemsize  # odd, to spread over cache sets
        panel = Local(node.dtype, depth * pitch + strip, exprs.anchor())

        declared = [store(exprs, out, exprs.zero, exprs.zero)]
        declared += [] if packed else [store(exprs, panel, exprs.zero, exprs.zero)]
        writer = CpuWriter(Kernel(exprs, [*batch_vars, share, tile], [Phase([], declared)], group.work, True))

        def pack_panel() -> None:
            offset = exprs.var(panel.size)  # of the packed run
            with writer.block("for (i64 k = k0; k < k0 + depth; k++)"):
                writer.bind(depth_var, "k")
                packing = store(exprs, panel, exprs.linear([(offset, 1), (run, 1)]), columns.effects[0])
                if row_vars:
                    with writer.block(f"for (i64 row = n0 / {unit}; row < (n0 + width) / {unit}; row++)"):
                        writer.bind_flat(row_vars, "row")
                        writer.bind(offset, f"(k - k0) * {pitch} + row * {unit} - n0")
                        writer.vector_phase(Phase([run], [packing]))
                else:
                    writer.bind(offset, f"(k - k0) * {pitch} - n0")
                    with writer.block("for (i64 n = n0; n < n0 + width; n++)", "omp simd"):
                        writer.bind(run, "n")
                        writer.effect(packing)

        def write_task() -> None:
            *batch_strides, row_stride, depth_stride = left.strides
            lead = zip(reversed(batch_vars), reversed(batch_strides), strict=False)
            a_start = writer.value(exprs.linear([*lead, (share, height * row_stride)]))
            out_start = writer.value(
                exprs.linear([(exprs.flatten(batch_vars, batch), m * n), (share, height * n)])
            )
            m0, n0 = (writer.value(exprs.linear([term])) for term in ((share, height), (tile, width)))
            writer.line(f"i64 n0 = {n0}, width = MIN({width}, {n} - n0), height = MIN({height}, {m} - {m0});")
            with writer.block(f"for (i64 k0 = 0; k0 < {k}; k0 += {depth})"):
                writer.line(f"i64 depth = MIN({depth}, {k} - k0);")
                if packed:
                    assert b.buffer
                    right = f"{writer.array(Pointer(b.buffer, 0))} + n0 * {k} + k0 * {strip}, {strip}, {k * strip}"
                else:
                    pack_panel()
                    right = f"{writer.array(panel)}, {pitch}, {strip}"
                assert left.base.buffer
                a_at = f"{writer.array(Pointer(left.base.buffer, left.offset))} + {a_start} + k0 * {depth_stride}"
                routine = ROUTINE + name.replace("i", "u")  # signed integers wrap alike
                writer.line(
                    f"void {routine}(i64, i64, i64, const void *, i64, i64, const void *, i64, i64, void *, i64, int);"
                )
                writer.line(
                    f"{routine}(height, width, depth, {a_at}, {row_stride}, "
                    f"{depth_stride}, {right}, out + {out_start} + n0, {n}, k0 > 0);"
                )

        return writer.call(write_task, threaded=True)

    return make


def _pin_padding(node: Node) -> None:
    """Padding is written out once, so that packing a window of it needs no bounds checks."""
    while (node.op in VIEWS or node.op == "cast") and not node.pinned:
        if node.op == "pad":
            node.pinned = True
        else:
            node = node.operands[0]


def _units_per_tile(units: int, unit: int, width: int, strip: int, tasks: int) -> int:
    """Near `width` columns, wasting few lanes of the last vector, and leaving work for every thread."""
    most = max(1, min(units, 3 * width // (2 * unit), max(loops.ceil_div(units, tasks), strip // unit)))
    vector = strip // 4

    def cost(count: int) -> float:
        tiles = [count * unit] * (units // count) + [units % count * unit]
        return sum(
            loops.ceil_div(columns, vector) + 0.5 * loops.ceil_div(columns, strip) for columns in tiles
        )

    return min(range(most, most // 2, -1), key=lambda count: (cost(count), -units % count))
