from dataclasses import MISSING, fields, replace

from opcheck.runner.cases.case import Case
from opcheck.runner.cases.codec import decode, encode
from tests.runner.small_suites import neg_case


def another(default):
    if isinstance(default, bool):
        return not default
    return default + "other" if isinstance(default, str) else 3


def test_every_field_of_a_case_comes_back():
    case = neg_case("test_a")
    changed = {field.name: another(field.default) for field in fields(Case) if field.default is not MISSING}
    case = replace(case, **changed | {"node": case.model.graph.node[0]})
    assert replace(decode(encode(case)), data_sets=[]) == replace(case, data_sets=[])
