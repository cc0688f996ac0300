"""Writes expressions as C statements, each once and in the outermost block that can compute it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import isnan

from opcheck.engine.compiler import scalars
from opcheck.engine.compiler.expr import Expr
from opcheck.engine.compiler.kernel import Kernel, Local, Phase, Pointer, extent_of
from opcheck.engine.compiler.scalars import type_name
from opcheck.engine.sizes import below, same
from opcheck.engine.target import identity_of
from opcheck.spec.dtypes import FLOAT16, FLOAT32
from opcheck.support.errors import UnsupportedError


class _Block:
    def __init__(self, parent: _Block | None) -> None:
        self.parent = parent
        self.indent: str = parent.indent + "  " if parent else "  "
        self.bound = 0  # the variables that get their values here
        self.names: dict[Expr, str] = {}
        self.lines: list[str] = []


class Writer:
    """A block joins its parent when it closes, so whatever is hoisted out of it meanwhile comes first."""

    def __init__(self, kernel: Kernel, index_type: str) -> None:
        self.kernel = kernel
        self.index_type = index_type
        written = next(e.param[0] for e in kernel.phases[-1].effects if isinstance(e.param[0], Pointer))
        self.pointers: dict[Pointer, str] = {written: "out"}
        self.locals: dict[Local, str] = {}
        self._block = self._root = _Block(None)
        self._count = 0

    def text(self) -> str:
        return "\n".join(self._root.lines)

    def line(self, text: str) -> None:
        self._block.lines.append(self._block.indent + text)

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    @contextmanager
    def block(self, header: str, pragma: str = "") -> Iterator[None]:
        parent = self._block
        self._block = inner = _Block(parent)
        yield
        self._block = parent
        if pragma:
            self.line(f"#pragma {pragma}")
        self.line(f"{header} {{".lstrip())
        parent.lines += inner.lines
        self.line("}")

    def bind(self, var: Expr, text: str) -> None:
        self._block.bound |= var.vars
        self._block.names[var] = text if text.isalnum() else self.define(self.index_type, text, "j")

    def bind_flat(self, loops: list[Expr], flat: str) -> None:
        """Gives the variables the values that they have at a row-major position."""
        stride = total = extent_of(loops)
        for var in loops:
            wraps, stride = not same(stride, total), stride // var.extent
            self.bind(var, flat + f" / {stride}" * (not same(stride, 1)) + f" % {var.extent}" * wraps)

    @contextmanager
    def loop(self, var: Expr, pragma: str = "") -> Iterator[None]:
        name = self.fresh("j")
        with self.block(f"for ({self.index_type} {name} = 0; {name} < {var.extent}; {name}++)", pragma):
            self.bind(var, name)
            yield

    @contextmanager
    def loops(self, loops: list[Expr]) -> Iterator[None]:
        with ExitStack() as stack:
            for var in loops:
                stack.enter_context(self.loop(var))
            yield

    def begin_task(self) -> None:
        """Declares the kernel's local arrays in the current block."""
        for place in dict.fromkeys(effect.param[0] for effect in self.kernel.effects):
            if isinstance(place, Local):
                self.declare(place)

    def declare(self, local: Local) -> None:
        self._block.bound |= local.anchor.vars
        name = self.locals[local] = self.fresh("local")
        self.line(self.declaration(local, name))
        if local.combiner:
            identity = scalars.literal(identity_of(local.combiner, local.dtype), local.dtype)
            every = (
                f"{name}[0]" if same(local.size, 1) else f"for (int k = 0; k < {local.size}; k++) {name}[k]"
            )
            self.line(f"{every} = {identity};")

    def declaration(self, local: Local, name: str) -> str:
        return f"{type_name(local.dtype)} {name}[{local.size}];"

    def plain_phase(self, phase: Phase) -> None:
        with self.loops(phase.loops):
            self.effects(phase.effects)

    def effects(self, effects: list[Expr]) -> None:
        if not self.kernel.ordered:  # all loads come first, so that they overlap
            for effect in effects:
                for value in effect.args[1:]:
                    self.value(value)
        for effect in effects:
            self.effect(effect)

    def effect(self, effect: Expr) -> None:
        place, combiner = effect.param
        element, value = f"{self.array(place)}[{self.value(effect.args[0])}]", self.value(effect.args[1])
        if combiner:
            # Only the first is tested for NaN, and that test need not wait for the step before.
            pair = (value, element) if combiner in ("max", "min") else (element, value)
            value = scalars.operation(combiner, effect.dtype, effect.dtype, *pair)
        self.line(f"{element} = {value};")

    def array(self, place: Pointer | Local) -> str:
        if isinstance(place, Local):
            return self.locals[place]
        return self.pointers.setdefault(place, f"in{len(self.pointers)}")

    def parameters(self, restrict: str) -> list[str]:
        return [
            f"{'const ' * (name != 'out')}{type_name(pointer.dtype)} *{restrict} {name}"
            for pointer, name in self.pointers.items()
        ]

    def value(self, expr: Expr) -> str:
        """A name or literal for the expression's value."""
        if expr.op == "literal":
            return scalars.literal(expr.param[0], expr.dtype)
        home = self._block
        while home.parent and not home.bound & expr.vars:
            home = home.parent
        name = home.names.get(expr)
        if name is None:
            current, self._block = self._block, home
            name = home.names[expr] = self.compute(expr)
            self._block = current
        return name

    def define(self, c_type: str, text: str, prefix: str = "v") -> str:
        name = self.fresh(prefix)
        self.line(f"{c_type} {name} = {text};")
        return name

    def compute(self, expr: Expr) -> str:
        op, c_type = expr.op, type_name(expr.dtype)
        if op == "linear":
            if expr.low <= -(1 << 63) or expr.high >= 1 << 63:
                raise UnsupportedError("a tensor has more elements than a 64-bit index can count")
            terms = [self.value(atom) + f" * {factor}" * (not same(factor, 1)) for atom, factor in expr.terms]
            text = " + ".join(terms if terms and same(expr.offset, 0) else [*terms, str(expr.offset)])
            return text if text.isalnum() else f"({text})"
        if op == "load":
            return self.define(c_type, f"{self.array(expr.param)}[{self.value(expr.args[0])}]")
        if op == "fold":
            combiner, tap = expr.param
            total = self.define(c_type, scalars.literal(identity_of(combiner, expr.dtype), expr.dtype))
            with self.loop(tap):
                term = self.value(expr.args[0])
                self.line(f"{total} = {scalars.operation(combiner, expr.dtype, expr.dtype, total, term)};")
            return total
        if is_rounding_to_half(expr):
            return self.define(c_type, f"round_to_half({self.value(expr.args[0].args[0])})")
        args = [self.value(arg) for arg in expr.args]
        if op in ("quotient", "remainder"):
            return self.define(
                self.index_type, f"{args[0]} {'/' if op == 'quotient' else '%'} {expr.param}", "j"
            )
        if op in ("clamp", "pick", "within"):
            return self._bounded(expr, args[0])
        if op == "first_lanes":  # unlike `within`, it never makes a loop split
            return self.define(c_type, f"(i32){args[0]} < {expr.param}")
        if op in ("max", "min") and expr.args[1].op == "literal" and not _is_nan(expr.args[1]):
            bound = f"{args[0]} {'<=' if op == 'max' else '>='} {args[1]}"  # which lets a NaN through
            return self.define(c_type, f"{bound} ? {args[1]} : {args[0]}")
        if op == "value":
            return self.define(c_type, args[0])
        return self.define(c_type, scalars.operation(op, expr.dtype, expr.args[-1].dtype, *args))

    def _bounded(self, expr: Expr, x: str) -> str:
        size, unknown = expr.param, expr.op == "pick"
        under, above = (
            unknown or not below(-1, expr.args[0].low),
            unknown or not below(expr.args[0].high, size),
        )
        if expr.op == "within":
            return self.define("u8", " & ".join([f"({x} >= 0)"] * under + [f"({x} < {size})"] * above))
        text = f"{x} < 0 ? 0 : " * under + f"{x} > {size - 1} ? {size - 1} : " * above + x
        return self.define(self.index_type, text, "j")


def _is_nan(literal: Expr) -> bool:
    return literal.dtype.is_float and isnan(literal.param[0])


def is_rounding_to_half(expr: Expr) -> bool:
    if expr.op != "cast" or (inner := expr.args[0]).op != "cast":
        return False
    return (expr.dtype, inner.dtype, inner.args[0].dtype) == (FLOAT32, FLOAT16, FLOAT32)
