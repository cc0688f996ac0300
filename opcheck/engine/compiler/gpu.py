"""Schedules for the GPU: neighbouring threads touch neighbouring memory, and a group of them shares a row."""

from collections import Counter
from dataclasses import dataclass, replace
from math import gcd

from opcheck.engine.compiler import loops, packs, scalars
from opcheck.engine.compiler.expr import Expr, walk
from opcheck.engine.compiler.kernel import Call, Kernel, Local, Phase, Pointer, extent_of, load, store
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.scalars import type_name
from opcheck.engine.compiler.writer import Writer
from opcheck.spec.dtypes import INT64

_WARP = 32
_BLOCK = 256
_MAX_BLOCK = 1024
_FULL_MACHINE = 1 << 18  # threads
_MAX_KEPT = 64  # elements of a row in one thread's registers
_WIDE_FROM = 1 << 30  # indices; half of what 32 bits hold, since the last block's threads count past the end
_SHARED_BYTES = 48 << 10  # the most that a block may declare, on every architecture
_SHARED_ROW = 256  # from this length on, even a small kernel's row is too slow for one thread
_SCANNED_TOGETHER = 16
_ATOMICS = {"max": ("atomicMax", "i64"), "min": ("atomicMin", "i64"), "add": ("atomicAdd", "u64")}


def _widens_small_integer(cast: Expr) -> bool:
    source = cast.args[0].dtype
    return source.is_integer and cast.dtype.is_integer and source.bits <= 16 < cast.dtype.bits


