"""Lists and reads the files of a folder or a zip archive alike, within stated limits."""

import errno
import os
import zipfile
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Protocol

from opcheck.runner.cases.values import MAX_TENSOR_BYTES
from opcheck.support.errors import UsageError

MAX_ARCHIVE_BYTES = 32 << 30  # unpacked
MAX_ARCHIVE_MEMBERS = 5_000_000


class Tree(Protocol):
    @property
    def root(self) -> Path: ...

    def files(self) -> list[str]:
        """Paths below the root, with forward slashes."""

    def read(self, folder: str, name: str, *, confined: bool = False) -> bytes:
        """A file of the case in `folder`. If `confined`, a link may not lead out of that folder.

        Raises `OSError` or `ValueError`.
        """


@dataclass(frozen=True)
class Folder:
    root: Path

    def files(self) -> list[str]:
        found = []
        for parent, folders, names in os.walk(self.root, onerror=_refuse_unlisted, followlinks=True):
            here = Path(parent)
            folders[:] = [name for name in folders if not _is_litter(name) and not _loops(here / name)]
            prefix = "" if here == self.root else f"{here.relative_to(self.root).as_posix()}/"
            found += [prefix + name for name in names]
        return found

    def read(self, folder: str, name: str, *, confined: bool = False) -> bytes:
        path = self.root / folder / name
        if confined and not path.resolve().is_relative_to((self.root / folder).resolve()):
            raise ValueError("it is outside the case's folder")
        if not path.is_file():
            raise FileNotFoundError(errno.ENOENT, "missing")
        _check_size(path.stat().st_size)
        return path.read_bytes()


@dataclass(frozen=True)
class Archive:
    """Members are read in memory and never unpacked, so none can land outside the archive."""

    root: Path

    def files(self) -> list[str]:
        try:
            members = _open_archive(self.root, os.getpid()).infolist()
        except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
            raise UsageError(
                f"{self.root} is not a readable wheel or zip file ({error}). "
                "--suite takes onnx, matrix, a folder of cases, one case, a wheel or a zip file."
            ) from error
        if len(members) > MAX_ARCHIVE_MEMBERS or sum(m.file_size for m in members) > MAX_ARCHIVE_BYTES:
            raise UsageError(
                f"{self.root} is over the limit for an archive: {MAX_ARCHIVE_BYTES >> 30} GiB unpacked, or "
                f"{MAX_ARCHIVE_MEMBERS:,} files. Unpack it, and give --suite the folder."
            )
        names = [member.filename for member in members if not member.is_dir()]
        if outside := [name for name in names if name.startswith("/") or ".." in name.split("/")]:
            raise UsageError(f"{self.root} has a member outside itself, {outside[0]}. Pack it again without.")
        return [name for name in names if not any(map(_is_litter, name.split("/")[:-1]))]

    def read(self, folder: str, name: str, *, confined: bool = False) -> bytes:
        archive = _open_archive(self.root, os.getpid())
        try:
            member = archive.getinfo(str(PurePosixPath(folder, name)))
            _check_size(member.file_size)
            with archive.open(member) as file:
                return file.read(member.file_size + 1)  # bounded, in case the stated size is false
        except KeyError as error:
            raise FileNotFoundError(errno.ENOENT, "missing") from error
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise ValueError(f"cannot be unpacked: {error}") from error


@lru_cache(maxsize=1)
def _open_archive(path: Path, process: int) -> zipfile.ZipFile:
    """One handle for each process, since forked processes would share a handle's position."""
    return zipfile.ZipFile(path)


def _check_size(size: int) -> None:
    if size > MAX_TENSOR_BYTES:
        raise ValueError(f"{size:,} bytes is over the limit of {MAX_TENSOR_BYTES >> 30} GiB for one file")


def _is_litter(folder: str) -> bool:
    return (folder.startswith(".") and folder != ".") or folder == "__MACOSX"


def _loops(folder: Path) -> bool:
    return folder.is_symlink() and any(folder.samefile(parent) for parent in folder.parents)


def _refuse_unlisted(error: OSError) -> None:
    """Passing over a folder would drop its cases unseen."""
    raise UsageError(f"cannot list {error.filename}: {error.strerror}.") from error
