"""CPU schedules for kernels that reduce: along rows, or down columns."""

from opcheck.engine.compiler import loops
from opcheck.engine.compiler.cpu_writer import LANES, STREAMED_FROM, lanes_within
from opcheck.engine.compiler.expr import Builder, Expr, mask_of, stride_of, walk
from opcheck.engine.compiler.kernel import Kernel, Local, Phase, extent_of, load, store
from opcheck.engine.sizes import is_open, larger, lowest, same, smaller, typical
from opcheck.engine.target import identity_of
from opcheck.spec.dtypes import BOOL

_COLUMNS = 4096
_SHORT_ROW = 16 * LANES
_CACHED_ROW = 1 << 16
_ROWS_TOGETHER = 4
_LIGHT_PASS = 24  # expressions


def reduce_columns(kernel: Kernel, var: Expr, threads: int) -> None:
    """Many neighbouring reductions run side by side, so that memory is read in order."""
    shares = loops.ceil_div(threads, typical(extent_of(kernel.outer) // var.extent))
    # So many columns stay in the cache for later passes.
    cached = 4 * _CACHED_ROW // typical(extent_of(kernel.phases[0].loops))
    most = min(cached, _COLUMNS) if cached >= 16 * LANES else _COLUMNS
    most = smaller(most, loops.ceil_div(var.extent, shares))
    column = loops.tile(kernel, var, loops.even_width(var.extent, larger(LANES, most), LANES))
    loops.widen_accumulators(kernel, column)
    passes, kernel.phases = kernel.phases, []
    for phase in passes:
        kernel.phases += _statistics(kernel.exprs, phase, column)
        across = Phase([*phase.loops, column], phase.effects)
        is_only_pass = len(passes) == 2 and phase is passes[0]
        kernel.phases += _several_rows_at_once(kernel.exprs, across) if is_only_pass else [across]


def _several_rows_at_once(exprs: Builder, phase: Phase) -> list[Phase]:
    """The totals are loaded and stored less often, and memory serves several streams."""
    *outer, rows, column = phase.loops
    is_light = len(walk(phase.effects)) <= _LIGHT_PASS
    if not is_light or typical(column.extent) < _SHORT_ROW or lowest(rows.extent) <= _ROWS_TOGETHER:
        return [phase]
    whole = loops.in_whole_steps(rows.extent, _ROWS_TOGETHER)
    (steps, row), effects = loops.part(exprs, phase.effects, rows, 0, whole // _ROWS_TOGETHER, _ROWS_TOGETHER)
    phases = [Phase([*outer, steps, column], [])]
    for effect in effects:
        (at, term), (total, combiner) = effect.args, effect.param
        combined = loops.in_pairs(exprs, combiner, loops.unroll(exprs, [term], row))
        phases[0].effects.append(store(exprs, total, at, combined, combiner))
    if not same(whole, rows.extent):
        rest, effects = loops.part(exprs, phase.effects, rows, whole, rows.extent - whole)
        phases.append(Phase([*outer, *rest, column], effects))
    return phases


def reduce_rows(kernel: Kernel) -> None:
    """Each reduction runs in a vector of partial results.

    Short rows go in batches, whose partial results are combined, and statistics computed, as vectors.
    """
    exprs, row = kernel.exprs, kernel.phases[0].loops
    length = typical(extent_of(row))
    batch = LANES if length < _SHORT_ROW else LANES // 2
    if kernel.outer and length <= 2 * _SHORT_ROW:
        which = loops.tile(kernel, kernel.outer[-1], min(batch, lowest(kernel.outer[-1].extent)))
    else:
        which = exprs.var(1)
    loops.widen_accumulators(kernel, which)
    upcoming, nest = _next_task(kernel), [which, *row]
    if length <= _CACHED_ROW:
        at = exprs.flatten(nest, [var.extent for var in nest])
        loops.keep_between_phases(exprs, kernel.phases, at, extent_of(nest), least_weight=8)
    (*passes, last), kernel.phases = kernel.phases, []
    for phase in passes:
        kernel.phases += _statistics(exprs, phase, which)
        kernel.phases += _in_vectors(exprs, phase, which, upcoming if phase is passes[-1] else [])
    kernel.phases += _statistics(exprs, last, which)
    kernel.phases.append(Phase([which, *last.loops], last.effects))


def _statistics(exprs: Builder, phase: Phase, which: Expr) -> list[Phase]:
    """Takes out of a pass what it computes from earlier reductions alone, to be computed first for each."""
    row, at = mask_of(phase.loops), exprs.index(which)
    kept = {
        expr: Local(expr.dtype, which.extent, exprs.anchor())
        for expr in walk(phase.effects, lambda e: bool(e.vars & row))
        if expr.vars & exprs.anchors and not expr.vars & row
        if expr.op not in ("load", "var", "linear", "store")
    }
    if not kept or not which.moves:
        return []
    phase.effects = exprs.replace(phase.effects, {e: load(exprs, local, at) for e, local in kept.items()})
    return [Phase([which], [store(exprs, local, at, expr) for expr, local in kept.items()])]


def _in_vectors(exprs: Builder, phase: Phase, which: Expr, upcoming: list[Expr]) -> list[Phase]:
    *outer, var = phase.loops
    narrow = LANES if is_open(var.extent) else lanes_within(var.extent)
    wide = 4 * LANES if typical(var.extent) >= _SHORT_ROW else narrow
    totals: list[Local] = [effect.param[0] for effect in phase.effects if effect.param[1]]
    partials = {t: Local(t.dtype, which.extent * wide, exprs.anchor(), t.combiner) for t in totals}

    def stretch(start: int, count: int, lanes: int, repeated: int = 0) -> Phase:
        """`count` vectors from `start`, of which the first `repeated` lanes have been counted."""
        (step, lane), effects = loops.part(exprs, phase.effects, var, start, count, lanes)
        for position, effect in enumerate(effects):
            if combiner := effect.param[1]:
                value = effect.args[1]
                if not same(repeated, 0) and combiner not in ("max", "min"):
                    counted = exprs.make("first_lanes", (exprs.index(lane),), repeated, BOOL)
                    nothing = exprs.literal(identity_of(combiner, value.dtype), value.dtype)
                    value = exprs.compute("where", (counted, nothing, value), value.dtype)
                at = exprs.linear([(which, wide), (lane, 1)])
                effects[position] = store(exprs, partials[effect.param[0]], at, value, combiner)
        fetched = exprs.replace(upcoming, {var: exprs.linear([(step, lanes), (lane, 1)])})
        return Phase([which, *outer, step, lane], effects, fetched if same(start, 0) else [])

    phases, done, spared = [], 0, int(is_open(var.extent % narrow))  # so that the last stretch is never empty
    for lanes in (wide, narrow):
        if not same(count := (var.extent - spared - done) // lanes, 0):
            phases.append(stretch(done, count, lanes))
            done += count * lanes
    if lowest(var.extent) < narrow:
        phases.append(stretch(done, 1, var.extent - done))
    elif not same(done, var.extent):
        phases.append(stretch(var.extent - narrow, 1, narrow, done + narrow - var.extent))
    for total, partial in partials.items():
        phases += _combine_lanes(exprs, partial, total)
    return phases


def _combine_lanes(exprs: Builder, partial: Local, total: Local) -> list[Phase]:
    """Halves the partial results until one is left for each row.

    Within a vector, the rows of a batch go together, and neighbours make the pairs.
    """
    combiner, total.combiner, phases = total.combiner or "", None, []
    while partial is not total:
        half = partial.size // total.size // 2
        half = 1 if total.size > 1 and half < LANES else half
        pairs, lane = exprs.var(partial.size // 2 // half), exprs.var(half)
        size = partial.size // 2
        halved = total if size == total.size else Local(total.dtype, size, exprs.anchor())
        both = [load(exprs, partial, exprs.linear([(pairs, 2 * half), (lane, 1)], at)) for at in (0, half)]
        combined = exprs.compute(combiner, tuple(both), total.dtype)
        phases.append(
            Phase([pairs, lane], [store(exprs, halved, exprs.linear([(pairs, half), (lane, 1)]), combined)])
        )
        partial = halved
    return phases


def _next_task(kernel: Kernel) -> list[Expr]:
    """Its loads, and the lines that this task will write. A pass over a cached row leaves memory free."""
    first = kernel.phases[0]
    if len(kernel.phases) < 3 or not kernel.outer or typical(extent_of(first.loops)) > _CACHED_ROW:
        return []
    task = kernel.outer[-1]
    streaming = [
        access
        for access in loops.global_loads(first.effects)
        if access.vars & task.vars and stride_of(access.args[0], first.loops[-1]) == 1
        if not loops.global_loads(list(access.args))  # an index from data cannot be read ahead safely
    ]
    results = [
        load(kernel.exprs, effect.param[0], effect.args[0])
        for effect in kernel.phases[-1].effects
        if stride_of(effect.args[0], first.loops[-1]) == 1
        and typical(effect.param[0].buffer.nbytes) < STREAMED_FROM
    ]
    return kernel.exprs.replace(streaming, {task: kernel.exprs.index(task, 1)}) + results
