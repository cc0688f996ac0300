"""A program in any language as a backend: `cmd:TEMPLATE`."""

from __future__ import annotations

import re
import signal
import subprocess
import sys
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import IO

from onnx import ModelProto, TypeProto

from opcheck.runner.backends import programs
from opcheck.runner.cases import values
from opcheck.support import kit

UNSUPPORTED_EXIT = 77

_PLACEHOLDER = re.compile(r"\{(model|inputs|outputs)\}")
_OUTPUT_FILE = re.compile(r"output_(\d+)\.pb")


class CommandBackend(kit.Backend):
    def __init__(self, template: str, options: kit.BackendOptions) -> None:
        super().__init__(template, options)
        self._words = programs.words_of(template, f"cmd:{template}")
        for needed in ("{model}", "{outputs}"):
            if needed not in template:
                raise kit.UsageError(
                    f"backend cmd:{template} lacks {needed}. "
                    "A template reads like 'cmd:./my_runtime {model} {inputs} {outputs}'."
                )
        programs.require(self._words[0], f"cmd:{template}")

    def prepare(self, model: ModelProto) -> kit.Prepared:
        return kit.Prepared(partial(_run, self._words, model))

    local_files = staticmethod(programs.local_files)


def _run(words: list[str], model: ModelProto, inputs: list[kit.Value]) -> list[kit.Value]:
    with TemporaryDirectory(prefix="opcheck-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        places = {"model": folder / "model.onnx", "inputs": folder / "in", "outputs": folder / "out"}
        places["model"].write_bytes(model.SerializeToString())
        places["inputs"].mkdir()
        places["outputs"].mkdir()
        for k, (value, info) in enumerate(zip(inputs, kit.fed_inputs(model.graph))):
            (places["inputs"] / f"input_{k}.pb").write_bytes(values.to_bytes(value, info.type, info.name))
        _execute([_PLACEHOLDER.sub(lambda found: str(places[found[1]]), word) for word in words])
        return _read_outputs(model, places["outputs"])


def _read_outputs(model: ModelProto, folder: Path) -> list[kit.Value]:
    files = {int(found[1]): p for p in folder.iterdir() if (found := _OUTPUT_FILE.fullmatch(p.name))}
    if sorted(files) != list(range(len(files))):
        names = ", ".join(files[k].name for k in sorted(files))
        raise ValueError(f"the program wrote {names}; outputs are numbered from 0, without gaps")
    declared = {k: info.type for k, info in enumerate(model.graph.output)}
    outputs = []
    for k, path in sorted(files.items()):
        try:
            outputs.append(values.from_bytes(path.read_bytes(), declared.get(k, TypeProto())))
        except ValueError as error:
            raise ValueError(f"the program's {path.name}: {error}") from error
    return outputs


def _execute(arguments: list[str]) -> None:
    process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    last_words: deque[str] = deque(maxlen=1)
    relay = Thread(target=_relay, args=(process.stderr, last_words), daemon=True)
    relay.start()
    code = process.wait()
    relay.join(0.2)  # a server that the program left running may keep the pipe open
    said = "".join(f": {line}" for line in list(last_words))
    if code == UNSUPPORTED_EXIT:
        raise kit.UnsupportedError(said[2:] or f"the program exited with {code}")
    if code < 0 or code in programs.FAULT_EXITS:
        raise kit.CrashError(
            f"the program died: {signal.strsignal(programs.FAULT_EXITS.get(code, -code))}{said}"
        )
    if code:
        raise RuntimeError(f"the program exited with {code}{said}")


def _relay(pipe: IO[bytes], last_words: deque[str]) -> None:
    """Passes the program's stderr on as it comes, so that a hang loses none of it."""
    with pipe:
        while line := pipe.readline(4096).decode(errors="replace"):
            with suppress(OSError):  # the log's disk is full, and the program must not block on its pipe
                print(line, end="", file=sys.stderr, flush=True)
            if line.strip():
                last_words.append(line.strip())
