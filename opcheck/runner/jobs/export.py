"""Writes chosen cases in the standard layout, with a manifest of digests, for runners that are not Python."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from opcheck import __version__
from opcheck.records import Variant
from opcheck.runner.cases.description import BadCaseError
from opcheck.runner.cases.layout import case_files, write_files
from opcheck.runner.execution.observation import in_variant
from opcheck.runner.suites.selection import Chosen
from opcheck.runner.variants import Skipped
from opcheck.support.errors import UsageError, error_message
from opcheck.support.files import lock_for
from opcheck.support.own_files import refuse_to_replace

MANIFEST = "manifest.json"

_KIND = "a file of an export"
_STAGING = re.compile(r"\.export-\w{8}")
_EXPORTED_FILE = re.compile(r"model\.onnx|(data|manifest)\.json|(input|output|allowance)_\d+\.pb")


@dataclass(frozen=True)
class Exported:
    """The three lists of the manifest."""

    cases: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)
    bad: list[dict[str, str]] = field(default_factory=list)


def export_cases(chosen: Chosen, variants: Sequence[Variant], folder: Path) -> Exported:
    """Replaces an earlier export in `folder`. Any other file stays, and one in the way is a `UsageError`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with lock_for(folder):  # so any staging folder here is that of an export that was killed
            earlier = _unchanged_files(folder, folder / MANIFEST)
            half_moved = _clear_abandoned(folder)
            for abandoned in half_moved:
                earlier |= _unchanged_files(folder, abandoned / MANIFEST)
            with tempfile.TemporaryDirectory(dir=folder, prefix=".export-") as staging:
                exported = _write(chosen, variants, Path(staging))
                _move_in(Path(staging), folder, _file_digests(exported.cases), earlier)
            for abandoned in half_moved:
                shutil.rmtree(abandoned)
    except OSError as error:
        raise UsageError(f"cannot export to {folder}: {error.strerror}.") from error
    return exported


def _clear_abandoned(folder: Path) -> list[Path]:
    """Removes staging folders, but for those whose manifest may list files that are already in `folder`."""
    kept = []
    for staging in folder.glob(".export-*/"):
        names = (path.name for path in staging.rglob("*") if not path.is_dir())
        is_folder = staging.is_dir() and not staging.is_symlink()
        if is_folder and _STAGING.fullmatch(staging.name) and all(map(_EXPORTED_FILE.fullmatch, names)):
            if _listed_files(staging / MANIFEST) is None:
                shutil.rmtree(staging)
            else:
                kept.append(staging)
    return kept


def _write(chosen: Chosen, variants: Sequence[Variant], folder: Path) -> Exported:
    exported = Exported()
    for base in chosen.cases:
        for variant in variants:
            try:
                case, description = in_variant(chosen.suite.load(base.name), base, variant)
                digest = base.digest if variant == "base" else f"{base.digest}.{variant}"
                files = case_files(case, digest)
            except Exception as error:
                foreseen = isinstance(error, Skipped | BadCaseError)
                reason = str(error) if foreseen else f"{base.name}: {error_message(error)}"
                left_out = exported.skipped if isinstance(error, Skipped) else exported.bad
                left_out.append({"name": base.name, "variant": variant, "reason": reason})
                continue
            path = f"{variant}/{case.name}" if len(variants) > 1 else case.name
            while (folder / path).exists():  # names that differ only in letter case, where that is ignored
                path += "_"
            write_files(files, folder / path)
            entry = description.facts() | {"digest": digest}
            digests = {name: _sha256(data) for name, data in files.items()}
            exported.cases.append(entry | {"variant": variant, "path": path, "files": digests})
    manifest = {
        "opcheck": __version__,
        "suite": chosen.suite.name,
        "suite_digest": chosen.suite.digest,
        "seed": chosen.seed,
        "selection": chosen.selection.filters(),
        **vars(exported),
    }
    (folder / MANIFEST).write_text(json.dumps(manifest) + "\n")
    return exported


def _move_in(staging: Path, folder: Path, digests: dict[str, str], earlier: set[str]) -> None:
    for name, digest in digests.items():
        if name not in earlier:
            refuse_to_replace(folder / name, partial(_has_digest, digest=digest), _KIND, "folder")
    for name in earlier - digests.keys():
        (folder / name).unlink()
        with suppress(OSError):  # stops at the first folder that holds anything else
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()
    _merge(staging, folder)


def _merge(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        for child in sorted(source.iterdir(), key=lambda child: child.name == MANIFEST):  # that one last
            _merge(child, target / child.name)
    else:
        source.replace(target)


def _listed_files(manifest: Path) -> dict[str, str] | None:
    """None unless it is an export's manifest."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        document = json.loads(manifest.read_bytes())
        if "opcheck" in document and "suite_digest" in document:
            return _file_digests(document["cases"])
    return None


def _unchanged_files(folder: Path, manifest: Path) -> set[str]:
    """The files that an earlier export wrote and nobody has edited, which are ours to replace."""
    refuse_to_replace(manifest, lambda path: _listed_files(path) is not None, _KIND, "folder")
    digests = _listed_files(manifest) or {}
    inside = (name for name in digests if not Path(name).is_absolute() and ".." not in Path(name).parts)
    return {name for name in inside if _has_digest(folder / name, digests[name])}


def _file_digests(cases: list[dict[str, Any]]) -> dict[str, str]:
    return {f"{case['path']}/{name}": digest for case in cases for name, digest in case["files"].items()}


def _has_digest(path: Path, digest: str) -> bool:
    return path.is_file() and _sha256(path.read_bytes()) == digest


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
