"""The options of `opcheck run` that make a run, as its header records them."""

from dataclasses import dataclass, field
from typing import Any

from opcheck.records import Header, Variant
from opcheck.support.case_names import escaped
from opcheck.support.errors import UsageError
from opcheck.variant_table import unstamped, variant_flags, variant_names

RERUN_KEYS = ("rerun", "status")  # of a selection; they only say where the header's `only` came from


@dataclass(frozen=True)
class Recipe:
    """A key of `selection` or `options` is the name of its option, so a new one needs no line here."""

    backends: list[str]
    suite: str | None = None
    selection: dict[str, Any] = field(default_factory=dict)
    variants: list[Variant] = field(default_factory=list)
    seed: int | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(header: Header, *, with_gate: bool = False) -> "Recipe":
        """Without the shard, and without a rerun's choice of results."""
        selection = {key: value for key, value in header.selection.items() if key not in RERUN_KEYS}
        options = {key: value for key, value in header.options.items() if with_gate or key != "expect"}
        return Recipe(header.backends, header.suite, selection, header.variants, header.seed, options)

    def arguments(self) -> list[str]:
        if unknown := [variant for variant in self.variants if unstamped(variant)[0] not in variant_names()]:
            raise UsageError(f"this opcheck has no variant {unknown[0]!r} to run again. Upgrade opcheck.")
        words = [word for backend in self.backends for word in ("--backend", backend)]
        for key, value in {"suite": self.suite, "seed": self.seed, **self.selection, **self.options}.items():
            words += _words(key, value)
        return words + variant_flags(*self.variants)


def _words(key: str, value: Any) -> list[str]:
    if key == "cases":  # a name may hold a comma
        return [word for case in value for word in ("--ops", escaped(case))]
    flag = f"-{key}" if len(key) == 1 else f"--{key.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    return [flag, ",".join(value) if isinstance(value, list) else str(value)]
