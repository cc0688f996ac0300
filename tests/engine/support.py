"""Runs one node, or a function of tensors, on a target."""

import numpy as np
from onnx import helper

from opcheck import backend
from opcheck.engine.targets import open_target
from opcheck.engine.tensor import Tensor
from opcheck.spec import dtypes


def run_op(op, *inputs, opset=None, outputs=1, domain="", target="numpy", **attributes):
    """The node's output, or a tuple of them. An input of None is left out."""
    names = ["" if value is None else f"x{position}" for position, value in enumerate(inputs)]
    node = helper.make_node(op, names, [f"y{k}" for k in range(outputs)], domain=domain, **attributes)
    version = {} if opset is None else {"opset_version": opset}
    results = backend.run_node(node, [v for v in inputs if v is not None], target=target, **version)
    return results[0] if outputs == 1 else tuple(results)


def run_tensors(function, *arrays, target="numpy", replay_key=None):
    """`target` is a name or an open target."""

    def program(data, shapes):
        types = [dtypes.from_numpy(array.dtype) for array in arrays]
        result = function(*map(Tensor, shapes, types, types, data))
        many = isinstance(result, tuple | list)
        return [tensor.rounded().data for tensor in (result if many else [result])], many

    arrays = [np.asarray(array) for array in arrays]
    opened = open_target(target) if isinstance(target, str) else target
    results, many = opened.run(program, arrays, replay_key)
    return results if many else results[0]
