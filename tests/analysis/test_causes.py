from opcheck.analysis.causes import group_by_cause
from tests.report.rows import row


def test_disputed_cases_are_grouped_by_their_proofs():
    rows = [row(f"case{k}", "disputed", message="wrong", note=f"proof {'ab'[k % 2]}") for k in range(4)]
    assert [(cause.text, len(cause.results)) for cause in group_by_cause(rows)] == [
        ("proof a", 2),
        ("proof b", 2),
    ]
