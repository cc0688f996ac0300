"""Schedules for the CPU: tasks go to threads, and the innermost loops are written to vectorise."""

from collections.abc import Callable
from itertools import pairwise

from opcheck.engine.compiler import loops
from opcheck.engine.compiler.expr import Expr, mask_of, walk
from opcheck.engine.compiler.kernel import Call, Kernel, Local, Phase, extent_of, load, store
from opcheck.engine.compiler.scalars import type_name
from opcheck.engine.compiler.writer import Writer

_LINE = 64  # bytes, of a cache line and of the widest vector
_LANES = 16
_BLOCK = 4096  # elements for one task of a long loop
_TRANSPOSE_TILE = 64
_COLUMNS = 1024
_MAX_UNROLLED = 4
_MAX_KEPT_ROW = 1 << 16
_MAX_ON_STACK = 1 << 14  # bytes
_THREADED_FROM = 1 << 15  # elements times operations


class CpuWriter(Writer):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel, "i64")
        self.scratch = 0

    def declaration(self, local: Local, name: str) -> str:
        c_type, nbytes = type_name(local.dtype), local.size * local.dtype.numpy.itemsize
        if nbytes <= _MAX_ON_STACK:
            return f"{c_type} {name}[{local.size}]{f' __attribute__((aligned({_LINE})))' * (local.size > 1)};"
        start, self.scratch = self.scratch, self.scratch + loops.ceil_div(nbytes, _LINE) * _LINE
        return f"{c_type} *restrict {name} = ({c_type} *)(scratch + {start});"

    def vector_phase(self, phase: Phase) -> None:
        """The steps of the innermost loop must be independent."""
        exprs, nest, effects = self.kernel.exprs, [var for var in phase.loops if var.high], phase.effects
        effects = exprs.replace(effects, {var: exprs.zero for var in phase.loops if not var.high})
        combines = any(effect.param[1] for effect in effects)
        if len(nest) > 1 and nest[-1].extent <= _MAX_UNROLLED and not combines:
            effects = loops.unroll(exprs, effects, nest.pop())
        if not nest:
            self.effects(effects)
            return
        cuts = loops.borders(effects, nest[-1])
        if len(cuts) > 6:  # only the longest stretch is worth its own code
            longest = max(pairwise(cuts), key=lambda span: span[1] - span[0])
            cuts = sorted({0, *longest, nest[-1].extent})
        with self.loops(nest[:-1]):
            for start, end in pairwise(cuts):
                (var,), stretch = loops.part(exprs, effects, nest[-1], start, end - start)
                self._vector_loop(var, stretch, repeatable=not combines)

    def _vector_loop(self, var: Expr, effects: list[Expr], repeatable: bool) -> None:
        exprs, lanes = self.kernel.exprs, min(_LANES, 1 << (var.extent.bit_length() - 1))
        if repeatable and var.extent % lanes and 4 <= lanes < var.extent < 32 * _LANES:
            # A short loop would spend its time in a scalar tail, so the last vector steps back instead.
            vectors, lane = exprs.var(loops.ceil_div(var.extent, lanes)), exprs.var(lanes)
            start = exprs.clamp(exprs.linear([(vectors, lanes)]), var.extent - lanes + 1)
            with self.loop(vectors, "GCC unroll 1"), self.loop(lane, "omp simd"):
                self.effects(exprs.replace(effects, {var: exprs.linear([(start, 1), (lane, 1)])}))
        else:
            with self.loop(var, "omp simd" if var.high else ""):
                self.effects(effects)

    def call(self, write_task: Callable[[], None], threaded: bool) -> Call:
        with self.block("for (i64 task = begin; task < end; task++)"):
            self.bind_flat(self.kernel.outer, "task")
            self.begin_task()
            write_task()
        unpacked = [f"  {text} = args[{k}];" for k, text in enumerate(self.parameters("restrict"))]
        header = "void KERNEL(void **args, i64 begin, i64 end, char *scratch) {"
        settings = {"tasks": extent_of(self.kernel.outer), "threaded": threaded, "scratch": self.scratch}
        return Call(
            list(self.pointers), "\n".join([header, *unpacked, self.text(), "}"]), self.kernel.tuned, settings
        )


