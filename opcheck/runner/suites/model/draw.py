"""Draws inputs that a model accepts, by looking at what each one feeds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, TypeProto, ValueInfoProto, helper

from opcheck.runner.cases.case import Value
from opcheck.runner.suites.model.graph import OrderedGraph
from opcheck.runner.suites.model.request import ModelRequest
from opcheck.runner.suites.model.steps import (
    after_cache,
    covers_the_past,
    follows_the_cache,
    new_tokens,
    pairs_of,
    shapes_of,
)
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array, DType
from opcheck.spec.graphs import inferred_types, nested_nodes
from opcheck.support.errors import UsageError, did_you_mean

Shape = tuple[int, ...]
Use = tuple[NodeProto, int]  # a node, and which of its inputs

_OPEN_AXIS = 32  # the size of a dynamic axis that --shape leaves open, unless it is the batch
_MOST_ELEMENTS = 1 << 31
_WORDS = ("the", "quick", "Brown", "fox", "jumps", "over", "a", "lazy", "dog", "café")
_MOVES_FIRST_INPUT = re.compile(
    "Identity|Cast(Like)?|Reshape|Flatten|Squeeze|Unsqueeze|Transpose|Expand|Tile|Slice|Split|Gather|Pad"
)
_SIZE_INPUTS = {"ConstantOfShape": 0, "Tile": 1, "TopK": 1, "Loop": 0, "Range": 1, "OneHot": 1, "Resize": 3}
_LENGTH_INPUTS = {"RNN": 4, "GRU": 4, "LSTM": 4, "ReverseSequence": 1}
_POSITIVE_INPUTS = {"Log": 0, "Sqrt": 0, "Reciprocal": 0, "Pow": 0, "Div": 1, "Mod": 1, "Range": 2}
_VOCABULARIES = re.compile(r"(keys|cats|pool)_(strings|int64s)|(string|int64)_vocabulary|stopwords")


def draw_inputs(graph: OrderedGraph, request: ModelRequest) -> list[Value]:
    """A decoder's mask and positions follow its cache, which starts empty if there are several steps."""
    growing = _length_axes(graph, _cache_of(graph, request))
    shapes = _shapes(graph.inputs, request.shapes, growing if request.steps > 1 else {})
    past = next((shapes[name][axis] for name, axis in growing.items()), None)
    for info in graph.inputs:
        dims = info.type.tensor_type.shape.dim
        if past is not None and covers_the_past(info.name, shapes) and dims and dims[-1].dim_value <= 0:
            shapes[info.name] = (*shapes[info.name][:-1], past + new_tokens(shapes))
    drawer = _Drawer(graph, shapes, np.random.default_rng(request.seed))
    values = {info.name: drawer.value(info.name, info.type, shapes[info.name]) for info in graph.inputs}
    return list((values if past is None else after_cache(values, past)).values())


def first_step(graph: OrderedGraph, request: ModelRequest, given: dict[str, Value]) -> dict[str, Value]:
    """An empty cache, with the mask and positions that go with it, for inputs that hold no cache."""
    cache = _cache_of(graph, request)
    if not cache or not given.keys().isdisjoint(cache):
        return {}
    shapes = shapes_of(given)
    batch = next((shape[0] for shape in shapes.values() if len(shape) > 1), 1)
    growing, blank = _length_axes(graph, cache), {}
    for info in graph.inputs:
        tensor = info.type.tensor_type
        sizes = [dim.dim_value if dim.dim_value > 0 else batch for dim in tensor.shape.dim]
        if info.name in growing:
            sizes[growing[info.name]] = 0
        elif sizes and tensor.shape.dim[-1].dim_value <= 0:
            sizes[-1] = new_tokens(shapes)
        if tensor.elem_type and (info.name in cache or follows_the_cache(info.name, graph.types)):
            blank[info.name] = np.zeros(sizes, dtypes.from_code(tensor.elem_type).numpy)
    return after_cache(given | blank, 0)


def _cache_of(graph: OrderedGraph, request: ModelRequest) -> list[str]:
    """In one step, a pair such as `x_in` and `x_out` is not taken for a cache."""
    pairs = pairs_of(graph, request.feed_back, request.steps)
    return [name for name in pairs if request.steps > 1 or re.search("past|cache", name)]


def _length_axes(graph: OrderedGraph, cache: list[str]) -> dict[str, int]:
    """Of the parts that grow with each step: the last dynamic axis that is not the batch."""
    return {
        info.name: axis
        for info in graph.inputs
        for axis, dim in enumerate(info.type.tensor_type.shape.dim)
        if info.name in cache and "encoder" not in info.name
        if axis and dim.dim_value <= 0 and "batch" not in dim.dim_param.lower()
    }


def _tensor_type(declared: TypeProto) -> Any:
    for container in ("optional_type", "sequence_type"):
        if declared.HasField(container):
            return _tensor_type(getattr(declared, container).elem_type)
    return declared.tensor_type


