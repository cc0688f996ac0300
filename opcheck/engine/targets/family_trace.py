"""A trace that leaves open the sizes that have differed between runs, and so makes a family."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.engine.compiler.kernel import Call
from opcheck.engine.compiler.nodes import Buffer, Primitive
from opcheck.engine.compiler.schedules import Schedules
from opcheck.engine.compiler.templates import with_open_sizes
from opcheck.engine.sizes import Candidates, Diverged, is_open
from opcheck.engine.target import Params, Shape
from opcheck.engine.targets.families import Family, Stage
from opcheck.engine.targets.folding import OpenFolding
from opcheck.engine.targets.segments import Segment, contents
from opcheck.engine.targets.trace import Progress, Seen, Trace, Workshop, could_be_sizes
from opcheck.spec.dtypes import STRING, Array, DType

_LARGEST_OPENED = 1 << 31


class FamilyTrace(Trace):
    def __init__(self, shop: Workshop, progress: Progress, earlier: Sequence[Seen]) -> None:
        super().__init__(replace(shop, schedules=Schedules(shop.device)), progress)
        self.candidates = Candidates()
        self.family = Family(self.candidates)
        self._earlier = earlier
        self._varied: list[tuple[int, int, Array]] = []  # each axis's size, its value and its changes
        self._folding = OpenFolding(self.candidates)
        self._values: dict[int, Array] = {}  # that have been read, by the node's serial

    def inputs(self, arrays: Sequence[Array]) -> list[Primitive]:
        nodes = super().inputs(arrays)
        self.family.sizes = [size for node in nodes for size in node.shape]
        return nodes

    def _sizes(self, place: int, values: Sequence[int]) -> Shape:
        return tuple(self._opened((place, axis), x) for axis, x in enumerate(super()._sizes(place, values)))

    def _opened(self, key: Hashable, value: int) -> int:
        """A size that has always changed with another, equally or in proportion, is expected to go on so."""
        changes = np.array([value - seen.get(key, value) for seen in self._earlier])
        if not 2 <= value <= _LARGEST_OPENED or not changes.any():
            return value
        for size, traced, others in self._varied:
            for factor in {1, round(value / traced)}:
                if np.array_equal(changes, factor * others):
                    return value + factor * (size - traced)
        self._varied.append((size := self.candidates.opened(value), value, changes))
        return size

    def record(
        self, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
    ) -> Primitive:
        with self.candidates.compiling():
            node = super().record(op, operands, params, shape, dtype)
        if node.params is params and _has_open(params):
            node.varies = True
        return self._folding.note(node, op, operands, params)

    def shortcut(
        self, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
    ) -> Primitive | None:
        with self.candidates.compiling():
            return super().shortcut(op, operands, params, shape, dtype)

    def _read(self, node: Primitive) -> Array:
        if (value := self._folding.value(node)) is not None:
            return value
        base = node.under_reshapes()
        if base.serial not in self._values:
            (value,) = self._advance(Segment(guard=contents), [node])
            self._count += 1
            if could_be_sizes(value):
                sizes = self.family.stages[-1].sizes = self._sizes(-self._reads, value.ravel().tolist())
                value = np.fromiter(sizes, object)
            self._values[base.serial] = value
        return self._values[base.serial].reshape(node.shape)

    def stop_recording(self) -> None:
        raise Diverged

    def _segment(self, segment: Segment, operands: Sequence[Primitive], last: bool = False) -> Segment:
        if any(node.dtype is STRING for node in operands):
            raise Diverged  # it might hold the name of a size in place of its value
        with self.candidates.compiling():
            return super()._segment(segment, operands, last)

    def _plan(self, segment: Segment, calls: list[Call], flags: list[Buffer], last: bool) -> None:
        sources = {source: with_open_sizes(source) for source in {call.source for call in calls}}
        for call in calls:
            call.source, names = sources[call.source]
            call.sizes = list(map(self.candidates.named, names))
            if call.pointers[0].buffer.fixed and (names or any(is_open(x.offset) for x in call.pointers)):
                raise Diverged  # a constant is made once, for all sizes
        super()._plan(segment, calls, flags, last)

    def _launch(self, segment: Segment) -> list[Array]:
        self.family.stages.append(stage := Stage(segment))
        stage.resize()
        return super()._launch(segment)

    def _keep(self, segment: Segment, guard: Hashable) -> None:
        self.family.stages[-1].guard = guard


def _has_open(params: Any) -> bool:
    return any(map(_has_open, params)) if type(params) is tuple else is_open(params)
