"""A graph in the making, which knows the type, shape and data of each of its values.

    g = Builder(17, FLOAT32, at_random(Random(1)), seed=1)
    x = g.input((2, 3))
    y = g.add("ReduceSum", g.add("Mul", x, 0.5), axes=[1])  # an attribute or an input, as the opset has it

The oracle evaluates each node as it is added, so a graph that could be built is valid.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from math import ceil, log2, prod
from random import Random
from typing import Any, Literal, TypeVar

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto, numpy_helper

from opcheck.engine.tensor import Tensor
from opcheck.runner.oracle import UndecidedError
from opcheck.runner.oracle.stepwise import Stepwise
from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.choices import Choice, Chooser, InvalidCombinationError, Kind, label_of
from opcheck.runner.suites.matrix.draft import Signature, signature_of
from opcheck.runner.suites.matrix.models import attribute_of
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes, schemas
from opcheck.spec.dtypes import Array, DType
from opcheck.support.errors import InvalidModelError, UnsupportedError

T = TypeVar("T")
Origin = Literal["fed", "stored", "constant", "computed"]  # an input, an initializer, a Constant node

FLOAT_REACH = 2.0
INTEGER_REACH = 9


class UnfitDataError(InvalidCombinationError):
    """The graph is valid, but this data is outside a node's domain, or leaves its result too loose."""


@dataclass(frozen=True, eq=False, slots=True)
class Wire:
    """A tensor in the graph."""

    name: str
    dtype: DType
    shape: Shape
    origin: Origin
    tensor: Tensor  # as the oracle holds it

    @property
    def data(self) -> Array:
        """A computed float is usually float64 here, and its last bits may differ between CPUs."""
        data: Array = self.tensor.data.value
        return data

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def reach(self) -> float:
        """A power of two near the largest size in `data`: coarse enough to be the same on every CPU."""
        sizes = np.abs(self.data.astype(np.float64))
        largest = float(sizes.max(initial=0, where=sizes < np.inf))
        return 2.0 ** ceil(log2(largest * 0.97)) if largest > 1e-3 else 1.0


Operand = Wire | Array | float | Sequence[float] | None


def at_random(random: Random) -> Chooser:
    """Favours the first option: a little, or much where the choice is `seldom`."""

    def choose(choice: Choice) -> str:
        plain = random.random() < (0.7 if choice.kind == "edge" else 0.1)
        return choice.labels[0] if plain else random.choice(choice.labels)

    return choose


@cache
def signature_at(domain: str, op: str, opset: int) -> Signature | None:
    schema = schemas.resolve(domain, op, opset)
    return None if schema is None or schema.deprecated else signature_of(domain, op, schema.since_version)


