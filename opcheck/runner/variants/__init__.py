"""Makes the variants that `opcheck.variant_table` lists. Imports nothing heavy."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from opcheck.support.errors import Skipped as Skipped
from opcheck.variant_table import BASE, VARIANTS, unstamped

if TYPE_CHECKING:
    from opcheck.runner.cases.case import Case


def make_variant(case: "Case", variant: str) -> "Case":
    """A new case that passes `onnx.checker` with `full_check`. Raises `Skipped`."""
    name, opset = unstamped(variant)
    if opset and case.data_sets:
        case = resolve_name(f"{__name__}.opset:at_opset")(case, opset)
    if name == BASE or not case.data_sets:
        return case
    form = VARIANTS[name]
    return resolve_name(form.maker)(case, *form.arguments)
