"""Opens the matrix suite, which is generated and cached operator by operator."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from opcheck.runner.cases.case import Case
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.suites.generated import generated_suite
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.families import declarations
from opcheck.runner.suites.matrix.standings import is_shipped, shipped_operators
from opcheck.runner.suites.suite import Source, Suite, Wanted
from opcheck.runs.digests import digest_of
from opcheck.spec.domains import is_onnx_domain, selecting_names
from opcheck.spec.plugin_loader import plugins_digest


def _open(wanted: Wanted) -> Suite:
    ops = {op.lower() for op in wanted.ops or ()}

    def is_wanted(operator: tuple[str, str]) -> bool:
        if operator[0] in wanted.left_out:
            return False
        return wanted.ops is None or not ops.isdisjoint(map(str.lower, selecting_names(*operator)))

    domains = {domain for domain, _ in filter(is_wanted, shipped_operators())}
    operators = sorted(filter(is_wanted, declarations(domains)))
    witnesses = ""
    if not all(is_shipped(*operator) for operator in operators):
        with Witnesses() as installed:
            witnesses = str(installed)
    parts = {_key(*each, witnesses): partial(_generate, *each, wanted.seed) for each in operators}
    suite = generated_suite(wanted, parts, "operators")
    return replace(suite, witnesses=witnesses, plainer=partial(_plainer, wanted.seed, {}))


def _key(domain: str, op: str, witnesses: str) -> str:
    # An edited plugin costs none of ONNX's own cases.
    own = [] if is_onnx_domain(domain) else [plugins_digest(), "" if is_shipped(domain, op) else witnesses]
    return f"{op}-{digest_of(domain, *own)}"


def _generate(domain: str, op: str, seed: int) -> list[Case]:
    from opcheck.runner.suites.matrix.generate import generate  # which loads the oracle

    return generate(domain, op, seed)


def _plainer(seed: int, known: dict[str, Draft], case: Case) -> Iterator[Case]:
    from opcheck.runner.suites.matrix.generate import plainer

    return plainer(case, seed, known)


def _operator_of(name: str) -> str | None:
    match = re.search(r"test_(\w+?)_v\d", name.lower())
    return match[1] if match else None


SOURCE = Source(_open, seeded=True, operator_of=_operator_of)
