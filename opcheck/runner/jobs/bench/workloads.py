"""The models and data that are timed, at each size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from opcheck.runner.cases.case import Case, DataSet
from opcheck.spec.dtypes import Array, DType
from opcheck.spec.ir_version import stamp

SIZES = ("small", "large", "odd")  # the last is large too, with sizes that no tile or vector divides
_OPSET = 22

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    name: str
    shapes: tuple[Shape, Shape, Shape]  # of the input `x`, at each size
    attributes: Mapping[str, Any] = field(default_factory=dict)
    weights: Callable[[Shape], list[Shape]] = lambda shape: []  # further inputs, as initializers
    others: Callable[[Shape], list[Shape]] = lambda shape: []  # further inputs, fed in each run
    chain: tuple[tuple[str, int], ...] = ()  # operators in a row, with their numbers of inputs
    positive: bool = False
    streams: bool = True  # whether memory, and not arithmetic, limits it

    @property
    def op(self) -> str:
        return self.name.split()[0]

    def case(self, size: str, dtype: DType, scale: int = 1) -> Case:
        """Without expected outputs. `scale` multiplies the first axis."""
        first, *rest = self.shapes[SIZES.index(size)]
        shape, rng = (first * scale, *rest), np.random.default_rng(0)
        fed = [_draw(rng, each, dtype, self.positive) for each in (shape, *self.others(shape))]
        weights = [_draw(rng, each, dtype, spread=0.1) for each in self.weights(shape)]
        names = ["x", *(f"input{k}" for k in range(1, len(fed) + len(weights)))]
        graph = helper.make_graph(
            self._nodes(names),
            self.name,
            [helper.make_tensor_value_info(n, dtype.code, x.shape) for n, x in zip(names, fed, strict=False)],
            [helper.make_tensor_value_info("y", dtype.code, None)],
            [numpy_helper.from_array(x, name) for name, x in zip(names[len(fed) :], weights, strict=True)],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)])
        stamp(model)
        return Case(self.name, model, [DataSet(list(fed), [])])

    def _nodes(self, inputs: list[str]) -> list[NodeProto]:
        if not self.chain:
            return [helper.make_node(self.op, inputs, ["y"], **self.attributes)]
        values = ["x", *(f"step{k}" for k in range(1, len(self.chain))), "y"]
        return [
            helper.make_node(op, [values[k], inputs[1 - k % 2]][:count], [values[k + 1]])
            for k, (op, count) in enumerate(self.chain)
        ]


def _draw(
    rng: np.random.Generator, shape: Shape, dtype: DType, positive: bool = False, spread: float = 1
) -> Array:
    values = (rng.random(shape, np.float32) * 4 + (0.05 if positive else -2)) * spread
    return values.astype(dtype.numpy)


_ROWS = ((8, 64), (8192, 1024), (10923, 769))
_MATRICES = ((8, 64), (2048, 4096), (1999, 4201))
_IMAGES = ((1, 3, 12, 12), (10, 64, 112, 112), (10, 61, 111, 125))
_FEATURES = ((1, 3, 12, 12), (40, 64, 56, 56), (41, 67, 55, 57))
_WINDOW = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}

WORKLOADS = (
    Workload("LayerNormalization", _ROWS, weights=lambda shape: [shape[1:]] * 2),
    Workload("InstanceNormalization", _IMAGES, weights=lambda shape: [shape[1:2]] * 2),
    Workload("LogSoftmax last axis", _MATRICES, {"axis": -1}),
    Workload("LogSoftmax first axis", _MATRICES, {"axis": 0}),
    Workload("MaxPool", _IMAGES, {**_WINDOW, "strides": [2, 2]}),
    Workload("AveragePool", _FEATURES, _WINDOW),
    Workload("GlobalAveragePool", ((1, 8, 7, 7), (40, 256, 28, 28), (83, 2047, 7, 7))),
    Workload("LeakyRelu", _MATRICES),
    Workload("Log", _MATRICES, positive=True),
    Workload("Transpose 2-D", _MATRICES),
    Workload("Transpose to NHWC", _IMAGES, {"perm": [0, 2, 3, 1]}),
    Workload(
        "Chain of five",
        _MATRICES,
        others=lambda shape: [shape],
        chain=(("Mul", 2), ("Add", 2), ("Sigmoid", 1), ("Mul", 2), ("Relu", 1)),
    ),
    Workload(
        "MatMul", ((8, 8), (1024, 1024), (1001, 779)), others=lambda shape: [shape[::-1]], streams=False
    ),
    Workload(
        "Conv",
        ((1, 3, 12, 12), (8, 64, 56, 56), (5, 131, 27, 29)),
        _WINDOW,
        weights=lambda shape: [(shape[1], shape[1], 3, 3), shape[1:2]],
        streams=False,
    ),
    Workload(
        "LSTM",
        ((3, 2, 256), (100, 32, 256), (67, 19, 131)),
        {"hidden_size": 256},
        weights=lambda shape: [(1, 1024, shape[2]), (1, 1024, 256), (1, 2048)],
        streams=False,
    ),
)
