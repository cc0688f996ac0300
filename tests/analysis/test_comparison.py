from opcheck.analysis.comparison import comparisons
from opcheck.analysis.grades import graded
from opcheck.analysis.sheets import Sheet
from opcheck.records import Header
from tests.report.rows import row


def sheet(name, results, digest="abc", **fields):
    header = Header(name, "2026-01-01T12:00:00+00:00", "onnx", digest, [name], ["base"], **fields)
    return graded(Sheet(header, results, True, name=name, backend=name, variant="base"))


def ranking(*sheets):
    [comparison] = comparisons(list(sheets))
    return [(entry.sheet.name, entry.place, entry.tally.fraction) for entry in comparison.ranking()]


def test_a_partial_run_neither_takes_a_place_nor_shrinks_the_shared_cases():
    whole = sheet("whole", [row("a"), row("b", "fail")])
    few = sheet("few", [row("a")], selection={"ops": ["MaxPool"]})
    assert ranking(few, whole) == [("whole", 1, "1 of 2"), ("few", None, "1 of 1")]


def test_a_case_whose_content_differs_is_not_shared():
    old = sheet("old", [row("a", digest="1" * 20), row("b", "fail", digest="2" * 20)], digest="earlier")
    new = sheet("new", [row("a", digest="1" * 20), row("b", digest="3" * 20)])
    assert ranking(old, new) == [("old", 1, "1 of 1"), ("new", 1, "1 of 1")]


def test_a_smaller_claim_does_not_raise_a_backends_place():
    honest = sheet("honest", [row("a"), row("b"), row("c", "fail")])
    modest = sheet("modest", [row("a"), row("b", eased=True), row("c", "unclaimed")])
    assert ranking(modest, honest) == [("honest", 1, "2 of 3"), ("modest", 2, "1 of 3")]
