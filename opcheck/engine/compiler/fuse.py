"""Decides which recorded primitives get a buffer, and fuses the rest into the kernels that use them.

Nodes are visited from the results backwards. Each knows by then every element that is asked of it, so it
can tell whether computing it in place would repeat work.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from heapq import heappop, heappush
from itertools import accumulate
from typing import Protocol

import numpy as np

from opcheck.engine.compiler import gpu_matmul, layout, recurrence
from opcheck.engine.compiler.access import Index
from opcheck.engine.compiler.expr import Builder, Expr
from opcheck.engine.compiler.group import Group, Tuning
from opcheck.engine.compiler.kernel import Call, Kernel, Local, Pointer, load, store
from opcheck.engine.compiler.nodes import CHEAP, Buffer, Primitive
from opcheck.engine.shapes import strides_of
from opcheck.engine.sizes import larger, typical
from opcheck.engine.target import VIEWS
from opcheck.spec.dtypes import Array

_MAX_DEPTH = 64
_MAX_SELECTED_PIECES = 4
_COPIED_TOGETHER = 16
_LONG_ROW = 256

# Who asks for an element, and which. None is an element that data chooses, or one of very many.
Asker = tuple[Group, Index] | None


class Scheduler(Protocol):
    """Turns kernels into code for one kind of machine."""

    tuning: Tuning

    def schedule(self, kernel: Kernel, product: Primitive | None) -> Call:
        """With a `product` node, the kernel finishes that node's elements."""


def fuse(results: list[Primitive], scheduler: Scheduler) -> list[Call]:
    """Gives each result a buffer, and returns the calls that fill them, in order."""
    return _Fusion(scheduler).run(results)


