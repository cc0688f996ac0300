"""Evaluates a model on the oracle one node at a time, rounding in between, so that errors do not pile up."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, helper

from opcheck.engine.session import Session
from opcheck.engine.targets.numpy import NumpyTarget
from opcheck.runner.cases.case import Allowance, Case, DataSet, Value
from opcheck.runner.judge.distributions import CHECKS as RANDOM_OPERATORS
from opcheck.runner.judge.randomness import draws_in
from opcheck.runner.oracle import UndecidedError, expect
from opcheck.runner.suites.model.graph import OrderedGraph, label, type_of
from opcheck.runner.suites.model.spread import Spread, compact, is_float
from opcheck.runner.suites.model.stand_in import (
    UNSCORED,
    NoAnswerError,
    StandIn,
    allowance_of,
    makes_only_nan,
)
from opcheck.spec.dtypes import Array
from opcheck.spec.graphs import (
    attributes,
    forget_shapes,
    inferred_types,
    nested_nodes,
    operator_of,
    opsets,
    schema_of,
)
from opcheck.support.errors import InvalidModelError, UnsupportedError, UsageError

_BLOCK = 1 << 20  # elements of a weight matrix that the oracle widens at once
_MOVED_RUNS = 6
_FIRST_SCALE = 8  # among DynamicQuantizeLSTM's inputs


@dataclass(frozen=True)
class Visit:
    """One node, with its real activations."""

    place: int
    node: NodeProto
    model: ModelProto  # the node alone, with all that it reads fed
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    allowances: list[Allowance]  # for this node's own rounding
    unknown: str = ""  # why the outputs come from the stand-in and not from the oracle
    draws: bool = False  # random numbers
    stand_in: StandIn | None = None  # the one that computed the outputs, if a backend is held to them

    @property
    def can_be_fed(self) -> bool:
        """Whether its outputs are mere draws, which an input can replace. A Loop that draws is more."""
        return self.draws and self.node.op_type in RANDOM_OPERATORS

    @property
    def copies_a_shape(self) -> bool:
        """Whether it draws numbers that owe only their shape to its input."""
        return self.can_be_fed and self.node.op_type.endswith("Like")


def walk(
    graph: OrderedGraph, inputs: Sequence[Value], stand_in: str, seed: int
) -> Iterator[tuple[Visit, dict[str, Value]]]:
    """Each node in turn, with the values that are alive before it. Raises `InvalidModelError`."""
    alive = {info.name: value for info, value in zip(graph.inputs, inputs, strict=True)}
    graph.types |= {name: type_of(alive[name]) for name in alive if graph.types[name].HasField("tensor_type")}
    for place, node in enumerate(graph.nodes):
        visit = _visit(graph, place, alive, stand_in, seed)
        yield visit, alive
        alive |= visit.outputs
        for name in (*visit.inputs, *graph.results(node)):
            if graph.last_use.get(name, -1) <= place:
                alive.pop(name, None)
        del visit  # or a weight would stay in memory beside the next


def _visit(graph: OrderedGraph, place: int, alive: dict[str, Value], stand_in: str, seed: int) -> Visit:
    node = graph.nodes[place]
    inputs = {name: alive[name] if name in alive else graph.weight(name) for name in graph.reads[place]}
    graph.types |= {name: type_of(value) for name, value in inputs.items() if name in graph.weights}
    model, unknown = graph.cut([node], inputs, graph.results(node)), ""
    _seed(model, seed * len(graph.nodes) + place)
    trusted = None
    try:
        expected = _expect_in_blocks(model, list(inputs.values()))
        if node.op_type == "DynamicQuantizeLSTM":
            expected = _with_measured_limits(model, expected)
    except (UnsupportedError, UndecidedError, InvalidModelError) as error:
        # Runtimes accept small breaches of the spec, and models rely on that.
        cause = str(error).replace(f"{node.op_type} node #0", label(node))
        unknown = f"the oracle cannot compute it ({cause}), so {stand_in} did"
        asked = StandIn.of(stand_in, graph, node, inputs)
        try:
            [answer] = asked.compute([inputs])
        except NoAnswerError as refusal:
            if isinstance(error, InvalidModelError):
                raise InvalidModelError(cause) from error
            raise UsageError(
                f"cannot compute {label(node)}, which the rest of the model needs. The oracle: {cause}. "
                f"{stand_in}: {str(refusal).rstrip('.')}. Name a backend that runs it with --stand-in, "
                "or use --check-support, which runs nothing."
            ) from error
        if makes_only_nan(inputs, answer):
            raise UsageError(
                f"the stand-in {stand_in} gives only NaN or infinity for {label(node)}, which the oracle "
                "cannot compute, so nothing after it can be judged. Name another backend with --stand-in, "
                "or give other --inputs."
            ) from error
        if not isinstance(error, UndecidedError) and asked.is_repeatable(inputs, answer):
            trusted = asked
        limits = [allowance_of(value, inputs) if trusted else UNSCORED for value in answer]
        expected = DataSet(list(inputs.values()), answer, limits)
    outputs = dict(zip(graph.results(node), expected.outputs, strict=True))
    graph.types |= _types(model, outputs)
    draws = bool(draws_in(Case("", model, []), expected).reached)
    allowances = list(map(compact, expected.outputs, expected.allowances or []))
    return Visit(place, node, model, inputs, outputs, allowances, unknown, draws, trusted)


def _seed(model: ModelProto, seed: int) -> None:
    """So that a model's cases are the same each time that they are made."""
    for node in nested_nodes(model.graph.node):
        schema = schema_of(node, opsets(model)) if node.op_type in RANDOM_OPERATORS else None
        if schema and "seed" in schema.attributes and "seed" not in attributes(node):
            number = seed % (1 << 24)
            node.attribute.append(
                helper.make_attribute("seed", number if node.op_type == "Dropout" else float(number))
            )


