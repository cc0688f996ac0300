"""An optimiser's own step, which may run under another interpreter. It gives the new model as bytes."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from opcheck.runner.backends.python import PythonBackend, import_target, is_refusal, version_of
from opcheck.support import kit


class Pass(kit.Backend):
    def __init__(self, rewrite: Callable[..., Any], options: kit.BackendOptions) -> None:
        """`rewrite` takes a model and a profile's options. It returns a model, or changes the one given."""
        self._rewrite = partial(rewrite, **options.settings)

    def prepare(self, model: ModelProto) -> kit.Prepared:
        given = deepcopy(model)
        with kit.refusals(is_refusal):
            returned = self._rewrite(given)
        result = given if returned is None else returned
        if not isinstance(result, ModelProto):
            raise TypeError(f"the optimiser returned a {type(result).__name__}, not a ModelProto or None")
        return kit.Prepared(lambda _: [np.frombuffer(result.SerializeToString(), np.uint8)])


class OwnPass(Pass):
    def __init__(self, target: str, options: kit.BackendOptions) -> None:
        self._module, function = import_target(f"rewrite:{target}", target)
        if not callable(function):
            raise kit.UnavailableError(
                f"backend rewrite:{target} names no function. Write rewrite:MODULE:FUNCTION, "
                "where the function takes a ModelProto."
            )
        super().__init__(function, options)

    def versions(self) -> dict[str, str]:
        return version_of(self._module)

    @staticmethod
    def local_files(argument: str) -> tuple[Path, list[Path], str] | None:
        return PythonBackend.local_files(argument)
