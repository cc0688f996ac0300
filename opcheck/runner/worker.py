"""A worker process: opens the backends, then runs the units that it is sent and answers for each."""

import faulthandler
import os
import re
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import Structure, c_double, c_int64
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, get_args

from msgspec import structs

from opcheck.errors import UsageError
from opcheck.records import Phase, Result, Variant
from opcheck.runner.backends import open_backend
from opcheck.runner.backends.protocol import Backend, BackendOptions
from opcheck.runner.case import Case
from opcheck.runner.execute import Execution, error_message, in_variant, make_result, run_case
from opcheck.runner.processes import MARK, leave_terminal_group
from opcheck.runner.suites.protocol import BadCaseError, Description, Suite

PHASES: tuple[Phase, ...] = get_args(Phase)
IDLE = -1
MAX_STDERR = 4000  # characters, from the end

_LOG_WINDOW = 1 << 16
# The part of a crash's stack dump below the backend, which would crowd out what the backend printed.
_OUR_FRAMES = re.compile(r'  File "[^"]*", line \d+ in (run_case|_open_backends)\n.*', re.DOTALL)

_result_values = structs.astuple  # a tuple pickles ten times faster


@dataclass(frozen=True)
class Plan:
    """The work of a run. A unit is one case, variant and backend, numbered so that a case's are adjacent."""

    suite: Suite
    cases: Sequence[Description]
    variants: Sequence[Variant]
    backends: Sequence[str]
    options: BackendOptions
    observer: Callable[[Execution], None] | None = None  # called in the worker after each unit

    @property
    def units_per_case(self) -> int:
        return len(self.variants) * len(self.backends)

    @property
    def size(self) -> int:
        return len(self.cases) * self.units_per_case

    def unit(self, number: int) -> tuple[Description, Variant, str]:
        case, within = divmod(number, self.units_per_case)
        variant, backend = divmod(within, len(self.backends))
        return self.cases[case], self.variants[variant], self.backends[backend]


class Activity(Structure):
    """What a worker is doing, in shared memory, where the parent can read it after a crash."""

    _fields_ = (
        ("unit", c_int64),
        ("phase", c_int64),  # a position in PHASES; while opening, a position among the backends
        ("since", c_double),  # by the monotonic clock
    )


def serve(plan: Plan, parent: Connection, guard: Connection, activity: Activity, log: Path) -> None:
    """Sends the backends' versions or a `UsageError`, then (fields of a result, retiring) for each unit."""
    leave_terminal_group()
    guard.send(os.getpid())
    guard.close()
    _capture_output(log)
    code = 0
    try:
        _answer(plan, parent, activity, log)
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException:
        code = 1
        traceback.print_exc()
    finally:
        os._exit(code)  # a backend's threads and destructors could hang an orderly exit


def read_log(log: Path) -> str:
    """The end of what a worker printed since the last unit."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_WINDOW))
            text = file.read(_LOG_WINDOW).decode(errors="replace")
    except OSError:
        return ""
    return _OUR_FRAMES.sub("", text)[-MAX_STDERR:]


def _answer(plan: Plan, parent: Connection, activity: Activity, log: Path) -> None:
    try:
        backends, versions = _open_backends(plan, activity)
    except UsageError as error:
        parent.send(error)
        return
    activity.phase = 0
    parent.send(versions)
    loader = _Loader(plan.suite)
    log_handle = os.open(log, os.O_RDWR)

    def on_phase(phase: Phase) -> None:
        if phase == "prepare":
            activity.since = time.monotonic()
        activity.phase = PHASES.index(phase)

    while units := parent.recv():
        for unit in units:
            if os.lseek(log_handle, 0, os.SEEK_END):
                os.ftruncate(log_handle, 0)
            activity.since, activity.phase, activity.unit = time.monotonic(), PHASES.index("load"), unit
            description, variant, name = plan.unit(unit)
            loaded, retiring = loader.load(description, variant), False
            if isinstance(loaded, Result):
                result = structs.replace(loaded, backend=name)
            else:
                execution = run_case(loaded[0], backends[name], name, variant, loaded[1], on_phase)
                result, retiring = execution.result, execution.poisoned
                if plan.observer:
                    plan.observer(execution)
                del execution  # a crash in the backend's destructors belongs to this case
            if result.status != "pass" and os.lseek(log_handle, 0, os.SEEK_END):
                result = structs.replace(result, stderr=read_log(log) + result.stderr)
            activity.unit = IDLE
            parent.send((_result_values(result), retiring))
            if retiring:
                return


def _open_backends(plan: Plan, activity: Activity) -> tuple[dict[str, Backend], dict[str, str]]:
    backends, versions = {}, {}
    for position, name in enumerate(plan.backends):
        activity.phase = position
        try:
            backends[name] = open_backend(name, plan.options)
            versions.update(backends[name].versions())
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"backend {name} cannot be opened: {error_message(error)}") from error
    return backends, versions


class _Loader:
    """Remembers the last case and variant, so that each is made once for all backends."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._base: Case | None = None
        self._key: tuple[str, Variant] | None = None
        self._loaded: Any = None

    def load(self, description: Description, variant: Variant) -> tuple[Case, Description] | Result:
        """The case in this variant, or the result that stands in for it."""
        if self._key != (description.name, variant):
            self._key, self._loaded = (description.name, variant), self._make(description, variant)
        return self._loaded

    def _make(self, description: Description, variant: Variant) -> tuple[Case, Description] | Result:
        try:
            if self._base is None or self._base.name != description.name:
                self._base = self._suite.load(description.name)
            return in_variant(self._base, description, variant)
        except BadCaseError as error:
            message = f"bad case: {error}"
        except Exception as error:
            if variant != "base":
                from opcheck.runner.variants import Skipped

                if isinstance(error, Skipped):
                    return make_result(description, "", variant, "skipped", message=str(error))
            traceback.print_exc(limit=-3)
            message = f"opcheck could not make the case: {error_message(error)}"
        return make_result(description, "", variant, "error", phase="load", message=message)


def _capture_output(log: Path) -> None:
    """Sends all that Python or native code prints to the log, and temporary files to the log's folder."""
    handle = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(handle, 1)
    os.dup2(handle, 2)
    os.close(handle)
    sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    with suppress(OSError):
        faulthandler.enable(all_threads=False)
    os.environ["TMPDIR"] = tempfile.tempdir = str(log.parent)
    os.environ[MARK] = str(log)
