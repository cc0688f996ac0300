"""An optimiser as a backend: `rewrite:module:function`. Its result is checked, and runs on the engine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, checker, numpy_helper, shape_inference

from opcheck.runner.backends.engine import EngineBackend
from opcheck.support import kit


class BrokenRewriteError(Exception):
    """The optimiser turned a valid model into one that is not, or that its callers could not use."""

    result_fields: Mapping[str, Any] = {"rewritten": True}


class Optimiser(kit.Backend):
    def __init__(self, step: kit.Backend) -> None:
        """`step` is a `rewrite_pass.Pass`, here or under another interpreter."""
        self._step = step
        self._engine = EngineBackend("numpy", kit.BackendOptions())

    def versions(self) -> dict[str, str]:
        return self._step.versions()

    def prepare(self, model: ModelProto) -> kit.Prepared:
        prepared = self._step.prepare(model)
        result = ModelProto.FromString(kit.as_array(prepared.run([])[0]).tobytes())
        prepared.release()
        if (breach := _breach(result)) and not _breach(model):
            raise BrokenRewriteError(f"the result fails onnx.checker: {breach}")
        _check_interface(model.graph, result.graph)
        rewritten = _structure(model) != _structure(result)
        return kit.Prepared(partial(self._run, model, result), lambda: {"rewritten": rewritten})

    def _run(self, model: ModelProto, result: ModelProto, inputs: list[kit.Value]) -> list[kit.Value]:
        """Goes by name, since an optimiser may drop the inputs that nothing reads."""
        named = dict(zip(_names(kit.fed_inputs(model.graph)), inputs))
        try:
            feeds = [named[name] for name in _names(kit.fed_inputs(result.graph))]
            outputs = dict(zip(_names(result.graph.output), self._engine.prepare(result).run(feeds)))
        except kit.UnsupportedError as error:
            raise kit.MachineError(f"opcheck's engine cannot run the result: {error}") from error
        except Exception as error:
            try:
                self._engine.prepare(model).run(inputs)
            except Exception as own:
                raise kit.MachineError(f"opcheck's engine cannot run even the original: {own}") from own
            raise BrokenRewriteError(f"the result does not run: {error}") from error
        return [outputs[name] for name in _names(model.graph.output)]


def around(step: Callable[..., kit.Backend]) -> Callable[..., Optimiser]:
    """For a reproducer: what opens the whole backend, from what opens its step."""
    return lambda *arguments: Optimiser(step(*arguments))


def _breach(model: ModelProto) -> str:
    try:
        checker.check_model(model, full_check=True)
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        return " ".join(str(error).partition("==> Context")[0].split())
    return ""


def _names(infos: Iterable[Any]) -> list[str]:
    return [info.name for info in infos]


def _check_interface(before: GraphProto, after: GraphProto) -> None:
    for name in sorted(set(_names(kit.fed_inputs(after))) - set(_names(kit.fed_inputs(before)))):
        raise BrokenRewriteError(f"the result needs an input '{name}', which the model did not")
    for name in sorted(set(_names(before.output)) - set(_names(after.output))):
        raise BrokenRewriteError(f"the result has lost the output '{name}'")


def _structure(model: ModelProto) -> object:
    """Equal for models that differ only in inner names, the order of nodes, stated types and notes."""
    bodies = {
        (f.domain, f.name, f.overload): _computed(f.node, f.output, _by_place(f.input, 0), 1)
        for f in model.functions
    }
    return _of_graph(model.graph, {}, 0), bodies


def _by_place(names: Iterable[str], depth: int) -> dict[str, object]:
    return {name: (depth, place) for place, name in enumerate(names)}


def _of_graph(graph: GraphProto, outer: Mapping[str, object], depth: int) -> int:
    known = {**outer, **(_by_place(_names(graph.input), depth) if depth else {})}
    known.update({tensor.name: _of_tensor(tensor) for tensor in graph.initializer})
    return _computed(graph.node, _names(graph.output), known, depth + 1)


def _computed(
    nodes: Iterable[NodeProto], outputs: Iterable[str], known: dict[str, object], depth: int
) -> int:
    """Hashes each value by how it is computed. One that nothing computes goes by its name."""
    steps: Counter[int] = Counter()
    for node in nodes:
        attributes = {
            attribute.name: _of_graph(attribute.g, known, depth)
            if attribute.HasField("g")
            else _of_tensor(attribute.t)
            if attribute.HasField("t")
            else attribute.SerializeToString()
            for attribute in node.attribute
        }
        operands = tuple(known.get(name, name) for name in node.input)
        step = hash((node.domain, node.op_type, operands, frozenset(attributes.items())))
        known.update({name: (step, place) for place, name in enumerate(node.output) if name})
        steps[step] += 1
    return hash((frozenset(steps.items()), tuple(known.get(name, name) for name in outputs)))


def _of_tensor(tensor: Any) -> int:
    array = numpy_helper.to_array(tensor)
    content = tuple(array.flat) if array.dtype == object else array.tobytes()
    return hash((tensor.data_type, array.shape, content))
