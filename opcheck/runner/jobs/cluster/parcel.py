"""The user's files that a job needs on a machine: adapters, programs, plugins and profiles."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from opcheck.runner.backends import MOVED, local_files, profile_of, resolve
from opcheck.spec.plugin_loader import plugin_files
from opcheck.support.config import BACKENDS, PLUGINS, configured_plugins
from opcheck.support.files import write_bytes

_CONFIGS = ("opcheck.toml", "pyproject.toml")


@dataclass(frozen=True)
class Parcel:
    workdir: Path
    files: dict[Path, tuple[bytes, int]]  # by absolute path, with their modes
    configs: list[bytes | None]  # as they are in `workdir`
    settings: str  # the profiles and plugins, in TOML
    arguments: dict[str, str]  # by backend, what follows its colon among the copies

    @staticmethod
    def of(backends: Sequence[str]) -> "Parcel":
        workdir, paths, arguments, tables = Path.cwd(), set(plugin_files()), {}, {}
        for backend in backends:
            if local := local_files(backend):
                home, files, argument = local
                paths.update(files if resolve(backend)[0].is_command else _with_packages(home, files))
                arguments[backend] = argument if home == workdir else _seen_from(workdir, home, argument)
            if profile := profile_of(backend):
                tables[profile.name] = dict(profile.table)
                if profile.python and os.sep in profile.python:
                    tables[profile.name]["python"] = str(workdir / profile.python)
        settings = tomlkit.dumps({PLUGINS: configured_plugins(workdir)[0], BACKENDS: tables})
        copies = {Path(os.path.normpath(path)): (path.read_bytes(), path.stat().st_mode) for path in paths}
        return Parcel(workdir, copies, [_content(workdir / name) for name in _CONFIGS], settings, arguments)

    def unpack(self, folder: Path) -> None:
        """Enters the working directory: the user's own if this machine sees it, or a copy in `folder`."""
        if self._is_here():
            os.chdir(self.workdir)
            return
        for path, (data, mode) in self.files.items():
            write_bytes(copy := folder.joinpath(*path.parts[1:]), data)
            copy.chmod(mode)
        workdir = folder.joinpath(*self.workdir.parts[1:])
        write_bytes(workdir / _CONFIGS[0], self.settings.encode())
        os.chdir(workdir)
        os.environ[MOVED] = json.dumps(self.arguments)

    def _is_here(self) -> bool:
        return (
            os.access(self.workdir, os.X_OK)
            and [_content(self.workdir / name) for name in _CONFIGS] == self.configs
            and all(_content(path) == data for path, (data, _) in self.files.items())
        )


def _with_packages(home: Path, files: list[Path]) -> Iterable[Path]:
    """With every module of their packages, since import statements do not tell all that is imported."""
    packages = {file.parent for file in files if file.name == "__init__.py" and file.parent.parent == home}
    return [*files, *(module for package in packages for module in package.rglob("*.py"))]


def _seen_from(workdir: Path, home: Path, argument: str) -> str:
    module, colon, attribute = argument.partition(":")
    return f"{os.path.relpath(home, workdir)}/{module}.py{colon}{attribute}"


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
