"""What the ONNX spec and the plugins define: operators, their versions, attributes and types."""

from bisect import insort
from collections import defaultdict
from functools import cache

from onnx import defs
from onnx.defs import OpSchema

from opcheck.spec import dtypes
from opcheck.spec.domains import is_onnx_domain, owning_domain
from opcheck.spec.dtypes import DType

_custom: dict[tuple[str, str], list[OpSchema]] = {}


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


@cache
def history() -> dict[tuple[str, str], list[OpSchema]]:
    """Every version of each of ONNX's own operators, oldest first, by domain and name."""
    found = defaultdict(list)
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda s: (s.name, s.since_version)):
        if is_onnx_domain(schema.domain):
            found[schema.domain, schema.name].append(schema)
    return dict(found)


def custom_history(domain: str | None = None) -> dict[tuple[str, str], list[OpSchema]]:
    """The same for the operators of plugins, which this loads: all, or those that `domain` may need."""
    from opcheck.spec.plugin_loader import load_plugins

    load_plugins(None if domain is None else [domain])
    return _custom


def register(schema: OpSchema) -> None:
    """Adds a version of a custom operator.

    It stays out of onnx's own registry, where a name in two domains makes `import onnx.reference` fail.
    """
    insort(_custom.setdefault((schema.domain, schema.name), []), schema, key=lambda s: s.since_version)


def is_registered(domain: str, op: str) -> bool:
    """Among the plugins loaded so far."""
    return (domain, op) in _custom


def versions(domain: str, op: str) -> list[OpSchema]:
    """Every version of an operator in any domain, oldest first."""
    domain = owning_domain(domain, op)
    known = history() if is_onnx_domain(domain) else custom_history(domain)
    return known.get((canonical_domain(domain), op), [])


def resolve(domain: str, op: str, opset: int) -> OpSchema | None:
    """The version of an operator that is current in an opset."""
    if is_onnx_domain(owning_domain(domain, op)):
        return _resolve_onnx(domain, op, opset)
    return next((s for s in reversed(versions(domain, op)) if s.since_version <= opset), None)


def has_one_version(op: str, *opsets: int) -> bool:
    """Whether these opsets of the default domain all give the operator the same version."""
    return len({getattr(resolve("", op, opset), "since_version", None) for opset in opsets}) == 1


@cache
def _resolve_onnx(domain: str, op: str, opset: int) -> OpSchema | None:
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
