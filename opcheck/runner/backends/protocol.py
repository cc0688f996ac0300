"""What the runner needs from a runtime."""

from dataclasses import dataclass
from typing import Any, Protocol

from onnx import ModelProto

from opcheck.runner.cases.case import Value


@dataclass(frozen=True)
class BackendOptions:
    threads: int | None = None  # None leaves the choice to the runtime
    nan_check: bool = False
    profile: bool = False


class Prepared(Protocol):
    def run(self, inputs: list[Value]) -> list[Value]:
        """Takes one value for each graph input that has no initializer, and returns the graph's outputs."""

    def details(self) -> dict[str, Any]:
        """Fields to add to the result, such as `kernels`."""


class Backend(Protocol):
    """A runtime. Making one raises `UnavailableError` if it cannot run here.

    Both `prepare` and `run` raise `UnsupportedError` for an explicit refusal, and for nothing else.
    """

    def prepare(self, model: ModelProto) -> Prepared: ...

    def versions(self) -> dict[str, str]:
        """The packages, compilers and devices that the results depend on."""
