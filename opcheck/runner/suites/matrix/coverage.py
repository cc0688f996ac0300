"""What a matrix case covers of its operator, by which the quick ones are chosen."""

import re
from collections.abc import Hashable

from opcheck.runner.cases.case import Case
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.quick import Covers
from opcheck.spec import dtypes

_FORMS = re.compile("rerun|other_operands|dynamic|stored_(?:shapes|weights|operands)|rank|stated|blank")
# Runtimes often compute these in another type, so each is a family of its own.
_NARROWED = (dtypes.FLOAT16, dtypes.FLOAT32, dtypes.FLOAT64, dtypes.INT32, dtypes.INT64, dtypes.UINT64)
# The values that show that best come first.
_TELLING = ("close", "big", "extremes", "limits", "past_float16", "long", "tiny")


def covers(case: Case, draft: Draft, suffix: str) -> Covers:
    """`suffix` names its deployed form."""
    picks, cell, version = draft.picks, draft.cell, draft.cell.schema.since_version
    edge, shape = picks.get("values"), picks.get("shape", "")
    unscored = 100 * (case.standing == "self-only")
    # Every runtime has the lead dtype. Special values and odd shapes can hide what an option does.
    unusual = unscored + 10 * (not cell.is_lead)
    found: dict[Hashable, int] = dict.fromkeys(_FORMS.findall(suffix), unusual)
    for name, label in picks.items():
        if name == "shape":
            if shape.startswith(("large", "layer")):
                found[shape if draft.is_layer else "large"] = unusual
        elif name != "values":
            found[name, label] = found[version, name] = unusual + bool(edge) + 2 * bool(shape)
    if edge and edge not in _TELLING:
        found[edge] = unusual
    found[version] = unusual + bool(edge)
    telling = ("extremes", *_TELLING) if cell.dtype is dtypes.UINT64 else _TELLING  # whose sign bit is lost
    found[_family(cell.dtype)] = unscored + (*telling, edge).index(edge)
    return found


def _family(dtype: dtypes.DType) -> str:
    if dtype in _NARROWED:
        return dtype.name
    return "narrow" if dtype.is_narrow else "integer" if dtype.is_integer else dtype.kind
