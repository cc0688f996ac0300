"""Runs the commands and the Python that README.md and docs/ show."""

import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import onnx
import pytest
from markdown_it import MarkdownIt

from opcheck.cli import app
from tests.runner.small_suites import opcheck

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WALK_THROUGH = ROOT / "docs/walk-through.md"

# A command in a code block runs unless one of these rules matches it. Its options are checked either way.
NOT_RUN = {
    "needs a GPU": r"\bcuda\b|:CUDA",
    "needs the reader's own runtime, model or CI service": r"py:(my_|mine)|cmd:build/|--backend B\b|net\.onnx"
    r"|--python old/|first_divergence|\$\{\{|merge shards",
    "takes the whole matrix suite, or a large domain of it": r"^opcheck (run|export)(?!.*--ops).* matrix\b"
    r"|--ops (opcheck\.ngraph|com\.microsoft) ",
    "generates the graphs suite": r"--suite graphs",
    "times large workloads": r"^opcheck bench(?!.*--size small)",
}
# Where a runtime that is not ours runs, some cases may well not pass.
OTHER_RUNTIME = r"onnxruntime|reference|openvino|onnxslim|examples[./]"

MODEL = """<ir_version: 10, opset_import: ["": 21]>
g (int64[batch, length] input_ids) => (float[batch, length] y) <float[3] table = {1, -2, 3}> {
    found = Gather(table, input_ids)
    y = Relu(found)
}"""
# What the Python in the manual takes as given.
PRELUDE = "import numpy, onnx; model, inputs = onnx.load('model.onnx'), [numpy.array([[0, 2]])]\n"


def tokens(page):
    return MarkdownIt("gfm-like", {"linkify": False}).parse(page.read_text(encoding="utf-8"))


def blocks(page):
    return [token for token in tokens(page) if token.type == "fence"]


def spans(page, kind):
    return [span for token in tokens(page) for span in token.children or () if span.type == kind]


def commands(page):
    """Those of its code blocks, in order."""
    text = "\n".join(block.content for block in blocks(page) if block.info != "python").replace("\\\n", "")
    lines = re.findall(r"^ *(?:- run: )?((?:opcheck|make|python) .*)", text, re.MULTILINE)
    return [re.sub(r"\s+(# |\|\||> ).*", "", line) for line in lines]


def mentions(page):
    """The commands inside its sentences and tables."""
    code = [span.content for span in spans(page, "code_inline")]
    return [text for text in code if re.match("(opcheck|make|python) ", text)]


def pages_with(find):
    return pytest.mark.parametrize("page", [page for page in PAGES if find(page)], ids=lambda page: page.name)


def runnable(page):
    ours = [line for line in commands(page) if line.startswith("opcheck ")]
    return [line for line in ours if not any(re.search(rule, line) for rule in NOT_RUN.values())]


def snippets(page):
    return [block.content for block in blocks(page) if block.info == "python"]


def anchors(page):
    found = tokens(page)
    titles = [title.content for tag, title in pairwise(found) if tag.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture
def project(workdir):
    """A reader's repository, with the files that the manual takes as given."""
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy(ROOT / "tests/fixtures/run-format-1.jsonl", "run.jsonl")
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")
    Path("known.toml").write_text("format = 1\n")
    identity = ["-c", "user.name=Reader", "-c", "user.email=reader@example.org"]
    for words in (["init", "-b", "main"], [*identity, "commit", "--allow-empty", "-m", "Start"]):
        subprocess.run(["git", *words], check=True, capture_output=True)


@pages_with(lambda page: commands(page) + mentions(page))
def test_every_command_and_option_exists(page):
    top = app.context_class(app, **app.context_settings)
    for line in commands(page) + mentions(page):
        program, name, *words = shlex.split(re.sub(r"\$\{\{.*?\}\}", "1", line))
        if program == "make":
            assert f"\n{name}:" in (ROOT / "Makefile").read_text(), line
        elif program == "python" and name.startswith(("benchmarks/", "examples/")):
            source = (ROOT / name).read_text()
            assert all(f'"{word}"' in source for word in words if word.startswith("--")), line
        elif program == "opcheck" and name.startswith("-"):
            app.make_parser(top).parse_args([name, *words])
        elif program == "opcheck":
            command = app.get_command(top, name)
            command.make_parser(command.context_class(command, top)).parse_args(words)


@pages_with(lambda page: page != WALK_THROUGH and runnable(page))
def test_the_commands_run(page, project, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    for line in runnable(page):
        code, output = opcheck(*shlex.split(line)[1:])
        assert code in ((0, 1) if re.search(OTHER_RUNTIME, line) and "--expect" not in line else (0,)), output
        assert not re.search(r"\b0 of \d+ passed", output), output


@pages_with(snippets)
def test_the_python_runs(page, project):
    for snippet in snippets(page):
        subprocess.run([sys.executable, "-c", PRELUDE + snippet], check=True, timeout=300)


def test_the_walk_through_prints_what_it_shows(workdir):
    runtime, codes, output = Path("my_runtime.py"), [], ""
    for block in blocks(WALK_THROUGH):
        if block.info in ("python", "toml"):
            (runtime if block.info == "python" else Path("opcheck.toml")).write_text(block.content)
        elif block.info == "text":
            assert all(line in output for line in block.content.splitlines()), output
        else:
            if "opcheck diff" in block.content:  # the step in which the reader fixes the bug
                runtime.write_text(re.sub("total = .*", "total = a + b", runtime.read_text()))
            for line in re.findall(r"^(?: *- run: )?opcheck (.*)", block.content, re.MULTILINE):
                code, output = opcheck(*shlex.split(line))
                codes.append(code)
    assert codes == [1, 1, 1, 0, 0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_and_path_leads_somewhere(page):
    for link in spans(page, "link_open"):
        name, _, anchor = link.attrs["href"].partition("#")
        target = page.parent / name if name else page
        assert "://" in name or (target.exists() and (not anchor or anchor in anchors(target))), link.attrs
    for span in spans(page, "code_inline"):
        if re.fullmatch(r"(opcheck|tests|benchmarks|examples|templates|tools)/[\w./-]*", span.content):
            assert (ROOT / span.content).exists(), span.content
