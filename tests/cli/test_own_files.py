"""No option replaces a file that opcheck did not write, and each replaces its own earlier output."""

import subprocess
import sys
from pathlib import Path

import pytest

from opcheck.records import write_run
from opcheck.report.site.folder import MANIFEST, write_folder
from opcheck.runs import case_lists
from opcheck.support import own_files
from opcheck.support.errors import UsageError
from tests.made_runs import made_run
from tests.runner.small_suites import faulty_suite, opcheck

RUN = "run --suite suite -b py:faulty -j 1"
POM = '<?xml version="1.0"?>\n<project/>\n'


@pytest.fixture(autouse=True)
def inputs(workdir):
    faulty_suite("fine", "wrong")
    write_run(made_run("a:pass", "b:fail", shard="1/1"), Path("shard.jsonl"))


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        (f"{RUN} --junit pom.xml", "pom.xml", POM),
        (f"{RUN} --junit j.xml", "j.xml", '<?xml version="1.0"?><testsuites name="pytest tests"/>'),
        (f"{RUN} --out log.jsonl", "log.jsonl", '{"format": 1, "id": "mine"}\n'),
        (f"{RUN} --out log.jsonl", "log.jsonl", "{"),
        (f"{RUN} --out notes.jsonl", "notes.failed.txt", "test_01_wrong\n"),
        (f"{RUN} --out notes", "notes.passed.txt", "the exam\n"),
        ("merge shard.jsonl --junit pom.xml", "pom.xml", POM),
        ("merge shard.jsonl --out notes.jsonl", "notes.failed.txt", "mine\n"),
        ("model suite/test_00_fine/model.onnx --out notes.jsonl", "notes.failed.txt", "mine\n"),
        ("diff shard.jsonl shard.jsonl --out mine.md", "mine.md", "old: notes\nnew: notes\n"),
        ("diff shard.jsonl shard.jsonl --json --out mine.json", "mine.json", '{"old": 1}'),
        ("diff shard.jsonl shard.jsonl --html", "results/site/diff.html", "<!doctype html>mine"),
        ("report shard.jsonl --markdown --out mine.md", "mine.md", "# ONNX operator status\n\nOur plan.\n"),
        ("report shard.jsonl --markdown --html --out site", "site/STATUS.md", "mine"),
        ("export out --suite suite", "out/manifest.json", '{"cases": []}'),
    ],
)
def test_a_users_file_is_refused_before_anything_is_written(command, name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    before = set(Path().rglob("*"))
    code, output = opcheck(*command.split())
    assert (code, f"{name} exists" in output, Path(name).read_text()) == (2, True, text)
    assert set(Path().rglob("*")) == before


def test_a_run_replaces_empty_files_its_own_files_and_lists_whose_run_is_gone():
    for name in ("r.jsonl", "r.failed.txt", "j.xml"):
        Path(name).touch()
    words = f"{RUN} --out r.jsonl --junit j.xml".split()
    assert opcheck(*words)[0] == 1
    assert opcheck("merge", "shard.jsonl", *words[-4:])[0] == 0
    assert opcheck(*words)[0] == 1
    Path("r.jsonl").unlink()
    assert opcheck(*words, "-k", "fine")[0] == 0 and Path("r.failed.txt").read_text() == ""


@pytest.mark.parametrize("text", ["b  # mine to fix\n", "mine\n"])
def test_a_list_that_the_user_wrote_beside_a_run_is_kept(text):
    case_lists.write_lists(made_run("a:pass", "b:fail"), Path("shard.jsonl"))
    case_lists.check_lists(Path("shard.jsonl"), tuple)
    Path("shard.failed.txt").write_text(text)
    with pytest.raises(UsageError, match=r"shard\.failed\.txt exists"):
        case_lists.check_lists(Path("shard.jsonl"), tuple)


def test_each_form_of_a_diff_replaces_another_and_a_status_document_itself():
    for form in ("--json", "--html", "--markdown", "--all", "--json"):
        assert opcheck("diff", "shard.jsonl", "shard.jsonl", form, "--out", "diff")[0] == 0
    for _ in range(2):
        assert opcheck("report", "shard.jsonl", "--markdown", "--out", "status.md")[0] == 0


def test_a_stored_run_of_format_1_is_known():
    assert own_files.is_run(Path(__file__).parents[1] / "fixtures" / "run-format-1.jsonl")


def test_standard_output_keeps_the_log_that_it_is_sent_to():
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        words = f"{RUN} --out /dev/stdout --junit /dev/stdout".split()
        assert subprocess.call([sys.executable, "-m", "opcheck", *words], stdout=log) == 1
    text = Path("log").read_text()
    assert (
        text.startswith('earlier\n{"format"') and "1 of 2 passed" in text and text.endswith("</testsuites>\n")
    )


def test_a_page_that_the_user_put_in_place_of_the_dashboards_is_neither_replaced_nor_removed():
    site = Path("site")
    write_folder(site, {"index.html": "one", "old.html": "one"})
    (site / MANIFEST).write_text("index.html\nold.html\n")  # as 0.1.0 wrote it
    write_folder(site, {"index.html": "two"})
    (site / "index.html").write_text("mine")
    with pytest.raises(UsageError, match=r"index\.html exists"):
        write_folder(site, {"index.html": "three"})
    write_folder(site, {})
    assert {path.name: path.read_text() for path in site.glob("*.html")} == {"index.html": "mine"}
