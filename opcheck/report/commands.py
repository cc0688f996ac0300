"""The commands that a report offers, to run its cases again."""

from pathlib import Path

from opcheck.records import Header, Result
from opcheck.support.text import shell_command
from opcheck.variant_table import variant_flags


def run_options(header: Header, backend: str, variant: str) -> list[str]:
    """The options that pick one backend, variant and suite of a run again."""
    words = ["--backend", backend, "--suite", header.suite]  # even a default, which a config may change
    if header.seed is not None:
        words += ["--seed", str(header.seed)]
    if python := _interpreter(header, backend):
        words += ["--python", python]
    return words + variant_flags(variant)


def _interpreter(header: Header, backend: str) -> str:
    """The run's `--python` if it moved this backend, from the working directory where it lies inside."""
    if not (python := header.options.get("python")):
        return ""
    from opcheck.runner.backends import BACKENDS

    name = header.profiles.get(backend, {}).get("run", backend).partition(":")[0].strip().lower()
    if name in BACKENDS and not BACKENDS[name].takes_python:
        return ""
    path, here = Path(python), Path.cwd()
    return f"./{path.relative_to(here)}" if path.is_relative_to(here) else str(python)


def reproduce_command(result: Result, header: Header) -> str:
    """The shell command that runs one result's case again and explains it."""
    options = run_options(header, result.backend, result.variant)
    words = [*options, "--", result.case] if result.case.startswith("-") else [result.case, *options]
    return shell_command(["opcheck", "show", *words])