class Builder:
    """Whatever cannot be built raises `InvalidCombinationError`.

    With `positive`, drawn numbers are above 0, so that they cannot cancel and have roots.
    """

    def __init__(self, opset: int, dtype: DType, chooser: Chooser, seed: int, positive: bool = False) -> None:
        self.opset, self.dtype, self.chooser, self.seed, self.positive = opset, dtype, chooser, seed, positive
        self.rng = np.random.default_rng(seed)
        self.opsets = {"": opset}
        self.nodes: list[NodeProto] = []
        self.wires: list[Wire] = []
        self.functions: list[FunctionProto] = []
        self.made: list[tuple[Choice, str]] = []
        self.topic = ""  # goes before the name of each choice, to tell apart those of two nodes
        self.storage: Origin = "stored"  # of the numbers and lists that `add` is given
        self.open_sizes: set[str] = set()  # the inputs whose sizes the model leaves symbolic
        self.oracle = Stepwise()
        self._count = 0

    # Choices

    def choose(self, name: str, options: Sequence[T] | Mapping[str, T], kind: Kind = "option") -> T:
        """One of the options, which a mapping also names. The first is the plain one."""
        labelled = options if isinstance(options, Mapping) else {label_of(value): value for value in options}
        self.require(labelled)
        return labelled[self.pick(Choice(name, kind, tuple(labelled)))]

    def seldom(self, name: str, options: Sequence[T] | Mapping[str, T]) -> T:
        """A choice that is mostly left at its first option, since the others keep most rewrites away."""
        return self.choose(name, options, "edge")

    def flag(self, name: str) -> bool:
        return self.choose(name, {"no": False, "": True})

    def pick(self, choice: Choice) -> str:
        if len(choice.labels) == 1:
            return choice.labels[0]
        if self.topic:
            choice = Choice(f"{self.topic}.{choice.name}", choice.kind, choice.labels)
        label = self.chooser(choice)
        self.made.append((choice, label))
        return label

    def require(self, condition: object) -> None:
        if not condition:
            raise InvalidCombinationError

    def has(self, op: str, name: str = "") -> bool:
        """Whether the opset has this operator, and it an attribute or input of this name."""
        found = signature_at("", op, self.opset)
        return found is not None and (not name or name in found.attributes or name in found.inputs)

    # Values that no node computes

    def draw(
        self, shape: Shape, low: float | None = None, high: float | None = None, dtype: DType | None = None
    ) -> Array:
        """Distinct values in [low, high], by default small ones."""
        dtype = dtype or self.dtype
        reach = FLOAT_REACH if dtype.is_float else INTEGER_REACH
        high = reach if high is None else high
        low = -high if low is None else low
        if self.positive and low < 0 < high:
            low = high / 8
        return samples.ordinary(self.rng, dtype, shape, low, high)

    def input(
        self, shape: Shape, low: float | None = None, high: float | None = None, dtype: DType | None = None
    ) -> Wire:
        return self.value(self.draw(shape, low, high, dtype), "fed")

    def weight(
        self, shape: Shape, low: float | None = None, high: float | None = None, dtype: DType | None = None
    ) -> Wire:
        return self.value(self.draw(shape, low, high, dtype))

    def value(self, array: Array, origin: Origin | None = None) -> Wire:
        origin, array = origin or self.storage, np.asarray(array, order="C")
        dtype, name = dtypes.from_numpy(array.dtype), self.fresh_name("x" if origin == "fed" else "c")
        if origin == "constant":
            node = NodeProto(op_type="Constant", output=[name])
            node.attribute.add(name="value", type="TENSOR", t=tensor_proto("", array, dtype))
            self.nodes.append(node)
        self.wires.append(Wire(name, dtype, array.shape, origin, self.oracle.give(name, array, dtype)))
        return self.wires[-1]

    def number(self, value: Any, dtype: DType | None = None, origin: Origin | None = None) -> Wire:
        """Python numbers or an array, in this type."""
        return self.value(samples.as_array(value, dtype or self.dtype), origin)

    def ints(self, value: Any, origin: Origin | None = None) -> Wire:
        return self.number(value, dtypes.INT64, origin)

    def fresh_name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    # Nodes

    def add(self, op: str, /, *inputs: Operand, **named: Any) -> Wire:
        """A node with one output. See `add_all`."""
        return self.add_all(op, 1, *inputs, **named)[0]

    def add_all(self, op: str, count: int, /, *inputs: Operand, **named: Any) -> list[Wire]:
        """A node with this many outputs. `op` may start with a domain, as `com.microsoft.Gelu` does.

        Python numbers by position take the type of the first wire. `named` holds attributes and inputs,
        whichever the opset has; None leaves one out.
        """
        domain, _, op = op.rpartition(".")
        if domain not in self.opsets:
            self.opsets[domain] = max((s.since_version for s in schemas.versions(domain, op)), default=1)
        signature = signature_at(domain, op, self.opsets[domain])
        if signature is None:
            raise InvalidCombinationError(f"opset {self.opset} has no {op}")
        like = next((x.dtype for x in inputs if isinstance(x, Wire)), self.dtype)
        names = [self._name_of(x, like) for x in inputs]
        node = NodeProto(op_type=op, domain=domain or None)
        for name, value in named.items():
            if value is None:
                continue
            if name in signature.attributes:
                node.attribute.append(attribute_of(name, value, signature.attributes[name]))
                continue
            self.require(name in signature.inputs)
            types, position = signature.inputs[name].types, list(signature.inputs).index(name)
            dtype = dtypes.INT64 if len(types) < 3 and dtypes.INT64 in types else like
            names += [""] * (position + 1 - len(names))
            names[position] = self._name_of(value, dtype if dtype in types else types[0])
        while names and not names[-1]:
            names.pop()
        node.input.extend(names)
        node.output.extend([self.fresh_name(op.lower()) for _ in range(count)])
        return self.add_node(node)

    def add_node(self, node: NodeProto) -> list[Wire]:
        """A finished node. Returns the outputs that are tensors; the others are known by their names."""
        try:
            results = self.oracle.run(node, self.opsets, self.functions)
        except UndecidedError as error:
            raise UnfitDataError(str(error)) from error
        except (InvalidModelError, UnsupportedError) as error:
            raise InvalidCombinationError(str(error)) from error
        self.nodes.append(node)
        named = zip(filter(None, node.output), results, strict=True)
        wires = [Wire(name, y.dtype, y.shape, "computed", y) for name, y in named if isinstance(y, Tensor)]
        self.wires += wires
        return wires

    def _name_of(self, operand: Operand, dtype: DType) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Wire):
            return operand.name
        return (self.value(operand) if isinstance(operand, np.ndarray) else self.number(operand, dtype)).name

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Takes back all that was added inside, if it raises."""
        lists: list[list[Any]] = [self.nodes, self.wires, self.made, self.functions]
        lengths, opsets, topic = list(map(len, lists)), self.opsets.copy(), self.topic
        try:
            yield
        except InvalidCombinationError:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            self.opsets, self.topic = opsets, topic
            raise

    def subgraph(self, build: Callable[..., Sequence[Wire]], *samples: Wire | Array) -> GraphProto:
        """A body for If, Loop or Scan. `build` takes a wire like each sample, and may capture outer ones."""
        first_node, first_wire = len(self.nodes), len(self.wires)
        arrays = [samples_of(x) if isinstance(x, Wire) else x for x in samples]
        formals = [self.value(array, "fed") for array in arrays]
        results = build(*formals)
        graph = GraphProto(name=self.fresh_name("body"), node=self.nodes[first_node:])
        graph.input.extend(map(info_of, formals))
        graph.output.extend(map(info_of, results))
        own = self.wires[first_wire + len(formals) :]
        graph.initializer.extend(initializer_of(wire) for wire in own if wire.origin == "stored")
        del self.nodes[first_node:]
        self.wires[first_wire:] = [wire for wire in own if wire.origin == "fed"]
        return graph


def samples_of(wire: Wire) -> Array:
    """Its data in its own type."""
    return samples.as_array(wire.data, wire.dtype)


def seed_of(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


def info_of(wire: Wire) -> ValueInfoProto:
    info = ValueInfoProto(name=wire.name)
    tensor = info.type.tensor_type
    tensor.elem_type = wire.dtype.code
    tensor.shape.SetInParent()
    for size in wire.shape:
        tensor.shape.dim.add(dim_value=size)
    return info


def initializer_of(wire: Wire) -> TensorProto:
    return tensor_proto(wire.name, wire.data, wire.dtype)


def tensor_proto(name: str, array: Array, dtype: DType) -> TensorProto:
    if dtype.bits < 8:  # strings, and the types that are packed
        return numpy_helper.from_array(array, name or None)
    raw = array.astype(array.dtype.newbyteorder("<"), copy=False) if dtype.numpy.kind in "fiu" else array
    return TensorProto(name=name or None, dims=array.shape, data_type=dtype.code, raw_data=raw.tobytes())
