"""The independent runtimes that can back the oracle's expected values."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from opcheck.runner.cases.case import Case
from opcheck.runner.cases.description import Description
from opcheck.runner.execution.executor import Executor
from opcheck.runner.execution.host import Setup
from opcheck.support.errors import UsageError
from opcheck.support.kit import BackendOptions

# By backend, the package whose version it has. Both run an operator's function body if they have no kernel.
WITNESSES = {"onnxruntime": "onnxruntime", "reference": "onnx"}


class Witnesses(Executor):
    """Those that are installed."""

    def __init__(self, timeout: float = 120, scratch: Path | None = None) -> None:
        super().__init__(timeout, BackendOptions(threads=1), scratch=scratch)
        self._installed: dict[str, str] | None = None

    @property
    def installed(self) -> dict[str, str]:
        """Their versions, by backend."""
        if self._installed is None:
            self._installed = {}
            for name, package in WITNESSES.items():
                with suppress(UsageError):
                    self._installed[name] = self.versions(name)[package]
        return self._installed

    def _setup_of(self, backend: str) -> Setup:
        """A witness vouches for its kernels, so no rewrite may come between them and the case."""
        settings = {"opt_level": "none"} if backend == "onnxruntime" else {}
        return replace(self._setup, options=replace(self._options, settings=settings))

    def __str__(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.installed.items())

    def agree(self, case: Case, among: tuple[str, ...] = tuple(WITNESSES)) -> bool:
        """Whether one of them gives the case's expected values."""
        asked = (name for name in among if name in self.installed)
        return any(self.observe(case, name, Description("", "")).result.status == "pass" for name in asked)
