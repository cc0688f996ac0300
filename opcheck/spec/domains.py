"""Tells ONNX's own domains from custom ones, and names an operator in either."""

SHIPPED = {"com.microsoft": "opcheck.microsoft", "opcheck.ngraph": "opcheck.ngraph"}  # each with its plugin

# Operators that ONNX lacks and that models still put in the default domain, with the domain that owns each.
_GUESTS = {"SimplifiedLayerNormalization": "com.microsoft"}


def owning_domain(domain: str, op: str) -> str:
    """The domain under which a node's operator is defined and reported."""
    return _GUESTS.get(op, domain) if domain in ("", "ai.onnx") else domain


def written_domain(domain: str, op: str) -> str:
    """The domain that models give to a node of this operator."""
    return "" if _GUESTS.get(op) == domain else domain


def is_onnx_domain(domain: str) -> bool:
    return domain in ("", "ai.onnx", "ai.onnx.ml", "ai.onnx.training") or domain.startswith("ai.onnx.preview")


def qualified_name(domain: str, op: str) -> str:
    """Outside ONNX's own domains the name carries the domain, since a vendor may reuse any name."""
    return op if is_onnx_domain(domain) else f"{domain}.{op}"


def selecting_names(domain: str, op: str) -> set[str]:
    """Each word that selects this operator in `--ops`."""
    return {op} if is_onnx_domain(domain) else {op, qualified_name(domain, op), domain}