def schedule(kernel: Kernel, threads: int) -> Call:
    vectorised = kernel.tuned and not kernel.ordered
    threaded = kernel.tuned and kernel.work * len(walk(kernel.effects)) >= 8 * _THREADED_FROM
    if vectorised:
        loops.simplify(kernel)
        if len(kernel.phases) == 1:
            _tile_map(kernel)
        elif kernel.phases[0].effects[0].param[1]:
            column = loops.column_var(kernel)
            if column and column.extent >= _MAX_UNROLLED:
                _reduce_columns(kernel, column, threads)
            else:
                _reduce_rows(kernel)
    writer = CpuWriter(kernel)

    def write_task() -> None:
        for phase in kernel.phases:
            (writer.vector_phase if vectorised else writer.plain_phase)(phase)

    return writer.call(write_task, threaded)


def _tile_map(kernel: Kernel) -> None:
    if not kernel.outer:
        return
    last, read = kernel.outer[-1], loops.transposed_var(kernel)
    if read and last.extent > _MAX_UNROLLED:
        written = loops.tile(kernel, last, loops.even_width(last.extent, _TRANSPOSE_TILE, _LANES))
        read = loops.tile(kernel, read, loops.even_width(read.extent, _TRANSPOSE_TILE, _LANES))
        loops.stage_transposed(kernel, read, written, read.extent)
        return
    nest: list[Expr] = []
    while kernel.outer and extent_of(nest) < _BLOCK // 16:
        var = kernel.outer[-1]
        most = max(_LANES, min(_BLOCK, kernel.work // 4) // extent_of(nest))
        nest.insert(0, loops.tile(kernel, var, loops.even_width(var.extent, most, 1 if nest else _LINE)))
        if nest[0].extent < var.extent:
            break
    kernel.phases[0].loops = nest


def _reduce_rows(kernel: Kernel) -> None:
    """Each reduction runs in a vector of partial results, which is then halved down to one."""
    exprs, row = kernel.exprs, kernel.phases[0].loops
    if extent_of(row) <= _MAX_KEPT_ROW:
        at = exprs.flatten(row, [var.extent for var in row])
        loops.keep_between_phases(exprs, kernel.phases, at, extent_of(row), least_weight=8)
    last = row[-1]
    lanes = min(4 * _LANES if last.extent >= 32 * _LANES else _LANES, 1 << (last.extent.bit_length() - 1))
    whole = last.extent // lanes
    phases = []
    for phase in kernel.phases[:-1]:
        totals = [effect.param[0] for effect in phase.effects if effect.param[1]]
        for total in totals:
            total.size = lanes
        for start, sizes in ((0, (whole, lanes)), (whole * lanes, (1, last.extent % lanes))):
            if sizes[1]:
                nest, effects = loops.part(exprs, phase.effects, last, start, *sizes)
                lane = exprs.index(nest[1])
                effects = [exprs.rebuild(e, (lane, e.args[1])) if e.param[1] else e for e in effects]
                phases.append(Phase([*row[:-1], *nest], effects))
        for width in (lanes >> step for step in range(1, lanes.bit_length())):
            var = exprs.var(width)
            low, high = exprs.index(var), exprs.index(var, width)
            phases.append(
                Phase([var], [store(exprs, t, low, load(exprs, t, high), t.combiner) for t in totals])
            )
    kernel.phases[:-1] = phases


def _reduce_columns(kernel: Kernel, var: Expr, threads: int) -> None:
    """Many neighbouring reductions run side by side, so that memory is read in order."""
    exprs, row = kernel.exprs, mask_of(kernel.phases[0].loops)
    shares = loops.ceil_div(threads, extent_of(kernel.outer) // var.extent)
    most = max(_LANES, min(_COLUMNS, loops.ceil_div(var.extent, shares)))
    column = loops.tile(kernel, var, loops.even_width(var.extent, most, _LANES))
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
