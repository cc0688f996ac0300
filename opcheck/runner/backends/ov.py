"""OpenVINO as a backend: `openvino[:Device]`."""

from __future__ import annotations

import re
import sys
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from opcheck.support import kit

# The model converter, which is not needed here, reports each import to Intel's telemetry service.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
try:
    import openvino
    from openvino import opset8
    from openvino.frontend.onnx import ConversionExtension
    from openvino.utils.node_factory import NodeFactory
finally:
    if sys.modules["openvino.tools.ovc"] is None:
        del sys.modules["openvino.tools.ovc"]

# OpenVINO's name for each of ONNX's element types.
_TYPES = {"FLOAT16": "f16", "BFLOAT16": "bf16", "FLOAT": "f32", "DOUBLE": "f64", "BOOL": "boolean"}
_TYPES.update(FLOAT8E4M3FN="f8e4m3", FLOAT8E5M2="f8e5m2", FLOAT8E8M0="f8e8m0", FLOAT4E2M1="f4e2m1")
_TYPES.update({f"{k}{n}": f"{k[0].lower()}{n}" for k in ("INT", "UINT") for n in (2, 4, 8, 16, 32, 64)})
_TYPES.update(STRING="string")
_ONNX_TYPES = {theirs: name for name, theirs in _TYPES.items()}

_REFUSAL = re.compile(
    r"No conversion rule found for operations"
    r"|\b(unsupported|not (yet |currently )?(supported|implemented)|only supported|supported only)\b"
    r"|\b(does not|doesn't|do not|don't) support\b",
    re.IGNORECASE,
)
# Names from the model, and the C++ conditions that failed, may hold any word.
_QUOTED = re.compile(r"(?<!\w)'.*?'(?!\w)")


class OpenVinoBackend(kit.Backend):
    def __init__(self, device: str, options: kit.BackendOptions) -> None:
        self._core = openvino.Core()
        _add_ngraph_domain(self._core)
        self._device = device.upper()
        available = self._core.available_devices
        if not any(self._device in (name, name.partition(".")[0]) for name in available):
            raise kit.UnavailableError(
                f"OpenVINO finds no device {device!r} here, only {', '.join(available)}."
            )
        # By default OpenVINO computes float32 models in bfloat16 or float16 where the hardware has them.
        wanted = {
            "EXECUTION_MODE_HINT": "ACCURACY",
            "INFERENCE_NUM_THREADS": options.threads or 0,
            "ENABLE_CPU_PINNING": False,  # or every worker would pin itself to the same core
        }
        supported = self._core.get_property(self._device, "SUPPORTED_PROPERTIES")
        self._config = {name: value for name, value in wanted.items() if name in supported}
        if unknown := set(options.settings).difference(supported):
            raise kit.UsageError(f"OpenVINO's {self._device} has no property {min(unknown)!r}.")
        self._config.update(options.settings)

    def prepare(self, model: ModelProto) -> kit.Prepared:
        with kit.refusals(_is_refusal):
            converted = self._core.read_model(model.SerializeToString())
            compiled = self._core.compile_model(converted, self._device, self._config)
        return kit.Prepared(partial(_run, compiled, [value.name for value in kit.fed_inputs(model.graph)]))

    def versions(self) -> dict[str, str]:
        return {"openvino": openvino.__version__}


def _run(compiled: Any, input_names: list[str], inputs: list[kit.Value]) -> list[kit.Value]:
    named = dict(zip(input_names, inputs))
    with kit.refusals(_is_refusal):
        request = compiled.create_infer_request()
        for index, name in enumerate(_port_names(compiled.inputs, input_names)):
            request.set_input_tensor(index, _to_tensor(named[name]))
        request.infer()
        return [_from_tensor(request.get_output_tensor(k)) for k in range(len(compiled.outputs))]


def _port_names(ports: Any, input_names: list[str]) -> list[str]:
    """OpenVINO may rename an input that flows straight to an output, and may drop an unused one."""
    if len(ports) == len(input_names):
        return input_names
    return [min(port.names.intersection(input_names)) for port in ports]


