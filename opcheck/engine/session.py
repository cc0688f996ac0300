"""A model prepared for one target: checks what it is fed, runs it, and hands back plain arrays."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from operator import call
from typing import Any

import numpy as np
from onnx import ModelProto

from opcheck.engine.feeds import reader
from opcheck.engine.graph import Step, load_model
from opcheck.engine.interpreter import Observer, evaluate, rounded, tensors_in
from opcheck.engine.registry import Map, Value
from opcheck.engine.target import Shape, Target
from opcheck.engine.tensor import Tensor
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array
from opcheck.support.errors import InvalidModelError

_TENSOR = "tensor"  # marks a tensor's place in the outline of a value
_TENSOR_TYPES = frozenset({np.ndarray, Tensor})
_MAPPINGS = (dict, Mapping)  # the first is quick to test
_CONTAINERS = ("optional_type", "sequence_type", "map_type")


class Session:
    """Takes and returns arrays for tensors, lists for sequences, dicts for maps and None for no value."""

    def __init__(
        self, model: ModelProto, target: Target, *, nan_check: bool = False, observer: Observer | None = None
    ) -> None:
        self.graph = load_model(model)
        self.target = target
        self.input_names = [name for name in self.graph.inputs if name not in self.graph.initializers]
        self.first_non_finite: str | None = None  # with `nan_check`, the node that made NaN or infinity
        self._readers = {value.name: reader(value.name, value.type) for value in model.graph.input}
        self._observer = self._check_finite if nan_check else observer
        self._usual_names = tuple(self.input_names)
        self._usual_readers = [self._readers[name] for name in self.input_names]
        types = [value.type for value in model.graph.input]
        self._takes_tensors = all(declared.WhichOneof("value") not in _CONTAINERS for declared in types)

    def run(self, inputs: Sequence[Any] | Mapping[str, Any]) -> list[Any]:
        """`inputs` has a value for each input that has no initializer. By name, it may override those too."""
        given: Iterable[Any]
        if type(inputs) is list and len(inputs) == len(self._usual_names):
            names, given = self._usual_names, inputs
        else:
            names = self._names(inputs)
            given = inputs.values() if isinstance(inputs, _MAPPINGS) else inputs
        if names is self._usual_names:
            values = list(map(call, self._usual_readers, given))
        else:
            values = [self._readers[name](value) for name, value in zip(names, given, strict=True)]
        self.first_non_finite = None
        if self._takes_tensors:
            arrays, outline = values, len(values)
        else:
            outline = _outline(values, arrays := [])
        key = None if self._observer else (names, outline)
        results, shape = self.target.run(partial(self._program, names, outline, arrays), arrays, key)
        return results if type(shape) is int else self._unboxed(_fill(shape, iter(results)))

    def _unboxed(self, value: Any) -> Any:
        if isinstance(value, list):
            return [x if type(x) is np.ndarray else self._unboxed(x) for x in value]
        return self.target.array_of(value.box).item() if isinstance(value, Map) else value

    def _program(
        self, names: tuple[str, ...], outline: Any, arrays: list[Array], data: list[Any], shapes: list[Shape]
    ) -> tuple[list[Any], Any]:
        types = [dtypes.from_numpy(array.dtype) for array in arrays]
        feeds = dict(zip(names, _fill(outline, map(Tensor, shapes, types, types, data)), strict=True))
        results = evaluate(self.graph, feeds, ChainMap(), self._observer)
        outputs: list[Tensor] = []
        shape = _outline(rounded(results) if self.target.rounds_node_outputs else results, outputs)
        return [output.data for output in outputs], shape

    def _names(self, inputs: Sequence[Any] | Mapping[str, Any]) -> tuple[str, ...]:
        if isinstance(inputs, dict) and tuple(inputs) == self._usual_names:
            return self._usual_names
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(self.input_names):
                raise InvalidModelError(f"the model takes {self.input_names}, but got {len(inputs)} values")
            return self._usual_names
        for name in inputs.keys() - self._readers.keys():
            raise InvalidModelError(f"the model has no input '{name}': it takes {self.input_names}")
        for name in self.input_names:
            if name not in inputs:
                raise InvalidModelError(f"the input '{name}' is missing")
        return tuple(inputs)

    def _check_finite(self, step: Step, inputs: list[Value], outputs: list[Value]) -> None:
        if self.first_non_finite is None and not _finite(outputs) and inputs and _finite(inputs):
            self.first_non_finite = step.label


def _finite(values: list[Value]) -> bool:
    return all((x.abs() < float("inf")).min().item() for x in tensors_in(values) if x.dtype.is_float)


def _outline(value: Any, tensors: list[Any]) -> Any:
    """The nesting of a value, with its tensors moved to `tensors`. A list of tensors gives its length."""
    if isinstance(value, list):
        if _TENSOR_TYPES.issuperset(map(type, value)):
            tensors += value
            return len(value)
        return tuple([_outline(element, tensors) for element in value])
    if value is None:
        return value
    if isinstance(value, Map):
        tensors.append(value.box)
        return Map(None, value.value_type)
    tensors.append(value)
    return _TENSOR


def _fill(outline: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(outline, int):
        return list(islice(tensors, outline))
    if isinstance(outline, tuple):
        return [_fill(element, tensors) for element in outline]
    if isinstance(outline, Map):
        return Map(next(tensors), outline.value_type)
    return next(tensors) if outline is _TENSOR else outline
