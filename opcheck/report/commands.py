"""The commands that a report offers, to run its cases again."""

from opcheck.records import Header, Result
from opcheck.support.files import from_here
from opcheck.support.text import shell_command
from opcheck.variant_table import variant_flags


def run_options(header: Header, backend: str, variant: str) -> list[str]:
    """The options that pick one backend, variant and suite of a run again."""
    words = ["--backend", backend, "--suite", header.suite]  # even a default, which a config may change
    if header.seed is not None:
        words += ["--seed", str(header.seed)]
    if python := header.interpreters.get(backend):
        words += ["--python", from_here(python)]
    if timeout := header.options.get("timeout"):
        words += ["--timeout", str(timeout).removesuffix(".0")]
    return words + variant_flags(variant)


def reproduce_command(result: Result, header: Header) -> str:
    """The shell command that runs one result's case again and explains it."""
    options = run_options(header, result.backend, result.variant)
    words = [*options, "--", result.case] if result.case.startswith("-") else [result.case, *options]
    return shell_command(["opcheck", "show", *words])
