"""A case whose model names the sizes of its inputs and outputs, in place of stating them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import numpy as np
from onnx import TensorShapeProto, ValueInfoProto, checker, shape_inference

from opcheck.runner.cases.case import Case, Value, fed_inputs
from opcheck.runner.variants.editing import check, editable, input_roles
from opcheck.spec import graphs
from opcheck.support.errors import Skipped

Sizes = tuple[int, ...]  # of one axis, in each data set


@dataclass(frozen=True)
class _Axis:
    owner: str
    position: int
    rank: int
    sizes: Sizes
    declared: TensorShapeProto.Dimension


def with_symbolic_sizes(case: Case) -> Case:
    """Frees the sizes that an exporter would. Channels that a weight fixes stay, and so does a 1."""
    roles, graph = input_roles(case), case.model.graph
    axes = list(_input_axes(case))
    data = [axis for axis in axes if roles[axis.owner] in ("data", "either")]
    fixed = {axis.sizes[0] for axis in axes if roles[axis.owner] == "weight"}
    fixed |= {size for t in graph.initializer if roles.get(t.name) in ("weight", "either") for size in t.dims}
    stated = [axis for axis in data if axis.declared.HasField("dim_value")]
    free = [a for a in stated if set(a.sizes) != {1} and not (a.position and a.sizes[0] in fixed)]
    # A batch of 1 is freed too, unless it may broadcast: compilers take it that a named size does not.
    if all(set(axis.sizes) == {1} for axis in data if not axis.position):
        rank = max((axis.rank for axis in data), default=0)
        if batches := [axis for axis in stated if not axis.position and axis.rank == rank]:
            with suppress(Skipped):  # some operators demand the 1
                return name_sizes(case, {(axis.owner, axis.position) for axis in free + batches})
    if not (free := free or [axis for axis in stated if set(axis.sizes) != {1}]):
        raise Skipped("it is fed no data with a size that could be symbolic")
    return name_sizes(case, {(axis.owner, axis.position) for axis in free})


def name_sizes(case: Case, free: set[tuple[str, int]] | None = None) -> Case:
    """Names each size that differs between the data sets, and these axes of these inputs too.

    Input sizes that are equal in every data set share a name. An output's size gets an input's name only
    where ONNX's inference shows that it follows it, and otherwise a name of its own.
    """
    case = editable(case)
    graph, axes = case.model.graph, list(_input_axes(case))
    taken = {d.dim_param for info in (*graph.input, *graph.output) for d in info.type.tensor_type.shape.dim}
    fresh = (name for name in map("size_{}".format, count()) if name not in taken)
    names = {axis.sizes: axis.declared.dim_param for axis in axes if axis.declared.dim_param}
    for axis in axes:
        is_free = len(set(axis.sizes)) > 1 or (axis.owner, axis.position) in (free or ())
        if is_free and not axis.declared.dim_param:
            axis.declared.dim_param = names[axis.sizes] = names.get(axis.sizes) or next(fresh)
    graphs.forget_shapes(graph.value_info)
    inferred = _inferred_outputs(case)
    for axis in _axes(graph.output, [data_set.outputs for data_set in case.data_sets]):
        known = inferred.get((axis.owner, axis.position), TensorShapeProto.Dimension())
        if known.HasField("dim_value") and set(axis.sizes) == {known.dim_value}:
            axis.declared.dim_value = known.dim_value
        elif known.dim_param == names.get(axis.sizes):
            axis.declared.dim_param = known.dim_param
        elif not axis.declared.dim_param:
            axis.declared.dim_param = next(fresh)
    check(case.model)
    return case


def _input_axes(case: Case) -> Iterator[_Axis]:
    return _axes(fed_inputs(case.model.graph), [data_set.inputs for data_set in case.data_sets])


def _axes(infos: Sequence[ValueInfoProto], values: Sequence[Sequence[Value]]) -> Iterator[_Axis]:
    """Of the tensors whose rank is stated. `values` has those of each data set."""
    for info, *own in zip(infos, *values, strict=True):
        dims = info.type.tensor_type.shape.dim
        shapes = [value.shape for value in own if isinstance(value, np.ndarray) and value.ndim == len(dims)]
        for position, dim in enumerate(dims if len(shapes) == len(own) else ()):
            yield _Axis(info.name, position, len(dims), tuple(shape[position] for shape in shapes), dim)


def _inferred_outputs(case: Case) -> dict[tuple[str, int], TensorShapeProto.Dimension]:
    model = editable(case).model
    graphs.forget_shapes(model.graph.output)
    with suppress(shape_inference.InferenceError, checker.ValidationError):
        model = shape_inference.infer_shapes(model)
    shapes = {info.name: info.type.tensor_type.shape.dim for info in model.graph.output}
    return {(name, position): dim for name, dims in shapes.items() for position, dim in enumerate(dims)}
