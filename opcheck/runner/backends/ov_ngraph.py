"""Teaches OpenVINO's ONNX reader the `opcheck.ngraph` domain: each node becomes OpenVINO's own operation.

A repro script holds a copy of this file's functions, so they use nothing of opcheck.
"""

from typing import Any


def add_ngraph_domain(core: Any) -> None:
    """OpenVINO has no Atan2, so it refuses that one."""
    from openvino.frontend.onnx import ConversionExtension

    cell = {"hidden_size": 0, "activations_alpha": [], "activations_beta": [], "clip": 0.0}
    # The opset of each operation, and its attributes with the defaults of its specification.
    operations: dict[str, tuple[int, dict[str, Any]]] = {
        "GatherTree": (1, {}),
        "CTCLoss": (4, {"preprocess_collapse_repeated": False, "ctc_merge_repeated": True, "unique": False}),
        "EmbeddingBagOffsetsSum": (3, {}),
        "EmbeddingBagPackedSum": (3, {}),
        "EmbeddingSegmentsSum": (3, {}),
        "ExtractImagePatches": (3, {"sizes": [], "strides": [], "rates": [], "auto_pad": ""}),
        "RNNCell": (3, cell | {"activations": ["tanh"]}),
        "GRUCell": (3, cell | {"activations": ["sigmoid", "tanh"], "linear_before_reset": False}),
        "LSTMCell": (4, cell | {"activations": ["sigmoid", "tanh", "tanh"]}),
        "DetectionOutput": (
            8,
            {"keep_top_k": [], "top_k": -1, "background_label_id": 0, "input_height": 1, "input_width": 1}
            | dict.fromkeys(("nms_threshold", "confidence_threshold", "objectness_score"), 0.0)
            | dict.fromkeys(("clip_after_nms", "clip_before_nms", "decrease_label_id", "normalized"), False)
            | {"share_location": True, "variance_encoded_in_target": False}
            | {"code_type": "caffe.PriorBoxParameter.CORNER"},
        ),
    }
    for name, (opset, defaults) in operations.items():
        core.add_extension(ConversionExtension(name, "opcheck.ngraph", _converter(name, opset, defaults)))


def _converter(name: str, opset: int, defaults: dict[str, Any]) -> Any:
    def convert(node: Any) -> Any:
        from openvino.utils.node_factory import NodeFactory

        attributes = {
            key: type(default)(node.get_attribute(key)) if node.has_attribute(key) else default
            for key, default in defaults.items()
        }
        inputs = _with_omitted_inputs(
            name, [node.get_input(k) for k in range(node.get_input_size())], attributes
        )
        return NodeFactory(f"opset{opset}").create(name, inputs, attributes).outputs()

    return convert


def _with_omitted_inputs(name: str, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    """Spells out the optional inputs that OpenVINO cannot leave out."""
    from openvino import opset8

    def is_omitted(value: Any) -> bool:
        return value.get_node().get_type_name() == "NullNode"

    def filled(value: Any, like: Any) -> Any:
        return opset8.convert(opset8.constant(value), like.get_element_type()).output(0)

    while is_omitted(inputs[-1]):
        inputs = inputs[:-1]
    if (name, len(inputs)) in (("GRUCell", 4), ("LSTMCell", 5)):
        gates = 3 if name == "GRUCell" and not attributes["linear_before_reset"] else 4
        return [*inputs, filled([0.0] * gates * attributes["hidden_size"], inputs[0])]
    # Only an embedding's default_index can be left out before another input.
    return [filled(-1, inputs[1]) if is_omitted(value) else value for value in inputs]
