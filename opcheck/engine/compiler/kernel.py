"""A fused computation as loops over effects, and the call that it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf, prod
from typing import Any, NamedTuple

from opcheck.engine.compiler.expr import Builder, Expr
from opcheck.engine.compiler.nodes import Buffer
from opcheck.spec.dtypes import DType


class Pointer(NamedTuple):
    """A kernel argument. Offsets travel here and not in the code, so all steps of a loop share a kernel."""

    buffer: Buffer
    offset: int  # in elements

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def byte_offset(self) -> int:
        return self.offset * self.dtype.numpy.itemsize


@dataclass(eq=False)
class Local:
    """An array that one task has to itself."""

    dtype: DType
    size: int
    anchor: Expr
    combiner: str | None = None  # an accumulator starts at this combiner's identity
    shared: bool = False  # on a GPU: between the task's threads
    lasting: bool = False  # on a CPU: from one call of the kernel to the next, in one launch


def load(exprs: Builder, place: Pointer | Local, index: Expr, *after: Expr) -> Expr:
    """`after` names variables whose every step may change what a local holds."""
    anchors = (place.anchor, *after) if isinstance(place, Local) else ()
    return exprs.make("load", (index, *anchors), place, place.dtype)


def store(
    exprs: Builder, place: Pointer | Local, index: Expr, value: Expr, combiner: str | None = None
) -> Expr:
    return exprs.make("store", (index, value), (place, combiner), place.dtype)


def extent_of(loops: list[Expr]) -> int:
    return prod(var.extent for var in loops)


@dataclass
class Phase:
    loops: list[Expr]
    effects: list[Expr]  # stores
    upcoming: list[Expr] = field(default_factory=list)  # loads of a later task, to fetch into the cache


@dataclass
class Kernel:
    """Each value of the `outer` variables is an independent task, which runs the phases in turn.

    The last phase writes the result. Those before it reduce a row or fill a local array.
    """

    exprs: Builder
    outer: list[Expr]
    phases: list[Phase]
    work: int  # roughly, elements touched
    tuned: bool  # whether it is large enough to repay a good schedule and an optimising compile
    ordered: bool = False  # whether the steps of a phase depend on each other

    @property
    def effects(self) -> list[Expr]:
        return [effect for phase in self.phases for effect in phase.effects]

    @property
    def reach(self) -> int:
        """The most steps that one phase takes over all tasks."""
        return extent_of(self.outer) * max(extent_of(phase.loops) for phase in self.phases)

    def substitute(self, replacements: dict[Expr, Expr]) -> None:
        for phase in self.phases:
            phase.effects = self.exprs.replace(phase.effects, replacements)


@dataclass
class Call:
    """One launch. The first pointer is the one that it writes through."""

    pointers: list[Pointer]
    source: str = ""  # a function named KERNEL; empty for a library routine
    tuned: bool = False
    settings: dict[str, Any] = field(default_factory=dict)  # what the device needs to launch it
    label: str = ""
    sizes: Sequence[int] = ()  # the open ones, which its source takes as arguments
    work: float = inf  # roughly, the operations in its own source, if known