def _with_measured_limits(model: ModelProto, expected: DataSet) -> DataSet:
    """For a recurrence that rounds its state to 8 bits.

    From its first tie on, the oracle's bound grows with each step until it allows anything. Real runs drift
    apart only until all their roundings differ, so that distance is measured, on inputs moved by a step.
    """
    rng, session = np.random.default_rng(0), Session(model, NumpyTarget())
    names, scales = [info.name for info in model.graph.input], model.graph.node[0].input[_FIRST_SCALE:]

    def moved(name: str, x: Any) -> Any:
        if name in scales or not is_float(x):  # a scale would move all its products one way, as no tie does
            return x
        return (x * (1 + rng.uniform(-1, 1, x.shape) / 128)).astype(x.dtype)

    runs = [session.run(list(map(moved, names, expected.inputs))) for _ in range(_MOVED_RUNS)]
    limits: list[Any] = []
    for value, bound, *copies in zip(expected.outputs, expected.allowances or [], *runs, strict=True):
        measured: Any = Spread(copies, None, jumped=True).allowance(value)
        limits.append(None if bound is None else np.minimum(bound, measured))
    return replace(expected, allowances=limits)


def _expect_in_blocks(model: ModelProto, inputs: list[Any]) -> DataSet:
    """The oracle holds several float64 copies of a product's operands, so large ones go by columns."""
    [node] = model.graph.node
    axes = _column_axes(node, inputs)
    if not axes or inputs[1].size <= _BLOCK:
        return expect(model, inputs)
    columns = inputs[1].shape[axes[1]]
    width = max(1, _BLOCK * columns // inputs[1].size)
    unsized = deepcopy(model)
    forget_shapes(unsized.graph.input)
    parts: list[Any] = []
    for start in range(0, columns, width):
        block = np.arange(start, min(start + width, columns))
        for attribute in unsized.graph.node[0].attribute:
            if attribute.name == "N":
                attribute.i = len(block)
        parts.append(
            expect(unsized, [_columns_of(x, axes.get(k), columns, block) for k, x in enumerate(inputs)])
        )
    bounds = [np.zeros(p.outputs[0].shape) if p.allowances[0] is None else p.allowances[0] for p in parts]
    joined = np.concatenate([part.outputs[0] for part in parts], -1)
    return DataSet(inputs, [joined], [np.concatenate(bounds, -1)])


def _column_axes(node: NodeProto, inputs: list[Any]) -> dict[int, int]:
    """For a product, the axis of each input that runs along the columns of the result."""
    given = [position for position, name in enumerate(node.input) if name]
    if len(given) != len(inputs) or len(given) < 2:  # it reads one value twice
        return {}
    if operator_of(node) == ("com.microsoft", "MatMulNBits"):  # all but A and g_idx
        return {k: 0 for k, position in enumerate(given) if position not in (0, 4)}
    if operator_of(node) not in (("", "MatMul"), ("", "Gemm")) or np.ndim(inputs[1]) != 2:
        return {}
    axes = {1: 0 if attributes(node).get("transB") else 1}
    has_bias = len(inputs) > 2 and inputs[2].shape[-1:] == (inputs[1].shape[axes[1]],)
    return axes | ({2: -1} if has_bias else {})


def _columns_of(x: Any, axis: int | None, columns: int, block: Array) -> Any:
    if axis is None:
        return x
    if x.shape[axis] != columns:  # older models give MatMulNBits its scales flat
        return x.reshape(columns, -1)[block].ravel()
    return x.take(block, axis)


def _types(model: ModelProto, outputs: dict[str, Value]) -> dict[str, TypeProto]:
    """A tensor shows its own type. Only inference tells an optional, or an empty container's elements."""
    types = {name: type_of(value) for name, value in outputs.items()}
    around = [*types.values(), *(info.type for info in model.graph.input)]
    if model.graph.node[0].op_type in ("Optional", "If", "Loop") or not all(
        t.HasField("tensor_type") for t in around
    ):
        inferred = inferred_types(model)
        types |= {n: inferred[n] for n in types if n in inferred and not inferred[n].HasField("tensor_type")}
    return types
