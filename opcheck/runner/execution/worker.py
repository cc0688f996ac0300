"""A worker: makes each case that it is dealt, puts it to the backends' processes, and judges the answers."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from msgspec.structs import replace
from onnx import parser

from opcheck.records import Result, Variant
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.cases.description import BadCaseError, Description
from opcheck.runner.execution.answer import Answer
from opcheck.runner.execution.charging import Charger, is_chargeable, trial_on
from opcheck.runner.execution.examiner import Examiner, Verdicts
from opcheck.runner.execution.host import Host, Setup
from opcheck.runner.execution.observation import in_variant, make_result
from opcheck.runner.execution.terms import claim_of, put, unclaimed
from opcheck.statuses import BUGS
from opcheck.support.errors import Skipped, UnavailableError, UsageError, error_message

_LEAST_FREE_BYTES = 1 << 20
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_TIMEOUTS_IN_A_ROW = 4  # after which the backend must show that it can finish anything at all
_SIMPLEST_NODES = ("Identity(x)", "Relu(x)", "Add(x, x)")


class Known(Protocol):
    """What a run is told of the results to expect. It must survive pickling."""

    def withheld(self, result: Result) -> Result | None:
        """The row that stands in for a case which must not be run. `result` only says what the case is."""

    def is_surprise(self, result: Result) -> bool: ...


@dataclass(frozen=True)
class Work:
    """A unit is one case, variant and backend, numbered so that a case's are adjacent."""

    cases: Sequence[Description]
    load: Callable[[str], Case]  # by name; it must survive pickling
    variants: Sequence[Variant]
    backends: Sequence[str]
    known: Known | None = None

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

    def unmade(self, number: int, cause: str) -> Result:
        """The result of a unit that went wrong in opcheck's own hands."""
        description, variant, backend = self.unit(number)
        message = f"opcheck could not make the case: {cause}"
        return make_result(description, backend, variant, "error", phase="load", message=message)


