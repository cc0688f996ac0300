"""opcheck's own engine as a backend."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto

from opcheck.engine.registry import load_operators
from opcheck.engine.session import Session
from opcheck.engine.targets import open_target
from opcheck.support.kit import Backend, BackendOptions, Prepared, settings_of


class EngineBackend(Backend):
    def __init__(self, target: str, options: BackendOptions) -> None:
        self._name = target
        self._options = options
        self._threads = settings_of(options, threads=0)["threads"] or options.threads
        self._versions = open_target(target).versions()
        load_operators()

    def prepare(self, model: ModelProto) -> Prepared:
        options = self._options
        target = open_target(self._name, threads=self._threads, profile=options.profile)
        session = Session(model, target, nan_check=options.nan_check)
        return Prepared(session.run, partial(_details, session), target.sources, target.resident_timer)

    def versions(self) -> dict[str, str]:
        return {"numpy": np.__version__, **self._versions}


def _details(session: Session) -> dict[str, Any]:
    target = session.target
    details: dict[str, Any] = {"kernels": target.launches, "host_ops": sorted(target.host_ops)}
    if target.timings is not None:
        totals: Counter[str] = Counter()
        for name, seconds in target.timings:
            totals[name] += seconds  # type: ignore[assignment]
        details["profile"] = totals.most_common()
    if node := session.first_non_finite:
        details["first_non_finite"] = node
    return details
