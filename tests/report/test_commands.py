from opcheck.report.commands import reproduce_command
from tests.made_runs import made_run


def test_a_command_keeps_the_interpreter_of_the_backends_that_it_moved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = made_run(
        *(f"a:fail:{backend}" for backend in ("onnxruntime", "npu", "numpy", "engine")),
        options={"python": str(tmp_path / "old/bin/python")},
        profiles={"npu": {"run": "py:adapter.py"}, "engine": {"run": "c"}},
    )
    pythons = [reproduce_command(result, run.header).partition(" --python ")[2] for result in run.results]
    assert pythons == ["./old/bin/python", "./old/bin/python", "", ""]
