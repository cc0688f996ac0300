"""Writes a set of files into a folder that may also hold the user's own."""

from pathlib import Path

from opcheck.errors import UsageError
from opcheck.files import write_text

MANIFEST = ".opcheck-files"


def write_folder(folder: Path, files: dict[str, str]) -> None:
    """Replaces and removes only files that an earlier call wrote, as listed in the folder's manifest."""
    manifest = folder / MANIFEST
    ours = set(manifest.read_text(encoding="utf-8").splitlines()) if manifest.is_file() else set()
    if taken := [name for name in files if name not in ours and (folder / name).exists()]:
        raise UsageError(
            f"{folder / taken[0]} exists, and opcheck did not write it. "
            "Move it, or choose another folder with --out."
        )
    # Listed before they are written, so that an interrupted build can be repeated.
    write_text(manifest, _lines(ours | files.keys()))
    for name, text in files.items():
        write_text(folder / name, text)
    for name in ours - files.keys():
        stale = folder / name
        if stale.is_file() and stale.resolve().is_relative_to(folder.resolve()):
            stale.unlink()
    write_text(manifest, _lines(set(files)))


def _lines(names: set[str]) -> str:
    return "".join(f"{name}\n" for name in sorted(names))
