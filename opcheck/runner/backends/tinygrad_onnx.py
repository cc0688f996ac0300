"""tinygrad's ONNX runner as a backend: `tinygrad`."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ml_dtypes
import numpy as np
from onnx import ModelProto, printer

os.environ.setdefault("CACHELEVEL", "0")  # its cache of kernels on disk would outlive a change of compiler
from tinygrad import Context, Tensor, dtypes
from tinygrad.nn.onnx import OnnxRunner

from opcheck.support import kit

_REFUSAL = re.compile(
    r"is not a valid (OnnxDataType|AttributeType|Domain)"
    r"|\bnot supported( yet)?\.?$|^only \w+ is supported|sequence must be homogeneous"
)


class TinygradBackend(kit.Backend):
    def __init__(self, argument: str, options: kit.BackendOptions) -> None:
        settings = kit.settings_of(options, device="CPU", beam=0, optimize=True)
        self._context = {"DEV": settings["device"], "BEAM": settings["beam"], "PARALLEL": 0}
        self._context["NOOPT"] = int(not settings["optimize"])
        if options.threads:
            self._context["NUM_CPU_THREADS"] = options.threads
        self._clang = os.environ.get("CC", "clang") if settings["device"].upper() == "CPU" else ""
        try:
            with Context(**self._context):
                (Tensor([1.0]) + 1).numpy()
        except Exception as error:
            hint = " It compiles with clang, or with the clang that CC names." if self._clang else ""
            raise kit.UnavailableError(
                f"tinygrad cannot run on {settings['device']}: {error}.{hint}"
            ) from error

    def prepare(self, model: ModelProto) -> kit.Prepared:
        folder = TemporaryDirectory()  # tinygrad reads weights from the file as it runs
        path = Path(folder.name, "model.onnx")
        path.write_bytes(model.SerializeToString())
        with ExitStack() as on_failure, self._running(model):
            on_failure.enter_context(folder)
            runner = OnnxRunner(path)
            return kit.Prepared(partial(self._run, runner, model), release=on_failure.pop_all().close)

    def versions(self) -> dict[str, str]:
        versions = {found.name: found.version for found in distributions(name="tinygrad")}
        if self._clang:
            versions["clang"] = subprocess.check_output([self._clang, "-dumpversion"], text=True).strip()
        return versions

    def _run(self, runner: Any, model: ModelProto, inputs: list[kit.Value]) -> list[kit.Value]:
        with self._running(model):
            outputs = runner({info.name: value for info, value in zip(kit.fed_inputs(model.graph), inputs)})
            return [_from_tensor(outputs[info.name]) for info in model.graph.output]

    @contextmanager
    def _running(self, model: ModelProto) -> Iterator[None]:
        try:
            with Context(**self._context), kit.refusals(_is_refusal):
                yield
        except ImportError as error:  # Pillow, for ImageDecoder
            raise kit.MachineError(str(error)) from error
        except subprocess.CalledProcessError as error:
            if error.returncode != 1:  # which is how clang rejects a source
                raise kit.CrashError(f"{error.cmd[0]} died with status {error.returncode}") from error
            if self._clang and "bfloat16" in printer.to_text(model.graph) and not _has_bfloat16(self._clang):
                raise kit.MachineError(
                    f"{self._clang} is too old for bfloat16; name another in CC"
                ) from error
            raise


def _has_bfloat16(clang: str) -> bool:
    command = [clang, "-fsyntax-only", "-x", "c", "-"]
    return not subprocess.run(
        command, input=b"__bf16 f(float x) { return x; }", capture_output=True
    ).returncode


def _from_tensor(value: Any) -> kit.Value:
    if isinstance(value, (list, tuple)):
        return [_from_tensor(item) for item in value]
    if not isinstance(value, Tensor):
        return kit.as_value(value)
    if value.dtype == dtypes.bfloat16:  # which `numpy` would widen
        bits = value.contiguous().realize().bitcast(dtypes.uint16).numpy()
        return np.asarray(bits).view(ml_dtypes.bfloat16)
    return value.numpy()


def _is_refusal(error: Exception) -> bool:
    in_words = isinstance(error, (AssertionError, ValueError, RuntimeError)) and _REFUSAL.search(str(error))
    return isinstance(error, NotImplementedError) or bool(in_words)