class _Fusion:
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.askers: dict[Primitive, dict[Asker, int]] = defaultdict(dict)  # with the depth of fusion so far
        self.queue: list[tuple[int, Primitive]] = []

    def run(self, results: list[Primitive]) -> list[Call]:
        for node in results:
            node.pinned = True
            self.ask(node, None)
        placed: list[tuple[Primitive, list[Callable[[], Call]]]] = []
        while self.queue:
            node = heappop(self.queue)[1]
            askers = self.askers.pop(node)
            if self.scheduler.tuning.keeps_layouts and node.bulk >= self.scheduler.tuning.tuned_from:
                layout.pin_if_turned(node)
            if node.pinned or not self.fuses(node, askers):
                node.pinned, node.buffer = True, Buffer(node)
                placed.append((node, list(self.start_kernels(node, node.buffer))))
            else:
                for asker, depth in askers.items():
                    self.ask_operands(node, asker, depth + 1)
        calls, step = list[Call](), list[Call]()
        for node, makers in reversed(placed):
            for call in (make() for make in makers):
                call.label = call.label or node.label
                (step if node.looped else calls).append(call)
            if node.op == "recur":
                calls += recurrence.repeated(node, step)
                step = []
        for node, _ in placed:
            assert node.buffer
            node.settle(node.buffer)
        return calls

    def ask(self, node: Primitive, asker: Asker, depth: int = 0) -> None:
        if node.buffer is None:
            if node not in self.askers:
                heappush(self.queue, (-node.serial, node))
            self.askers[node][asker] = max(depth, self.askers[node].get(asker, 0))

    def ask_operands(self, node: Primitive, asker: Asker, depth: int) -> None:
        if asker is None or node.op in ("take", "product"):
            for operand in node.operands[: 1 if asker and node.op == "take" else None]:
                self.ask(operand, None, depth)
        if asker is not None:
            group, index = asker
            for operand, operand_index in group.operands(node, index):
                self.ask(operand, (group, operand_index), depth)

    def fuses(self, node: Primitive, askers: dict[Asker, int]) -> bool:
        if not node.operands:
            return True
        if node.op == "concat" and self.copies_pieces(node):
            return False
        if max(askers.values()) > (2 * _MAX_DEPTH if node.op in VIEWS else _MAX_DEPTH):
            return False
        asker = next(iter(askers))
        if node.op == "product" or (node.finishes and node.op not in VIEWS):
            if node.finishes and len(askers) == 1 and asker is not None and asker[0].finishes(node, asker[1]):
                return True
            # Its buffer costs nothing, since it takes the place of the product's, unless that is smaller.
            return _widens_bytes(node)
        if node.op in VIEWS or node.weight <= CHEAP:
            return True
        if asker is None or len(askers) > 1:
            return False
        group, index = asker
        if node.op == "reduce":
            return group.is_short(node, index) or group.fits_row(node, index)
        if not group.tuned or not group.repeats(node, index):
            return True
        return bool(node.summarises) and group.fits_row(node, index)

    def copies_pieces(self, concat: Primitive) -> bool:
        """Selecting among pieces computes all of them for each element, which only small tensors afford."""
        is_large = (
            len(concat.operands) > _MAX_SELECTED_PIECES or concat.bulk >= self.scheduler.tuning.tuned_from
        )
        return is_large or _joins_statistics(concat)

    def pieces_together(self, concat: Primitive) -> int:
        """How many pieces one kernel copies. A loop over time leaves many that are alike and in memory."""
        if _joins_statistics(concat):
            return len(concat.operands)
        alike = len({x.shape for x in concat.operands}) == 1
        stored = all(x.under_reshapes().pinned for x in concat.operands)
        return _COPIED_TOGETHER if self.scheduler.tuning.launches_cost and alike and stored else 1

    def start_kernels(self, node: Primitive, buffer: Buffer) -> Iterator[Callable[[], Call]]:
        if node.op == "matmul":
            for operand in node.operands:
                self.ask(operand, None)
            yield partial(gpu_matmul.call, node)
        elif node.op == "transform":
            axes = sorted({axis for axis, _ in node.params})
            shape = tuple(1 if axis in axes else size for axis, size in enumerate(node.shape))
            group = Group(shape, node.size, self.scheduler.tuning, flat=True)
            self.ask_operands(node, (group, group.index), 1)
            yield partial(self.transform, group, node, buffer, axes)
        elif node.op == "concat" and self.copies_pieces(node):
            pieces, (axis,) = node.operands, node.params
            placed = list(zip(pieces, accumulate((x.shape[axis] for x in pieces), initial=0), strict=False))
            step = self.pieces_together(node)
            for end in range(step, len(placed) + step, step):
                together = placed[:end][-step:]  # the last steps back, so that all share a kernel
                group = self.group_over(*(piece for piece, _ in together))
                yield partial(self.copy, group, together, node, buffer, axis)
        elif node.op == "pad" and (source := node.operands[0]).finishes and not source.pinned:
            yield from self.padded_product(node, buffer)
        elif node.op == "scatter":
            original, indices, updates = node.operands
            yield partial(self.copy, self.group_over(original), [(original, 0)], node, buffer, 0)
            group = self.group_over(updates, flat=True)
            self.ask(indices, (group, group.index))
            yield partial(self.scatter, group, node, buffer)
        elif node.op in ("routine", "recur"):
            whole = [operand.under_reshapes() for operand in node.operands]
            for operand in whole:
                operand.pinned = True
                self.ask(operand, None)
            if node.op == "routine":
                yield lambda: node.params[0]([Pointer(x.buffer, 0) for x in (node, *whole) if x.buffer])
        elif node.op == "scan":
            yield partial(self.scan, self.group_over(node.operands[0], flat=True), node, buffer)
        else:
            group = Group(node.shape, 0, self.scheduler.tuning)
            if node.op == "product":
                group.finishes(node, group.index)
            self.ask_operands(node, (group, group.index), 1)
            yield partial(self.fill, group, node, buffer)

    def padded_product(self, node: Primitive, buffer: Buffer) -> Iterator[Callable[[], Call]]:
        """The borders are filled first, so that the kernel that finishes a product can write the inside."""
        source, fill = node.operands
        for axis, widths in enumerate(node.params):
            if width := larger(*widths):
                shape = (*node.shape[:axis], width, *node.shape[axis + 1 :])
                group = self.group_over(border := Primitive("broadcast", (fill,), (), shape, node.dtype))
                ends = [(border, 0), (border, node.shape[axis] - width)]
                yield partial(self.copy, group, ends, node, buffer, axis)
        start = sum(
            before * stride for (before, _), stride in zip(node.params, strides_of(node.shape), strict=True)
        )
        yield partial(
            self.copy, self.group_over(source), [(source, start)], node, buffer, len(node.shape) - 1
        )

    def group_over(self, *sources: Primitive, flat: bool = False) -> Group:
        group = Group(sources[0].shape, 0, self.scheduler.tuning, flat)
        for source in sources:
            self.ask(source, (group, group.index))
        return group

    def finish(self, group: Group, kernel: Kernel) -> Call:
        call = self.scheduler.schedule(kernel, group.product)
        call.label = " + ".join(label for label in reversed(group.labels) if label)
        return call

    def fill(self, group: Group, node: Primitive, buffer: Buffer) -> Call:
        place = group.address(buffer, group.exprs.flatten(group.index, node.shape))
        effect = store(group.exprs, *place, group.compute(node, group.index))
        return self.finish(group, group.kernel([effect]))

    def transform(self, group: Group, node: Primitive, buffer: Buffer, axes: list[int]) -> Call:
        """One step writes all the elements that come from the same ones, so that they share their sums."""
        exprs = group.exprs
        sources = [group.value(*request) for request in group.operands(node, group.index)]
        values = np.array(sources, object).reshape([node.operands[0].shape[axis] for axis in axes])
        for axis, matrix in node.params:
            values = np.apply_along_axis(partial(_mixed, exprs, matrix), axes.index(axis), values)
        places = [exprs.flatten(index, node.shape) for index in group.across(group.index, axes, node.shape)]
        effects = [store(exprs, Pointer(buffer, 0), *pair) for pair in zip(places, values.flat, strict=True)]
        return self.finish(group, group.kernel(effects))

    def copy(
        self, group: Group, pieces: list[tuple[Primitive, int]], node: Primitive, buffer: Buffer, axis: int
    ) -> Call:
        """Each piece comes with its start along the axis. One pointer, to the first, serves all."""
        exprs, effects, first = group.exprs, [], pieces[0][1]
        stride, flat = strides_of(node.shape)[axis], exprs.flatten(group.index, node.shape)
        for source, start in pieces:
            place = Pointer(buffer, first * stride), exprs.index(flat, (start - first) * stride)
            effects.append(store(exprs, *place, group.value(source, group.index)))
        return self.finish(group, group.kernel(effects))

    def scatter(self, group: Group, node: Primitive, buffer: Buffer) -> Call:
        exprs, index, (axis, combiner) = group.exprs, list(group.index), node.params
        index[axis] = exprs.pick(group.value(node.operands[1], group.index), node.shape[axis])
        place = group.address(buffer, exprs.flatten(index, node.shape))
        effect = store(exprs, *place, group.value(node.operands[2], group.index), combiner)
        return self.finish(group, group.kernel([effect], in_order=group.axes[axis]))

    def scan(self, group: Group, node: Primitive, buffer: Buffer) -> Call:
        exprs, (combiner, axis) = group.exprs, node.params
        total = Local(node.dtype, 1, exprs.anchor(), combiner)
        place = group.address(buffer, exprs.flatten(group.index, node.shape))
        effects = [
            store(exprs, total, exprs.zero, group.value(node.operands[0], group.index), combiner),
            store(exprs, *place, load(exprs, total, exprs.zero, group.axes[axis])),
        ]
        return self.finish(group, group.kernel(effects, in_order=group.axes[axis]))


