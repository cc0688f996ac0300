"""Writes a CPU kernel's loops in forms that C compilers vectorise."""

from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise

from opcheck.engine.compiler import loops
from opcheck.engine.compiler.expr import Expr, stride_of, walk
from opcheck.engine.compiler.kernel import Call, Kernel, Local, Phase, Pointer, extent_of, load, store
from opcheck.engine.compiler.scalars import operation, type_name
from opcheck.engine.compiler.writer import Writer, is_rounding_to_half
from opcheck.engine.sizes import divides, highest, is_open, lowest, typical
from opcheck.spec.dtypes import FLOAT16, FLOAT32, INT8, INT32, INT64, UINT8, DType

LINE = 64  # bytes, of a cache line and of the widest vector
LANES = 16
MAX_UNROLLED = 4
_FEWEST_LANES = 4
_SHORT_LOOP = 32 * LANES
_TOGETHER = 4
_POLYNOMIALS = ("exp", "expm1", "tanh", "erf")
_BYTES = (INT8, UINT8)
_HELD_WIDE = ("value", "where", "cast", "bitcast", "xor", "and")
_REALIGNED_FROM = 2048  # elements
_MAX_ON_STACK = 1 << 14  # bytes
STREAMED_FROM = 1 << 24  # bytes of a result that would not stay in the cache anyway


def lanes_within(extent: int) -> int:
    """The widest vector that a loop fills."""
    return min(LANES, 1 << (lowest(extent).bit_length() - 1))


def _exact_stride(index: Expr, var: Expr) -> int | None:
    moving = [(atom, factor) for atom, factor in index.terms if atom.vars & var.vars]
    return moving[0][1] if len(moving) == 1 and moving[0][0] is var else None


def _most_unrolled(effects: list[Expr], var: Expr) -> int:
    """A short loop that only picks elements by a table is best as plain moves, with the table read once."""
    value = effects[0].args[1]
    picks = [atom for atom in value.args[0].args if atom.op == "pick"] if value.op == "load" else []
    return LANES if len(effects) == 1 and any(pick.vars == var.vars for pick in picks) else MAX_UNROLLED


def _waits_on_itself(effects: list[Expr], var: Expr) -> bool:
    """Whether a loop is one long polynomial, whose every step needs the one before."""
    if not divides(_TOGETHER * LANES, var.extent):
        return False
    return [e.dtype for e in walk(effects) if e.op in _POLYNOMIALS and e.vars & var.vars] == [FLOAT32]


def _is_widening(expr: Expr) -> bool:
    return expr.op == "cast" and expr.dtype is FLOAT32 and expr.args[0].dtype is FLOAT16


def _is_narrowing(expr: Expr) -> bool:
    return expr.op == "cast" and expr.dtype is FLOAT16 and expr.args[0].dtype is FLOAT32


def _moves_bytes(access: Expr, var: Expr) -> bool:
    is_plain = access.op == "load" or (access.op == "store" and not access.param[1])
    return is_plain and access.dtype in _BYTES and _exact_stride(access.args[0], var) == 1


def _mixes_widths(effects: list[Expr], var: Expr) -> bool:
    """Whether a loop computes in 32 bits or more from runs of bytes, or gives such runs."""
    moving = [expr for expr in walk(effects) if expr.vars & var.vars]
    widths = ({expr.dtype.bits, expr.args[0].dtype.bits} for expr in moving if expr.op == "cast")
    return any(_moves_bytes(expr, var) for expr in moving) and any(8 in w and max(w) >= 32 for w in widths)


