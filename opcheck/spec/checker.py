"""onnx's checker, for models that may hold a vendor's operator in the default domain."""

from onnx import ModelProto, checker

from opcheck.spec.domains import owning_domain


def check_model(model: ModelProto) -> None:
    """The full check, in which such a node counts as one of the domain that owns its operator."""
    if any(owning_domain(node.domain, node.op_type) != node.domain for node in model.graph.node):
        model = ModelProto.FromString(model.SerializeToString())
        for node in model.graph.node:
            node.domain = owning_domain(node.domain, node.op_type)
        for domain in {node.domain for node in model.graph.node} - {o.domain for o in model.opset_import}:
            model.opset_import.add(domain=domain, version=1)
    checker.check_model(model, full_check=True)