def _to_tensor(value: kit.Value) -> Any:
    if not isinstance(value, np.ndarray):
        raise kit.UnsupportedError("OpenVINO's API takes no sequence, map or empty optional as an input")
    name = _TYPES.get(TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(value.dtype)), "")
    if not hasattr(openvino.Type, name):
        raise kit.UnsupportedError(f"OpenVINO has no {kit.dtype_name(value.dtype)} type")
    tensor = openvino.Tensor(getattr(openvino.Type, name), list(value.shape))
    if value.size and name == "string":
        tensor.str_data = value.astype(str)
    elif value.size:
        packed = numpy_helper.from_array(value).raw_data
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(packed, np.uint8)
    return tensor


def _from_tensor(tensor: Any) -> kit.Array:
    """Goes by the element type, since `data` shows bfloat16 as float16 and narrow types as bytes."""
    code, shape = getattr(TensorProto, _ONNX_TYPES[tensor.element_type.to_string()]), tuple(tensor.shape)
    if not tensor.size:
        return np.empty(shape, helper.tensor_dtype_to_np_dtype(code))
    if code == TensorProto.STRING:
        return kit.as_array(tensor.bytes_data).reshape(shape)
    return numpy_helper.to_array(TensorProto(data_type=code, dims=shape, raw_data=tensor.data.tobytes()))


def _is_refusal(error: Exception) -> bool:
    return bool(_REFUSAL.search(_QUOTED.sub("", str(error))))


def _add_ngraph_domain(core: Any) -> None:
    """Each `opcheck.ngraph` node becomes OpenVINO's own operation. It has no Atan2, and refuses that."""
    cell = {"hidden_size": 0, "activations_alpha": [], "activations_beta": [], "clip": 0.0}
    detection = {"keep_top_k": [], "top_k": -1, "background_label_id": 0, "input_height": 1, "input_width": 1}
    detection.update(nms_threshold=0.0, confidence_threshold=0.0, objectness_score=0.0, share_location=True)
    detection.update(clip_after_nms=False, clip_before_nms=False, decrease_label_id=False, normalized=False)
    detection.update(variance_encoded_in_target=False, code_type="caffe.PriorBoxParameter.CORNER")
    # The opset of each operation, and its attributes with the defaults of its specification.
    operations: dict[str, tuple[int, dict[str, Any]]] = {
        "GatherTree": (1, {}),
        "CTCLoss": (4, {"preprocess_collapse_repeated": False, "ctc_merge_repeated": True, "unique": False}),
        "EmbeddingBagOffsetsSum": (3, {}),
        "EmbeddingBagPackedSum": (3, {}),
        "EmbeddingSegmentsSum": (3, {}),
        "ExtractImagePatches": (3, {"sizes": [], "strides": [], "rates": [], "auto_pad": ""}),
        "RNNCell": (3, {**cell, "activations": ["tanh"]}),
        "GRUCell": (3, {**cell, "activations": ["sigmoid", "tanh"], "linear_before_reset": False}),
        "LSTMCell": (4, {**cell, "activations": ["sigmoid", "tanh", "tanh"]}),
        "DetectionOutput": (8, detection),
    }
    for name, (opset, defaults) in operations.items():
        convert = partial(_convert, name, opset, defaults)
        core.add_extension(ConversionExtension(name, "opcheck.ngraph", convert))


def _convert(name: str, opset: int, defaults: dict[str, Any], node: Any) -> Any:
    attributes = {
        key: type(default)(node.get_attribute(key)) if node.has_attribute(key) else default
        for key, default in defaults.items()
    }
    inputs = _with_omitted_inputs(name, [node.get_input(k) for k in range(node.get_input_size())], attributes)
    return NodeFactory(f"opset{opset}").create(name, inputs, attributes).outputs()


def _with_omitted_inputs(name: str, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    """Spells out the optional inputs that OpenVINO cannot leave out."""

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
