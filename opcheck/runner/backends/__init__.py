"""The runtimes under test, by the names that `--backend` takes. Imports nothing heavy.

A backend is one file here, written on `support.kit` alone, and one line of `BACKENDS`.
"""

import json
import os
import shlex
import shutil
from collections.abc import Collection
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from opcheck.runner.backends import programs
from opcheck.runner.backends.profiles import Profile, read_profiles
from opcheck.spec.domains import SHIPPED
from opcheck.support.backend_names import plain_spelling
from opcheck.support.errors import UnavailableError, UsageError, did_you_mean
from opcheck.support.kit import Backend, BackendOptions


@dataclass(frozen=True)
class Registration:
    adapter: str  # `module.Class`, in this package
    default: str = ""  # the adapter's argument, where nothing follows the name
    takes: str = ""  # what may follow the name and a colon, and must if there is no default
    install: str = ""  # how to get a runtime that does not come with opcheck
    suffix: str = ""  # an argument means the same with and without it
    is_command: bool = False  # the argument is a command line, so it may hold commas
    is_engine: bool = False
    is_optimiser: bool = False  # its adapter only rewrites a model, which then runs on the engine
    stays: bool = False  # it needs opcheck, or is no Python runtime, so `--python` leaves it where it is
    has_sources: bool = False  # `Prepared.sources` gives generated code
    domains: tuple[str, ...] = ()  # those that it claims among the vendor domains that opcheck ships

    @property
    def takes_python(self) -> bool:
        """Whether `--python` moves it. The engine is opcheck itself, and a command names its own program."""
        return not (self.is_engine or self.is_command or self.stays)

    def load(self) -> type[Backend]:
        module, _, name = self.adapter.partition(".")
        return getattr(import_module(f"{__name__}.{module}"), name)


MOVED = (
    "OPCHECK_MOVED"  # on a cluster's machine: the argument that names each backend's copied files, in JSON
)

_ORT = "pip install onnxruntime, or onnxruntime-gpu, or your own build"

BACKENDS = {
    "numpy": Registration("engine.EngineBackend", "numpy", is_engine=True, domains=(*SHIPPED,)),
    "c": Registration("engine.EngineBackend", "c", is_engine=True, domains=(*SHIPPED,), has_sources=True),
    "cuda": Registration(
        "engine.EngineBackend", "cuda", is_engine=True, domains=(*SHIPPED,), has_sources=True
    ),
    "onnxruntime": Registration(
        "ort.OnnxRuntimeBackend",
        "CPU",
        "PROVIDER",
        _ORT,
        suffix="ExecutionProvider",
        domains=("com.microsoft",),
    ),
    "reference": Registration("reference.ReferenceBackend"),
    "openvino": Registration(
        "ov.OpenVinoBackend", "CPU", "DEVICE", "pip install openvino", domains=("opcheck.ngraph",)
    ),
    "onnxslim": Registration(
        "rewrite_onnxslim.OnnxSlimPass", install="pip install onnxslim", is_optimiser=True
    ),
    "onnxscript": Registration(
        "rewrite_onnxscript.OnnxScriptPass", install="pip install onnxscript", is_optimiser=True
    ),
    "rewrite": Registration("rewrite_pass.OwnPass", takes="MODULE:FUNCTION", is_optimiser=True),
    "onnxruntime-web": Registration(
        "ort_web.OnnxRuntimeWebBackend", install="npm install onnxruntime-web", stays=True
    ),
    "tvm": Registration("tvm_relax.TvmBackend", install="pip install apache-tvm"),
    "iree": Registration("iree_vm.IreeBackend", install="pip install iree-base-compiler iree-base-runtime"),
    "tract": Registration("tract_onnx.TractBackend", install="pip install tract"),
    "opencv": Registration("opencv_dnn.OpenCvBackend", install="pip install opencv-python-headless"),
    "tinygrad": Registration("tinygrad_onnx.TinygradBackend", install="pip install tinygrad"),
    "py": Registration("python.PythonBackend", takes="MODULE"),
    "serve": Registration("serve.ServedBackend", takes="COMMAND", is_command=True),
    "cmd": Registration("command.CommandBackend", takes="TEMPLATE", is_command=True),
}

BUILT_IN = [name for name, entry in BACKENDS.items() if entry.default or not entry.takes]  # whole by name
CHOICES = ", ".join(name if name in BUILT_IN else f"{name}:{entry.takes}" for name, entry in BACKENDS.items())
ENGINE_TARGETS = [name for name, entry in BACKENDS.items() if entry.is_engine]
WITH_SOURCES = [name for name, entry in BACKENDS.items() if entry.has_sources]


def parse_backends(text: str) -> list[str]:
    """The distinct backends in a comma-separated list, each in its canonical spelling.

    A comma stays inside a command line unless it is unquoted and a backend's name follows it.
    """
    specs: list[str] = []
    for piece in text.rstrip(", ").split(","):
        in_command = bool(specs) and resolve(specs[-1])[0].is_command
        if in_command and not (_starts_a_spec(piece) and _quotes_are_closed(specs[-1])):
            specs[-1] += f",{piece}"
        elif piece.strip():
            specs.append(piece)
    if not specs:
        raise UsageError(f"--backend names no backend. Choose from {CHOICES}.")
    return list(dict.fromkeys(plain_spelling(":".join(filter(None, _split(spec)))) for spec in specs))


