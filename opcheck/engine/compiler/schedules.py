"""Schedules each distinct kernel once, since layers, steps and later traces repeat most of them."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from opcheck.engine.compiler.expr import Builder, Expr, walk
from opcheck.engine.compiler.fuse import Scheduler
from opcheck.engine.compiler.kernel import Call, Kernel, Local, Phase, Pointer
from opcheck.engine.compiler.module import KEPT_KERNELS
from opcheck.engine.compiler.nodes import Buffer, Primitive
from opcheck.engine.target import OFFSET_PERIOD

_PLAIN = frozenset({"linear", "var", "literal"})  # whose parameters hold only numbers


class Schedules:
    def __init__(self, scheduler: Scheduler) -> None:
        self.tuning = scheduler.tuning
        self._scheduler = scheduler
        # Each pointer of a call is at some distance from one of its description's.
        self._known: dict[Hashable, tuple[Call, list[tuple[int, int]]]] = {}

    def schedule(self, kernel: Kernel, product: Primitive | None) -> Call:
        description = _Description(kernel, product)
        pointers = list(description.pointers)
        if known := self._known.get(description.key):
            call, places = known
            moved = [Pointer(pointers[k].buffer, pointers[k].offset + distance) for k, distance in places]
            return replace(call, pointers=moved)
        call = self._scheduler.schedule(kernel, product)
        call.work = kernel.work * len(description.key)
        if len(self._known) > KEPT_KERNELS:
            self._known.clear()
        self._known[description.key] = replace(call, pointers=[]), list(map(description.place, call.pointers))
        return call


class _Description:
    """Its key has all that a schedule may depend on, with numbers in place of buffers and expressions."""

    def __init__(self, kernel: Kernel, product: Primitive | None) -> None:
        operands = [x.buffer for x in product.operands if x.buffer] if product else []
        self.pointers: dict[Pointer, int] = {}
        self._operands = operands
        self._numbers: dict[Expr | Local | Buffer, int] = {}
        numbers, described = self._numbers, self._described
        parts: list[Hashable] = [described(Pointer(buffer, 0)) for buffer in operands]
        if product:
            parts += product.params, product.shape, product.dtype, *(x.shape for x in product.operands)
        for expr in walk(kernel.effects):
            param = expr.param if expr.param is None or expr.op in _PLAIN else described(expr.param)
            parts.append((expr.op, param, expr.dtype.name, expr.high, *map(numbers.__getitem__, expr.args)))
            numbers[expr] = len(numbers)
        self.key = (*parts, described(kernel))

    def place(self, pointer: Pointer) -> tuple[int, int]:
        if pointer.buffer in self._operands:
            return self.pointers[Pointer(pointer.buffer, 0)], pointer.offset
        return self.pointers[pointer], 0

    def _described(self, value: Any) -> Hashable:
        # By exact type, since this is much of the cost of a trace.
        kind = type(value)
        if kind is Pointer:
            buffer, offset = value
            number = self.pointers.setdefault(value, len(self.pointers))
            offset = offset if buffer in self._operands else offset % OFFSET_PERIOD
            return number, self._number(buffer), buffer.size, buffer.dtype.name, buffer.fixed, offset
        if kind is Expr:
            return ("var", value.param, value.high) if value.op == "var" else self._numbers[value]
        if kind is tuple or kind is list:
            return tuple([self._described(part) for part in value])
        if kind is Local:
            return self._number(value), self._described(list(vars(value).values()))
        if kind is Kernel or kind is Phase:
            return self._described([part for part in vars(value).values() if not isinstance(part, Builder)])
        return value

    def _number(self, place: Local | Buffer) -> int:
        return self._numbers.setdefault(place, len(self._numbers))
