"""What the backends that start a program share: its command line, its own files, and how it ended."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
from pathlib import Path

from opcheck.support import kit

# How a wrapper script reports that the program it started died of a fault.
FAULT_EXITS = {128 + s: s for s in (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)}
SCRIPTS = (".py", ".js", ".mjs", ".sh")


def words_of(line: str, backend: str) -> list[str]:
    try:
        return shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    except ValueError as error:
        raise kit.UsageError(f"backend {backend}: {error}.") from error


def require(program: str, backend: str) -> None:
    if not shutil.which(program):
        raise kit.UnavailableError(
            f"backend {backend}: {program} is not an executable file here or on PATH. "
            "Build it first; a script needs its interpreter named, as no shell is used."
        )


def find_interpreter(path: str) -> str:
    """A program's path or name, or an environment's folder. Links stay, as they tell the environment."""
    typed = Path(path).expanduser()
    inside = [typed / "bin" / "python", typed / "Scripts" / "python.exe", typed / "python.exe"]
    for candidate in (str(typed) if path.startswith("~") else path, *map(str, inside)):
        if found := shutil.which(candidate):
            return str(Path(found).absolute())
    raise kit.UnavailableError(
        f"no Python interpreter is at {path!r}. Name its file, as in .venv/bin/python, or its environment."
    )


def named_files(line: str) -> list[str]:
    """The program, and the scripts among its arguments."""
    program, *words = words_of(line, line)
    return [program, *(word for word in words if word.endswith(SCRIPTS))]


def local_files(argument: str) -> tuple[Path, list[Path], str] | None:
    """The program and its scripts, where relative paths name them. Another file could be a secret."""
    named = named_files(argument)
    files = [Path.cwd() / path for path in map(Path, named) if not path.is_absolute() and path.is_file()]
    return (Path.cwd(), files, argument) if files else None
