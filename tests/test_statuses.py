import re
from typing import get_args

from opcheck.report.site.pages import TEMPLATES
from opcheck.statuses import MEANINGS, Status


def test_each_status_of_a_run_file_has_a_row():
    assert MEANINGS.keys() == {*get_args(Status), "unloaded", "eased"}


def test_each_status_has_a_look_that_the_dashboard_can_draw():
    drawn = re.findall(r"\.s-(\w+)", (TEMPLATES / "assets/base.css").read_text(encoding="utf-8"))
    assert {meaning.look for meaning in MEANINGS.values()} <= set(drawn)
