"""What a compiled target needs from the machine that runs its kernels."""

from array import array as packed_array
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from opcheck.engine.compiler.fuse import Scheduler
from opcheck.engine.compiler.kernel import Call
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.target import Params, Shape
from opcheck.engine.tensor import Tensor
from opcheck.spec.dtypes import Array, DType

Memory: TypeAlias = Any  # a device's own kind of object, which frees it when the last reference goes
Handles: TypeAlias = "packed_array[int]"  # of the memory that a plan uses; it changes some before each run
Argument = tuple[int, int]  # a position among the handles, and a byte offset into that memory


class Executable(Protocol):
    def run(self) -> None: ...

    def specialise(self) -> None:
        """Its sizes have come so often in a row that kernels for them alone are worth building."""

    def time_calls(self) -> list[float]:
        """Runs once, and returns the seconds that each call took."""

    def resident_timer(self) -> Callable[[], float] | None:
        """Something that times a run by the device's own clock, if it has one."""


class Device(Scheduler, Protocol):
    dialect: str
    prefers_fixed_addresses: bool  # whether a plan keeps the memory of its inputs and results between runs

    def versions(self) -> dict[str, str]: ...

    def product(self, a: Tensor, b: Tensor, shape: Shape) -> Tensor | None:
        """A large product, or None to have it written as a sum."""

    def shortcut(
        self, op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType
    ) -> Primitive | None:
        """As `Target.shortcut`."""

    def absorbed(
        self, op: str, operands: Sequence[Primitive], shape: Shape, dtype: DType
    ) -> Primitive | None:
        """A `matmul` node that does this cast or addition of its own result too, if the device has one."""

    def allocate(self, nbytes: int) -> Memory: ...

    def handle(self, memory: Memory, /) -> int:
        """How an executable finds the memory, while it lives."""

    def lease(self, shape: Shape, dtype: DType) -> Memory:
        """Memory for a result of one run."""

    def upload(self, array: Array, memory: Memory = None) -> Memory:
        """Into `memory`, if the plan keeps some."""

    def download(self, memory: Memory, shape: Shape, dtype: DType) -> Array:
        """An array that no later run changes."""

    def build(self, calls: list[Call], tuned: bool, last: bool) -> None:
        """Compiles together those of the kernels that are new. `last` says that the run needs no more."""

    def link(
        self, calls: list[Call], tuned: bool, arguments: list[list[Argument]], handles: Handles
    ) -> Executable: ...
