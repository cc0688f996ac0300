import csv
import json
from pathlib import Path

from opcheck.report.outputs import ReportOptions, report
from tests.report.rows import row


def test_the_scoreboard_trend_keeps_earlier_entries(store):
    for run in (store([row("a", "fail")]), store([row("a")])):
        for _ in range(2):
            report(ReportOptions([run], scoreboard=True, out=Path("board")))
    assert [entry["passed"] for entry in json.loads(Path("board/trend.json").read_text())] == [0, 1]


def test_the_scoreboard_gets_a_verdict_on_each_operator(store):
    store([row("a", op="Abs")])
    adds = [row("b", op="Add"), row("c", "unsupported", op="Add")]
    store([row("a", op="Abs"), *adds, row("d", op="Elu", expanded=True)])
    Path("board").mkdir()
    earlier = {"date": "01/01/2026 12:00:00", "passed": 1, "failed": 0, "skipped": 0, "versions": []}
    Path("board/trend.json").write_text(json.dumps([earlier]))
    report(ReportOptions([], scoreboard=True, out=Path("board")))
    table = {
        line["Op"]: line["None"] for line in csv.DictReader(Path("board/nodes.csv").read_text().splitlines())
    }
    assert [table[op] for op in ("Abs", "Add", "Elu", "Xor")] == [
        "Passed!",
        "Failed!",
        "Skipped!",
        "Skipped!",
    ]
    assert table["Summary"] == f"1/{len(table) - 1} node tests passed"
    assert [entry["total_ops"] for entry in json.loads(Path("board/trend.json").read_text())] == [1, 3]
