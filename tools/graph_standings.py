"""Asks the witnesses about each form of node in the graphs suite, and writes its table of standings again.

python -m tools.graph_standings
"""

import json
from collections import defaultdict

from onnx import ModelProto

from opcheck.runner.cases.case import Case
from opcheck.runner.execution.anatomy import Anatomy
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.suites import open_suite
from opcheck.runner.suites.graphs import standings
from opcheck.spec import graphs
from tools.standings import is_backed, require_witnesses

_ATTEMPTS = 4  # nodes tried for one form


def own_forms(model: ModelProto) -> list[str]:
    opsets = graphs.opsets(model)
    return [standings.form_of(node, opsets) for node in model.graph.node]


def main() -> None:
    suite = open_suite("graphs")
    examples: dict[str, list[tuple[Case, int]]] = defaultdict(list)
    forms = set[str]()
    for description in sorted(suite.index, key=lambda each: each.dtype != "float32"):
        case = suite.load(description.name)
        forms.update(standings.forms_in(case.model))
        for place, form in enumerate(own_forms(case.model)):
            if len(examples[form]) < _ATTEMPTS:
                examples[form].append((case, place))
    with Witnesses() as witnesses:
        require_witnesses(witnesses)
        backed = {
            form
            for form in forms
            if any(is_backed(witnesses, Anatomy(case).alone(place)) for case, place in examples[form])
        }
    table = {"corroborated": sorted(backed), "self-only": sorted(forms - backed)}
    standings.TABLE.write_text(json.dumps(table, indent=0) + "\n")


if __name__ == "__main__":
    main()
