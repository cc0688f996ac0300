"""What the spec allows for an operator: the grid that results are laid over."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache

from opcheck.analysis.grades import GRADES, NODE, GradedSheet
from opcheck.spec import dtypes, schemas
from opcheck.spec.domains import is_onnx_domain
from opcheck.statuses import COUNTED

DTYPE_NAMES = [dtype.name for dtype in dtypes.ALL]


@dataclass(frozen=True)
class SpecVersion:
    since: int
    last_opset: int  # the last in which this version is current
    dtypes: list[str]
    deprecated: bool


@dataclass(frozen=True)
class SpecOperator:
    domain: str
    versions: list[SpecVersion]


@cache
def operators() -> dict[str, SpecOperator]:
    """ONNX's own operators by name."""
    history = {key: found for key, found in schemas.history().items() if is_onnx_domain(key[0])}
    newest: dict[str, int] = {}
    for (domain, _), found in history.items():
        newest[domain] = max(newest.get(domain, 0), found[-1].since_version)
    known = {}
    for (domain, name), found in history.items():
        ends = [schema.since_version - 1 for schema in found[1:]] + [newest[domain]]
        versions = [
            SpecVersion(
                schema.since_version, end, [t.name for t in schemas.cell_types(schema)], schema.deprecated
            )
            for schema, end in zip(found, ends, strict=True)
        ]
        known[name] = SpecOperator(domain, versions)
    return known


@cache
def cells() -> set[tuple[str, int, str]]:
    """Every operator, version and dtype that the spec allows."""
    return {
        (name, v.since, dtype) for name, op in operators().items() for v in op.versions for dtype in v.dtypes
    }


def proven_cells(sheet: GradedSheet) -> int:
    """How many of the spec's cells have cases, and pass them all."""
    judged = [key for key in sheet.cells if key[3] == NODE and GRADES[key[4]].status in COUNTED]
    tested = cells().intersection(key[:3] for key in judged)
    return len(tested.difference(key[:3] for key in judged if GRADES[key[4]].status != "pass"))


def sorted_dtypes(names: Iterable[str]) -> list[str]:
    present = set(names)
    return [name for name in DTYPE_NAMES if name in present] + sorted(present.difference(DTYPE_NAMES))


def version_ranges(op: str, chosen: Collection[int]) -> str:
    """Such as "versions 1-11, 22". A range holds no version of the operator that is not chosen."""
    known = [version.since for version in operators()[op].versions] if op in operators() else []
    ranges: list[list[int]] = [[]]
    for version in sorted({*known, *chosen}):
        if version in chosen:
            ranges[-1].append(version)
        else:
            ranges.append([])
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in ranges if run]
    return f"version{'s' * (len(chosen) > 1)} {', '.join(spans)}" if chosen else ""
