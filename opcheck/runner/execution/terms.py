"""Puts a case to a backend on the terms of its profile: what is not claimed is not run, and what it
declares is allowed for.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from msgspec import structs

from opcheck.records import Result, Variant
from opcheck.runner.backends import profile_of, resolve
from opcheck.runner.backends.claim import Claim, Operator, read_claim
from opcheck.runner.cases.case import Case
from opcheck.runner.cases.description import GRAPH_OP, Description
from opcheck.runner.cases.values import type_name
from opcheck.runner.execution.answer import Answer
from opcheck.runner.execution.observation import Observation, judged, make_result
from opcheck.runner.variants import make_variant, narrowing
from opcheck.runner.variants.narrowing import Narrowings
from opcheck.spec import dtypes, graphs
from opcheck.support.errors import Skipped, error_message

_STORED_SHAPES = "run with its shape-like inputs as constants"


def claim_of(backend: str) -> Claim | None:
    """None for a backend that has no profile. Raises `UsageError`."""
    profile = profile_of(backend)
    return read_claim(profile) if profile else None


def shipped_domains(backend: str) -> frozenset[str]:
    """The vendor domains, of those that opcheck ships, whose generated cases are meant for this backend."""
    claim, own = claim_of(backend), resolve(backend)[0].domains
    return claim.shipped_domains(own) if claim else frozenset(own)


def unclaimed(
    case: Case, description: Description, variant: Variant, backend: str, claim: Claim | None
) -> Result | None:
    """The row of a case that lies outside the claim."""
    if claim is None:
        return None
    types = _types(case, description) if claim.dtypes else []
    what = next(claim.beyond(_operators(case, description), graphs.opsets(case.model).get(""), types), "")
    if claim.computes and not what:
        what = narrowing.too_large(case, claim.computes)
    return _not_claimed(what, description, variant, backend) if what else None


def put(
    case: Case,
    description: Description,
    variant: Variant,
    backend: str,
    claim: Claim | None,
    ask: Callable[[Case], Answer],
) -> Observation:
    """`case` is already in its variant. `ask` has the backend run it."""
    if claim is None:
        return judged(case, description, variant, backend, ask(case))
    if spared := unclaimed(case, description, variant, backend, claim):
        return Observation(spared, [])
    given = case
    with suppress(Skipped):
        case = make_variant(case, "shapes") if claim.constant_shapes else case
    answer = ask(case)
    is_error = answer.stopped == "error" and answer.phase != "load"
    if is_error and any(refusal.search(answer.message) for refusal in claim.refusals):
        answer.stopped = "unsupported"
    seen = judged(case, description, variant, backend, answer)
    types = _types(case, description) if claim.computes and seen.result.status == "fail" else []
    if computes := {wide: narrow for wide, narrow in claim.computes.items() if wide.name in types}:
        try:
            seen = _narrowed(case, description, seen, answer, computes)
        except Skipped as reason:
            return Observation(_not_claimed(str(reason), description, variant, backend), [])
    return seen if case is given else replace(_eased(seen, _STORED_SHAPES), case=seen.case or case)


def _not_claimed(what: str, description: Description, variant: Variant, backend: str) -> Result:
    return make_result(
        description, backend, variant, "unclaimed", message=f"the profile does not claim {what}"
    )


def _narrowed(
    case: Case, description: Description, failed: Observation, answer: Answer, computes: Narrowings
) -> Observation:
    """Judges a wrong answer again, at the declared precision. Raises `Skipped` if that decides nothing."""
    pairs = ", ".join(f"{wide} as {narrow}" for wide, narrow in computes.items())
    variant, backend = failed.result.variant, failed.result.backend

    def judge_by(reading: Case) -> Observation:
        expected = [data_set.outputs for data_set in reading.data_sets][: len(answer.outputs)]
        converted = replace(answer, outputs=narrowing.as_types_of(answer.outputs, expected, computes))
        seen = judged(reading, description, variant, backend, converted)
        # For people and reproducers: the model that ran, with this reading's values in the answer's types.
        outputs = narrowing.as_types_of(expected, answer.outputs, computes)
        sets = zip(case.data_sets, reading.data_sets, outputs, strict=False)
        shown = [replace(own, outputs=values, allowances=read.allowances) for own, read, values in sets]
        shown += case.data_sets[len(shown) :]
        return replace(seen, outputs=answer.outputs[: len(seen.outputs)], case=replace(case, data_sets=shown))

    def excuse_a_shape_unlike(reading: Case) -> None:
        if not _has_expected_shapes(reading, answer) and narrowing.rounding_decides_a_shape(case, computes):
            raise Skipped(f"full precision, and with {pairs} rounding decides a shape")

    seen = judge_by(case)  # the values may be right, and only come in the narrower type
    if seen.result.status == "fail" and seen.result.symptom != "changed_input":
        try:
            narrow = narrowing.narrow_form(case, computes)
        except Exception as error:
            if seen.result.severity == "shape" or not _has_expected_shapes(case, answer):
                excuse_a_shape_unlike(case)
                return seen
            is_wrong = narrowing.is_beyond_rounding(case, answer.outputs, computes)
            if is_wrong and not narrowing.too_large_inside(case, computes):
                return _eased(seen, f"too far off for {pairs}")
            why = error if isinstance(error, Skipped) else error_message(error)
            raise Skipped(f"full precision, and opcheck cannot judge {pairs} here: {why}") from error
        if (seen := judge_by(narrow)).result.status == "fail":
            others = map(judge_by, narrowing.other_readings(case, narrow, computes))
            seen = next((each for each in others if each.result.status != "fail"), seen)
        if seen.result.status == "fail":
            excuse_a_shape_unlike(narrow)
        if seen.result.status == "skipped" and not case.undecided:
            raise Skipped(f"full precision, and with {pairs} it {seen.result.message}")
        if seen.result.status == "fail" and (what := narrowing.too_large_inside(case, computes)):
            raise Skipped(what)
    return _eased(seen, f"judged with {pairs}")


def _has_expected_shapes(case: Case, answer: Answer) -> bool:
    return all(map(narrowing.have_same_shapes, answer.outputs, (each.outputs for each in case.data_sets)))


def _eased(seen: Observation, how: str) -> Observation:
    result = seen.result
    changes: dict[str, Any] = {"eased": result.status == "pass"}
    if result.status != "disputed":  # whose note is its proof
        changes["note"] = "; ".join(filter(None, (result.note, how)))
    return replace(seen, result=structs.replace(result, **changes))


def _operators(case: Case, description: Description) -> set[Operator]:
    """The one under test, and all that the backend would meet."""
    model = case.model
    local = {(function.domain, function.name) for function in model.functions}
    nodes = graphs.nested_nodes([*model.graph.node, *(node for f in model.functions for node in f.node)])
    found = {graphs.operator_of(node) for node in nodes if (node.domain, node.op_type) not in local}
    subject = description.domain, description.op
    return found if description.op in (GRAPH_OP, "") or subject in local else {*found, subject}


def _types(case: Case, description: Description) -> list[str]:
    """The element types of all the values in the model, as far as they can be told."""
    model = case.model
    declared = [info.type for info in (*model.graph.input, *model.graph.output)]
    if len(list(graphs.nested_nodes(model.graph.node))) > 1:
        declared += graphs.inferred_types(model).values()
    spelt = re.findall(r"\w+", " ".join(map(type_name, declared)))
    stored = [dtypes.from_code(tensor.data_type).name for tensor in model.graph.initializer]
    return [name for name in dict.fromkeys([*description.dtypes, *spelt, *stored]) if name in dtypes.BY_NAME]
