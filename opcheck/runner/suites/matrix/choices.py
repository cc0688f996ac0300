"""Cells, and the choices that tell one case of a cell from another."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from onnx.defs import OpSchema

from opcheck.spec import dtypes, schemas
from opcheck.spec.domains import is_onnx_domain
from opcheck.spec.dtypes import DType

# How widely the planner tries a choice's values; plan.py has the table.
Kind = Literal["option", "crossed", "type", "shape", "edge", "form"]

_EXPORTED_OPSET = 20
_LEAD_ORDER = (dtypes.FLOAT32, dtypes.INT32, dtypes.INT64, dtypes.UINT8)
_ALWAYS_MAIN = (dtypes.FLOAT16, dtypes.FLOAT32, dtypes.FLOAT64, dtypes.INT32, dtypes.INT64)
_MAIN_IN_LATEST = (dtypes.BFLOAT16, dtypes.INT8, dtypes.UINT8, dtypes.BOOL, dtypes.STRING)


Picks = dict[str, str]  # choice name to label


@dataclass(frozen=True)
class Choice:
    """A point where a declaration offers alternatives. The first label is the default."""

    name: str
    kind: Kind
    labels: tuple[str, ...]
    companions: Mapping[str, Picks] | None = None  # by label, the other picks that go with it


Chooser = Callable[[Choice], str]


class InvalidCombinationError(Exception):
    """These picks do not make a valid case, so the planner leaves it out."""


@dataclass(frozen=True)
class Cell:
    """An operator version and the element type of its first input, or else of its first output."""

    schema: OpSchema
    dtype: DType
    is_latest: bool
    is_lead: bool  # the one dtype of this version in which every choice is tried alone
    has_extras: bool = False  # layers and forms are offered, which the planner keeps out of its combinations

    @cached_property
    def is_main(self) -> bool:
        return (
            self.is_lead or self.dtype in _ALWAYS_MAIN or (self.is_latest and self.dtype in _MAIN_IN_LATEST)
        )

    @cached_property
    def is_exported(self) -> bool:
        """Its version is the one that exporters write, and so the one that runtimes most surely have."""
        versions = schemas.versions(self.schema.domain, self.schema.name)
        written = [schema.since_version for schema in versions if schema.since_version <= _EXPORTED_OPSET]
        return self.schema.since_version == max(written, default=versions[0].since_version)

    @cached_property
    def name(self) -> str:
        domain = "" if is_onnx_domain(self.schema.domain) else f"{label_of(self.schema.domain)}_"
        return f"test_{self.schema.name.lower()}_v{self.schema.since_version}_{domain}{self.dtype.name}"


def cells_of(domain: str, op: str) -> list[Cell]:
    """An operator's cells. One that takes a container first gets a cell for each type inside it."""
    versions = [schema for schema in schemas.versions(domain, op) if not schema.deprecated]
    cells = []
    for schema in versions:
        types = schemas.cell_types(schema) or element_types((schema.inputs or schema.outputs)[0].types)
        types = types or [dtypes.FLOAT32]
        lead = typical_first(types)[0]
        cells += [Cell(schema, dtype, schema is versions[-1], dtype is lead) for dtype in types]
    return cells


def typical_first(types: list[DType]) -> list[DType]:
    """These types, led by the one that runtimes most surely implement."""
    lead = next((dtype for dtype in _LEAD_ORDER if dtype in types), types[0])
    return [lead, *(dtype for dtype in types if dtype is not lead)]


def element_types(type_strings: set[str]) -> list[DType]:
    """The types of the tensors among, or inside, a constraint's types."""
    return schemas.tensor_types(set(re.findall(r"tensor\(\w+\)", " ".join(type_strings))))


def label_of(value: object) -> str:
    """A value as a part of a case's name: -1 is `neg1`, 0.5 is `0p5` and [1, 2] is `1_2`."""
    if isinstance(value, list | tuple):
        return "_".join(map(label_of, value)) or "empty"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value).removesuffix(".0").replace("-", "neg").replace(".", "p").replace("+", "")
    return re.sub(r"[^a-z0-9]+", "_", str(value).lower()).strip("_") or "blank"
