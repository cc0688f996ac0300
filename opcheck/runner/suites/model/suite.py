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
from opcheck.runner.execution.witnesses import WITNESSES, Witnesses
from opcheck.runner.suites.model.cases import Cutter
from opcheck.runner.suites.model.draw import draw_inputs, first_step
from opcheck.runner.suites.model.files import read_inputs, read_model
from opcheck.runner.suites.model.graph import OrderedGraph
from opcheck.runner.suites.model.request import ModelRequest, parse_request
from opcheck.runner.suites.model.steps import usual_pairs
from opcheck.runner.suites.model.whole import completed
from opcheck.runner.suites.suite import Source, Suite, index_digest
from opcheck.runs import digests
from opcheck.spec.domains import is_onnx_domain
from opcheck.spec.plugin_loader import plugins_digest
from opcheck.support.cache import cache_root, source_digest
from opcheck.support.errors import InvalidModelError, UsageError
from opcheck.support.files import write_bytes
from opcheck.support.machine import keeping_freed_memory
from opcheck.support.versions import package_version

_Listing = tuple[list[Description], dict[str, str], str]  # the index, and `ModelSuite.notes` and `not_run`

_INDEX = "index.json"
_WITNESS_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class ModelSuite(Suite):
    notes: dict[str, str]  # by case: which nodes it stands for
    fed: list[str]  # each input's name, type and shape
    folder: Path
    not_run: str  # why the user's own file is in no case
    cached_inputs: int  # how many are named like an output, as a decoder's cache is


def _load(folder: Path, path: Path, model_digest: str, index: list[Description], name: str) -> Case:
    try:
        case: Case = load(folder / name)
    except (OSError, ValueError) as error:
        (folder / _INDEX).unlink(missing_ok=True)
        raise UsageError(f"the model's cached cases were removed or damaged ({error}). Run again.") from error
    if case.kind == "model":  # the cache holds only how it differs from the user's file
        model, digest = read_model(path)
        if digest != model_digest:
            raise UsageError(f"{path} changed during the run. Run again.")
        case = replace(case, model=completed(case.model, model))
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
        return read_inputs(request.inputs, graph.inputs, partial(first_step, graph, request))
    return draw_inputs(graph, request)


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
        plugins = "" if all(map(is_onnx_domain, graph.opsets)) else plugins_digest()
        options = request.seed, request.every_node, request.stand_in, request.steps, request.feed_back
        key, cached_inputs = _hash(content, options, installed, code, plugins), len(usual_pairs(graph))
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
                with keeping_freed_memory():
                    cutter = Cutter(graph, request)
                    index, notes, not_run = _build(folder, cutter, inputs, content)
                    # Only a witness's version is in the key. Another stand-in may change unseen.
                    lasts = not cutter.asked_stand_in or request.stand_in in WITNESSES
                    del cutter, graph, inputs
                index = [_with_standing(each, partial(loader, index), witnesses) for each in index]
                listing = index, notes, not_run
                if lasts:
                    write_bytes(folder / _INDEX, json.dumps(msgspec.to_builtins(listing)).encode())
    index, notes, not_run = listing
    digest, load_case = index_digest(index), partial(loader, index)
    return ModelSuite(
        request.suite,
        digest,
        index,
        load_case,
        installed,
        notes=notes,
        fed=fed,
        folder=folder,
        not_run=not_run,
        cached_inputs=cached_inputs,
    )


def _cached(folder: Path) -> _Listing | None:
    with suppress(OSError, ValueError, msgspec.ValidationError):
        listing: _Listing = msgspec.convert(json.loads((folder / _INDEX).read_bytes()), _Listing)
        for name in (_INDEX, *(case.name for case in listing[0])):
            os.utime(folder / name)  # the cache drops, file by file, what was used longest ago
        return listing
    return None


def _build(folder: Path, cutter: Cutter, inputs: list[Value], content: str) -> _Listing:
    index, notes = [], {}
    graph, request = cutter.graph, cutter.request
    # A digest is of what went in, since the last bits of the activations vary with the CPU.
    stepped = _hash(content, request.steps, request.feed_back) if request.steps > 1 else content
    for piece in cutter.pieces(inputs):
        name = piece.case.name
        store(piece.case, folder / name)
        digest = _hash(stepped if piece.case.kind == "model" or "_step" in name else content, name)
        index.append(replace(_describe(piece.case, graph), digest=digest))
        notes[name] = piece.note
        del piece
    for name, count in cutter.twins.items():
        notes[name] += f", for {count} nodes like it" if count > 1 else ""
    index.sort(key=lambda case: not case.name.startswith(WHOLE))  # the longest cases start first
    return index, notes, cutter.not_run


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
