"""The registry of suites, by the names that `--suite` takes. It is light, and no suite imports it."""

from collections.abc import Collection
from importlib import import_module

from opcheck.runner.suites.suite import DEFAULT_SEED, MODEL_PREFIX, Source, Suite, Wanted

__all__ = ["DEFAULT_SEED", "MATRIX", "NAMED", "OFFICIAL", "open_suite", "source_of"]

OFFICIAL = "onnx"
MATRIX = "matrix"

NAMED = {  # the module that holds each one's `SOURCE`
    OFFICIAL: "official",
    MATRIX: "matrix.suite",
    "graphs": "graphs.suite",
}


def source_of(name: str) -> Source:
    """A name that is neither registered nor a model's is a path."""
    if module := "model.suite" if name.startswith(MODEL_PREFIX) else NAMED.get(name):
        source: Source = import_module(f"{__name__}.{module}").SOURCE
        return source
    from opcheck.runner.suites.folder import open_path

    return Source(lambda wanted: open_path(wanted.name, NAMED))


def open_suite(
    name: str = OFFICIAL, ops: Collection[str] | None = None, seed: int = DEFAULT_SEED, jobs: int = 1
) -> Suite:
    """Raises `UsageError` if there is no such suite. Only a generated suite needs more than `name`."""
    return source_of(name).open(Wanted(name, ops, seed, jobs))