class GpuWriter(Writer):
    """32-bit indices are faster. Whether they suffice is known once every index has been written."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel, "Index")
        self._largest_index = kernel.reach
        self.line(f"const {self.index_type} block = blockIdx.x, thread = threadIdx.x;")

    def declaration(self, local: Local, name: str) -> str:
        return "__shared__ " * local.shared + super().declaration(local, name)

    def compute(self, expr: Expr) -> str:
        if expr.op == "linear":
            self._largest_index = max(self._largest_index, expr.magnitude)
        if expr.op == "lane":
            return f"{self.value(expr.args[0])}.lanes[{expr.param}]"
        if expr.op == "cast" and _widens_small_integer(expr):
            return self.define(type_name(expr.dtype), f"opaque({self.value(expr.args[0])})")
        if expr.op != "pack":
            return super().compute(expr)
        pointer, width = expr.param
        pack = f"Pack<{type_name(expr.dtype)}, {width}>"
        return self.define(pack, f"*(const {pack} *)({self.array(pointer)} + {self.value(expr.args[0])})")

    def effect(self, effect: Expr) -> None:
        index, *values = map(self.value, effect.args)
        if _is_atomic(effect):
            function, c_type = _ATOMICS[effect.param[1]]
            self.line(f"{function}(({c_type} *)out + {index}, ({c_type}){values[0]});")
        elif len(values) == 1:
            super().effect(effect)
        else:
            pack = f"Pack<{type_name(effect.dtype)}, {len(values)}>"
            self.line(f"*({pack} *)(out + {index}) = {pack}{{{{{', '.join(values)}}}}};")

    def call(self, blocks: int, threads: int) -> Call:
        parameters = ", ".join(self.parameters("__restrict__"))
        header = f'extern "C" __global__ void __launch_bounds__({threads}) KERNEL({parameters}) {{'
        index = f"  typedef {'i32' if self._largest_index < _WIDE_FROM else 'i64'} {self.index_type};"
        source = "\n".join([header, index, self.text(), "}"])
        return Call(list(self.pointers), source, self.kernel.tuned, {"blocks": blocks, "threads": threads})


@dataclass(frozen=True)
class _Team:
    """The threads that share a task. Those of `abreast` neighbouring tasks are interleaved."""

    size: int
    abreast: int = 1

    @property
    def span(self) -> int:
        return self.size * self.abreast

    @property
    def block(self) -> int:
        return max(self.span, _BLOCK)


def _is_atomic(effect: Expr) -> bool:
    """A scatter whose result does not depend on the order of its updates, and that the hardware can do."""
    return isinstance(effect.param[0], Pointer) and effect.param[1] in _ATOMICS and effect.dtype is INT64


def schedule(kernel: Kernel) -> Call:
    if _is_atomic(kernel.effects[-1]):
        kernel.outer, kernel.phases[-1].loops = [*kernel.phases[-1].loops, *kernel.outer], []
    if kernel.tuned and kernel.ordered and isinstance(kernel.effects[0].param[0], Local):
        _scan_in_steps(kernel)
    if kernel.ordered or not (kernel.tuned or extent_of(kernel.phases[0].loops) >= _SHARED_ROW):
        return _thread_for_each_task(kernel)
    loops.simplify(kernel)
    if len(kernel.phases) > 1:
        column = loops.column_var(kernel)
        return _reduce_columns(kernel, column) if column and column.extent >= 4 else _reduce_rows(kernel)
    if not kernel.outer:
        return _thread_for_each_task(kernel)
    read = loops.transposed_var(kernel)
    if read and read.extent * kernel.outer[-1].extent >= _BLOCK:  # a smaller tile would leave threads idle
        return _transpose(kernel, read)
    return _map(kernel)


def _power_of_two_from(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _thread_for_each_task(kernel: Kernel) -> Call:
    writer, tasks = GpuWriter(kernel), extent_of(kernel.outer)
    threads = min(_BLOCK // 2, ceil_div(tasks, _WARP) * _WARP)
    writer.line(f"const {writer.index_type} task = block * {threads} + thread;")
    with writer.block(f"if (task < {tasks})"):
        writer.bind_flat(kernel.outer, "task")
        writer.begin_task()
        for phase in kernel.phases:
            writer.plain_phase(phase)
    return writer.call(ceil_div(tasks, threads), threads)


def _scan_in_steps(kernel: Kernel) -> None:
    """A thread takes several elements at a time, so that their loads overlap and go in packs."""
    exprs, (phase,) = kernel.exprs, kernel.phases
    (var,), (adding, writing) = phase.loops, phase.effects
    total, combiner = adding.param
    width = gcd(var.extent, _SCANNED_TOGETHER)
    if width in (1, var.extent):
        return
    steps, parts = _in_steps(kernel, [adding.args[1], writing.args[0]], var, width)
    running, stores = load(exprs, total, exprs.zero, steps), []
    for term, place in zip(parts[::2], parts[1::2], strict=True):
        running = exprs.compute(combiner, (running, term), total.dtype)
        stores.append(store(exprs, writing.param[0], place, running))
    phase.loops, phase.effects = (
        [steps],
        packs.with_packs(exprs, [*stores, store(exprs, total, exprs.zero, running)]),
    )
    phase.effects.sort(key=lambda effect: effect.param[0] is total)  # it changes last


def _widest_dividing(kernel: Kernel, effects: list[Expr], var: Expr) -> int:
    """How many steps of the variable each thread should take at once: 1 unless its loads then pack."""
    width = packs.widest_pack(effects, var)
    while var.extent % width:
        width //= 2
    return width if width > 1 and packs.packed_share(_in_steps(kernel, effects, var, width)[1]) > 0.4 else 1


def _in_steps(kernel: Kernel, effects: list[Expr], var: Expr, width: int) -> tuple[Expr, list[Expr]]:
    (steps, lane), effects = loops.part(kernel.exprs, effects, var, 0, var.extent // width, width)
    return steps, loops.unroll(kernel.exprs, effects, lane)


def _map(kernel: Kernel) -> Call:
    exprs, (phase,), last = kernel.exprs, kernel.phases, kernel.outer[-1]
    windowed = max(Counter(load.param for load in loops.global_loads(phase.effects)).values(), default=0) >= 4
    writer, tail = GpuWriter(kernel), None
    spare = last.extent % packs.widest_pack(phase.effects, last)
    if len(kernel.outer) == 1 and 0 < spare < last.extent:  # so that all but a few elements go in packs
        tail = loops.part(exprs, phase.effects, last, last.extent - spare, spare)
        (last,), phase.effects = loops.part(exprs, phase.effects, last, 0, last.extent - spare)
    width = _widest_dividing(kernel, phase.effects, last)
    width = min(width, 4) if windowed and width > 4 and len(kernel.outer) > 1 else width
    kernel.outer[-1], phase.effects = _in_steps(kernel, phase.effects, last, width)
    plenty = extent_of(kernel.outer) // (_FULL_MACHINE if kernel.work >> 16 else 16)
    copies = 1
    if windowed and len(kernel.outer) > 1 and plenty > 1:  # a strip of rows shares most of its loads
        above = kernel.outer[-2]
        row = loops.tile(kernel, above, loops.even_width(above.extent, min(plenty, 4 if width > 1 else 8), 1))
        phase.effects = loops.unroll(exprs, phase.effects, row)
    elif not windowed:
        copies = max(1, min(plenty, 2 if width > 2 else 8 // width))

    tasks, sizes = extent_of(kernel.outer), [var.extent for var in kernel.outer]
    block, thread = exprs.var(ceil_div(tasks, copies * _BLOCK)), exprs.var(_BLOCK)
    effects = []
    for copy in range(copies):  # threads past the end repeat the last task, so no load waits on a branch
        task = exprs.clamp(exprs.linear([(block, copies * _BLOCK), (thread, 1)], copy * _BLOCK), tasks)
        effects += exprs.replace(
            phase.effects, dict(zip(kernel.outer, exprs.unflatten(task, sizes), strict=True))
        )
    writer.bind(block, "block")
    writer.bind(thread, "thread")
    writer.effects(packs.with_packs(exprs, list(dict.fromkeys(effects))))
    if tail:
        with writer.block(f"if (block == 0 && thread < {spare})"):
            writer.bind(tail[0][0], "thread")
            writer.effects(tail[1])
    return writer.call(block.extent, _BLOCK)


def _transpose(kernel: Kernel, read: Expr) -> Call:
    last = kernel.outer[-1]
    itemsize = max(access.dtype.numpy.itemsize for access in loops.global_loads(kernel.effects))
    side = 64 if itemsize <= 4 else 32
    written = loops.tile(kernel, last, side * max(1, side // _power_of_two_from(read.extent + 2)))
    read = loops.tile(kernel, read, side * max(1, side // _power_of_two_from(written.extent)))
    word = max(1, 4 // itemsize)
    pitch = (ceil_div(read.extent, word) | 1) * word  # an odd number of words spreads a column over the banks
    at = kernel.exprs.linear([(written, pitch), (read, 1)])
    staging, effects = loops.through_tile(kernel, read, written, at)
    kernel.phases = [Phase([written, read], staging), Phase([read, written], effects)]
    for phase in kernel.phases:
        var = phase.loops[-1]
        phase.loops[-1], phase.effects = _in_steps(kernel, phase.effects, var, _transposed_width(phase, var))
    return _in_teams(kernel, _Team(_BLOCK))


def _transposed_width(phase: Phase, var: Expr) -> int:
    width = packs.widest_pack(phase.effects, var)
    accesses = loops.global_loads(phase.effects) + [
        e for e in phase.effects if isinstance(e.param[0], Pointer)
    ]
    steps = [k for access in accesses for atom, k in access.args[0].terms if atom is not var]
    while any(step % width for step in (var.extent, *steps)):
        width //= 2
    return width


def _reduce_rows(kernel: Kernel) -> Call:
    exprs, row = kernel.exprs, kernel.phases[0].loops
    passes = [phase for phase in kernel.phases if phase.loops]
    width = _widest_dividing(kernel, kernel.effects, row[-1])
    steps, lane = exprs.var(row[-1].extent // width), exprs.var(width)
    kernel.substitute({row[-1]: exprs.linear([(steps, width), (lane, 1)])})
    for phase in passes:
        phase.loops, phase.effects = [*row[:-1], steps], loops.unroll(exprs, phase.effects, lane)
    units = extent_of(passes[0].loops)
    size = _power_of_two_from(ceil_div(units, 4 if width > 2 else 16 // width))
    size = max(size, min(_power_of_two_from(units), _WARP // (4 * width)))  # whole sectors
    size = min(size, _MAX_BLOCK // 2 if units * width <= _MAX_KEPT * _MAX_BLOCK // 2 else _MAX_BLOCK)
    return _in_teams(kernel, _Team(size), width)


def _reduce_columns(kernel: Kernel, var: Expr) -> Call:
    exprs, width = kernel.exprs, _widest_dividing(kernel, kernel.effects, var)
    steps, lane = exprs.var(var.extent // width), exprs.var(width)
    kernel.substitute({var: exprs.linear([(steps, width), (lane, 1)])})
    kernel.outer = [*(other for other in kernel.outer if other is not var), steps]
    loops.widen_accumulators(kernel, lane)
    for phase in kernel.phases:
        phase.effects = loops.unroll(exprs, phase.effects, lane)
    tasks, units = extent_of(kernel.outer), extent_of(kernel.phases[0].loops)
    abreast = min(_power_of_two_from(steps.extent), 8 if width > 2 else _WARP // width)
    abreast //= 2 if abreast > 2 and tasks // abreast < 96 else 1  # so that most multiprocessors get a block
    size = min(_power_of_two_from(ceil_div(units, 8)), _MAX_BLOCK // abreast)
    while size * abreast > _BLOCK and tasks * size > 2 * _FULL_MACHINE:
        size //= 2
    return _in_teams(kernel, _Team(size, abreast), width)


def _within_shared_memory(kernel: Kernel, team: _Team) -> _Team:
    """Each warp posts all its totals in shared memory. A team of one warp needs none, so some team fits."""
    places = dict.fromkeys(effect.param[0] for phase in kernel.phases[:-1] for effect in phase.effects)
    posted = sum(local.size * local.dtype.numpy.itemsize for local in places if local.combiner)
    while team.span > _WARP and posted * team.abreast * team.block // _WARP > _SHARED_BYTES:
        team = replace(team, size=team.size // 2)
    return team


def _in_teams(kernel: Kernel, team: _Team, width: int | None = None) -> Call:
    """Each phase's loop is dealt out among the team. With `width` elements a step, rows stay in registers."""
    exprs, tasks, writer = kernel.exprs, extent_of(kernel.outer), GpuWriter(kernel)
    team = _within_shared_memory(kernel, team)
    passes = [phase for phase in kernel.phases if phase.loops]
    for phase in kernel.phases:
        phase.effects = packs.with_packs(exprs, phase.effects)
    turn = exprs.var(ceil_div(extent_of(kernel.phases[0].loops), team.size))
    unrolled = width is None or turn.extent * width <= _MAX_KEPT * _MAX_BLOCK // 2 // max(team.block, 512)
    if width and unrolled:
        loops.keep_between_phases(exprs, passes, exprs.index(turn), turn.extent, least_weight=0)

    # Threads past the end repeat the last task, so that every thread reaches every barrier.
    first = f"(block * {team.block // team.span} + thread / {team.span}) * {team.abreast}"
    writer.line(f"const {writer.index_type} task = MIN({first} + thread % {team.abreast}, {tasks - 1});")
    writer.line(f"const {writer.index_type} member = thread / {team.abreast} % {team.size};")
    writer.bind_flat(kernel.outer, "task")
    writer.begin_task()
    for phase in kernel.phases:
        _write_phase(writer, phase, team, turn, unrolled)
        written = dict.fromkeys(effect.param[0] for effect in phase.effects)
        if phase is not kernel.phases[-1]:
            _combine(writer, [local for local in written if local.combiner], team)
            if any(local.shared for local in written):
                writer.line("__syncthreads();")
    return writer.call(ceil_div(tasks, team.block // team.size), team.block)


def _write_phase(writer: GpuWriter, phase: Phase, team: _Team, turn: Expr, unrolled: bool) -> None:
    units, index_type = extent_of(phase.loops), writer.index_type
    if unrolled and phase.loops:
        with writer.block(f"for (int turn = 0; turn < {ceil_div(units, team.size)}; turn++)", "unroll"):
            writer.line(f"const {index_type} unit = turn * {team.size} + member;")
            with writer.block(f"if (unit < {units})"):
                writer.bind(turn, "turn")
                writer.bind_flat(phase.loops, "unit")
                writer.effects(phase.effects)
    else:
        header = f"for ({index_type} unit = member; unit < {units}; unit += {team.size})"
        with writer.block(header, f"unroll {4 if any(e.op == 'pack' for e in walk(phase.effects)) else 16}"):
            writer.bind_flat(phase.loops, "unit")
            writer.effects(phase.effects)


def _combine(writer: GpuWriter, totals: list[Local], team: _Team) -> None:
    """Leaves the team's result with each member: by shuffles in a warp, and shared memory between warps."""
    warps, meetings = team.span // _WARP, []
    for total in totals:
        name, c_type, dtype = writer.array(total), type_name(total.dtype), total.dtype
        combined = scalars.operation(total.combiner or "", dtype, dtype, f"{name}[k]", "other")
        each = f"for (int k = 0; k < {total.size}; k++)"
        shuffled = c_type if dtype.bits >= 32 else "i32"
        if team.abreast < min(team.span, _WARP):
            distances = f"for (int far = {team.abreast}; far < {min(team.span, _WARP)}; far *= 2)"
            with writer.block(each, "unroll"), writer.block(distances, "unroll"):
                writer.line(f"{c_type} other = __shfl_xor_sync(~0u, ({shuffled}){name}[k], far);")
                writer.line(f"{name}[k] = {combined};")
        if warps > 1:
            shared = writer.fresh("shared")
            writer.line(f"__shared__ {c_type} {shared}[{total.size}][{team.block // _WARP}][{team.abreast}];")
            with writer.block(f"if (thread % {_WARP} < {team.abreast})"), writer.block(each, "unroll"):
                writer.line(f"{shared}[k][thread / {_WARP}][thread % {team.abreast}] = {name}[k];")
            meetings.append((name, c_type, combined, each, shared))
    if meetings:
        writer.line("__syncthreads();")
    for name, c_type, combined, each, shared in meetings:
        with writer.block(each, "unroll"), writer.block(f"for (int warp = 0; warp < {warps}; warp++)"):
            place = f"[k][thread / {team.span} * {warps} + warp][thread % {team.abreast}]"
            writer.line(f"{c_type} other = {shared}{place};")
            writer.line(f"{name}[k] = warp ? ({c_type})({combined}) : other;")
