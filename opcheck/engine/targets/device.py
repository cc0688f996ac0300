"""What a compiled target needs from the machine that runs its kernels."""

from collections.abc import Callable
from typing import Any, Protocol

from opcheck.engine.compiler.fuse import Scheduler
from opcheck.engine.compiler.kernel import Call
from opcheck.engine.compiler.module import Module
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.target import Shape
from opcheck.engine.tensor import Tensor
from opcheck.spec.dtypes import Array, DType

Argument = tuple[int, int]  # a position in the list of addresses, and a byte offset from that address


class Memory(Protocol):
    """Freed when the last reference goes."""

    address: int


class Executable(Protocol):
    def run(self, addresses: list[int]) -> None: ...

    def time_calls(self, addresses: list[int]) -> list[float]:
        """Runs once, and returns the seconds that each call took."""

    def resident_timer(self, addresses: list[int]) -> Callable[[], float] | None:
        """Something that times a run by the device's own clock, if it has one."""


class Device(Scheduler, Protocol):
    dialect: str

    def versions(self) -> dict[str, str]: ...

    def product(self, a: Tensor, b: Tensor, shape: Shape) -> Primitive | None:
        """A `matmul` node for a large product, or None to have it written as a sum."""

    def narrowed(self, node: Primitive, dtype: DType) -> Primitive | None:
        """A node that gives the `matmul` node's result already rounded, if the device can."""

    def allocate(self, nbytes: int, previous: Any = None) -> Memory:
        """May return `previous`, which has the same size, if no caller's array lives in it."""

    def upload(self, array: Array, previous: Any = None) -> Memory: ...

    def download(self, memory: Any, shape: Shape, dtype: DType) -> Array: ...

    def link(self, module: Module, calls: list[Call], arguments: list[list[Argument]]) -> Executable: ...
