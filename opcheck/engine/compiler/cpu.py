"""Schedules for the CPU: tasks go to threads, and the innermost loops are written to vectorise."""

from opcheck.dtypes import BOOL
from opcheck.engine.compiler import loops
from opcheck.engine.compiler.cpu_writer import LANES, LINE, MAX_UNROLLED, CpuWriter
from opcheck.engine.compiler.expr import Expr, mask_of, stride_of, walk
from opcheck.engine.compiler.kernel import Call, Kernel, Local, Phase, extent_of, load, store
from opcheck.engine.target import identity_of

_BLOCK = 4096  # elements for one task of a long loop
_TRANSPOSE_TILE = 128
_COLUMNS = 1024
_MAX_KEPT_ROW = 1 << 16
_MAX_PREFETCHED = 1024  # elements for each row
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
            if column and column.extent >= MAX_UNROLLED:
                _reduce_columns(kernel, column, threads)
            else:
                _reduce_rows(kernel)
        else:
            kernel.phases[-1].upcoming = _next_plane(kernel)
    writer = CpuWriter(kernel)

    def write_task() -> None:
        for phase in kernel.phases:
            (writer.vector_phase if vectorised else writer.plain_phase)(phase)

    return writer.call(write_task, threaded)


def _tile_map(kernel: Kernel) -> None:
    if not kernel.outer:
        return
    last, read = kernel.outer[-1], loops.transposed_var(kernel)
    if read and last.extent > MAX_UNROLLED:
        _transpose(kernel, read, last)
        return
    nest: list[Expr] = []
    while kernel.outer and extent_of(nest) < _BLOCK // 16:
        var = kernel.outer[-1]
        most = max(LANES, min(_BLOCK, kernel.work // 4) // extent_of(nest))
        nest.insert(0, loops.tile(kernel, var, loops.even_width(var.extent, most, 1 if nest else LINE)))
        if nest[0].extent < var.extent:
            break
    kernel.phases[0].loops = nest


def _transpose(kernel: Kernel, read: Expr, written: Expr) -> None:
    """Rows are interleaved into the tile in power-of-two groups, which compilers do with vector shuffles."""
    exprs, group = kernel.exprs, min(LANES, 1 << (written.extent.bit_length() - 1))
    written = loops.tile(kernel, written, loops.even_width(written.extent, _TRANSPOSE_TILE, LANES))
    read = loops.tile(
        kernel, read, loops.even_width(read.extent, _TRANSPOSE_TILE**2 // written.extent, 2 * LANES)
    )
    groups, row = exprs.var(loops.ceil_div(written.extent, group)), exprs.var(group)
    start = exprs.clamp(exprs.linear([(groups, group)]), written.extent - group + 1)
    kernel.substitute({written: exprs.linear([(start, 1), (row, 1)])})
    at = exprs.flatten([groups, read, row], [groups.extent, read.extent, group])
    staging, effects = loops.through_tile(kernel, read, row, at)
    kernel.phases = [
        Phase([groups, read], loops.unroll(exprs, staging, row)),
        Phase([read, groups, row], effects),
    ]


def _reduce_rows(kernel: Kernel) -> None:
    """Each reduction runs in a vector of partial results, which is then halved down to one."""
    exprs, row = kernel.exprs, kernel.phases[0].loops
    last, upcoming = row[-1], _next_row(kernel)
    if extent_of(row) <= _MAX_KEPT_ROW:
        at = exprs.flatten(row, [var.extent for var in row])
        loops.keep_between_phases(exprs, kernel.phases, at, extent_of(row), least_weight=8)
    narrow = min(LANES, 1 << (last.extent.bit_length() - 1))
    wide = 4 * LANES if last.extent >= 16 * LANES else narrow
    phases = []
    for phase in kernel.phases[:-1]:
        totals = [effect.param[0] for effect in phase.effects if effect.param[1]]
        for total in totals:
            total.size = wide
        done = 0
        for lanes in (wide, narrow):
            if count := (last.extent - done) // lanes:
                phases.append(_in_lanes(kernel, phase, done, count, lanes, 0))
                if not done and phase is kernel.phases[-2]:
                    step, lane = phases[-1].loops[-2:]
                    phases[-1].upcoming = exprs.replace(
                        upcoming, {last: exprs.linear([(step, lanes), (lane, 1)])}
                    )
                done += count * lanes
        if done < last.extent:
            phases.append(
                _in_lanes(kernel, phase, last.extent - narrow, 1, narrow, done + narrow - last.extent)
            )
        for width in (wide >> step for step in range(1, wide.bit_length())):
            var = exprs.var(width)
            low, high = exprs.index(var), exprs.index(var, width)
            halved = [store(exprs, total, low, load(exprs, total, high), total.combiner) for total in totals]
            phases.append(Phase([var], halved))
    kernel.phases[:-1] = phases


def _in_lanes(kernel: Kernel, phase: Phase, start: int, count: int, lanes: int, counted: int) -> Phase:
    """`count` vectors of the phase's last loop, from `start`. The first `counted` lanes add nothing."""
    exprs = kernel.exprs
    (step, lane), effects = loops.part(exprs, phase.effects, phase.loops[-1], start, count, lanes)
    for position, effect in enumerate(effects):
        if combiner := effect.param[1]:
            value, dtype = effect.args[1], effect.dtype
            if counted and combiner not in ("max", "min"):
                repeated = exprs.make("first_lanes", (exprs.index(lane),), counted, BOOL)
                nothing = exprs.literal(identity_of(combiner, dtype), dtype)
                value = exprs.compute("where", (repeated, nothing, value), dtype)
            effects[position] = exprs.rebuild(effect, (exprs.index(lane), value))
    return Phase([*phase.loops[:-1], step, lane], effects)


def _next_row(kernel: Kernel) -> list[Expr]:
    """The next task's loads. A pass over a row that is already in the cache leaves memory free for them."""
    first = kernel.phases[0]
    if len(kernel.phases) < 3 or not kernel.outer or extent_of(first.loops) > _MAX_KEPT_ROW:
        return []
    task = kernel.outer[-1]
    loads = [access for access in loops.global_loads(first.effects) if access.vars & task.vars]
    streaming = [access for access in loads if stride_of(access.args[0], first.loops[-1]) == 1]
    plain = [access for access in streaming if all(atom.op == "var" for atom in access.args[0].args)]
    return kernel.exprs.replace(plain, {task: kernel.exprs.index(task, 1)})


def _next_plane(kernel: Kernel) -> list[Expr]:
    """Loads that cover the next task's plane, spread over the rows that this task writes."""
    exprs, nest = kernel.exprs, kernel.phases[-1].loops
    if len(nest) < 2 or nest[-1].extent <= MAX_UNROLLED or not kernel.outer:
        return []
    upcoming, task, sizes = [], kernel.outer[-1], [var.extent for var in nest]
    for access in loops.global_loads(kernel.phases[0].effects):
        size = stride_of(access.args[0], task) or 0
        each = loops.ceil_div(size, extent_of(nest))
        if 0 < each * nest[-1].extent <= _MAX_PREFETCHED:
            (start,) = exprs.replace(access.args, dict.fromkeys(kernel.phases[0].loops, exprs.zero))
            index = exprs.linear([(start, 1), (exprs.flatten(nest, sizes), each)], size)
            upcoming.append(load(exprs, access.param, index))
    return upcoming[:1]


def _reduce_columns(kernel: Kernel, var: Expr, threads: int) -> None:
    """Many neighbouring reductions run side by side, so that memory is read in order."""
    exprs, row = kernel.exprs, mask_of(kernel.phases[0].loops)
    shares = loops.ceil_div(threads, extent_of(kernel.outer) // var.extent)
    most = max(LANES, min(_COLUMNS, loops.ceil_div(var.extent, shares)))
    column = loops.tile(kernel, var, loops.even_width(var.extent, most, LANES))
    loops.widen_accumulators(kernel, column)
    at, phases = exprs.index(column), []
    for phase in kernel.phases:
        statistics = {
            expr: Local(expr.dtype, column.extent, exprs.anchor())
            for expr in walk(phase.effects, lambda e: bool(e.vars & row))
            if phase.loops and expr.vars & exprs.anchors and not expr.vars & row
            if expr.op not in ("load", "var", "linear", "store")
        }
        if statistics:
            phases.append(Phase([column], [store(exprs, local, at, e) for e, local in statistics.items()]))
        stored = {expr: load(exprs, local, at) for expr, local in statistics.items()}
        phases.append(Phase([*phase.loops, column], exprs.replace(phase.effects, stored)))
    kernel.phases = phases
