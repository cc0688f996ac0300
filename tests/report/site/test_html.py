"""Drives the site from file:// in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from opcheck.analysis.diff import compare
from opcheck.records import read_run
from opcheck.report.outputs import ReportOptions, report
from opcheck.report.site.html import write_diff_page
from opcheck.runs.store import runs_dir
from tests.report.rows import HOSTILE, row

expect.set_options(timeout=30_000)

RESULTS = [
    row("test_plain"),
    row("test_ceil", "fail", attributes={"ceil_mode": 1}, message="output y: wrong shape", worst_ulp=7.0),
    row("test_bytes", "unsupported", dtype="uint8", version=12, message="no kernel"),
    row("test_half_expanded", dtype="float16", expanded=True),
    row(HOSTILE, "error", op="Relu", version=14, message=HOSTILE),
    row("test_tree", op="GatherTree", domain="vendor.ops", version=1),
    row("test_lost", "error", op="Elu", phase="load", message="bad case: model.onnx is missing"),
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, store, tmp_path):
    """Opens a page of the site. Any console error or outside request fails the test."""
    runs = [store([row(HOSTILE, op="Relu"), row("test_ceil")]), store(RESULTS)]
    site = tmp_path / "site"
    report(ReportOptions([], html=True, out=site))
    write_diff_page(compare(*(read_run(runs_dir() / f"{run}.jsonl") for run in runs)), site / "diff.html")
    page = browser.new_page()
    trouble = []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda sent: sent.url.startswith((site.as_uri(), "data:")) or trouble.append(sent.url))

    def open_page(address):
        page.goto(f"{site.as_uri()}/{address}")
        return page

    yield open_page
    page.close()
    assert not trouble


def test_a_filtered_cell_opens_its_cases(visit):
    page = visit("index.html")
    page.get_by_role("link", name="Operators").click()
    expect(page.locator("tbody tr.domain").last).to_contain_text("vendor.ops, outside the ONNX scores")
    page.keyboard.press("/")
    page.keyboard.type("maxpool")
    page.locator("select[name=show]").select_option("fail")
    page.reload()
    expect(page.locator("tbody th")).to_have_text(["MaxPool"])
    page.locator("tbody th a").focus()
    for _ in range(6):  # to the sixth version
        page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator(".case .name")).to_have_text(["test_ceil", "test_plain"])
    expect(page.locator(".line")).to_contain_text("passes except ceil_mode=1 (wrong answer at execution)")
    page.locator(".case summary").first.click()
    expect(page.get_by_text("opcheck show test_ceil --backend mine --suite onnx")).to_be_visible()
    expect(page.get_by_text("7 ULP")).to_be_visible()


def test_cells_tell_untested_from_absent_and_ignore_expanded_cases(visit):
    page = visit("matrix.html?by=dtype&q=maxpool")
    for dtype, state in {"float32": "fail", "uint8": "unsupported", "float16": "untested"}.items():
        expect(page.locator(f".s-{state}[title^='MaxPool {dtype}:']")).to_have_count(1)
    expect(page.locator("td.absent[title^='MaxPool string:']")).to_have_count(1)


def test_a_cause_opens_its_cases_as_text(visit):
    page = visit("failures.html?status=broken")
    page.locator(".group summary").click()
    page.locator(".group a").click()
    expect(page.locator(".case .name")).to_have_text(HOSTILE.replace("\x1b", "\\x1b"))
    expect(page.locator("main img")).to_have_count(0)


def test_a_case_that_was_not_loaded_is_not_shown_as_the_backends_error(visit):
    page = visit("operator.html?op=Elu")
    expect(page.locator(".case .status")).to_have_text(["not loaded"])
    expect(page.locator(".line .cell")).to_have_text("0/0")
    page = visit("failures.html?status=unloaded")
    expect(page.locator(".group .status")).to_have_text(["not loaded"])


def test_the_diff_page_lists_and_filters_regressions(visit):
    page = visit("diff.html")
    expect(page.locator("h1")).to_have_text("2 regressions")
    expect(page.locator("main img")).to_have_count(0)
    page.locator("#search").fill("ceil")
    expect(page.locator(".item:visible .name")).to_have_text(["test_ceil"])


def test_every_page_fits_a_phone(visit):
    scripted = ["matrix.html?by=backend&q=pool", "matrix.html?by=variant&q=pool", "failures.html?by=dtype"]
    for address in ["index.html", "diff.html", *scripted, "operator.html?op=vendor.ops.GatherTree"]:
        page = visit(address)
        page.set_viewport_size({"width": 360, "height": 700})
        expect(page.locator(".card, .grid, .list").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
