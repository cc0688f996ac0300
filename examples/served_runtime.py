"""A tiny runtime that speaks opcheck's protocol on its standard streams. See docs/elsewhere.md.

opcheck run --ops Add,Mul,Relu,Det --backend 'serve:python examples/served_runtime.py'
"""

import os
import sys
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

OPERATORS = {"Add": np.add, "Mul": np.multiply, "Relu": lambda x: np.maximum(x, np.zeros_like(x))}
CODES = {name.lower(): code for name, code in TensorProto.DataType.items()}
CODES |= {"float32": CODES.pop("float"), "float64": CODES.pop("double")}
NAMES = {code: name for name, code in CODES.items()}

Field = tuple[str, list[str], bytes]

requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)  # whatever the runtime prints goes to stderr


def read_message() -> Iterator[Field]:
    while (line := requests.readline().decode().split()) not in ([], ["end"]):
        yield line[0], line[2:], requests.read(int(line[1]) if line[1:] else 0)


def reply(verdict: str, *fields: Field, arguments: list[str] | None = None, message: str = "") -> None:
    for word, words, data in ((f"opcheck:{verdict}", arguments or [], message.encode()), *fields):
        replies.write(" ".join([word, str(len(data)), *words]).encode() + b"\n" + data)
    replies.write(b"end\n")
    replies.flush()


def prepare(model: onnx.ModelProto) -> onnx.GraphProto:
    for node in model.graph.node:
        if node.op_type not in OPERATORS or node.attribute:
            raise NotImplementedError(f"{node.op_type} is not implemented")
    return model.graph


def run(graph: onnx.GraphProto, inputs: list[Field]) -> Iterator[Field]:
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    fed = [info.name for info in graph.input if info.name not in values]
    for name, (_, (dtype, *dims), data) in zip(fed, inputs, strict=True):
        tensor = TensorProto(data_type=CODES[dtype], dims=map(int, dims), raw_data=data)
        values[name] = numpy_helper.to_array(tensor)
    for node in graph.node:
        values[node.output[0]] = np.asarray(OPERATORS[node.op_type](*(values[name] for name in node.input)))
    for info in graph.output:
        tensor = numpy_helper.from_array(values[info.name])
        yield "tensor", [NAMES[tensor.data_type], *map(str, tensor.dims)], tensor.raw_data


def main() -> None:
    graph = onnx.GraphProto()
    while message := list(read_message()):
        (request, _, _), *fields = message
        try:
            if request == "open":
                reply("ready", ("version", [], b"served_runtime=1.0"), arguments=["1"])
            elif request == "prepare":
                graph = prepare(onnx.load_from_string(fields[-1][2]))
                reply("ok")
            elif request == "run":
                reply("ok", *run(graph, fields))
            else:
                reply("ok")
        except NotImplementedError as refusal:
            reply("unsupported", message=str(refusal))
        except Exception as error:
            reply("error", message=f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
