"""Near misses: a graph with one thing changed at one node, so that a rewrite must hold back or adapt."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto

from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array
from opcheck.support.text import words

Change = tuple[str, Callable[[], object]]  # a label, and what makes the change

_BROADCASTING = words("Add Sub Mul Div Pow Min Max Sum Where Equal Less Greater")
_WITH_NUMBERS = _BROADCASTING | words("Clip Pad QuantizeLinear DequantizeLinear")
_SIBLINGS = {
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Div",
    "Div": "Mul",
    "Min": "Max",
    "Max": "Min",
    "ReduceMean": "ReduceSum",
    "ReduceSum": "ReduceMean",
    "ReduceMax": "ReduceMin",
    "Erf": "Tanh",
    "Tanh": "Erf",
    "Sigmoid": "Tanh",
    "Softmax": "LogSoftmax",
    "Sqrt": "Abs",
    "Less": "Greater",
    "Greater": "Less",
}
_TAKE_LISTS = words("Slice Reshape Expand Tile ConstantOfShape")
_READERS = ("also_output", "read_again", "read_in_branch")


@dataclass(frozen=True)
class NearMiss:
    place: str  # such as `mul2` for the second Mul
    change: str


class Altering(Builder):
    """Makes one change on the way, or with None notes which could be made."""

    near_miss: NearMiss | None = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._placed: dict[str, tuple[NodeProto, list[Wire]]] = {}
        self._more_outputs: list[Wire] = []

    def add_node(self, node: NodeProto) -> list[Wire]:
        stem = node.op_type.lower()
        place = next(name for n in range(1, 999) if (name := f"{stem}{n}") not in self._placed)
        self._placed[place] = node, []
        if self.near_miss and self.near_miss.place == place and self.near_miss.change not in _READERS:
            changes = dict(self._changes(node))
            self.require(self.near_miss.change in changes)
            changes[self.near_miss.change]()
        if self.near_miss and node.op_type in _TAKE_LISTS:  # the engine is lenient about their rank
            lists = node.input[node.op_type != "ConstantOfShape" :]
            self.require(all(self.oracle.values[name].ndim == 1 for name in lists if name))
        self._placed[place] = node, super().add_node(node)
        return self._placed[place][1]

    def possible(self, outputs: list[Wire]) -> list[NearMiss]:
        found, outermost = [], set(map(id, self.nodes))
        for place, (node, results) in self._placed.items():
            if id(node) in outermost:
                inner = bool(results) and results[0] not in outputs
                labels = [label for label, _ in self._changes(node)] + list(_READERS) * inner
                found += [NearMiss(place, label) for label in labels]
        return found

    def finish(self, outputs: list[Wire]) -> list[Wire]:
        """The outputs, with those that the change adds."""
        if self.near_miss and self.near_miss.change in _READERS:
            self._read(self._placed[self.near_miss.place][1][0], self.near_miss.change)
        return outputs + self._more_outputs

    def _read(self, x: Wire, how: str) -> None:
        if how == "read_again":
            x = self.add("Concat", x, x, axis=0) if x.rank else self.add("Unsqueeze", x, axes=[0])
        elif how == "read_in_branch":
            then, otherwise = (self.subgraph(partial(self._copy, x)) for _ in range(2))
            x = self.add("If", self.value(np.array(True), "fed"), then_branch=then, else_branch=otherwise)
        self._more_outputs.append(x)

    def _copy(self, x: Wire) -> list[Wire]:
        return [self.add("Identity", x)]

    def _changes(self, node: NodeProto) -> Iterator[Change]:
        op, known = node.op_type, {wire.name: wire for wire in self.wires}
        operands = {position: known[name] for position, name in enumerate(node.input) if name in known}
        if node.domain == "" and op in _SIBLINGS and all(x.dtype.is_float for x in operands.values()):
            yield f"as_{_SIBLINGS[op].lower()}", partial(setattr, node, "op_type", _SIBLINGS[op])
        if op in _BROADCASTING | {"MatMul", "Concat"} and len(set(node.input[-2:])) == 2 and op != "Pow":
            yield "swapped", partial(_swap, node)
        yield from _other_axes(node, operands)
        rank = max((x.rank for x in operands.values()), default=0)
        length = next((x.shape[-1] for x in operands.values() if x.rank == rank > 0), 1)
        for position, x in operands.items():
            put = partial(self._put, node, position)
            letter = "abcdefghijklmnopqrstuvwxyz"[min(position, 25)]
            if x.origin in ("stored", "constant"):
                for label, values in _other_constants(node, position, x, rank, length):
                    yield f"{letter}_{label}", partial(put, values, x.origin)
                yield f"{letter}_fed", partial(put, x.data, "fed")
                if x.dtype.is_float and x.size > 1:
                    yield f"{letter}_shared", partial(self._share, x)
            elif x.dtype.is_float and x.size:
                if sum(list(other.input).count(x.name) for other, _ in self._placed.values()) > 1:
                    yield f"{letter}_another", partial(self._put_another, node, position, x, x.shape)
                if op in _BROADCASTING and x.origin == "fed" and x.rank > 1 and x.shape[0] > 1:
                    for label, shape in ("one_batch", (1, *x.shape[1:])), ("no_batch", x.shape[1:]):
                        yield f"{letter}_{label}", partial(self._put_another, node, position, x, shape)

    def _put(self, node: NodeProto, position: int, values: Array, origin: Any) -> None:
        node.input[position] = self.value(values, origin).name

    def _put_another(self, node: NodeProto, position: int, x: Wire, shape: tuple[int, ...]) -> None:
        low = x.reach / 8 if x.data.min() > 0 else None
        self._put(node, position, self.draw(shape, low, x.reach, x.dtype), "fed")

    def _share(self, x: Wire) -> None:
        """A rewrite that edits a weight in place then spoils its other reader."""
        self._more_outputs.append(self.add("Mul", self.input(x.shape, dtype=x.dtype), x))


def _swap(node: NodeProto) -> None:
    node.input[-2], node.input[-1] = node.input[-1], node.input[-2]


def _other_axes(node: NodeProto, operands: dict[int, Wire]) -> Iterator[Change]:
    rank = operands[0].rank if 0 in operands else 0
    for attribute in node.attribute if rank > 1 else ():
        if attribute.name == "axis" and "Quant" not in node.op_type.title():
            yield "other_axis", partial(setattr, attribute, "i", (attribute.i - 1) % rank)
        elif attribute.name == "perm":
            order = list(attribute.ints)
            for label, other in ("other_perm", order[:-2] + order[:-3:-1]), ("no_perm", sorted(order)):
                yield label, partial(attribute.ints.__setitem__, slice(None), other)
        elif attribute.name == "axes" and node.op_type.startswith("Reduce"):
            for label, axes in _axes_like(list(attribute.ints), rank):
                yield label, partial(attribute.ints.__setitem__, slice(None), axes)
    if node.op_type.startswith("Reduce") and all(a.name != "keepdims" for a in node.attribute):
        yield "drops_axes", partial(node.attribute.add, name="keepdims", type="INT", i=0)


def _axes_like(axes: list[int], rank: int) -> Iterator[tuple[str, list[int]]]:
    before = (min(axis % rank for axis in axes) - 1) % rank
    yield "other_axis", [before]
    if before not in [axis % rank for axis in axes]:
        yield "more_axes", [before - rank, *axes]


def _other_constants(
    node: NodeProto, position: int, x: Wire, rank: int, length: int
) -> Iterator[tuple[str, Array]]:
    """`rank` is the highest among the node's operands, and `length` that of its last axis."""
    op, values = node.op_type, x.data
    if op.startswith("Reduce") and position == 1 and x.size and rank > 1:
        yield from ((label, np.array(axes, np.int64)) for label, axes in _axes_like(values.tolist(), rank))
    if x.dtype.is_integer and op.endswith("uantizeLinear") and position == 2 and x.dtype is not dtypes.INT32:
        yield "changed", np.asarray(values.astype(np.int64) ^ 5).astype(values.dtype)
    if op in _WITH_NUMBERS and x.dtype.is_float and (x.size == 1 or op not in _BROADCASTING):
        wide = values.astype(np.float64)
        yield "changed", np.where(wide == 0, 0.25, wide * 1.5).astype(values.dtype)
        if wide.all():
            yield "nudged", np.asarray(wide * (1 + 2.0**-6)).astype(values.dtype)
        if wide.all() and op != "Clip":  # whose bounds would cross
            yield "negated", np.asarray(-wide).astype(values.dtype)
    if op not in _BROADCASTING or not x.size:
        return
    yield "higher_rank", values.reshape((1,) * (rank + 1 - x.rank) + x.shape)
    if x.size == 1 and length > 1 and x.dtype.is_float:  # a rewrite may look at its first element alone
        yield "uneven", (values.astype(np.float64).ravel() * (1 + np.arange(length) % 2)).astype(values.dtype)
    if x.size > 1:
        yield "lone", values.ravel()[:1]
        yield "on_other_axis", values.reshape(-1, 1) if x.rank == 1 else values.ravel()
        yield "widening", np.stack([values, np.flip(values)]).reshape(2, *(1,) * (rank - x.rank), *x.shape)
