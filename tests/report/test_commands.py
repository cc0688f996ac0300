from opcheck.report.commands import reproduce_command
from tests.made_runs import made_run


def test_a_command_keeps_the_interpreter_of_the_backends_that_it_moved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = made_run(
        "a:fail:onnxruntime", "a:fail", interpreters={"onnxruntime": str(tmp_path / "old/bin/python")}
    )
    pythons = [reproduce_command(result, run.header).partition(" --python ")[2] for result in run.results]
    assert pythons == ["./old/bin/python", ""]


def test_a_command_keeps_the_time_limit_without_which_its_case_would_end_otherwise():
    run = made_run("a:timeout", options={"timeout": 5.0})
    assert reproduce_command(run.results[0], run.header).endswith(" --timeout 5")