def _shapes(infos: list[ValueInfoProto], options: Sequence[str], empty: dict[str, int]) -> dict[str, Shape]:
    """An option names an input or a dynamic axis. Axes of one name get one size.

    `empty` gives, by input, an axis that is 0 if no option says otherwise.
    """
    tensors = {info.name: _tensor_type(info.type) for info in infos}
    axis_names = {dim.dim_param for tensor in tensors.values() for dim in tensor.shape.dim} - {""}
    given: dict[str, Shape] = {}
    axes: dict[str, int] = {}
    for option in options:
        match = re.fullmatch(r"\s*(.+?)\s*=\s*[\[(]?\s*((?:\d+\s*[xX,]?\s*)*)[\])]?\s*", option)
        if not match:
            raise UsageError(f"--shape {option} is not NAME=SIZES. Write input_ids=1x128, or batch=2.")
        name, sizes = match[1], tuple(map(int, re.findall(r"\d+", match[2])))
        if name in tensors:
            given[name], dims = sizes, tensors[name].shape.dim
            fits = len(dims) == len(sizes) and all(
                dim.dim_value <= 0 or dim.dim_value == size for dim, size in zip(dims, sizes, strict=True)
            )
            if tensors[name].HasField("shape") and not fits:
                wanted = " x ".join(str(dim.dim_value or dim.dim_param or "?") for dim in dims)
                raise UsageError(f"--shape {option} does not fit the model, where {name} is ({wanted}).")
            axes |= {dim.dim_param: size for dim, size in zip(dims, sizes, strict=False) if dim.dim_param}
        elif name in axis_names and len(sizes) == 1:
            axes[name] = sizes[0]
        else:
            known = [*tensors, *sorted(axis_names)]
            raise UsageError(
                f"--shape {option} gives neither an input's shape nor one size of a dynamic axis."
                f"{did_you_mean(name, set(known) - {name})} The model has {', '.join(known)}."
            )

    def size(name: str, dim: Any, position: int) -> int:
        if dim.dim_value > 0:
            return dim.dim_value
        default = 1 if position == 0 or "batch" in dim.dim_param.lower() else _OPEN_AXIS
        default = 0 if empty.get(name) == position else default
        return axes.setdefault(dim.dim_param, default) if dim.dim_param else default

    shapes = {}
    for info in infos:
        name, tensor = info.name, tensors[info.name]
        if name not in given and info.type.HasField("tensor_type") and not tensor.HasField("shape"):
            raise UsageError(f"the model gives its input {name} no shape. Give one with --shape {name}=1x3.")
        shapes[name] = given.get(name, tuple(size(name, dim, i) for i, dim in enumerate(tensor.shape.dim)))
        if prod(shapes[name]) > _MOST_ELEMENTS:
            raise UsageError(f"the input {name} would have shape {shapes[name]}. Give a smaller --shape.")
    return shapes


