"""Serves one adapter by opcheck's protocol. This is what runs under the interpreter of `--python`."""

from __future__ import annotations

import faulthandler
import json
import os
import platform
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from types import SimpleNamespace
from typing import IO, Any

from opcheck.runner.backends import serve_wire as wire
from opcheck.support import kit

NOTES = "notes"  # a field of a run's reply, in JSON, that only opcheck's own two ends know

_OK = wire.field(f"{wire.MARK}ok")
_USERS_OWN = "python.PythonBackend"  # the one adapter that asks nothing of onnx about arrays


class BareModel(bytes):
    """Stands for a `ModelProto` where onnx is not installed: its bytes, and the names of what it takes."""

    graph: Any

    def SerializeToString(self) -> bytes:
        return bytes(self)


def main(name: str, adapter: str, argument: str) -> None:
    # The protocol moves to descriptors of its own, so that no print, in Python or in C, can reach it.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    faulthandler.enable(all_threads=False)
    server, pid = _Server(name, adapter, argument, requests), os.getpid()
    with suppress(EOFError, BrokenPipeError):
        while True:
            reply = server.reply_to(wire.read_field(requests).word)
            if os.getpid() != pid:  # the backend forked, and its child has come back here
                break
            sys.stderr.flush()
            replies.writelines((*reply, wire.END))
            replies.flush()
    os._exit(0)  # a runtime's threads and destructors could hang an orderly exit


class _Server:
    def __init__(self, name: str, adapter: str, argument: str, requests: IO[bytes]) -> None:
        self._name, self._adapter, self._argument, self._requests = name, adapter, argument, requests

    def reply_to(self, word: str) -> list[bytes]:
        fields = wire.read_fields(self._requests)
        request = [wire.decode(each, self._requests) if word == "run" else each for each in fields]
        try:
            return list(getattr(self, f"_{word}")(request))
        except (SystemExit, KeyboardInterrupt):
            raise
        except BaseException as error:  # a Rust panic, for one, is no `Exception`
            verdict = next((v for v, kind in wire.RAISED.items() if isinstance(error, kind)), "error")
            is_ours = isinstance(error, kit.UsageError) and (word == "open" or verdict == "unavailable")
            if verdict == "error" and not is_ours:
                traceback.print_tb(error.__traceback__, limit=-3)
            message = str(error) if is_ours else kit.error_message(error)
            restart = [wire.field("restart")] if getattr(error, "poisons_process", False) else []
            return [wire.field(wire.MARK + verdict, message.encode(errors="backslashreplace")), *restart]

    def _open(self, fields: list[wire.Field]) -> Iterator[bytes]:
        threads = next((int(each.arguments[0]) for each in fields if each.word == "threads"), None)
        given = (each.text.partition("=") for each in fields if each.word == "option")
        options = kit.BackendOptions(threads, settings={key: json.loads(text) for key, _, text in given})
        module, _, name = self._adapter.partition(".")
        try:
            adapter = getattr(import_module(f"{__package__}.{module}"), name)
        except ImportError as error:
            cause = f"{error.name} is not installed" if isinstance(error, ModuleNotFoundError) else error
            raise kit.UnavailableError(f"backend {self._name}: under {sys.executable}, {cause}") from error
        self._backend: kit.Backend = adapter(self._argument, options)
        versions = {"python": platform.python_version()}
        versions.update(
            {p: _installed(p).__version__ for p in ("numpy", "onnx", "ml_dtypes") if _installed(p)}
        )
        yield wire.field(f"{wire.MARK}ready", b"", wire.VERSION)
        for package, version in {**versions, **self._backend.versions()}.items():
            yield wire.field("version", f"{package}={version}")

    def _prepare(self, fields: list[wire.Field]) -> Iterator[bytes]:
        *values, model = fields
        prepared = self._backend.prepare(_parsed(bytes(model.data), values))
        for dtype in re.findall(r"\w+", " ".join(each.arguments[0] for each in values)):
            if lack := dtype in wire.NARROW and _lack_for(dtype, self._adapter):
                prepared.release()
                raise kit.UnsupportedError(f"the backend's interpreter cannot hold {dtype} without {lack}")
        self._prepared: kit.Prepared | None = prepared
        yield _OK

    def _run(self, inputs: list[kit.Value]) -> Iterator[bytes]:
        assert self._prepared
        before = kit.fingerprint(inputs)
        outputs: Any = self._prepared.run(list(inputs))
        is_bare = not isinstance(outputs, (list, tuple))
        yield _OK
        for output in [outputs] if is_bare else outputs:
            yield from wire.encode(output)
        if (changed := kit.changed_input(self._prepared, inputs, before)) is not None:
            yield wire.field("overwritten", b"", changed)
        if (details := self._prepared.details()) or is_bare:
            yield wire.field(NOTES, json.dumps({"details": details, "bare": is_bare}))

    def _release(self, _: object) -> Iterator[bytes]:
        prepared, self._prepared = self._prepared, None
        if prepared:
            prepared.release()
        yield _OK


@lru_cache
def _installed(package: str) -> Any:
    try:
        return import_module(package)
    except ImportError:
        return None


def _parsed(data: bytes, values: list[wire.Field]) -> Any:
    if onnx := _installed("onnx"):
        return onnx.ModelProto.FromString(data)  # what a later onnx added is kept, and written out again
    model = BareModel(data)
    named = {w: [SimpleNamespace(name=v.text) for v in values if v.word == w] for w in ("input", "output")}
    model.graph = SimpleNamespace(**named, initializer=(), sparse_initializer=())
    return model


@lru_cache
def _lack_for(dtype: str, adapter: str) -> str:
    """The package that must be installed or upgraded for arrays of a narrow type to reach this adapter."""
    held, onnx = wire.numpy_dtype(dtype), _installed("onnx")
    if held is None:
        return "a recent ml_dtypes"
    with suppress(KeyError, AttributeError):
        if adapter == _USERS_OWN:
            return ""
        if onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, dtype.upper())) == held:
            return ""
    return "a recent onnx"