def resolve(spec: str) -> tuple[Registration, str]:
    """A backend's entry, and the argument for its adapter."""
    name, argument = _split(profile.run if (profile := profile_of(spec)) else spec)
    argument = json.loads(os.environ.get(MOVED, "{}")).get(spec, argument)
    return BACKENDS[name], argument or BACKENDS[name].default


def local_files(spec: str) -> tuple[Path, list[Path], str] | None:
    """A folder, the user's files in it that can be copied, and the argument for the copies."""
    entry, argument = resolve(spec)
    return entry.load().local_files(argument) if entry.takes and not entry.default else None


def code_files(spec: str) -> tuple[list[Path], list[Path]]:
    """The user's sources that make up a backend, wherever they lie, and the program that it starts."""
    entry, argument = resolve(spec)
    if not entry.is_command:
        return local[1] if (local := local_files(spec)) else [], []
    program, *scripts = programs.named_files(argument)
    files = [path for path in map(Path, [shutil.which(program) or program, *scripts]) if path.is_file()]
    sources = [path for path in files if path.suffix in programs.SCRIPTS]
    return sources, [path for path in files if path not in sources]


def profile_of(spec: str) -> Profile | None:
    name = spec.partition(":")[0].strip().lower()
    return None if name in BACKENDS else profiles().get(name)


def profiles() -> dict[str, Profile]:
    """Those that the config defines, by name. Raises `UsageError` if one is wrong."""
    found = read_profiles()
    for name, profile in found.items():
        if name in BACKENDS:
            raise UsageError(
                f'{profile.where}: {name} is built in. Choose another name, with run = "{name}".'
            )
        try:
            runs, _ = _split_among(profile.run, {})
        except UsageError as error:
            raise UsageError(f"{profile.where}, run: {error}") from error
        if profile.python and not BACKENDS[runs].takes_python:
            raise UsageError(f"{profile.where}: {runs} cannot run under another interpreter. Remove python.")
    return found


def options_for(spec: str, shared: BackendOptions) -> BackendOptions:
    """One backend's own options: those of the whole run, with what its profile says."""
    if not resolve(spec)[0].takes_python:
        shared = replace(shared, python=None)
    if profile := profile_of(spec):
        return replace(shared, settings=profile.options, python=profile.python or shared.python)
    return shared


def follows_python(spec: str) -> bool:
    """Whether `--python` moves it, which it does not where a profile names an interpreter."""
    profile = profile_of(spec)
    return resolve(spec)[0].takes_python and not (profile and profile.python)


def open_backend(spec: str, options: BackendOptions) -> Backend:
    """Loads a runtime. Raises `UsageError` if the spec is wrong or the runtime cannot run here."""
    adapter = _open_adapter(spec, options_for(spec, options))
    if resolve(spec)[0].is_optimiser:
        from opcheck.runner.backends.rewrite import Optimiser

        return Optimiser(adapter)
    return adapter


def _open_adapter(spec: str, options: BackendOptions) -> Backend:
    entry, argument = resolve(spec)
    if options.python:
        from opcheck.runner.backends.serve_python import InterpretedBackend

        return InterpretedBackend(entry.adapter, argument, options, spec)
    try:
        adapter = entry.load()
    except ImportError as error:
        cause = f"{error.name} is not installed" if isinstance(error, ModuleNotFoundError) else error
        hint = entry.install and f" Install the one that you mean to test: {entry.install}"
        raise UnavailableError(f"backend {spec}: {cause}.{hint}") from error
    return adapter(argument, options)


def is_same_backend(one: str, other: str) -> bool:
    first, second = (
        (entry, argument.lower().removesuffix(entry.suffix.lower()))
        for entry, argument in (resolve(one), resolve(other))
    )
    return first == second


def _split(spec: str) -> tuple[str, str]:
    is_built_in = spec.partition(":")[0].strip().lower() in BACKENDS
    return _split_among(spec, () if is_built_in else profiles())


def _split_among(spec: str, defined: Collection[str]) -> tuple[str, str]:
    typed, _, argument = (part.strip() for part in spec.partition(":"))
    name = typed.lower()
    if name not in BACKENDS and name not in defined:
        choices = ", ".join([*defined, CHOICES])
        hint = did_you_mean(typed, [*defined, *BUILT_IN]) or f" Choose from {choices}."
        raise UsageError(f"no backend named {typed!r}.{hint}")
    if argument and (name in defined or not BACKENDS[name].takes):
        raise UsageError(f"backend {name} takes nothing after its name, but got {argument!r}.")
    if not argument and name not in (*defined, *BUILT_IN):
        raise UsageError(f"backend {name}: does not say what to run. Write {name}:{BACKENDS[name].takes}.")
    return name, argument


def _starts_a_spec(piece: str) -> bool:
    name, colon, _ = piece.strip().lower().partition(":")
    if colon:
        return name in BACKENDS and bool(BACKENDS[name].takes)
    return name in BUILT_IN or name in profiles()


def _quotes_are_closed(template: str) -> bool:
    try:
        shlex.split(template)
    except ValueError:
        return False
    return True
