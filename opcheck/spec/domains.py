"""Tells ONNX's own domains from custom ones, and names an operator in either."""


def is_onnx_domain(domain: str) -> bool:
    return domain in ("", "ai.onnx", "ai.onnx.ml", "ai.onnx.training") or domain.startswith("ai.onnx.preview")


def qualified_name(domain: str, op: str) -> str:
    """Outside ONNX's own domains the name carries the domain, since a vendor may reuse any name."""
    return op if is_onnx_domain(domain) else f"{domain}.{op}"


def selecting_names(domain: str, op: str) -> set[str]:
    """Each word that selects this operator in `--ops`."""
    return {op} if is_onnx_domain(domain) else {op, qualified_name(domain, op), domain}
