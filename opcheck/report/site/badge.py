"""An SVG badge with one sheet's score."""

from opcheck.analysis.sheets import Sheet
from opcheck.report.site.pages import render
from opcheck.support.text import one_line

_COLOURS = ((0.95, "#1a7f37"), (0.75, "#5c7c0b"), (0.5, "#9a6700"), (0.0, "#cf222e"))
_GREY = "#6e7781"


def badge_label(sheet: Sheet) -> str:
    variant = "" if sheet.variant == "base" else sheet.variant
    return " ".join(filter(None, (sheet.name, variant, "" if sheet.suite == "onnx" else sheet.suite)))


def badge(sheet: Sheet) -> str:
    scored = sheet.score.scored
    if sheet.partial or not scored.total:
        value, colour = f"partial: {scored.fraction}" if sheet.partial else "not scored", _GREY
    else:
        value = f"{scored.percent} of {scored.total:,}"
        colour = next(colour for floor, colour in _COLOURS if scored.passed >= floor * scored.total)
    label = f"ONNX: {one_line(badge_label(sheet), 40)}"
    # The text is stretched to these widths, so any font fits.
    left, right = (round(6.4 * len(words)) + 12 for words in (label, value))
    return render("badge.svg", label=label, value=value, colour=colour, left=left, right=right)