class CpuWriter(Writer):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel, "i64")
        self._scratch = 0
        self._streamed = False
        self._holds_bytes_wide = False

    def declaration(self, local: Local, name: str) -> str:
        c_type, size = type_name(local.dtype), highest(local.size)
        if (nbytes := size * local.dtype.numpy.itemsize) <= _MAX_ON_STACK and not local.lasting:
            return f"{c_type} {name}[{size}]{f' __attribute__((aligned({LINE})))' * (size > 1)};"
        start, self._scratch = self._scratch, self._scratch + loops.ceil_div(nbytes, LINE) * LINE
        return f"{c_type} *restrict {name} = ({c_type} *)(scratch + {start});"

    def _wide_byte(self, expr: Expr) -> str:
        """Its value in 32 bits, with no narrower type on the way."""
        args, source = [self.value(arg) for arg in expr.args], expr.args[-1].dtype
        if expr.op in ("value", "bitcast", "cast") and source.is_integer:
            text = args[0]
        else:
            text = operation(expr.op, expr.dtype, source, *args)
        if expr.op not in ("value", "where") and (expr.op != "cast" or source.is_integer):
            text = f"({text}) & 0xff" if expr.dtype is UINT8 else f"((({text}) & 0xff) ^ 0x80) - 0x80"
        return self.define("i32", text)

    def compute(self, expr: Expr) -> str:
        if self._holds_bytes_wide and expr.dtype in _BYTES and expr.op in _HELD_WIDE:
            return self._wide_byte(expr)
        if expr.op != "pick" or not self.kernel.ordered:
            return super().compute(expr)
        # In a loop that cannot be vectorised, a branch that is never taken is the cheapest clamp.
        x, size = self.value(expr.args[0]), expr.param
        return self.define(
            "i64", f"__builtin_expect((u64){x} < {size}, 1) ? {x} : {x} < 0 ? 0 : {size - 1}", "j"
        )

    def call(self, write_task: Callable[[], None], threaded: bool) -> Call:
        with self.block("for (i64 task = begin; task < end; task++)"):
            self.bind_flat(self.kernel.outer, "task")
            self.begin_task()
            write_task()
        if self._streamed:
            self.line("finish_streaming();")
        unpacked = [f"  {text} = args[{k}];" for k, text in enumerate(self.parameters("restrict"))]
        header = "void KERNEL(void **args, i64 begin, i64 end, char *scratch) {"
        settings = {"tasks": extent_of(self.kernel.outer), "threaded": threaded, "scratch": self._scratch}
        source = "\n".join([header, *unpacked, self.text(), "}"])
        return Call(list(self.pointers), source, self.kernel.tuned, settings)

    def vector_phase(self, phase: Phase) -> None:
        """The steps of the innermost loop must be independent."""
        exprs, nest = self.kernel.exprs, [var for var in phase.loops if var.moves]
        effects = exprs.replace(phase.effects, {var: exprs.zero for var in phase.loops if not var.moves})
        combines = any(effect.param[1] for effect in effects)
        if len(nest) > 1 and not combines and highest(nest[-1].extent) <= _most_unrolled(effects, nest[-1]):
            effects = loops.unroll(exprs, effects, nest.pop())
        if not nest:
            self.effects(effects)
            return
        cuts = loops.borders(effects, nest[-1])
        if len(cuts) > 6:  # only the longest stretch is worth its own code
            longest = max(pairwise(cuts), key=lambda span: typical(span[1] - span[0]))
            cuts = sorted({0, *longest, nest[-1].extent})
        with self.loops(nest[:-1]):
            self._prefetch(phase.upcoming, nest[-1])
            for start, end in pairwise(cuts):
                (var,), stretch = loops.part(exprs, effects, nest[-1], start, end - start)
                self._vector_loop(var, stretch, repeatable=not combines)

    def _prefetch(self, loads: list[Expr], var: Expr) -> None:
        exprs = self.kernel.exprs
        for access in loads:
            (first,) = exprs.replace(access.args, {var: exprs.zero})
            span = typical(var.extent * (stride_of(access.args[0], var) or 0))
            for step in range(0, span, LINE // access.dtype.numpy.itemsize):
                address = f"{self.array(access.param)} + {self.value(first)} + {step}"
                self.line(f"PREFETCH({address});")

    def _vector_loop(self, var: Expr, effects: list[Expr], repeatable: bool) -> None:
        if is_open(var.extent):
            self._open_loop(var, effects, repeatable)
            return
        exprs, lanes = self.kernel.exprs, lanes_within(var.extent)
        if repeatable and (streamed := self._streamed_store(effects, var)):
            self._streaming_loop(var, effects, streamed)
            return
        if (
            repeatable
            and var.extent >= LANES
            and _mixes_widths(effects, var)
            and not _waits_on_itself(effects, var)
        ):
            self._byte_loop(var, effects)
            return
        halves = lanes >= _FEWEST_LANES and any(
            expr.vars & var.vars for expr in walk(effects) if _is_widening(expr) or _is_narrowing(expr)
        )
        # A short loop would spend its time in a scalar tail, so the last vector steps back instead.
        spare = var.extent % lanes
        steps_back = repeatable and spare and lanes >= _FEWEST_LANES and (halves or var.extent < _SHORT_LOOP)
        if not halves and not steps_back and not _waits_on_itself(effects, var):
            self.simd(var, effects)
            return
        self._vectors(var, effects, exprs.zero, var.extent // lanes, lanes)
        if spare:
            width = lanes if steps_back else spare
            self._vectors(var, effects, exprs.linear((), var.extent - width), 1, width)

    def _open_loop(self, var: Expr, effects: list[Expr], repeatable: bool) -> None:
        """Whole vectors, of which the last steps back, if it is always long enough for that."""
        least = lowest(var.extent)
        if not repeatable or least < LANES // 2:
            self.simd(var, effects)
        elif least >= LANES and _mixes_widths(effects, var):
            self._byte_loop(var, effects)
        else:
            width = _TOGETHER * LANES if least >= 2 * _TOGETHER * LANES else lanes_within(least)
            step, lane, effects = loops.in_tiles(self.kernel.exprs, effects, var, width)
            with self.loop(step):
                self._one_step(lane, effects, streams=False)

    def _byte_loop(self, var: Expr, effects: list[Expr]) -> None:
        """A compiler would take a whole vector of bytes at a step, so its loop sees them widened."""
        exprs = self.kernel.exprs
        step, lane, effects = loops.in_tiles(exprs, effects, var, LANES)
        at = exprs.index(lane)
        with self.loop(step):
            widened, after_loop = {}, []
            for access in walk(effects):
                if _moves_bytes(access, lane):
                    wide, is_load = self._temporary(INT32, LANES), access.op == "load"
                    address = self._address(
                        access.param if is_load else access.param[0], access.args[0], lane
                    )
                    if is_load:
                        self.line(f"widen_bytes({self.array(wide)}, {address}, {int(access.dtype is INT8)});")
                        widened[access] = exprs.make("value", (load(exprs, wide, at),), None, access.dtype)
                    else:
                        after_loop.append(f"narrow_bytes({address}, {self.array(wide)});")
                        effects[effects.index(access)] = store(exprs, wide, at, access.args[1])
            self._holds_bytes_wide = True
            self.simd(lane, exprs.replace(effects, widened))
            self._holds_bytes_wide = False
            for line in after_loop:
                self.line(line)

    def _streamed_store(self, effects: list[Expr], var: Expr) -> Expr | None:
        """The store, if it is worth writing past the cache."""
        store, place = effects[0], effects[0].param[0]
        if len(effects) > 1 or not isinstance(place, Pointer) or typical(place.buffer.nbytes) < STREAMED_FROM:
            return None
        if store.dtype.bits < 16 or _exact_stride(store.args[0], var) != 1:
            return None
        aligned = not self._to_alignment(store, var).moves and var.extent % LANES == 0
        return store if aligned or var.extent >= _REALIGNED_FROM else None

    def _to_alignment(self, store: Expr, var: Expr) -> Expr:
        """How many steps of the loop come before its first aligned vector."""
        exprs = self.kernel.exprs
        (first,) = exprs.replace(store.args[:1], {var: exprs.zero})
        return exprs.divide(exprs.linear([(first, -1)], -store.param[0].offset % LANES), LANES)[1]

    def _streaming_loop(self, var: Expr, effects: list[Expr], store: Expr) -> None:
        exprs, skipped = self.kernel.exprs, self._to_alignment(store, var)
        count = (var.extent - skipped.high) // LANES
        if skipped.moves:
            self._vectors(var, effects, exprs.zero, 1, LANES)
        self._vectors(var, effects, skipped, count, LANES, streams=True)
        if rest := loops.ceil_div(var.extent - skipped.low - count * LANES, LANES):
            self._vectors(var, effects, exprs.linear((), var.extent - rest * LANES), rest, LANES)
        self._streamed = True

    def _vectors(
        self, var: Expr, effects: list[Expr], start: Expr, count: int, lanes: int, streams: bool = False
    ) -> None:
        """`count` vectors from `start`. Several go at once where they can, to hide each other's latency."""
        exprs, together = self.kernel.exprs, _TOGETHER if lanes == LANES and count >= _TOGETHER else 1
        for steps, width in ((count // together, together * lanes), (count % together, lanes)):
            if steps:
                step, lane = exprs.var(steps), exprs.var(width)
                position = exprs.linear([(start, 1), (step, width), (lane, 1)])
                with self.loop(step):
                    self._one_step(lane, exprs.replace(effects, {var: position}), streams)
                start = exprs.index(start, steps * width)

    def simd(self, var: Expr, effects: list[Expr]) -> None:
        with self.loop(var, "omp simd" if var.moves else ""):
            self.effects(effects)

    def _interleaved(self, lane: Expr, effects: list[Expr]) -> None:
        """Four vectors take turns at each operation.

        Compilers size a loop's step by its narrowest type, so a store of bytes that must stay asks for that.
        """
        exprs, at, filler = (
            self.kernel.exprs,
            self.kernel.exprs.index(lane),
            self._temporary(UINT8, lane.extent),
        )
        count = exprs.compute("cast", (exprs.make("value", (at,), None, INT64),), UINT8)
        self.simd(lane, [*effects, store(exprs, filler, at, count)])
        self.line(f'asm volatile("" :: "m"({self.array(filler)}));')

    def _one_step(self, lane: Expr, effects: list[Expr], streams: bool) -> None:
        """Compilers use neither float16 instructions nor streaming stores unasked, so both are spelt out."""
        exprs, at, width = self.kernel.exprs, self.kernel.exprs.index(lane), lane.extent
        if width % _FEWEST_LANES:
            self.simd(lane, effects)
            return
        effects = self._widen_loads(lane, effects)
        while rounding := next(
            (e for e in walk(effects) if is_rounding_to_half(e) and e.vars & lane.vars), None
        ):
            values, halves = self._temporary(FLOAT32, width), self.array(self._temporary(FLOAT16, width))
            self.simd(lane, [store(exprs, values, at, rounding.args[0].args[0])])
            self.line(f"narrow_halves({halves}, {self.array(values)}, {width});")
            self.line(f"widen_halves({self.array(values)}, {halves}, {width});")
            effects = exprs.replace(effects, {rounding: load(exprs, values, at)})
        in_loop, after_loop = [], []
        for effect in effects:
            (index, value), place = effect.args, effect.param[0]
            narrows = _is_narrowing(value) and _exact_stride(index, lane) == 1
            if not narrows and not streams:
                in_loop.append(effect)
                continue
            value = value.args[0] if narrows else value
            values = self._temporary(value.dtype, width)
            in_loop.append(store(exprs, values, at, value))
            source, destination = self.array(values), self._address(place, index, lane)
            if narrows:
                halves = self.array(self._temporary(FLOAT16, width)) if streams else destination
                after_loop.append(f"narrow_halves({halves}, {source}, {width});")
                source = halves
            if streams:
                vector = min(LINE, LANES * effect.dtype.numpy.itemsize)
                after_loop.append(f"stream({destination}, {source}, sizeof {source}, {vector});")
        (self._interleaved if _waits_on_itself(in_loop, lane) else self.simd)(lane, in_loop)
        for line in after_loop:
            self.line(line)

    def _widen_loads(self, lane: Expr, effects: list[Expr]) -> list[Expr]:
        """Converts the runs of float16 that loads cover without a gap, alone or by interleaving."""
        exprs, widened = self.kernel.exprs, {}
        families: dict[tuple[Pointer | Local, Expr, int], dict[int, Expr]] = defaultdict(dict)
        for cast in filter(_is_widening, walk(effects)):
            if (source := cast.args[0]).op == "load" and (stride := _exact_stride(source.args[0], lane)):
                index = source.args[0]
                families[source.param, exprs.index(index, -index.offset), stride][index.offset] = cast
        for (place, index, stride), casts in families.items():
            for first in sorted(casts) if 0 < stride <= MAX_UNROLLED else ():
                run = [casts.get(first + step) for step in range(stride)]
                if all(cast and cast not in widened for cast in run):
                    values = self._temporary(FLOAT32, lane.extent * stride)
                    address = self._address(place, exprs.index(index, first), lane)
                    self.line(f"widen_halves({self.array(values)}, {address}, {values.size});")
                    for step in range(stride):
                        widened[casts[first + step]] = load(
                            exprs, values, exprs.linear([(lane, stride)], step)
                        )
        return exprs.replace(effects, widened) if widened else effects

    def _address(self, place: Pointer | Local, index: Expr, lane: Expr) -> str:
        (first,) = self.kernel.exprs.replace([index], {lane: self.kernel.exprs.zero})
        return f"{self.array(place)} + {self.value(first)}"

    def _temporary(self, dtype: DType, size: int) -> Local:
        local = Local(dtype, size, self.kernel.exprs.anchor())
        self.declare(local)
        return local
