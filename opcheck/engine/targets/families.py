"""Replays runs at sizes that were never traced.

A family is one way through a program, as a chain of segments whose sizes are open.
"""

from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from opcheck.engine.compiler.nodes import Buffer
from opcheck.engine.sizes import AXES, Candidates, Diverged, Numbers
from opcheck.engine.target import Shape
from opcheck.engine.targets.device import Device, Memory
from opcheck.engine.targets.segments import End, Segment
from opcheck.engine.targets.trace import Seen, Trace
from opcheck.spec.dtypes import Array
from opcheck.support.errors import NodeError

KEPT_FAMILIES = 24
_TRACES_OF_SMALL_WORK = 3  # before the first try at a family
_COMPARED_TRACES = 4
_FREE_TRIES = 3  # at a family, none of which has served another size, before further tries are spaced out


class Stage:
    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        self.guard: Hashable = None
        self.sizes: Shape | None = None  # in place of the guard, if what it reads could be sizes
        self._shapes = Numbers([size for _, shape in (*segment.made, *segment.operands) for size in shape])

    def resize(self) -> None:
        if self._shapes.is_open:
            segment, sizes = self.segment, iter(self._shapes.updated().tolist())
            segment.made = [(buffer, _next_shape(sizes, old)) for buffer, old in segment.made]
            segment.operands = [(source, _next_shape(sizes, old)) for source, old in segment.operands]


def _next_shape(sizes: Iterator[int], like: Shape) -> Shape:
    return tuple(islice(sizes, len(like)))


@dataclass(eq=False)
class Family:
    candidates: Candidates
    sizes: list[int] = field(default_factory=list)  # of all the inputs' axes
    stages: list[Stage] = field(default_factory=list)

    def run(self, device: Device, inputs: list[Array]) -> tuple[list[Array], End] | None:
        """None if the run is not one of this family."""
        candidates, values, memory = self.candidates, inputs.copy(), dict[Buffer, Memory]()
        candidates.chosen = [None] * AXES
        if not candidates.choose(self.sizes, [size for array in inputs for size in array.shape]):
            return None
        for stage in self.stages:
            segment = stage.segment
            stage.resize()
            arrays = segment.run(device, values, memory, None)
            if segment.end:
                return arrays, segment.end
            if stage.sizes is None:
                goes_on = segment.guard(arrays) == stage.guard
            else:
                goes_on = candidates.choose(stage.sizes, arrays[0].ravel().tolist())
            if not goes_on:
                break
            values += arrays
        return None


class Families:
    """Those of one program, for inputs of one kind, and the traces that they are made from."""

    def __init__(self) -> None:
        self.traces: deque[Seen] = deque(maxlen=_COMPARED_TRACES)
        self._families: deque[Family] = deque(maxlen=KEPT_FAMILIES)  # the latest to serve is first
        self._waiting = _TRACES_OF_SMALL_WORK  # until the next try at a family
        self._fruitless = 0  # tries since one last served
        self._latest: tuple[Family, list[int | None]] | None = None
        self.repeats = 0  # of the same sizes, in a row

    def run(self, device: Device, inputs: list[Array]) -> tuple[list[Array], End] | None:
        for family in self._families:
            with suppress(Diverged, NodeError):  # a plain trace gives the error its own sizes
                if served := family.run(device, inputs):
                    self._note_served(family)
                    return served
        return None

    def _note_served(self, family: Family) -> None:
        if (latest := (family, family.candidates.chosen)) == self._latest:
            self.repeats += 1
            return
        self._latest, self.repeats, self._fruitless, self._waiting = latest, 0, 0, 0
        self._families.remove(family)
        self._families.appendleft(family)

    def note_trace(self, trace: Trace) -> None:
        self._waiting = 0 if trace.tuned and not self.traces else self._waiting - 1
        self.traces.append(trace.seen)

    def takes_a_try(self) -> bool:
        """Some programs need plain sizes, and should not keep paying for tries."""
        if self._waiting > 0:
            return False
        self._fruitless += 1
        self._waiting = 1 << max(self._fruitless - _FREE_TRIES, 0)
        return True

    def add(self, family: Family) -> None:
        self._families.appendleft(family)
        self._latest, self.repeats = (family, family.candidates.chosen), 0


def kind_of(inputs: list[Array]) -> Hashable:
    """Sizes of 0 and 1 are never open."""
    return tuple([(array.dtype, *[size < 2 and size + 1 for size in array.shape]) for array in inputs])
