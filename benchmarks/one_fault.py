"""onnxruntime as an onnx.backend in which one node's first output is too large. benchmarks/models.py runs it.

FAULTY_OUTPUT names that output, and FAULT_FACTOR says by how much.
"""

import os

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from opcheck.runner.backends import open_backend
from opcheck.support.kit import BackendOptions, Prepared


def prepare(model: ModelProto, device: str = "CPU") -> Prepared:
    name, graph = os.environ["FAULTY_OUTPUT"], model.graph
    for place, node in enumerate(graph.node):
        if node.output[0] == name:
            node.output[0] = f"{name}_right"
            factor = numpy_helper.from_array(np.float32(os.environ["FAULT_FACTOR"]))
            graph.node.insert(place + 1, helper.make_node("Mul", [node.output[0], "fault_factor"], [name]))
            graph.node.insert(0, helper.make_node("Constant", [], ["fault_factor"], value=factor))
            break
    return open_backend("onnxruntime", BackendOptions(threads=1)).prepare(model)