class Worker:
    """`on_own_work` is told the unit that opcheck's own code is at work on, and None while a backend is."""

    def __init__(
        self, work: Work, setup: Setup, on_own_work: Callable[[int | None], None], on_wait: Callable[[], None]
    ) -> None:
        self._work, self._setup, self._on_own_work = work, setup, on_own_work
        self._hosts = [Host(name, setup, on_wait) for name in work.backends]
        self._chargers: dict[str, Charger] = {}
        self._claims = {name: claim_of(name) for name in work.backends}
        is_surprise = work.known.is_surprise if work.known else lambda _: False
        self._examiners = [Examiner(host, partial(self._attempt, host), is_surprise) for host in self._hosts]
        self._timeouts = [0] * len(self._hosts)
        self._base: Case | None = None
        self._made: tuple[int, tuple[Case, Description] | Result] | None = None

    def open(self) -> dict[str, str]:
        """The backends' versions, with a backend's name where two differ. Raises `UsageError`."""
        for host in self._hosts:
            host.start()
        told = [(host.name, *pair) for host in self._hosts for pair in host.versions().items()]
        varied = {name for _, name, one in told for _, same, other in told if name == same and one != other}
        return {f"{name} ({backend})" if name in varied else name: one for backend, name, one in told}

    def close(self) -> None:
        for host in self._hosts:
            host.close()

    def do(self, unit: int) -> Verdicts:
        if spared := self._spared(unit):
            return [(unit, spared)]
        column = unit % len(self._hosts)
        if self._timeouts[column] == _TIMEOUTS_IN_A_ROW:
            self._timeouts[column] = 0
            _refuse_if_it_always_hangs(self._hosts[column], self._setup.timeout)
        verdicts = self._examiners[column].examine(unit)
        late = any(number == unit and result.status == "timeout" for number, result in verdicts)
        self._timeouts[column] = self._timeouts[column] + 1 if late else 0
        return self._charged(verdicts)

    def settle(self) -> Verdicts:
        return self._charged([verdict for examiner in self._examiners for verdict in examiner.settle()])

    def _charged(self, verdicts: Verdicts) -> Verdicts:
        for position, (unit, result) in enumerate(verdicts):
            if is_chargeable(result) and not isinstance(made := self._case(unit), Result):
                host = self._hosts[unit % len(self._hosts)]
                trial = partial(trial_on, host, claim=self._claims[host.name])
                charger = self._chargers.setdefault(host.name, Charger(trial))
                verdicts[position] = unit, charger.charged(made[0], result)
        return verdicts

    def _spared(self, unit: int) -> Result | None:
        if not self._work.known:
            return None
        _, variant, backend = self._work.unit(unit)
        self._on_own_work(unit)
        try:
            if isinstance(made := self._case(unit), Result):
                return None
            if not (withheld := self._work.known.withheld(make_result(made[1], backend, variant, "skipped"))):
                return None
            return unclaimed(*made, variant, backend, self._claims[backend]) or withheld
        finally:
            self._on_own_work(None)

    def _attempt(self, host: Host, unit: int) -> Result:
        def ask(case: Case) -> Answer:
            self._on_own_work(None)
            answer = host.ask(case)
            self._on_own_work(unit)
            return answer

        self._on_own_work(unit)
        try:
            if isinstance(made := self._case(unit), Result):
                return replace(made, backend=host.name)
            result = put(*made, self._work.unit(unit)[1], host.name, self._claims[host.name], ask).result
        finally:
            self._on_own_work(None)
        if result.status in BUGS and result.status != "timeout":
            _refuse_if_disk_is_full(result)
        return result

    def _case(self, unit: int) -> tuple[Case, Description] | Result:
        """The case in its variant, or the result that stands in for it. It is made once for all backends."""
        key = unit // len(self._hosts)
        if self._made is None or self._made[0] != key:
            self._made = None  # or two large cases would be in memory at once
            self._made = key, self._make(unit)
        return self._made[1]

    def _make(self, unit: int) -> tuple[Case, Description] | Result:
        description, variant, _ = self._work.unit(unit)
        try:
            if self._base is None or self._base.name != description.name:
                self._base = None
                self._base = self._work.load(description.name)
            if not self._base.data_sets:
                raise BadCaseError(self._base.unmade or "it has no expected output")
            return in_variant(self._base, description, variant)
        except BadCaseError as error:
            return make_result(description, "", variant, "error", phase="load", message=f"bad case: {error}")
        except UsageError:
            raise
        except Skipped as reason:
            return make_result(description, "", variant, "skipped", message=str(reason))
        except Exception as error:
            return self._work.unmade(unit, error_message(error))


def _refuse_if_disk_is_full(result: Result) -> None:
    """A case that goes wrong for want of room says nothing about the backend, so it gets no verdict."""
    folder = tempfile.gettempdir()
    usage = shutil.disk_usage(folder)
    try:
        full = bool(usage.total) and usage.free < _LEAST_FREE_BYTES
        if any(words in result.message + result.stderr for words in _NO_ROOM):  # perhaps of a quota
            with tempfile.TemporaryFile(dir=folder) as file:
                file.write(bytes(_LEAST_FREE_BYTES))
    except OSError:
        full = True
    if full:
        raise UsageError(
            f"the disk was full while {result.case} ran, so the run stops there. "
            f"Make room in {folder}, or set TMPDIR to another folder."
        )


def _refuse_if_it_always_hangs(host: Host, timeout: float) -> None:
    for node in _SIMPLEST_NODES:
        text = f'<ir_version: 7, opset_import: ["": 13]> g (float[1] x) => (float[1] y) {{ y = {node} }}'
        answer = host.ask(Case("", parser.parse_model(text), [DataSet([np.ones(1, np.float32)], [])]))
        if answer.stopped != "timeout":
            host.close()
            return
    raise UnavailableError(
        f"backend {host.name} hangs on every model, even a single Add, so the run stops there. "
        f"Fix that first, or give it more than --timeout {timeout:g}.\n{answer.stderr}".rstrip()
    )
