"""Writes files so that a crash, a full disk or a second writer never leaves half of one."""

import io
import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from opcheck.support.errors import UsageError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_DESCRIPTOR = re.compile(r"/dev/(?:(stdout)|stderr)|/(?:dev|proc/self)/fd/(\d+)")


def is_stream(path: Path) -> bool:
    """A pipe, a device, or a name such as /dev/stdout for whatever the shell opened."""
    return bool(_DESCRIPTOR.fullmatch(str(path))) or (path.exists() and not path.is_file())


def open_stream(path: Path) -> BinaryIO:
    """Opening /dev/stdout anew would empty a log that the shell sends it to."""
    if named := _DESCRIPTOR.fullmatch(str(path)):
        return io.BufferedWriter(Outlet(os.dup(int(named[2] or (1 if named[1] else 2))), "w"))
    return path.open("wb")


class Outlet(io.FileIO):
    """A reader that leaves early, as `head` does, changes neither the files written nor the exit code."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            discard_output(self.fileno())
            return super().write(data)


def discard_output(descriptor: int) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    if nowhere != descriptor:
        os.dup2(nowhere, descriptor)
        os.close(nowhere)
    os.set_inheritable(descriptor, True)


def make_folder(folder: Path) -> None:
    with suppress(FileExistsError):  # writing into it then gives the clearer "Not a directory"
        folder.mkdir(parents=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Replaces a file entirely or not at all, and makes its folder. Raises `OSError`."""
    _write_chunks(path, [data])


def _write_chunks(path: Path, chunks: Iterable[bytes]) -> None:
    if is_stream(path):
        with open_stream(path) as file:
            file.writelines(chunks)
        return
    path = path.resolve()  # write through a link rather than over it
    make_folder(path.parent)
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("wb") as file:
            file.writelines(chunks)
        with suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    """`write_bytes` for a file that the user asked for, in UTF-8. Raises `UsageError`."""
    write_lines(path, [text])


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """`write_text` for a text too large to hold at once."""
    try:
        _write_chunks(path, (line.encode(errors="backslashreplace") for line in lines))
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}.") from error


def lock_for(path: Path) -> AbstractContextManager[Any]:
    """Lets one process on this machine at a time work on a path. The lock stays out of the user's folder."""
    from hashlib import sha256
    from tempfile import gettempdir

    from filelock import FileLock

    return FileLock(Path(gettempdir(), f"opcheck-{sha256(bytes(path.resolve())).hexdigest()[:16]}.lock"))


def from_here(path: str) -> str:
    """As `./a/b` if it lies inside the working directory, so that it holds in another checkout."""
    here = Path.cwd()
    return f"./{Path(path).relative_to(here)}" if Path(path).is_relative_to(here) else path
