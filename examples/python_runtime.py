"""A tiny runtime behind the onnx.backend interface.

opcheck run --ops Add,Mul,Relu,Det --backend py:examples.python_runtime
"""

import numpy as np
from onnx import ModelProto, numpy_helper

OPERATORS = {"Add": np.add, "Mul": np.multiply, "Relu": lambda x: np.maximum(x, np.zeros_like(x))}


class Session:
    def __init__(self, model: ModelProto) -> None:
        self.graph = model.graph

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.graph.initializer}
        fed = [info.name for info in self.graph.input if info.name not in values]
        values.update(zip(fed, inputs, strict=True))
        for node in self.graph.node:
            values[node.output[0]] = OPERATORS[node.op_type](*(values[name] for name in node.input))
        return [values[info.name] for info in self.graph.output]


def prepare(model: ModelProto, device: str = "CPU") -> Session:
    for node in model.graph.node:
        if node.op_type not in OPERATORS or node.attribute:
            raise NotImplementedError(f"{node.op_type} is not implemented")
    return Session(model)
