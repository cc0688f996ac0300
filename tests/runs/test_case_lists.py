from opcheck.records import Result
from opcheck.runs import case_lists
from tests.made_runs import made_run


def test_the_lists_beside_a_run_leave_out_skipped_cases(tmp_path):
    results = [
        Result(f"test_{s}", "Abs", "numpy", "base", s) for s in ("pass", "fail", "skipped", "disputed")
    ]
    case_lists.write_lists(made_run(*results), tmp_path / "run.jsonl")
    assert (tmp_path / "run.passed.txt").read_text() == "test_pass\n"
    assert (tmp_path / "run.failed.txt").read_text() == "test_disputed\ntest_fail\n"
