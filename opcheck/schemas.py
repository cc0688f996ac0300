"""What the ONNX spec defines: operators, their versions, attributes and types."""

from collections import defaultdict
from functools import cache

from onnx import defs
from onnx.defs import OpSchema

from opcheck import dtypes
from opcheck.dtypes import DType


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


@cache
def history() -> dict[tuple[str, str], list[OpSchema]]:
    """Every version of every operator, oldest first, by domain and name."""
    versions = defaultdict(list)
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda s: (s.name, s.since_version)):
        versions[schema.domain, schema.name].append(schema)
    return dict(versions)


@cache
def resolve(domain: str, op: str, opset: int) -> OpSchema | None:
    """The version of an operator that is current in an opset."""
    try:
        return defs.get_schema(op, opset, canonical_domain(domain))
    except defs.SchemaError:
        return None


def tensor_types(type_strings: list[str] | set[str]) -> list[DType]:
    """The plain tensor types among a constraint's type strings, in display order."""
    return [dtype for dtype in dtypes.ALL if f"tensor({dtype.onnx_name})" in type_strings]


def cell_types(schema: OpSchema) -> list[DType]:
    """The dtypes that make a version's cells: those of its first input, or else of its first output."""
    return [] if schema.deprecated else tensor_types((schema.inputs or schema.outputs)[0].types)
