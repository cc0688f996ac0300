"""opcheck's own engine as a backend."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto

from opcheck.engine.registry import load_operators
from opcheck.engine.session import Session
from opcheck.engine.targets import open_target
from opcheck.support.kit import (
    Backend,
    BackendOptions,
    Prepared,
    Value,
)


class EnginePrepared(Prepared):
    def __init__(self, session: Session) -> None:
        self._session = session

    def run(self, inputs: list[Value]) -> list[Value]:
        return self._session.run(inputs)

    def details(self) -> dict[str, Any]:
        target = self._session.target
        details: dict[str, Any] = {"kernels": target.launches, "host_ops": sorted(target.host_ops)}
        if target.timings is not None:
            totals: Counter[str] = Counter()
            for name, seconds in target.timings:
                totals[name] += seconds  # type: ignore[assignment]
            details["profile"] = totals.most_common()
        if node := self._session.first_non_finite:
            details["first_non_finite"] = node
        return details

    def resident_timer(self) -> Callable[[], float] | None:
        return self._session.target.resident_timer()

    def sources(self) -> list[str]:
        return self._session.target.sources()


class EngineBackend(Backend):
    def __init__(self, target: str, options: BackendOptions) -> None:
        self._name = target
        self._options = options
        self._versions = open_target(target).versions()
        load_operators()

    def prepare(self, model: ModelProto) -> EnginePrepared:
        options = self._options
        target = open_target(self._name, threads=options.threads, profile=options.profile)
        return EnginePrepared(Session(model, target, nan_check=options.nan_check))

    def versions(self) -> dict[str, str]:
        return {"numpy": np.__version__, **self._versions}