class _Drawer:
    def __init__(self, graph: OrderedGraph, shapes: dict[str, Shape], rng: np.random.Generator) -> None:
        self._graph, self._shapes, self._rng = graph, shapes, rng
        self._readers: dict[str, list[Use]] = defaultdict(list)
        for node in nested_nodes(graph.nodes):
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))
        self._types = inferred_types(graph.model, shapes)

    def value(self, name: str, declared: TypeProto, shape: Shape) -> Value:
        uses = list(self._uses(name))
        match declared.WhichOneof("value"):
            case "optional_type":
                return self.value(name, declared.optional_type.elem_type, shape)
            case "sequence_type":
                return [self.value(name, declared.sequence_type.elem_type, shape) for _ in range(3)]
            case "map_type":
                keys = self._tensor(name, dtypes.from_code(declared.map_type.key_type), (4,), uses).tolist()
                return {key: self.value(name, declared.map_type.value_type, ()) for key in keys}
            case "tensor_type" if declared.tensor_type.elem_type:
                dtype = dtypes.from_code(declared.tensor_type.elem_type)
                return np.asarray(self._tensor(name, dtype, shape, uses)).astype(dtype.numpy).reshape(shape)
        raise UsageError(f"cannot draw a value of the type of the input {name}. Give one with --inputs.")

    def _uses(self, name: str) -> Iterator[Use]:
        """The nodes that read the value, or its elements in another arrangement."""
        pending, seen = [name], {name}
        while pending:
            for node, position in self._readers[pending.pop()]:
                yield node, position
                op = node.op_type
                moves = op == "Concat" or (
                    position > 0 if op == "Where" else position == 0 and _MOVES_FIRST_INPUT.fullmatch(op)
                )
                if moves:
                    pending += [output for output in node.output if output and output not in seen]
                    seen.update(node.output)

    def _shape(self, name: str) -> list[int]:
        """With 0 for a size that is not known."""
        return [dim.dim_value for dim in self._types.get(name, TypeProto()).tensor_type.shape.dim]

    def _tensor(self, name: str, dtype: DType, shape: Shape, uses: list[Use]) -> Array:
        rng = self._rng
        known = [item for node, _ in uses for item in _vocabulary(node, dtype)]
        if dtype is dtypes.STRING:
            numeric = any(node.op_type == "Cast" for node, _ in uses)
            return rng.choice(np.array(known or (list("0123456789") if numeric else _WORDS), object), shape)
        if "mask" in name.lower() and shape:  # ones, with padding at the end
            return np.broadcast_to(np.arange(shape[-1]) < shape[-1] - shape[-1] // 8, shape)
        if dtype is dtypes.BOOL:
            return rng.random(shape) < 0.5 if prod(shape) > 1 else np.ones(shape)
        if dtype.is_integer and known:
            return rng.choice(known, shape)
        settings = (self._setting(node, position, dtype, shape) for node, position in uses)
        if (setting := next((found for found in settings if found is not None), None)) is not None:
            return np.asarray(setting)
        limits = [limit for use in uses if (limit := self._index_limit(*use, shape)) is not None]
        if limits:
            limit = np.minimum(np.min(np.broadcast_arrays(*limits), axis=0), min(dtype.max, 2**31))
            if "position" in name.lower() and shape:
                return np.broadcast_to(np.arange(shape[-1]) % limit, shape)
            return rng.integers(0, limit.astype(np.int64), shape)
        rows = [other[1] for other in self._shapes.values() if len(other) > 1]
        if dtype.is_integer and dtype.bits > 8 and re.search("len(gth)?s?$", name.lower()) and rows:
            return np.full(shape, min(rows))  # of the sequences that the other inputs hold
        positive = "scale" in name.lower() or any(
            _POSITIVE_INPUTS.get(node.op_type) == position for node, position in uses
        )
        if dtype.is_integer:  # bytes are pixels or quantised values; wider types may index what was not found
            low, high = (dtype.min, dtype.max) if dtype.bits <= 8 else (0, 1 + 3 * positive)
            return rng.integers(1 if positive else int(low), int(high), shape, endpoint=True)
        drawn = rng.standard_normal(shape)
        return np.abs(drawn) + 0.1 if positive else drawn

    def _setting(self, node: NodeProto, position: int, dtype: DType, shape: Shape) -> Any:
        """A value for an input that says what the node does, such as a shape."""
        op, data, count = node.op_type, self._shape(node.input[0]), prod(shape)
        if _LENGTH_INPUTS.get(op) == position:
            timed = _attribute(node, "time_axis" if op == "ReverseSequence" else "layout", 0)
            return self._rng.integers(1, max(data[timed] if data else 1, 1), shape, endpoint=True)
        if op in ("Reshape", "Expand") and position == 1 and count:
            if len(data) == count and all(data):
                return data[::-1] if op == "Reshape" else data
            return [1] * (count - 1) + [-1] if op == "Reshape" else [1] * count
        if op in ("Resize", "Upsample") and position > 0 and dtype.is_float:
            return [1.0 if axis < count - 2 else 2.0 for axis in range(count)]
        if _SIZE_INPUTS.get(op) == position:
            if op == "Resize" and len(data) == count and all(data):
                return [size * (1 if axis < 2 else 2) for axis, size in enumerate(data)]
            most = (data[_attribute(node, "axis", -1)] if data else 1) if op == "TopK" else 3
            return np.full(shape, min(3, max(most, 1)))
        if op == "Slice" and position > 0:  # starts, ends, axes and steps that keep everything
            return np.arange(count) if position == 3 else np.full(shape, {1: 0, 2: 2**31 - 1, 4: 1}[position])
        if op == "Range" and position == 0:
            return np.zeros(shape)
        if position == 1 and re.fullmatch("Reduce.*|Unsqueeze|CumSum", op):
            return np.arange(count)
        return None

    def _index_limit(self, node: NodeProto, position: int, shape: Shape) -> Any:
        """One more than the largest index that the node takes there."""
        op, data = node.op_type, self._shape(node.input[0])
        if position != 1:
            return None
        if op in ("Gather", "GatherElements", "Scatter", "ScatterElements"):
            return max(data[_attribute(node, "axis", 0)], 1) if data else 1
        if op in ("GatherND", "ScatterND"):
            sizes = data[_attribute(node, "batch_dims", 0) :]
            if shape and self._shape(node.input[1])[-1:] == [shape[-1]] and len(sizes) >= shape[-1]:
                return np.maximum(sizes[: shape[-1]], 1)
            return max(min(sizes, default=1), 1)
        if op in ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss", "ArrayFeatureExtractor"):
            return max(data[-1 if op == "ArrayFeatureExtractor" else 1], 1) if len(data) > 1 else 1
        return None


def _attribute(node: NodeProto, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


def _vocabulary(node: NodeProto, dtype: DType) -> Iterator[Any]:
    """The keys that a lookup operator knows."""
    kind = AttributeProto.STRINGS if dtype is dtypes.STRING else AttributeProto.INTS
    for attribute in node.attribute:
        if attribute.type == kind and _VOCABULARIES.fullmatch(attribute.name):
            for item in helper.get_attribute_value(attribute):
                yield item.decode() if isinstance(item, bytes) else item
