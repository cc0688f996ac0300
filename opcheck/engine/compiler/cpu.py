"""Schedules for the CPU: tasks go to threads, and the innermost loops are written to vectorise."""

from opcheck.engine.compiler import loops
from opcheck.engine.compiler.cpu_ordered import side_by_side
from opcheck.engine.compiler.cpu_reductions import reduce_columns, reduce_rows
from opcheck.engine.compiler.cpu_writer import (
    LANES,
    LINE,
    MAX_UNROLLED,
    STREAMED_FROM,
    CpuWriter,
    lanes_within,
)
from opcheck.engine.compiler.expr import Expr, stride_of, walk
from opcheck.engine.compiler.kernel import Call, Kernel, Local, Phase, extent_of, load
from opcheck.engine.sizes import highest, is_open, lowest, same, typical

_BLOCK = 4096  # elements for one task of a long loop
_LONGEST_WHOLE = 1 << 22
_TRANSPOSE_TILE = 128
_CACHE_SETS_BYTES = 2048  # addresses a multiple of this apart share one or two sets
_MAX_PREFETCHED = 1024  # elements for each row
_STRIP, _MAX_SHARED_TAPS = 4, 64
_THREADED_FROM = 1 << 18  # elements times operations


def schedule(kernel: Kernel, threads: int) -> Call:
    vectorised = kernel.tuned and not kernel.ordered
    threaded = kernel.tuned and kernel.work * len(walk(kernel.effects)) >= _THREADED_FROM
    if vectorised:
        loops.simplify(kernel)
        if len(kernel.phases) == 1:
            _tile_map(kernel)
        elif kernel.phases[0].effects[0].param[1]:
            column = loops.column_var(kernel)
            if column and typical(column.extent) >= MAX_UNROLLED:
                reduce_columns(kernel, column, threads)
            else:
                reduce_rows(kernel)
        else:
            _in_strips(kernel)
            kernel.phases[-1].upcoming = _next_plane(kernel)
    elif kernel.tuned:
        vectorised = side_by_side(kernel, threads)
    is_map = not kernel.tuned and not kernel.ordered and len(kernel.phases) == 1
    row = (
        kernel.outer.pop() if is_map and kernel.outer and highest(kernel.outer[-1].extent) >= LANES else None
    )
    writer = CpuWriter(kernel)

    def write_task() -> None:
        if row:  # no schedule, but a build that optimises can still make vectors of it
            writer.simd(row, kernel.effects)
            return
        for phase in kernel.phases:
            (writer.vector_phase if vectorised else writer.plain_phase)(phase)

    return writer.call(write_task, threaded)


