"""Runs one case on one open backend, and turns whatever happens into a result."""

import re
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from typing import Any

from onnx import ModelProto

from opcheck.errors import CrashError, UnsupportedError
from opcheck.records import Phase, Result, Status, Variant
from opcheck.runner.backends.protocol import Backend, Prepared
from opcheck.runner.case import Case
from opcheck.runner.errata import NO_ANSWER, disputed
from opcheck.runner.ir_version import stamp
from opcheck.runner.judge import Verdict, combine, judge
from opcheck.runner.randomness import RANDOM_NOTE, judge_random
from opcheck.runner.suites.describe import case_dtypes, describe
from opcheck.runner.suites.protocol import Description
from opcheck.runner.values import copied

MAX_MESSAGE = 2000  # characters

_GPU_FAULT = re.compile(
    r"(cuda|cudnn|cublas|hip)[ _]?(error|failure|status)|illegal memory access", re.IGNORECASE
)
_SHARED_FIELDS = [field.name for field in fields(Description) if field.name != "name"]
_shared_values = attrgetter(*_SHARED_FIELDS)


@dataclass(frozen=True)
class Execution:
    result: Result
    outputs: list[Any]  # what the backend returned for each data set, up to the first that did not pass
    error: BaseException | None = None
    prepared: Prepared | None = None

    @property
    def poisoned(self) -> bool:
        """The process can no longer be trusted: the backend says so, or reports a fault of the GPU."""
        return bool(getattr(self.error, "poisons_process", False) or _GPU_FAULT.search(str(self.error)))


def make_result(
    description: Description, backend: str, variant: Variant, status: Status, **more: Any
) -> Result:
    shared = dict(zip(_SHARED_FIELDS, _shared_values(description), strict=True))
    return Result(case=description.name, backend=backend, variant=variant, status=status, **shared, **more)


def in_variant(case: Case, description: Description, variant: Variant) -> tuple[Case, Description]:
    """The case in another form, described with its new dtypes. Raises `variants.Skipped`."""
    if variant == "base":
        return case, description
    from opcheck.runner.variants import make_variant

    changed = make_variant(case, variant)
    stamp(changed.model)
    dtype, dtypes = case_dtypes(changed)
    return changed, replace(description, dtype=dtype, dtypes=dtypes, standing=changed.standing)


def run_case(
    case: Case,
    backend: Backend,
    backend_name: str,
    variant: Variant = "base",
    description: Description | None = None,
    on_phase: Callable[[Phase], None] = lambda _: None,
) -> Execution:
    """Runs a case that is already in its variant. The backend gets copies, so it cannot change the case."""
    description = description or describe(case)
    if not case.data_sets:
        cause = case.model.doc_string if case.standing == "self-only" else ""  # a generated case says why
        message = f"bad case: {cause or 'it has no expected output'}"
        return Execution(
            make_result(description, backend_name, variant, "error", phase="load", message=message), []
        )
    model = case.model
    if not getattr(backend, "only_reads_models", False):
        model = ModelProto()
        model.CopyFrom(case.model)
    outputs: list[Any] = []
    verdicts: list[Verdict] = []
    found: dict[str, Any] = {}
    failure = prepared = None
    data_set = case.data_sets[0]
    phase: Phase = "prepare"
    judging = 0.0
    started = time.perf_counter()
    try:
        on_phase(phase)
        prepared = backend.prepare(model)
        for data_set in case.data_sets:
            on_phase(phase := "run")
            outputs.append(prepared.run([copied(value) for value in data_set.inputs]))
            found = dict(prepared.details())
            on_phase(phase := "compare")
            judging -= time.perf_counter()
            try:
                if random_verdict := judge_random(case, data_set, outputs[-1]):
                    found["note"] = RANDOM_NOTE
                verdicts.append(random_verdict or judge(case, data_set, outputs[-1]))
            finally:
                judging += time.perf_counter()
            if not verdicts[-1].passed:
                break
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:  # a Rust panic, for one, is no `Exception`
        failure = error
    found["seconds"] = round(time.perf_counter() - started - judging, 6)

    status: Status
    if failure is not None:
        status = "crash" if isinstance(failure, CrashError) else "error"
        status = "unsupported" if isinstance(failure, UnsupportedError) else status
        found |= {"phase": phase, "message": error_message(failure)}
        if status == "error":
            found["stderr"] = "".join(traceback.format_tb(failure.__traceback__, limit=-3))
    else:
        verdict = combine(verdicts)
        status = "pass" if verdict.passed else "fail"
        found |= {"worst_error": verdict.worst_error, "worst_ulp": verdict.worst_ulp}
        if not verdict.passed:
            which = f"data set {len(verdicts) - 1}: " if len(case.data_sets) > 1 else ""
            found |= {"phase": phase, "message": (which + verdict.message)[:MAX_MESSAGE]}
        elif case.undecided:
            status, found["message"] = "skipped", f"ran, but its values are not judged: {case.undecided}"
    answer = outputs[-1] if status == "fail" else NO_ANSWER
    may_be_disputed = status in ("fail", "error", "unsupported")
    if may_be_disputed and (proof := disputed(case, description, data_set, answer)):
        status, found["note"] = "disputed", proof
    return Execution(
        make_result(description, backend_name, variant, status, **found), outputs, failure, prepared
    )


def error_message(error: BaseException) -> str:
    text = str(error).strip()
    if not isinstance(error, UnsupportedError | CrashError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return text[:MAX_MESSAGE]
