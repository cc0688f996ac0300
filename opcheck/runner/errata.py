"""Official cases that their own graph or the spec contradicts, and the answers that the spec allows instead.

They are known by content, never by name.
"""

import tomllib
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from opcheck import dtypes
from opcheck.runner.case import Allowance, Case, DataSet, Value
from opcheck.runner.judge import judge
from opcheck.runner.suites.protocol import Description

NO_ANSWER: Any = ...  # in place of the outputs of a backend that raised an error or refused the case


@cache
def entries() -> dict[str, dict[str, Any]]:
    """By kind of mistake. The head of errata.toml explains the keys."""
    return tomllib.loads(files(__package__).joinpath("errata.toml").read_text(encoding="utf-8"))


def disputed(case: Case, description: Description, data_set: DataSet, outputs: object) -> str | None:
    """Why the case is at fault for not accepting `outputs`. None if the backend is.

    `case` is in its variant, and `outputs` are the backend's for `data_set`, or `NO_ANSWER`.
    """
    kind = erratum(description, data_set)
    if kind is None:
        return None
    entry = entries()[kind]
    if entry.get("invalid_inputs") or outputs is NO_ANSWER:
        excused = entry.get("invalid_inputs") and outputs is NO_ANSWER
    else:
        excused = any(judge(case, answer, outputs).passed for answer in _answers(case, data_set, entry))
    return entry["proof"] if excused else None


def erratum(description: Description, data_set: DataSet) -> str | None:
    """The kind of mistake in the data set, if it is a listed one."""
    if data_set.allowances is not None:  # a variant whose expected values are the oracle's
        return None
    return next((kind for kind, entry in entries().items() if description.digest in entry["cases"]), None)


def has_no_right_answer(case_digest: str) -> bool:
    """Whether the spec leaves the case open, so that the oracle's values would be no better than its own."""
    return any(case_digest in entry["cases"] for entry in entries().values() if "other_reading" in entry)


def _answers(case: Case, data_set: DataSet, entry: dict[str, Any]) -> Iterator[DataSet]:
    """The oracle's answer under each reading of the spec."""
    from opcheck.runner.oracle import expect  # loads the engine, which few runs need

    models = [case.model]
    if "other_reading" in entry:
        models.append(_with_attributes(case.model, entry["other_reading"]))
    for model in models:
        answer = expect(model, data_set.inputs)
        pairs = zip(answer.outputs, answer.allowances or [None] * len(answer.outputs), strict=True)
        yield replace(answer, allowances=[_at_least_as_stated(case, *pair) for pair in pairs])


def _with_attributes(model: ModelProto, attributes: dict[str, Any]) -> ModelProto:
    changed = ModelProto()
    changed.CopyFrom(model)
    for attribute in changed.graph.node[-1].attribute:
        if attribute.name in attributes:
            attribute.CopyFrom(helper.make_attribute(attribute.name, attributes[attribute.name]))
    return changed


def _at_least_as_stated(case: Case, value: Value, allowance: Allowance) -> Allowance:
    """An erratum demands no more accuracy than the case would, had it the right values."""
    if not isinstance(value, np.ndarray) or not dtypes.from_numpy(value.dtype).is_float:
        return allowance
    stated = case.atol + case.rtol * np.abs(np.nan_to_num(value.astype(np.float64), posinf=0, neginf=0))
    return stated if allowance is None else np.maximum(stated, np.asarray(allowance))
