"""Runtimes with one fault each, for `--backend py:tests.runner.suites.model.planted:NAME`."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from opcheck import backend
from opcheck.runner.backends import open_backend
from opcheck.support.kit import BackendOptions


@dataclass(frozen=True)
class Planted:
    """The engine, on a model that `spoil` has changed."""

    spoil: Any

    def prepare(self, model: ModelProto, device="CPU"):
        for node in list(model.graph.node):
            self.spoil(model, node)
        return backend.prepare(model, device)


def _follow(model, node, op, constant):
    """Passes the node's output through one more operator."""
    name = node.output[0]
    node.output[0] = f"{name}_unspoilt"
    value = helper.make_node(
        "Constant", [], [f"{name}_by"], value=numpy_helper.from_array(np.float32(constant))
    )
    place = list(model.graph.node).index(node) + 1
    model.graph.node.insert(place, helper.make_node(op, [node.output[0], f"{name}_by"], [name]))
    model.graph.node.insert(place, value)


def _is_fused(model, node, first, second):
    inner = {other.output[0] for other in model.graph.node if other.op_type == first}
    inner -= {info.name for info in model.graph.output}
    return node.op_type == second and not inner.isdisjoint(node.input)


@Planted
def softmax(model, node):
    """One part in 10,000 too large."""
    if node.op_type == "Softmax":
        _follow(model, node, "Mul", 1.0001)


@Planted
def fusion(model, node):
    """An Add is 1% off, but only where it is fused with the product before it."""
    if _is_fused(model, node, "MatMul", "Add") or _is_fused(model, node, "Mul", "Add"):
        _follow(model, node, "Mul", 1.01)


@Planted
def late(model, node):
    if node.name == "late":
        _follow(model, node, "Mul", 1.01)


@Planted
def relu6(model, node):
    if node.op_type == "Relu":
        _follow(model, node, "Min", 6)


@Planted
def long_graphs(model, node):
    """The first output is a third too large, but only in a graph that has both a Tanh and a Neg."""
    if {"Tanh", "Neg"} <= {n.op_type for n in model.graph.node} and model.graph.output[0].name in node.output:
        _follow(model, node, "Mul", 1.33)


@dataclass
class Stale:
    """Keeps what it was first fed as the last input, as a runtime might that takes a cache for a constant."""

    prepared: Any = None
    first: Any = None

    def prepare(self, model: ModelProto, device="CPU"):
        return Stale(backend.prepare(model, device))

    def run(self, inputs):
        self.first = self.first or inputs[-1:]
        return self.prepared.run([*inputs[:-1], *self.first])


stale = Stale()


@Planted
def crash(model, node):
    if _is_fused(model, node, "Add", "Relu"):
        os.abort()


@dataclass
class OneToken:
    """Raises an error if it is fed a single token, in a graph that both looks it up and adds to it."""

    model: Any = None

    def prepare(self, model: ModelProto, device="CPU"):
        return OneToken(model)

    def run(self, inputs):
        is_fused = any(_is_fused(self.model, node, "Gather", "Add") for node in self.model.graph.node)
        if is_fused and any(x.shape == (1, 1) for x in inputs):
            raise RuntimeError("no kernel for one token")
        return backend.prepare(self.model).run(inputs)


one_token = OneToken()


@Planted
def no_softmax(model, node):
    if node.op_type == "Softmax":
        raise NotImplementedError("Softmax is not implemented")


@Planted
def no_functions(model, node):
    if model.functions:
        raise NotImplementedError("local functions are not implemented")


@dataclass(frozen=True)
class Borrowed:
    """onnxruntime, whose answers `spoil` changes in any model that holds an operator of its own domain."""

    spoil: Any
    least_nodes: int = 1
    model: Any = None

    def prepare(self, model: ModelProto, device="CPU"):
        return replace(self, model=model)

    def run(self, inputs):
        nodes = self.model.graph.node
        outputs = open_backend("onnxruntime", BackendOptions()).prepare(self.model).run(inputs)
        is_hit = len(nodes) >= self.least_nodes and any(node.domain for node in nodes)
        return [self.spoil(y).astype(y.dtype) for y in outputs] if is_hit else outputs


contrib_rough = Borrowed(lambda y: y * 1.002 + 1e-3)
contrib_nans = Borrowed(lambda y: y * np.nan)
contrib_zeros = Borrowed(np.zeros_like)
contrib_fifth = Borrowed(lambda y: y * 1.2)
contrib_flipped = Borrowed(np.negative)
contrib_reversed = Borrowed(np.flip)
contrib_random = Borrowed(lambda y: y * np.random.default_rng().random(y.shape))
contrib_fused_nans = Borrowed(lambda y: y * np.nan, least_nodes=2)
contrib_fused_fifth = Borrowed(lambda y: y * 1.2, least_nodes=2)
contrib_in_8_bits = Borrowed(lambda y: y + 0.004 * y.std() * np.random.default_rng(0).normal(size=y.shape))
