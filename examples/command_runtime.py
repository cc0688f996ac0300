"""A tiny runtime that is driven through files, as one in any language can be.

opcheck run --ops Add,Det --backend 'cmd:python examples/command_runtime.py {model} {inputs} {outputs}'
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

UNSUPPORTED = 77
OPERATORS = {"Add": np.add, "Mul": np.multiply, "Relu": lambda x: np.maximum(x, np.zeros_like(x))}


def main(model_file: Path, inputs: Path, outputs: Path) -> int:
    graph = onnx.load(model_file).graph
    for node in graph.node:
        if node.op_type not in OPERATORS or node.attribute:
            print(f"{node.op_type} is not implemented", file=sys.stderr)
            return UNSUPPORTED

    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for k, name in enumerate([info.name for info in graph.input if info.name not in values]):
        values[name] = numpy_helper.to_array(onnx.load_tensor(inputs / f"input_{k}.pb"))
    for node in graph.node:
        values[node.output[0]] = np.asarray(OPERATORS[node.op_type](*(values[name] for name in node.input)))
    for k, info in enumerate(graph.output):
        onnx.save_tensor(numpy_helper.from_array(values[info.name], info.name), outputs / f"output_{k}.pb")
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
