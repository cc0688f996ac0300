"""Asks the witnesses about each form of node in the graphs suite, and writes its table of standings again.

python -m tools.graph_standings
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable

from opcheck.runner.cases.case import Case
from opcheck.runner.execution.anatomy import Anatomy
from opcheck.runner.execution.bodies import opened
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.reduce.candidates import attempt, each_alone
from opcheck.runner.suites import open_suite
from opcheck.runner.suites.graphs.standings import TABLE, Form, forms_in
from tools.standings import is_backed, require_witnesses

_ATTEMPTS = 4  # nodes tried for one form


def ask_about(case: Case, is_open: Callable[[Form], bool], ask: Callable[[Form, Case], None]) -> None:
    """Asks about each of its nodes, alone, whose form is still open."""
    if not any(map(is_open, forms_in(case))):
        return
    for alone in each_alone(Anatomy(case)):
        if not alone.model.functions and (forms := forms_in(alone)) and is_open(forms[0]):
            ask(forms[0], alone)
        if body := attempt(opened, alone):
            ask_about(body, is_open, ask)


def main() -> None:
    suite, tried, backed = open_suite("graphs"), Counter[Form](), set[Form]()
    with Witnesses() as witnesses:
        require_witnesses(witnesses)

        def ask(form: Form, alone: Case) -> None:
            tried[form] += 1
            if is_backed(witnesses, alone):
                backed.add(form)

        for description in suite.index:
            case = suite.load(description.name)
            ask_about(case, lambda form: form not in backed and tried[form] < _ATTEMPTS, ask)
    table = defaultdict(list)
    for node, types in sorted(backed):
        table[node].append(types)
    TABLE.write_text(json.dumps({node: " ".join(own) for node, own in table.items()}, indent=0) + "\n")
    print(f"{len(backed):,} of {len(tried):,} forms are corroborated.")


if __name__ == "__main__":
    main()
