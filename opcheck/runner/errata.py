"""Official cases whose expected values are provably wrong. They are known by content, never by name."""

import tomllib
from functools import cache
from importlib.resources import files


@cache
def _proofs() -> dict[str, str]:
    errata = tomllib.loads(files(__package__).joinpath("errata.toml").read_text(encoding="utf-8"))
    return {digest: entry["proof"] for entry in errata.values() for digest in entry["cases"]}


def disputed(case_digest: str) -> str | None:
    """Why the case's expected values are wrong, or None if nothing is known against them."""
    return _proofs().get(case_digest)