def _tile_map(kernel: Kernel) -> None:
    if not kernel.outer:
        return
    last, read = kernel.outer[-1], loops.transposed_var(kernel)
    if read and highest(last.extent) > MAX_UNROLLED:
        (_transpose_once if kernel.effects[0].param[0].buffer.fixed else _transpose)(kernel, read, last)
        return
    _share_loads(kernel)
    nest: list[Expr] = []
    while kernel.outer and typical(extent_of(nest)) < _BLOCK // 16:
        var = kernel.outer[-1]
        most = max(LANES, min(_BLOCK, kernel.work // 4) // typical(extent_of(nest)))
        if not nest and typical(var.extent) <= _LONGEST_WHOLE and len(loops.borders(kernel.effects, var)) > 2:
            most = var.extent  # in a tile, each element would have to check whether it is in the padding
        nest.insert(0, loops.tile(kernel, var, loops.even_width(var.extent, most, 1 if nest else LINE)))
        if not same(nest[0].extent, var.extent):
            break
    kernel.phases[0].loops = nest
    kernel.phases[0].upcoming = _next_rows(kernel)


def _next_rows(kernel: Kernel) -> list[Expr]:
    """Loads that cover the row in which the next task will jump about, which no hardware could foresee."""
    exprs, nest, upcoming = kernel.exprs, kernel.phases[0].loops, []
    for access in loops.global_loads(kernel.effects) if kernel.outer and len(nest) == 1 else ():
        index, (var,), task = access.args[0], nest, kernel.outer[-1]
        picks = [(atom, factor) for atom, factor in index.terms if atom.vars & var.vars]
        if len(picks) == 1 and picks[0][0].op == "pick" and picks[0][1] == 1:
            row, each = (
                exprs.linear([(index, 1), (picks[0][0], -1)]),
                loops.ceil_div(picks[0][0].extent, var.extent),
            )
            if (
                row.vars & task.vars
                and not is_open(var.extent)
                and highest(each) <= MAX_UNROLLED
                and not loops.global_loads([row])
            ):
                (following,) = exprs.replace([row], {task: exprs.index(task, 1)})
                upcoming.append(load(exprs, access.param, exprs.linear([(following, 1), (var, each)])))
    return upcoming[:1]


def _transpose(kernel: Kernel, read: Expr, written: Expr) -> None:
    """Rows are interleaved into the tile in power-of-two groups, which compilers do with vector shuffles."""
    exprs, group = kernel.exprs, lanes_within(written.extent)
    written = loops.tile(kernel, written, _snug_width(written.extent, _TRANSPOSE_TILE, LANES))
    most = min(_TRANSPOSE_TILE**2 // typical(written.extent), 2 * _TRANSPOSE_TILE)
    read = loops.tile(kernel, read, _snug_width(read.extent, most, 2 * LANES))
    if _is_direct(kernel, read, written):
        kernel.outer += [read, written]
        read, written = loops.tile(kernel, read, LANES), loops.tile(kernel, written, LANES)
    groups, row, kernel.phases[0].effects = loops.in_tiles(exprs, kernel.effects, written, group)
    at = exprs.flatten([groups, read, row], [groups.extent, read.extent, group])
    staging, effects = loops.through_tile(kernel, read, row, at)
    kernel.phases = [
        Phase([groups, read], loops.unroll(exprs, staging, row)),
        Phase([read, groups, row], effects),
    ]


def _snug_width(extent: int, most: int, multiple: int) -> int:
    """Where tiles overlap, two threads write the same lines."""
    widths = [loops.even_width(extent, most * quarters // 4, multiple) for quarters in (4, 3, 2)]
    return min(widths, key=lambda width: typical(-extent % width) * 16 // typical(extent))


def _transpose_once(kernel: Kernel, read: Expr, written: Expr) -> None:
    """Plain tiles, for a constant. Compiling the shuffles would take longer than they save."""
    across = loops.tile(kernel, written, loops.even_width(written.extent, 2 * LANES, LANES))
    kernel.phases[0].loops = [loops.tile(kernel, read, loops.even_width(read.extent, 4 * LANES, 1)), across]


def _is_direct(kernel: Kernel, read: Expr, written: Expr) -> bool:
    """Whether to go a block at a time, in registers.

    That writes to many rows at once, so they must stay in the cache, and not all fall in one of its sets.
    """
    (result, *_), size = kernel.effects, kernel.effects[0].dtype.numpy.itemsize
    apart = typical(stride_of(result.args[0], read) or 0) * size
    is_cached = kernel.work * size < STREAMED_FROM and apart % _CACHE_SETS_BYTES != 0
    return size == 4 and min(lowest(read.extent), lowest(written.extent)) >= LANES and is_cached


def _share_loads(kernel: Kernel) -> None:
    """Where vectors run across channels, neighbouring windows are computed together."""
    exprs, phase, loads = kernel.exprs, kernel.phases[0], len(loops.global_loads(kernel.effects))
    if len(kernel.outer) < 3 or len(phase.effects) > 1 or not 8 < loads <= 2 * _MAX_SHARED_TAPS:
        return
    across = kernel.outer[-2]
    width = loops.even_width(typical(across.extent), _STRIP, 1)
    strips, place, effects = loops.in_tiles(exprs, phase.effects, across, width)
    effects = loops.unroll(exprs, effects, place)
    if 3 * len(loops.global_loads(effects)) < 2 * width * loads:
        kernel.outer[-2:-1], phase.effects = [strips] * strips.moves, effects


def _in_strips(kernel: Kernel) -> None:
    """Windows in neighbouring rows share most of their taps, so several rows are computed together."""
    exprs, phase = kernel.exprs, kernel.phases[-1]
    taps = sum(expr.op == "load" and isinstance(expr.param, Local) for expr in walk(phase.effects))
    if (
        len(phase.loops) < 2
        or highest(phase.loops[-1].extent) <= MAX_UNROLLED
        or not 4 < taps <= _MAX_SHARED_TAPS
    ):
        return
    rows = phase.loops[-2]
    height = loops.even_width(typical(rows.extent), _STRIP, 1)
    strips, row, effects = loops.in_tiles(exprs, phase.effects, rows, height)
    phase.loops[-2], phase.effects = strips, loops.unroll(exprs, effects, row)


def _next_plane(kernel: Kernel) -> list[Expr]:
    """Loads that cover the next task's plane, spread over the rows that this task writes."""
    exprs, nest = kernel.exprs, kernel.phases[-1].loops
    if len(nest) < 2 or is_open(extent_of(nest)) or nest[-1].extent <= MAX_UNROLLED or not kernel.outer:
        return []
    upcoming, task, sizes = [], kernel.outer[-1], [var.extent for var in nest]
    for access in loops.global_loads(kernel.phases[0].effects):
        size = stride_of(access.args[0], task) or 0
        each = loops.ceil_div(size, extent_of(nest))
        if 0 < each * nest[-1].extent <= _MAX_PREFETCHED and not loops.global_loads(list(access.args)):
            (start,) = exprs.replace(access.args, dict.fromkeys(kernel.phases[0].loops, exprs.zero))
            index = exprs.linear([(start, 1), (exprs.flatten(nest, sizes), each)], size)
            upcoming.append(load(exprs, access.param, index))
    return upcoming[:1]