def _widens_bytes(node: Primitive) -> bool:
    """Whether it follows in a few cheap steps from as many bytes, as in dequantising."""
    for _ in range(CHEAP):
        if node.op not in ("cast", "sub", "mul") or any(x.varies for x in node.operands[1:]):
            break
        node, bits = node.operands[0], node.dtype.bits
        if node.dtype.bits == 8:
            return bits > 8
    return False


def _joins_statistics(concat: Primitive) -> bool:
    """Whether its pieces are a few reductions of alike rows, which one pass can then compute."""
    kinds = {(x.shape, x.summarises * (not x.pinned)) for x in concat.operands}
    return (
        len(concat.operands) <= _MAX_SELECTED_PIECES
        and len(kinds) == 1
        and typical(kinds.pop()[1]) >= _LONG_ROW
    )


def _mixed(exprs: Builder, matrix: tuple[tuple[float, ...], ...], values: Array) -> Array:
    def combination(row: tuple[float, ...]) -> Expr:
        dtype, total = values[0].dtype, None
        for factor, value in sorted(zip(row, values, strict=True), key=lambda term: term[0] != 1):
            if factor:
                op, size = ("sub", -factor) if factor < 0 and total else ("add", factor)
                term = (
                    value if size == 1 else exprs.compute("mul", (value, exprs.literal(size, dtype)), dtype)
                )
                total = exprs.compute(op, (total, term), dtype) if total else term
        assert total
        return total

    return np.array([combination(row) for row in matrix], object)
