"""Finds and fills the templates. Everything that they print is escaped."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from opcheck import statuses
from opcheck.analysis.grades import GRADES, Grade, result_grade
from opcheck.report.site import words
from opcheck.support import text

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the folder inside the package; a checkout has it beside the package.
TEMPLATES = _PACKAGE / "templates" if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent / "templates"


def _printable(value: Any) -> Any:
    return text.plain(value) if type(value) is str else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        count=text.count, number="{:,}".format, one_line=text.one_line, short_time=text.short_time
    )
    environment.globals.update(
        statuses=statuses, words=words, GRADES=GRADES, Grade=Grade, result_grade=result_grade
    )
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
