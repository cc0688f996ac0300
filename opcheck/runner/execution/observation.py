"""Turns a backend's answer to a case into a result."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from opcheck.records import Result, Status, Variant
from opcheck.runner.cases.case import Case, fed_inputs
from opcheck.runner.cases.describe import case_dtypes, describe
from opcheck.runner.cases.description import RESULT_FIELDS, Description
from opcheck.runner.cases.outline import case_size, outline
from opcheck.runner.execution.answer import Answer, ask
from opcheck.runner.judge.compare import Verdict, combine, judge
from opcheck.runner.judge.errata import NO_ANSWER, disputed
from opcheck.runner.judge.randomness import RANDOM_NOTE, judge_random
from opcheck.runner.judge.severity import graded
from opcheck.runner.variants import make_variant
from opcheck.spec.ir_version import stamp
from opcheck.statuses import BUGS, PROBLEMS, RAISED
from opcheck.support.errors import MAX_MESSAGE, error_message
from opcheck.support.kit import Backend
from opcheck.variant_table import unstamped

CHANGED_INPUT = "input {}: changed by the run, though it belongs to the caller"

_shared_values = attrgetter(*RESULT_FIELDS)


@dataclass(frozen=True)
class Observation:
    result: Result
    outputs: list[Any]  # for each data set, up to the first that did not pass; none after a crash
    sources: list[str] = field(default_factory=list)  # the generated C or CUDA, if it was asked for
    versions: dict[str, str] = field(default_factory=dict)
    case: Case | None = None  # the form in which it was run or judged, if a profile changed that


def make_result(
    description: Description, backend: str, variant: Variant, status: Status, **more: Any
) -> Result:
    shared = dict(zip(RESULT_FIELDS, _shared_values(description), strict=True))
    return Result(case=description.name, backend=backend, variant=variant, status=status, **shared, **more)


def in_variant(case: Case, description: Description, variant: Variant) -> tuple[Case, Description]:
    """The case in another form, described with its new dtypes. Raises `variants.Skipped`."""
    if variant == "base":
        return case, description
    changed = make_variant(case, variant)
    stamp(changed.model)
    dtype, dtypes = case_dtypes(changed)
    opset = description.opset if description.domain else unstamped(variant)[1] or description.opset
    return changed, replace(description, dtype=dtype, dtypes=dtypes, opset=opset, standing=changed.standing)


def run_case(
    case: Case,
    backend: Backend,
    backend_name: str,
    variant: Variant = "base",
    description: Description | None = None,
) -> Observation:
    """Runs a case in this very process, which suits only a backend that can be trusted."""
    answer = ask(backend, *deepcopy((case.model, [data_set.inputs for data_set in case.data_sets])))
    return judged(case, description or describe(case), variant, backend_name, answer)


def judged(
    case: Case, description: Description, variant: Variant, backend: str, answer: Answer
) -> Observation:
    """`case` is already in its variant. The first data set that does not pass decides."""
    found: dict[str, Any] = {**answer.details, "seconds": answer.seconds}
    try:
        status, judged_sets = _status(case, description, answer, found)
        found |= _evidence(case, status, answer)
    except Exception as error:
        message = f"opcheck could not judge the case: {error_message(error)}"
        return Observation(
            make_result(description, backend, variant, "error", phase="load", message=message), []
        )
    if status != "pass":
        found["stderr"] = answer.stderr
    result = make_result(description, backend, variant, status, **found)
    return Observation(result, answer.outputs[:judged_sets], answer.sources)


def _evidence(case: Case, status: Status, answer: Answer) -> dict[str, Any]:
    """The fields from which reports tell one fault from another, and show it."""
    found: dict[str, Any] = {"size": case_size(case)} if status in PROBLEMS else {}
    if status in BUGS or (status == "unsupported" and case.expanded):
        found["outline"] = outline(case)
    if status == "fail":
        found |= graded(case, answer.outputs, changed_input=bool(answer.changed_inputs))
    return found


def _status(
    case: Case, description: Description, answer: Answer, found: dict[str, Any]
) -> tuple[Status, int]:
    """With the number of data sets that were judged. Adds the result's other fields to `found`."""
    data_set, outputs = case.data_sets[0], NO_ANSWER
    verdicts: list[Verdict] = []
    for data_set, outputs in zip(case.data_sets, answer.outputs, strict=False):
        if random_verdict := judge_random(case, data_set, outputs):
            found["note"] = RANDOM_NOTE
        verdicts.append(random_verdict or judge(case, data_set, outputs))
        if not verdicts[-1].passed:
            break
        if (changed := answer.changed_inputs.get(len(verdicts) - 1)) is not None:
            verdicts[-1] = Verdict(CHANGED_INPUT.format(fed_inputs(case.model.graph)[changed].name))
            break
    verdict = combine(verdicts)
    status: Status = "pass"
    if verdict.passed and answer.stopped:
        status, outputs = answer.stopped, NO_ANSWER
        found |= {"phase": answer.phase, "message": answer.message}
    else:
        found |= {"worst_error": verdict.worst_error, "worst_ulp": verdict.worst_ulp}
        if not verdict.passed:
            which = f"data set {len(verdicts) - 1}: " if len(case.data_sets) > 1 else ""
            status, found["phase"], found["message"] = (
                "fail",
                "compare",
                (which + verdict.message)[:MAX_MESSAGE],
            )
        elif case.undecided:
            status, found["message"] = "skipped", f"ran, but its values are not judged: {case.undecided}"
    if status in ("fail", *RAISED) and (proof := disputed(case, description, data_set, outputs)):
        status, found["note"] = "disputed", proof
    return status, len(verdicts)
