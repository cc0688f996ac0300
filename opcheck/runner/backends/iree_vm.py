"""IREE as a backend: `iree`."""

from __future__ import annotations

import re
import signal
import sys
from functools import partial
from importlib.metadata import distributions
from typing import Any

import numpy as np
from iree import compiler, runtime
from iree.compiler import ir
from iree.compiler.extras import onnx_importer
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, numpy_helper, parser, shape_inference

from opcheck.runner.backends import tensors_only
from opcheck.support import kit

# IREE's name for each of ONNX's element types. Its integers have no sign: the operations have.
_TYPES = {f"{sign}int{bits}": f"INT_{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)}
_TYPES.update({f"float{bits}": f"FLOAT_{bits}" for bits in (16, 32, 64)})
_TYPES.update(bool="BOOL_8", bfloat16="BFLOAT_16", complex64="COMPLEX_64", complex128="COMPLEX_128")
_TYPES.update(float8e4m3fn="FLOAT_8_E4M3_FN", float8e4m3fnuz="FLOAT_8_E4M3_FNUZ")
_TYPES.update(float8e5m2="FLOAT_8_E5M2", float8e5m2fnuz="FLOAT_8_E5M2_FNUZ")

_THIS_CPU = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]
_TRIAL = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
_KEEP_FLOAT64 = "--iree-input-demote-f64-to-f32=false"

_IMPORTER_REFUSAL = re.compile(
    r"^(Unknown ONNX tensor element type|Unsupport|Unhandled ONNX|ONNX importer does not support)"
)
# An operation of the input that has no lowering. One that a later pass made and cannot lower is an error.
_NO_LOWERING = re.compile(
    r"failed to legalize operation '(torch\.(?:operator|aten\.[\w.]+))' that was explicitly marked illegal"
    r'(?:.*?name = "(onnx\.\w+)")?'
)


class IreeBackend(kit.Backend):
    def __init__(self, argument: str, options: kit.BackendOptions) -> None:
        settings = kit.settings_of(options, target=_THIS_CPU, flags=[], driver="local-sync")
        self._flags = [_KEEP_FLOAT64, *map(str, (*settings["target"], *settings["flags"]))]
        if options.threads == 1:
            self._flags.append("--mlir-disable-threading")
        try:
            self._config = runtime.Config(settings["driver"])
            if options.settings:  # or a mistyped flag would be an error of every case
                _compile(_import(parser.parse_model(_TRIAL)), self._flags)
        except (RuntimeError, ValueError) as error:
            raise kit.UnavailableError(f"IREE cannot start with these options: {error}") from error

    def prepare(self, model: ModelProto) -> kit.Prepared:
        tensors_only.check("IREE", (*kit.fed_inputs(model.graph), *model.graph.output), _TYPES)
        with kit.refusals(_is_importers_refusal):
            source = _import(model)
        module = runtime.VmModule.copy_buffer(self._config.vm_instance, _compile(source, self._flags))
        main = module.lookup_function("main")
        context = runtime.VmContext(self._config.vm_instance, [*self._config.default_vm_modules, module])
        return kit.Prepared(partial(_run, partial(context.invoke, main), self._config.device, model.graph))

    def versions(self) -> dict[str, str]:
        names = "iree-base-compiler", "iree-base-runtime"  # a build tree has neither
        return {name: found.version for name in names for found in distributions(name=name)}


def _import(model: ModelProto) -> str:
    """The model as MLIR, by the steps of `iree-import-onnx`."""
    model = shape_inference.infer_shapes(model, data_prop=True)
    model.graph.name = "main"
    info = onnx_importer.ModelInfo(model)
    module = info.create_module(context=ir.Context()).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    module.verify()
    return module.get_asm()


def _is_importers_refusal(error: Exception) -> bool:
    return isinstance(error, onnx_importer.OnnxImportError) and bool(_IMPORTER_REFUSAL.search(str(error)))


def _compile(source: str, flags: list[str]) -> bytes:
    try:
        return compiler.compile_str(source, input_type="onnx", extra_args=flags)
    except compiler.CompilerToolError as error:
        report = str(error).partition("\n\nInvoked with:")[0]
        print(report[:2000], file=sys.stderr)
        raise _failure(report) from None


def _failure(report: str) -> Exception:
    if killed := re.search(r"(?m)^Error code: -(\d+)", report):
        return kit.CrashError(f"iree-compile died: {signal.strsignal(int(killed[1]))}")
    errors = re.findall(r"(?m)^(?:\S+ )?error: (.*)", report)
    if missing := next(filter(None, map(_NO_LOWERING.match, errors)), None):
        return kit.UnsupportedError(f"IREE failed to legalize {missing[2] or missing[1]}")
    return RuntimeError(
        f"iree-compile: {errors[0] if errors else report.partition('Diagnostics:')[2].strip()}"
    )


# Tensors cross as bytes, because IREE's bridge to NumPy lacks the narrow types.


def _run(invoke: Any, device: Any, graph: GraphProto, inputs: list[kit.Value]) -> list[kit.Value]:
    arguments, results = runtime.VmVariantList(len(inputs)), runtime.VmVariantList(len(graph.output))
    for value in inputs:
        arguments.push_ref(_to_view(device, np.asarray(value)).ref)
    invoke(arguments, results)
    views = [results.get_as_object(k, runtime.HalBufferView) for k in range(len(results))]
    return [_from_view(device, view, info) for view, info in zip(views, graph.output)]


def _to_view(device: Any, array: kit.Array) -> Any:
    raw = np.frombuffer(numpy_helper.from_array(array).raw_data or b"\0", np.uint8)  # no buffer is empty
    memory, usage = runtime.MemoryType.DEVICE_LOCAL, runtime.BufferUsage.DEFAULT
    buffer = device.allocator.allocate_buffer_copy(memory, usage, device, raw)
    return runtime.HalBufferView(buffer, array.shape, _element_type(array.dtype))


def _from_view(device: Any, view: Any, info: ValueInfoProto) -> kit.Array:
    """The declared type supplies an integer's sign, and nothing else."""
    dtype = tensors_only.declared_dtype(info)
    if dtype is None or view.element_type != _element_type(dtype):
        return runtime.DeviceArray(device, view).to_host().copy()
    if 0 in view.shape:
        return np.empty(view.shape, dtype)
    flat = runtime.HalBufferView(view.get_buffer(), [view.byte_length], runtime.HalElementType.UINT_8)
    raw = runtime.DeviceArray(device, flat).to_host().tobytes()
    code = info.type.tensor_type.elem_type
    return numpy_helper.to_array(TensorProto(data_type=code, dims=view.shape, raw_data=raw))


def _element_type(dtype: np.dtype[Any]) -> Any:
    return getattr(runtime.HalElementType, _TYPES[kit.dtype_name(dtype)])
