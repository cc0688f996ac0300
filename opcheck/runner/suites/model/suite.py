"""Keeps a model's cases in the cache, one file each, so that only one is in memory at a time."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
from filelock import FileLock
from onnx import ModelProto

from opcheck.runner.cases.case import Case, DataSet, Value
from opcheck.runner.cases.codec import case_digest, load, store
from opcheck.runner.cases.describe import describe
from opcheck.runner.cases.description import GRAPH_OP, WHOLE, Description
from opcheck.runner.cases.values import type_name
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.suites.model.cases import pieces
from opcheck.runner.suites.model.draw import draw_inputs
from opcheck.runner.suites.model.files import read_inputs, read_model
from opcheck.runner.suites.model.graph import OrderedGraph
from opcheck.runner.suites.model.request import ModelRequest, parse_request
from opcheck.runner.suites.suite import Source, Suite, index_digest
from opcheck.runs import digests
from opcheck.support.cache import cache_root, source_digest
from opcheck.support.errors import InvalidModelError, UsageError
from opcheck.support.files import write_bytes
from opcheck.support.versions import package_version

_Listing = tuple[list[Description], dict[str, str]]  # the index, and the notes

_INDEX = "index.json"
_TOO_LARGE = "its weights exceed 2 GiB, the most that one ONNX message holds"
_NO_FIXED_SHAPE = "no output has a fixed shape: random values or rounding errors can change each"
_MOST_BYTES = (2 << 30) - (1 << 20)  # that a backend can be handed as one message
_WITNESS_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class ModelSuite(Suite):
    notes: dict[str, str]  # by case: which nodes it stands for; why the whole model is no case, if so
    fed: list[str]  # each input's name, type and shape
    folder: Path


def _load(folder: Path, path: Path, model_digest: str, index: list[Description], name: str) -> Case:
    try:
        case: Case = load(folder / name)
    except (OSError, ValueError) as error:
        (folder / _INDEX).unlink(missing_ok=True)
        raise UsageError(f"the model's cached cases were removed or damaged ({error}). Run again.") from error
    if case.kind == "model":  # the user's own file, less any output whose shape depends on rounding
        model, digest = read_model(path)
        if digest != model_digest:
            raise UsageError(f"{path} changed during the run. Run again.")
        del model.graph.output[:]
        model.graph.output.extend(case.model.graph.output)
        case = replace(case, model=model)
    return replace(case, standing=next(each.standing for each in index if each.name == name))


@contextmanager
def blaming(request: ModelRequest) -> Iterator[None]:
    try:
        yield
    except InvalidModelError as error:
        way_out = "" if request.inputs else " If the random inputs are at fault, give --shape or --inputs."
        raise UsageError(f"{request.model} cannot run: {str(error).rstrip('.')}.{way_out}") from error
    except MemoryError as error:
        raise UsageError(f"{request.model} does not fit in memory. Try smaller inputs.") from error
    except OSError as error:
        raise UsageError(
            f"cannot keep the model's activations: {error}. Set OPCHECK_CACHE to a folder with room."
        ) from error


def inputs_for(graph: OrderedGraph, request: ModelRequest) -> list[Value]:
    if request.inputs and (request.shapes or request.seed):
        raise UsageError("--shape and --seed are for random inputs. Leave them out, or leave out --inputs.")
    if request.inputs:
        return read_inputs(request.inputs, graph.inputs)
    return draw_inputs(graph, request.shapes, request.seed)


def open_model(request: ModelRequest, on_miss: Callable[[], None] = lambda: None) -> ModelSuite:
    """Walks through the model unless its cases are cached. Raises `UsageError`."""
    with Witnesses(_WITNESS_SECONDS) as witnesses:
        return _open(request, on_miss, witnesses)


SOURCE = Source(lambda wanted: open_model(parse_request(wanted.name)))


def _open(request: ModelRequest, on_miss: Callable[[], None], witnesses: Witnesses) -> ModelSuite:
    installed = str(witnesses)  # first, so that their processes do not inherit the model
    model, model_digest = read_model(request.model)
    with blaming(request):
        graph = OrderedGraph(model)
        del model
        inputs = inputs_for(graph, request)
        content = _hash(model_digest, case_digest(Case("", ModelProto(), [DataSet(inputs, [])])))
        code = *map(package_version, ("onnx", "numpy", "ml_dtypes")), source_digest()
        key = _hash(content, request.seed, request.every_node, request.stand_in, installed, code)
        folder = cache_root().absolute() / "suites" / "models" / key
        fed = [
            f"{info.name} {type_name(info.type)}{list(getattr(value, 'shape', ())) or ''}"
            for info, value in zip(graph.inputs, inputs, strict=True)
        ]
        loader = partial(_load, folder, request.model.absolute(), model_digest)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if not (listing := _cached(folder)):
                on_miss()
                index, notes = _build(folder, graph, inputs, request, content)
                del graph, inputs
                listing = [_with_standing(each, partial(loader, index), witnesses) for each in index], notes
                write_bytes(folder / _INDEX, json.dumps(msgspec.to_builtins(listing)).encode())
    index, notes = listing
    digest, load_case = index_digest(index), partial(loader, index)
    return ModelSuite(request.suite, digest, index, load_case, installed, notes=notes, fed=fed, folder=folder)


def _cached(folder: Path) -> _Listing | None:
    with suppress(OSError, ValueError, msgspec.ValidationError):
        listing: _Listing = msgspec.convert(json.loads((folder / _INDEX).read_bytes()), _Listing)
        for name in (_INDEX, *(case.name for case in listing[0])):
            os.utime(folder / name)  # the cache drops, file by file, what was used longest ago
        return listing
    return None


def _build(
    folder: Path, graph: OrderedGraph, inputs: list[Value], request: ModelRequest, content: str
) -> _Listing:
    index, notes = [], {}
    twins: dict[str, int] = {}
    fits = sum(graph.weight(name).nbytes for name in graph.weights) < _MOST_BYTES
    for piece in pieces(graph, inputs, request, twins):
        name = piece.case.name
        if piece.case.kind != "model" or fits:
            store(piece.case, folder / name)
            # Of what went in, since the last bits of the activations vary with the CPU.
            index.append(replace(_describe(piece.case, graph), digest=_hash(content, name)))
            notes[name] = piece.note
        del piece
    for name, count in twins.items():
        notes[name] += f", for {count} nodes like it" if count > 1 else ""
    notes.setdefault(WHOLE, _NO_FIXED_SHAPE if fits else _TOO_LARGE)
    index.sort(key=lambda description: description.name != WHOLE)  # the longest case starts first
    return index, notes


def _describe(case: Case, graph: OrderedGraph) -> Description:
    if case.kind != "node":
        return Description(case.name, GRAPH_OP, standing="self-only")
    [node] = case.model.graph.node
    fed = list(dict.fromkeys(filter(None, node.input)))
    outline = graph.cut([node], fed, [info.name for info in case.model.graph.output])
    return describe(replace(case, model=outline, data_sets=[]))


def _with_standing(case: Description, load_case: Callable[[str], Case], witnesses: Witnesses) -> Description:
    """A node's expected values count toward a score once another runtime has given them too."""
    agreed = case.op != GRAPH_OP and witnesses.agree(load_case(case.name))
    return replace(case, standing="corroborated") if agreed else case


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[: digests.LENGTH]
