import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from opcheck.records import Header, Run
from opcheck.report.outputs import ReportOptions, report
from opcheck.report.text.job_summary import job_summary
from opcheck.support.errors import UsageError
from opcheck.support.text import shell_word
from tests.report.rows import HOSTILE, row

MIXED = [
    row("a"),
    row("b", "disputed"),
    row("c", "skipped"),
    row("d", standing="self-only"),
    row("e", op="GatherTree", domain="vendor.ops", version=1),
]


def everything(capsys, *runs):
    """The terminal summary, the status document, the overview and the badge."""
    report(ReportOptions(list(runs)))
    report(ReportOptions(list(runs), html=True, markdown=True, out=Path("out")))
    files = (Path("out", name).read_text() for name in ("STATUS.md", "index.html", "badge.svg"))
    return [capsys.readouterr().out, *files]


def test_every_output_scores_only_confirmed_onnx_cases(store, capsys):
    store(MIXED)
    assert all("50.0%" in text for text in everything(capsys))
    report(ReportOptions([], scoreboard=True, out=Path("board")))
    board = json.loads(Path("board/report.json").read_text())
    assert [board[name] for name in ("passed", "failed", "skipped")] == [
        [f"OnnxBackendNodeModelTest::{case}_cpu"] for case in "abc"
    ]


@pytest.mark.parametrize("how", [{"selection": {"ops": ["MaxPool"]}}, {"shard": "1/2"}, {"complete": False}])
def test_a_partial_run_gets_no_score(store, capsys, how):
    run = store(MIXED, **how)
    assert all("partial" in text and "50.0%" not in text for text in everything(capsys, run))
    with pytest.raises(UsageError, match="whole suites"):
        report(ReportOptions([run], scoreboard=True))


def test_a_newer_selection_does_not_hide_the_whole_run(store, capsys):
    store([row("a", "fail"), row("b", "fail")])
    store([row("a"), row("b", "fail")])
    store([row("a")], selection={"ops": ["MaxPool"]})
    terminal, _, overview, _ = everything(capsys)
    assert "1 of 2 passed (50.0%)" in terminal and "[partial: ops MaxPool]" in terminal
    assert "0.0% → 50.0%" in overview


def test_a_case_that_fails_in_one_variant_says_so(store, capsys):
    store([row("a"), row("a", "fail", variant="half", dtype="float16")])
    assert "fails only with --float_as_half): `a`" in everything(capsys)[1].replace("\\", "")


def test_no_output_shows_a_case_that_was_not_loaded_as_an_error(store, capsys):
    store([row("a"), row("lost", "error", phase="load", dtype="int8", message="bad case: no model")])
    summary, document, overview, _ = everything(capsys)
    assert "NOT LOADED  MaxPool: bad case" in summary and "show lost" in summary and "ERROR" not in summary
    assert "MaxPool (not loaded): `lost`" in document
    assert "error" not in document and "Unsupported dtypes" not in document
    assert "1 not loaded, outside the score" in overview


def test_json_gives_scripts_the_faults_and_replaces_only_its_own_file(store, capsys):
    store(
        [*MIXED, row("w", "fail", op="Abs", severity="shape", symptom="shape"), row("x", "crash", op="Neg")]
    )
    report(ReportOptions([], json=True))
    document = json.loads(capsys.readouterr().out)
    assert [(f["status"], f["severity"], f["ops"], f["cases"]) for f in document["faults"]] == [
        ("crash", None, ["Neg"], ["x"]),
        ("fail", "shape", ["Abs"], ["w"]),
    ]
    assert document["faults"][1]["command"].startswith("opcheck show w --backend mine")
    assert [group["cases"] for group in document["excused"]] == [["b"]]
    for _ in range(2):
        report(ReportOptions([], json=True, out=Path("faults.json")))
    Path("faults.json").write_text('{"faults": "mine"}')
    with pytest.raises(UsageError, match="is not a list of faults"):
        report(ReportOptions([], json=True, out=Path("faults.json")))


def test_users_text_stays_text(store, capsys):
    names = {"op": HOSTILE, "backend": HOSTILE, "message": HOSTILE, "attributes": {"mode": HOSTILE}}
    store(
        [row("ok", op=HOSTILE, backend=HOSTILE), row(HOSTILE, "fail", **names)], versions={HOSTILE: HOSTILE}
    )
    terminal, document, overview, badge = texts = everything(capsys)
    assert not any("\x1b" in text for text in texts)
    assert "[red]**b**" in terminal
    page = MarkdownIt("commonmark").enable("table").render(document)
    assert "&lt;img" in page and "<img" not in page and "<strong>b" not in page
    assert "<img src=x" not in overview
    assert "<img src=x" in "".join(ElementTree.fromstring(badge).itertext())


