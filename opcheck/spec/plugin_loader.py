"""Finds and imports the plugins that add custom domains. It runs only once such a domain may matter."""

import hashlib
import site
import sys
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from threading import RLock
from types import ModuleType

from opcheck.spec.domains import SHIPPED
from opcheck.support.config import configured_plugins
from opcheck.support.errors import PluginError

ENTRY_POINT_GROUP = "opcheck.plugins"


@dataclass(frozen=True)
class _Plugin:
    target: str  # a module's name, or the path of a file or a package
    origin: str  # who asked for it
    way_out: str


# A failure is kept too: a second import would only complain about what the first had already registered.
_outcomes: dict[str, set[Path] | PluginError] = {}
_lock = RLock()


def load_plugins(domains: Iterable[str] | None = None) -> None:
    """Imports each plugin once: the user's, and those that ship for these domains, or for any.

    Raises `PluginError` if one is broken.
    """
    for domain in SHIPPED if domains is None else domains:
        load_shipped(domain)
    _source_files(Path.cwd())


def load_shipped(domain: str) -> None:
    """Imports the plugin that opcheck ships for this domain, if it has one."""
    if domain in SHIPPED:
        import_module(SHIPPED[domain])


def plugin_files() -> set[Path]:
    """Those of the user's plugins."""
    return _source_files(Path.cwd())


def plugins_digest() -> str:
    """Changes when the files of any of the user's plugins do, and is the same wherever they lie."""
    return _digest(Path.cwd())


@cache
def _digest(folder: Path) -> str:
    contents = (path.read_bytes().replace(b"\r\n", b"\n") for path in _source_files(folder))
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(data).digest() for data in contents))).hexdigest()


@cache
def _source_files(folder: Path) -> set[Path]:
    files: set[Path] = set()
    with _lock:
        for plugin in _plugins(folder):
            key = str(folder / plugin.target) if _is_path(plugin.target) else plugin.target
            if key not in _outcomes:
                _outcomes[key] = set()  # a plugin may ask for a schema while it is imported
                _outcomes[key] = _load(plugin, folder)
            if isinstance(outcome := _outcomes[key], PluginError):
                raise outcome
            files |= outcome
    return files


def _plugins(folder: Path) -> Iterator[_Plugin]:
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.value):
        package = entry.dist.name if entry.dist else entry.name
        yield _Plugin(entry.module, f"an entry point of {package}", f"Fix it, or uninstall {package}.")
    targets, where = configured_plugins(folder)
    for target in targets:
        yield _Plugin(target, f"listed in {where}", "Fix it, or take it out of `plugins`.")


def _is_path(target: str) -> bool:
    return target.endswith(".py") or "/" in target or "\\" in target


def _load(plugin: _Plugin, folder: Path) -> set[Path] | PluginError:
    before = set(sys.modules)
    try:
        if _is_path(plugin.target):
            module = _import_path((folder / Path(plugin.target).expanduser()).resolve())
        else:
            _search(folder, plugin.target.partition(".")[0])
            module = import_module(plugin.target)
    except (Exception, SystemExit) as error:
        failure = PluginError(
            f"cannot load the plugin {plugin.target} ({plugin.origin}): {_explain(error)}. {plugin.way_out}"
        )
        failure.__cause__ = error
        return failure
    return _files_of(module, [sys.modules[name] for name in sys.modules.keys() - before])


def _search(folder: Path, name: str) -> None:
    """Makes a module in this folder, and its neighbours, importable. Installed modules still come first."""
    is_there = (folder / name).is_dir() or (folder / f"{name}.py").is_file()
    if is_there and name != "opcheck" and str(folder) not in sys.path:
        sys.path.append(str(folder))


def _import_path(path: Path) -> ModuleType:
    file = path / "__init__.py" if path.is_dir() else path
    if not file.is_file():
        raise PluginError(f"there is no file {file}")
    root = file.parent if file.name == "__init__.py" else file
    _search(root.parent, root.stem)
    for module in list(sys.modules.values()):
        if (known := _file_of(module)) and known.name == file.name and known.resolve() == file:
            return module
    name = _free_name(root.stem, file)
    spec = spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise PluginError(f"{file} is not a Python file")
    sys.modules[name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _free_name(name: str, file: Path) -> str:
    """The module's own name, so that a later import finds it loaded, unless that means another module."""
    if name.isidentifier() and name not in sys.modules:
        found = find_spec(name)
        if found is None or (found.origin and Path(found.origin).resolve() == file):
            return name
    return f"opcheck_plugin_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"


def _file_of(module: object) -> Path | None:
    name = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return Path(name) if isinstance(name, str) else None


def _files_of(plugin: ModuleType, imported: list[ModuleType]) -> set[Path]:
    """A plugin's file or package, and what it imported that is no library of someone else's."""
    libraries = [*site.getsitepackages(), site.getusersitepackages()]
    family = plugin.__name__.partition(".")[0]
    files = {_file_of(plugin)}
    for folder in getattr(plugin, "__path__", ()):
        inside = (path.relative_to(folder) for path in Path(folder).rglob("*"))
        files.update(
            folder / p for p in inside if not any(n.startswith((".", "__pycache__")) for n in p.parts)
        )
    for module in imported:
        top = getattr(module, "__name__", "").partition(".")[0]
        file = None if top == "opcheck" or top in sys.stdlib_module_names else _file_of(module)
        if file and (top == family or not any(map(file.is_relative_to, libraries))):
            files.add(file)
    return {file.resolve() for file in files if file and file.is_file()}


def _explain(error: BaseException) -> str:
    """The error, and the last line that is the plugin's own."""
    cause = str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.name == "<module>" and Path(frame.filename).is_file()]
    place = f", at {own[-1].filename}:{own[-1].lineno}" if own and not isinstance(error, SyntaxError) else ""
    return cause.rstrip(".") + place
