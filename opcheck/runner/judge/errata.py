"""Official cases that their own graph or the spec contradicts, and the answers that the spec allows instead.

They are known by content, never by name.
"""

import math
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from opcheck.runner.cases.case import Allowance, Case, DataSet, Value
from opcheck.runner.cases.description import Description
from opcheck.runner.judge.compare import judge
from opcheck.runs import digests
from opcheck.spec import dtypes

NO_ANSWER: Any = ...  # in place of the outputs of a backend that raised an error or refused the case

_CHECKSUM_RTOL = 1e-4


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
    for kind, listed in _by_digest().get(description.digest[: digests.LENGTH], ()):
        unpredictable = entries()[kind].get("values_vary") and not digests.covers_files(description.digest)
        if unpredictable or math.isclose(checksum(data_set.outputs), listed, rel_tol=_CHECKSUM_RTOL):
            return kind
    return None


def checksum(outputs: Sequence[Value]) -> float:
    """Tells expected values from others, as a hash would, but bears the last bits that follow the CPU."""
    tensors = [y.ravel() for y in outputs if isinstance(y, np.ndarray) and y.dtype != object]
    values = np.concatenate([[], *(y.real.astype(np.float64) for y in tensors)])
    values = np.nan_to_num(values, nan=3, posinf=5, neginf=-7)
    # Place and sign both count, and nothing cancels.
    return float((np.maximum(values, values / -2) * np.linspace(1, 2, values.size)).sum())


def has_no_right_answer(case_digest: str) -> bool:
    """Whether the spec leaves the case open, so that the oracle's values would be no better than its own."""
    return any(entries()[kind].get("no_right_answer") for kind, _ in _by_digest().get(case_digest, ()))


@cache
def _by_digest() -> dict[str, list[tuple[str, float]]]:
    found: dict[str, list[tuple[str, float]]] = {}
    for kind, entry in entries().items():
        for digest, listed, _ in entry["cases"]:
            found.setdefault(digest, []).append((kind, listed))
    return found


def _answers(case: Case, data_set: DataSet, entry: dict[str, Any]) -> Iterator[DataSet]:
    """The oracle's answer under each reading of the spec."""
    from opcheck.runner.oracle import expect  # loads the engine, which few runs need

    readings = [(case.model, data_set.inputs)]
    if "other_attributes" in entry:
        readings.append((_with_attributes(case.model, entry["other_attributes"]), data_set.inputs))
    if "other_nan" in entry:
        readings.append((case.model, [_with_nan_as(x, entry["other_nan"]) for x in data_set.inputs]))
    for model, inputs in readings:
        answer = expect(model, inputs)
        pairs = zip(answer.outputs, answer.allowances or [None] * len(answer.outputs), strict=True)
        yield replace(answer, allowances=[_at_least_as_stated(case, *pair) for pair in pairs])


def _with_attributes(model: ModelProto, attributes: dict[str, Any]) -> ModelProto:
    changed = ModelProto()
    changed.CopyFrom(model)
    for attribute in changed.graph.node[-1].attribute:
        if attribute.name in attributes:
            attribute.CopyFrom(helper.make_attribute(attribute.name, attributes[attribute.name]))
    return changed


def _with_nan_as(x: Any, number: float) -> Value:
    return np.where(np.isnan(x), np.asarray(number, x.dtype), x)


def _at_least_as_stated(case: Case, value: Value, allowance: Allowance) -> Allowance:
    """An erratum demands no more accuracy than the case would, had it the right values."""
    if not isinstance(value, np.ndarray) or not dtypes.from_numpy(value.dtype).is_float:
        return allowance
    stated = case.atol + case.rtol * np.abs(np.nan_to_num(value.astype(np.float64), posinf=0, neginf=0))
    return stated if allowance is None else np.maximum(stated, np.asarray(allowance))