@pytest.mark.parametrize("word", [HOSTILE, "cmd:run '{model}' $HOME", "é\n'\\"])
def test_a_quoted_word_reaches_the_program_unchanged(word):
    assert subprocess.check_output(["bash", "-c", f"printf %s {shell_word(word)}"]).decode() == word


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("index.html", "html"),
        ("report.json", "scoreboard"),
        ("nodes.csv", "scoreboard"),
        ("STATUS.md", "markdown"),
    ],
)
def test_the_users_files_are_never_replaced(store, name, kind):
    store(MIXED)
    Path(name).write_text("mine")
    with pytest.raises(UsageError, match=name):
        report(ReportOptions([], out=Path(), **{kind: True}))
    assert Path(name).read_text() == "mine"


def test_a_rebuild_removes_only_its_own_stale_files(store):
    report(ReportOptions([store([row("a", backend="old")])], html=True, out=Path("site")))
    Path("site/badges/mine.svg").write_text("mine")
    report(ReportOptions([store([row("a", backend="new")])], html=True, out=Path("site")))
    assert sorted(path.name for path in Path("site/badges").iterdir()) == ["mine.svg", "new.svg"]


def test_a_missing_run_names_the_way_out(store):
    with pytest.raises(UsageError, match="`opcheck run` stores one"):
        report(ReportOptions([]))
    store(MIXED)
    with pytest.raises(UsageError, match="Did you mean run1"):
        report(ReportOptions(["run2"]))


def test_every_output_says_once_that_the_backend_damaged_its_process(store, capsys):
    rows = [row("a"), row("b", damage=f"error: too many open files {HOSTILE}"), row("c", damage="crash")]
    store(rows)
    summary = job_summary(Run(Header("id", "", "onnx", "", ["mine"], ["base"]), rows, True), None)
    for text in (*everything(capsys)[:3], summary):
        [line] = [line for line in text.splitlines() if "damaged its process" in line]
        assert "mine damaged its process: 2 cases" in line and "b: error: too many open files" in line
        assert "\x1b" not in line
    assert "<img src=x" not in Path("out/index.html").read_text()
    store([row("a")])
    assert not any("damaged" in text for text in everything(capsys))


@pytest.mark.parametrize("backend", ["mine", "retired"])
@pytest.mark.parametrize("text", ['"format"', '"status"'])
def test_a_damaged_old_run_is_named_and_left_out(store, capsys, backend, text):
    old = Path(f"results/runs/{store([row('a', backend=backend), row('b', backend=backend)])}.jsonl")
    old.write_text(old.read_text().replace(text, "oops"))
    store([row("a"), row("b", "fail")])
    report(ReportOptions([], html=True, scoreboard=True, out=Path("out")))
    assert capsys.readouterr().err.count("run1.jsonl") == 1
    assert "50.0%" in Path("out/index.html").read_text()


def test_an_older_run_never_passes_for_a_damaged_newest_one(store):
    store([row("a")])
    newest = Path(f"results/runs/{store([row('a', 'fail')])}.jsonl")
    newest.write_text(newest.read_text().replace('"status"', "oops"))
    with pytest.raises(UsageError, match=r"run2\.jsonl, line 2"):
        report(ReportOptions([]))


def test_two_releases_under_two_interpreters_stand_side_by_side(store, capsys):
    for environment, status in (("old", "fail"), ("new", "pass")):
        python = str(Path(environment, "bin", "python").absolute())
        store([row("a", status, backend="onnxruntime")], interpreters={"onnxruntime": python})
    terminal, document, overview, _ = everything(capsys)
    assert "onnxruntime under old: 0 of 1" in terminal and "onnxruntime under new: 1 of 1" in terminal
    assert "## onnxruntime under old" in document and "0.0% → 100" not in overview


def test_a_brief_document_of_many_backends_fits_a_comment(store, capsys):
    for backend in range(12):
        store([row(f"case{n}", op=f"Op{n}", backend=f"npu{backend}") for n in range(200)])
    report(ReportOptions([], markdown=True, brief=True))
    written = capsys.readouterr()
    assert "| Op199 |" + " 1/1 |" * 12 in written.out and "too long" not in written.err
