import pytest

from opcheck.analysis.diff import compare
from opcheck.records import write_run
from opcheck.report.outputs import ReportOptions, report
from opcheck.report.site.diff_page import write_diff_page
from tests.report.site import browsers
from tests.report.site.runs import OTHERS, all_runs


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    runs = list(all_runs())
    for run in runs:
        write_run(run, folder / "runs" / f"{run.header.id}.jsonl")
    report(ReportOptions([str(folder / "runs")], html=True, markdown=True, out=folder / "site"))
    write_diff_page(compare(*runs[-2:]), folder / "site/diff.html")
    write_diff_page(compare(runs[0], runs[0], backends=[("numpy", OTHERS[0])]), folder / "site/pair.html")
    return folder / "site"


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    if request.param == "firefox" and not browsers.FIREFOX:
        pytest.skip("Firefox is not installed")
    with getattr(browsers, request.param)(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def tab(browser, site):
    """On the site as files. Anything in the console fails the test, as does an outside request."""
    browser.site = site.as_uri()
    browser.trouble.clear()
    browser.resize(1280, 800)
    yield browser
    assert not browser.trouble
