from opcheck.analysis.scores import is_scored, proves_cell, score
from opcheck.analysis.status_lines import operator_statuses
from tests.made_runs import row, unloaded


def test_a_case_that_was_not_loaded_is_named_and_counts_against_nothing():
    good, bad = row("a", "pass"), unloaded("b")
    points = score([good, bad])
    assert (points.scored.percent, points.scored.remainder, points.apart()) == ("100%", "1 not loaded", [])
    assert not is_scored(bad) and not proves_cell(bad)
    assert operator_statuses([good, bad]) == operator_statuses([good])
