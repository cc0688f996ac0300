from opcheck.analysis.scores import is_scored, proves_cell, score
from opcheck.analysis.status_lines import operator_statuses
from tests.made_runs import made_run, row, unloaded


def test_a_case_that_was_not_loaded_is_named_and_counts_against_nothing():
    good, bad = row("a", "pass"), unloaded("b")
    points = score([good, bad])
    assert (points.scored.percent, points.scored.remainder, points.apart()) == ("100%", "1 not loaded", [])
    assert not is_scored(bad) and not proves_cell(bad)
    assert operator_statuses([good, bad]) == operator_statuses([good])


def test_the_remainder_has_plurals():
    run = made_run("a:fail", "b:fail", "c:crash", "d:error", "e:error", "f:unsupported", "g:unsupported")
    assert score(run.results).scored.remainder == "2 wrong answers, 1 crash, 2 errors, 2 unsupported"
