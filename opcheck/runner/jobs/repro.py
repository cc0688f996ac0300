"""Writes a case with a short script that shows its failure without opcheck, ready for a bug report."""

import inspect
import shlex
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from opcheck.runner.backends import ENGINE_TARGETS, ov_ngraph
from opcheck.runner.backends.ov import TYPE_NAMES
from opcheck.runner.backends.python import locate
from opcheck.runner.cases.case import Case, fed_inputs
from opcheck.runner.cases.describe import case_dtypes
from opcheck.runner.cases.layout import DATA_SET, case_files
from opcheck.runner.cases.values import type_name
from opcheck.runner.execution.observation import Observation
from opcheck.runner.judge.randomness import RANDOM_NOTE
from opcheck.spec.dtypes import BY_NAME
from opcheck.support.errors import UsageError
from opcheck.support.files import write_bytes

SCRIPT = "repro.py"

_CONTAINERS: list[tuple[Any, str, str]] = [
    ("sequence_type", "SequenceProto", "to_list"),
    ("optional_type", "OptionalProto", "to_optional"),
    ("map_type", "MapProto", "to_dict"),
]


def write_repro(case: Case, observation: Observation, folder: Path) -> Path:
    """Returns the script's path. Replaces no file that is already in the folder."""
    files = case_files(case) | {SCRIPT: _script(case, observation).encode()}
    try:
        for path in folder.rglob("*"):
            name = path.relative_to(folder).as_posix()
            if (
                path.is_file()
                and (name in files or DATA_SET.match(name))
                and path.read_bytes() != files.get(name)
            ):
                raise UsageError(f"{folder} already holds another {name}. Choose a new folder for --repro.")
        for name, data in files.items():
            write_bytes(folder / name, data)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}.") from error
    return folder / SCRIPT


def _script(case: Case, observation: Observation) -> str:
    result = observation.result
    kind, _, argument = result.backend.partition(":")
    names = case_dtypes(case)[1]
    values = [*case.model.graph.input, *case.model.graph.output]
    optionals = {node.output[0] for node in case.model.graph.node if node.op_type == "Optional"}
    versions = ", ".join(f"{name} {version}" for name, version in observation.versions.items())
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"repr": repr, "comment": _comment}
    template = environment.from_string(Path(__file__).with_name("repro.py.jinja").read_text(encoding="utf-8"))
    return template.render(
        case=case,
        result=result,
        versions=versions,
        kind="engine" if kind in ENGINE_TARGETS else kind,
        argument=argument,
        provider=_provider(argument) if kind == "onnxruntime" else "",
        python=locate(argument),
        is_random=result.note == RANDOM_NOTE,
        has_maps=any("map(" in type_name(info.type) for info in values),
        wrapped=[k for k, info in enumerate(case.model.graph.output) if info.name in optionals],
        dtypes=names,
        containers=[form for form in _CONTAINERS if any(info.type.HasField(form[0]) for info in values)],
        words=shlex.split(argument) if kind == "cmd" else [],
        input_names=[info.name for info in fed_inputs(case.model.graph)],
        has_allowances=any(data_set.allowances for data_set in case.data_sets),
        beyond_numpy=any(BY_NAME[name].numpy.type.__module__ == "ml_dtypes" for name in names),
        ngraph_reader=_ngraph_reader(case) if kind == "openvino" else "",
        openvino_types={dtype.code: name for dtype, name in TYPE_NAMES.items() if dtype.name in names},
    )


def _ngraph_reader(case: Case) -> str:
    """The code with which OpenVINO reads the case's nodes, if it needs any."""
    if all(entry.domain != "opcheck.ngraph" for entry in case.model.opset_import):
        return ""
    return inspect.getsource(ov_ngraph).split('"""', 2)[2].strip()


def _provider(name: str) -> str:
    from opcheck.runner.backends.ort import find_provider

    return find_provider(name or "CPU")


def _comment(text: str) -> str:
    """Text that stays inside a one-line comment."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:400]
