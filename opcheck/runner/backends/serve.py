"""A program that stays alive and speaks opcheck's protocol on its standard streams: `serve:COMMAND`."""

from __future__ import annotations

import io
import json
import os
import re
import select
import subprocess
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

from onnx import ModelProto, TensorProto, TypeProto

from opcheck.runner.backends import programs
from opcheck.runner.backends import serve_wire as wire
from opcheck.support import kit

_REPLY = re.compile(rb"opcheck:[a-z]+( \d[ -~]*)? *\r?\n\Z")
_OPEN = wire.field("open", b"", wire.VERSION)
_OUR_PACKAGES = ("opcheck", "python", "onnx", "numpy", "ml_dtypes")  # a run's header has opcheck's own
_DTYPES = {code: name.lower() for name, code in TensorProto.DataType.items()}
_DTYPES.update({TensorProto.FLOAT: "float32", TensorProto.DOUBLE: "float64"})
_TICK = 0.05
_PATIENCE = 5  # seconds for a server to exit, once it has closed a stream


class ServedBackend(kit.Backend):
    """A subclass that knows its own command line calls `start` in place of this constructor."""

    def __init__(self, line: str, options: kit.BackendOptions) -> None:
        words = programs.words_of(line, f"serve:{line}")
        programs.require(words[0], f"serve:{line}")
        self.start(f"serve:{line}", words, options)

    def start(
        self,
        name: str,
        words: Sequence[str],
        options: kit.BackendOptions,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """Starts the server, and waits until it is ready. `name` is the backend's, for messages."""
        self._model: object = None  # stands for the model that the server holds
        request = [_OPEN, wire.field("worker", b"", os.getenv("OPCHECK_WORKER", "0"))]
        request += [wire.field("threads", b"", options.threads)] if options.threads else []
        request += [
            wire.field("option", f"{k}={json.dumps(v, default=str)}") for k, v in options.settings.items()
        ]
        try:
            self._server = _Server(words, environment)
            with self._server.exchange(request, "ready") as (ready, fields):
                versions = [each.text.partition("=") for each in fields if each.word == "version"]
        except OSError as error:
            raise kit.UnavailableError(
                f"backend {name}: cannot start {words[0]}: {error.strerror}."
            ) from error
        except tuple(wire.RAISED.values()) as error:
            cause = str(error).rstrip(".")
            raise kit.UnavailableError(
                f"{cause}." if cause.startswith("backend ") else f"backend {name} cannot be opened: {cause}."
            ) from error
        if ready.arguments != [wire.VERSION]:
            raise kit.UnavailableError(
                f"backend {name} speaks protocol version {' '.join(ready.arguments) or '(none)'}, and this "
                f"opcheck speaks {wire.VERSION}. Reply to open with 'opcheck:ready 0 {wire.VERSION}'."
            )
        self._versions = {f"backend's {k}" if k in _OUR_PACKAGES else k: v for k, _, v in versions}

    def prepare(self, model: ModelProto) -> kit.Prepared:
        request = [wire.field("prepare")]
        for word, infos in (("input", kit.fed_inputs(model.graph)), ("output", model.graph.output)):
            request += [wire.field(word, info.name, _type_name(info.type)) for info in infos]
        request.append(wire.field("model", model.SerializeToString()))
        self._hold(request)
        notes: dict[str, Any] = {}
        return kit.Prepared(
            partial(self._run, request, len(kit.fed_inputs(model.graph)), notes),
            details=lambda: notes.get("details", {}),
            overwritten=lambda: notes.get("overwritten"),
            release=self._release,
        )

    def versions(self) -> dict[str, str]:
        return self._versions

    local_files = staticmethod(programs.local_files)

    def note(self, found: wire.Field, notes: dict[str, Any]) -> bool:
        """Takes a field of a run's reply that is no value, if this backend knows it."""
        if found.word != "overwritten":
            return False
        if len(found.arguments) != 1 or not found.arguments[0].isdigit():
            raise wire.MalformedError("'overwritten' takes the number of one input, as in 'overwritten 0 2'")
        notes.setdefault("overwritten", int(found.arguments[0]))
        return True

    def _hold(self, request: list[bytes]) -> None:
        self._release()
        self._server.ask(request)
        self._model = request

    def _release(self) -> None:
        if self._model is not None:
            self._model = None
            self._server.ask([wire.field("release")])

    def _run(self, request: list[bytes], count: int, notes: dict[str, Any], inputs: list[kit.Value]) -> Any:
        if self._model is not request:  # another was prepared since
            self._hold(request)
        notes.clear()
        parts = [wire.field("run"), *(part for value in inputs for part in wire.encode(value))]
        with self._server.exchange(parts) as (_, fields):
            outputs = [
                wire.decode(each, self._server.stream) for each in fields if not self.note(each, notes)
            ]
            if notes.get("overwritten", -1) >= count:
                raise wire.MalformedError(
                    f"input {notes['overwritten']} of {count} was overwritten. Count from 0"
                )
        return outputs[0] if notes.get("bare") else outputs


class _Server:
    """The process. It shares our stderr, and ends when this object does."""

    def __init__(self, words: Sequence[str], environment: Mapping[str, str] | None) -> None:
        self._process = subprocess.Popen(
            words, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        )
        assert self._process.stdin
        self._requests = io.BufferedWriter(self._process.stdin, 1 << 16)
        self.stream: IO[bytes] = io.BufferedReader(_WhileAlive(self._process), 1 << 16)
        self._fault: Exception | None = None
        self._end = weakref.finalize(self, _end, self._process, self._requests)

    def ask(self, request: Iterable[bytes]) -> None:
        with self.exchange(request) as (_, fields):
            if stray := next(fields, None):
                raise wire.MalformedError(f"{stray.word!r} stands where 'end' belongs")

    @contextmanager
    def exchange(
        self, request: Iterable[bytes], expected: str = "ok"
    ) -> Iterator[tuple[wire.Field, Iterator[wire.Field]]]:
        """Gives the reply's first field and the others, or raises the exception that the reply stands for."""
        if self._fault:
            raise self._fault
        try:
            with suppress(OSError):  # it has died, as reading will find
                self._requests.writelines((*request, wire.END))
                self._requests.flush()
            head = wire.read_field(self.stream, self._reply_line())
            verdict, fields = head.word[len(wire.MARK) :], wire.read_fields(self.stream)
            if verdict in wire.RAISED:
                error: Any = wire.RAISED[verdict](head.text.strip() or f"the server replied {head.word}")
                error.poisons_process = "restart" in [each.word for each in fields]
                raise error
            if verdict != expected:
                raise wire.MalformedError(
                    f"it is {head.word}, not {wire.MARK}{expected} or one that gives a cause"
                )
            yield head, fields
        except EOFError:
            raise self._broken(kit.CrashError(self._cause_of_death())) from None
        except wire.MalformedError as error:
            raise self._broken(kit.ReportedError(f"the server's reply is malformed: {error}")) from None

    def _reply_line(self) -> bytes:
        """What comes before it is a banner or a stray print, and is kept like stderr."""
        line = b""
        while more := self.stream.readline(wire.LONGEST_LINE):
            line += more
            if found := _REPLY.search(line):
                _keep(line[: found.start()])
                return found[0]
            if line.replace(b"\r", b"") == _OPEN:
                raise wire.MalformedError(
                    "it echoes the request, as a terminal does. Use ssh or docker without -t"
                )
            cut = (
                len(line) if line.endswith(b"\n") else max(len(line) - 64, 0)
            )  # a reply may start in the rest
            _keep(line[:cut])
            line = line[cut:]
        _keep(line)
        raise EOFError

    def _cause_of_death(self) -> str:
        try:
            code = self._process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            return "the server closed its stdout"
        return kit.describe_exit(-programs.FAULT_EXITS[code] if code in programs.FAULT_EXITS else code)

    def _broken(self, error: Any) -> Exception:
        self._process.kill()
        self._end()
        error.poisons_process, self._fault = (
            True,
            error,
        )  # so the next case gets a new process, and a new server
        return error


class _WhileAlive(io.RawIOBase):
    """A process's stdout, which ends when the process does, though a child of its own holds it open."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        pipe: Any = self._process.stdout
        while os.name != "nt":
            is_dead = self._process.returncode is not None
            if select.select([pipe], [], [], _TICK)[0]:
                break
            if is_dead:
                return 0
            self._process.poll()
        return pipe.readinto(buffer)


def _end(process: subprocess.Popen[bytes], requests: IO[bytes]) -> None:
    with suppress(OSError):
        requests.close()
    with suppress(subprocess.TimeoutExpired):
        process.wait(1)
    process.kill()
    process.wait()
    assert process.stdout
    process.stdout.close()


def _keep(printed: bytes) -> None:
    if printed:
        with suppress(OSError):  # the log's disk is full
            print(printed.decode(errors="replace"), end="", file=sys.stderr, flush=True)


def _type_name(declared: TypeProto) -> str:
    kind = declared.WhichOneof("value")
    if kind == "sequence_type":
        return f"seq({_type_name(declared.sequence_type.elem_type)})"
    if kind == "optional_type":
        return f"optional({_type_name(declared.optional_type.elem_type)})"
    if kind == "map_type":
        return f"map({_DTYPES[declared.map_type.key_type]},{_type_name(declared.map_type.value_type)})"
    return _DTYPES.get(declared.tensor_type.elem_type, "undefined")
