"""Reads the dashboard in each browser. In one module, so that the site is built only once."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from opcheck.analysis.faults import find_faults
from tests.report.rows import HOSTILE
from tests.report.site.runs import COMMITS, OTHERS, official

MINE = "backend=mine"
OFFICIAL = f"{MINE}&suite=onnx&variant=base"
CASES = ".case .name"
ROWS = "tbody th[scope=row] a:not(.mark)"
CEIL = ["test_pool_ceil", "test_pool_ceil_x", "test_pool_ceil_x_x"]
CEIL_FAULT = next(fault for fault in find_faults(official()) if fault.cases == CEIL)
SHOWN_HOSTILE = HOSTILE.replace("\x1b", "\\x1b")


def labels(tab, start):
    return [label for label in tab.each(".grid [aria-label]", "e.ariaLabel") if label.startswith(start)]


def test_the_overview_says_what_each_run_broke_and_fixed_with_its_commit(tab):
    latest = tab.open("index.html").text(".latest")
    assert all(words in latest for words in (*COMMITS[1:], "broke 3", "fixed 10", "ceil_mode=1", "Gemm 10"))
    newest, middle, first = tab.each(".history tbody tr")
    assert newest.startswith(COMMITS[2]) and newest.endswith("65.6% 5 3 10")
    assert middle.endswith("43.7% 2 0 0") and first.startswith(COMMITS[0])
    assert tab.each(".plot text", "e.textContent") == ["66%", "43%"]
    assert tab.follow(".latest .broke a").each(CASES) == CEIL


def test_backends_are_ranked_on_shared_cases_with_figures_of_one_suite(tab):
    tab.open("index.html")
    assert "32 scored cases that all 12 backends ran" in tab.text(".suite .about")
    rows = tab.each(".suite:nth-of-type(2) .ranking tbody")
    assert [row.split()[0] for row in rows] == ["1", "1", *["3"] * 9, "12"]
    assert rows[-1].startswith("12 mine 65.6% 21 of 32")
    [larger] = [row for row in rows if OTHERS[0] in row]
    assert "22 of 32" in larger and "Of all its own cases, 73 of 83 pass" in larger
    assert tab.each(".suite:nth-of-type(2) [data-label='Cells proven']")[-1] == "5"
    tab.follow(".ranking [data-label='Wrong answers'] a").follow(".tabs a", "Cases")
    assert len(tab.each(CASES)) == 5  # and not the self-only one


def test_each_backends_column_counts_the_same_cases(tab):
    tab.open(f"matrix.html?by=backend&{MINE}&q=MaxPool Abs Neg")
    assert labels(tab, "MaxPool, mine") == ["MaxPool, mine: 3 wrong answers (3 with wrong values), 4 pass"]
    assert labels(tab, "MaxPool, numpy") == ["MaxPool, numpy: 7 pass"]
    assert {label.split(": ")[-1] for label in labels(tab, "Abs") + labels(tab, "Neg")} == {"untested"}
    assert len(tab.follow(".cell", "MaxPool, mine").each(CASES)) == 7


def test_two_backends_side_by_side_show_only_their_differences(tab):
    tab.open(f"matrix.html?by=backend&{MINE}").choose("against", "numpy")
    assert tab.each(ROWS) == ["Cast", "Conv", "Einsum", "Loop", "MaxPool", "Range", "Relu"]
    assert tab.follow(".cell", "MaxPool, mine").each(CASES) == CEIL
    assert set(tab.each(".case .beside")) == {"numpy: pass"}


def test_opset_and_dtype_can_be_picked_together(tab):
    tab.open(f"matrix.html?{MINE}&q=MaxPool").choose("dtype", "float16")
    assert labels(tab, "MaxPool-22") == ["MaxPool-22 float16: 2 wrong answers (2 with wrong values), 2 pass"]
    assert tab.value("[...document.querySelector('[name=variant]').options].at(-1).text") == "--float_as_half"
    assert len(tab.follow(".cell", "MaxPool-22").each(CASES)) == 4
    tab.open(f"matrix.html?by=dtype&{MINE}&q=MaxPool").choose("opset", "13")
    assert labels(tab, "MaxPool-12 uint8") == ["MaxPool-12 uint8: 1 pass"]
    assert labels(tab, "MaxPool-12 float16") == ["MaxPool-12 float16: untested"]
    assert labels(tab, "MaxPool-12 string") == ["MaxPool-12 string: not in the spec"]


def test_a_green_row_is_marked_if_an_expanded_or_self_only_case_is_wrong(tab):
    tab.open(f"matrix.html?{MINE}&show=fail&q=Range Loop")
    assert tab.each(".grid .cell.s-fail") == []
    assert tab.each(".mark.s-fail") == ["1 self-only", "1 expanded"]
    assert tab.follow(".mark", "expanded").each(CASES) == ["test_range_expanded"]


def test_the_dtypes_that_block_are_those_of_the_status_document_and_open_what_they_count(tab, site):
    assert tab.open(f"failures.html?by=dtype&{MINE}").each(".blocker") == ["int4 blocks 4 cases Cast"]
    assert "int4 blocks 4 cases" in (site / "STATUS.md").read_text()
    assert tab.follow(".blocker").each(CASES) == [f"test_cast_{n}" for n in range(4)]


def test_failures_are_listed_as_faults_titled_by_their_triggers(tab):
    titles = tab.open(f"failures.html?{OFFICIAL}&q=MaxPool").each(".fault .name")
    assert len(titles) == 1 and "ceil_mode=1" in titles[0] and "…" not in titles[0]
    assert tab.each(".fault .size") == ["3"]  # whose messages differ


def test_the_worst_fault_comes_first_and_each_severity_has_a_total(tab):
    tab.open(f"failures.html?{OFFICIAL}")
    order = ["crash", "wrong values", "error", "within the error model", "unsupported", "not loaded"]
    assert list(dict.fromkeys(tab.each(".fault .status"))) == order
    totals = ["1 crash", "5 with wrong values", "1 error", "1 within the error model", "4 unsupported"]
    assert tab.each(".figure") == [*totals, "1 not loaded"]
    assert "off by up to 5.0e-8" in tab.follow(".figure", "within").text(".fault")
    assert "ULP" not in tab.follow(".fault").text()


def test_status_lines_follow_the_selectors(tab):
    tab.open(f"operator.html?op=MaxPool&{MINE}")
    assert tab.each(".current .cell") == ["3 of 9", "all 2"]
    assert tab.choose("variant", "half").text(".current .verdict").endswith("float16; passes all 2 cases")
    assert tab.each(".current .cell.s-pass") == ["all 2"]
    tab.choose("variant", "").choose("suite", "matrix").click(".others summary")
    assert "numpy has not run the matrix suite" in tab.each(".line")


def test_an_empty_view_gives_the_true_reason(tab):
    assert "numpy has not run the matrix suite" in tab.open("failures.html?backend=numpy&suite=matrix").text()
    assert tab.choose("suite", "onnx").text(".empty") == "numpy has no failure in the official suite."
    assert "“tpyo” is in no name" in tab.choose("backend", "mine").search("tpyo").text(".empty")
    assert "“tpyo” is in no name" in tab.open(f"operator.html?op=Conv&{MINE}&q=tpyo").text(".empty")
    assert "has the status “crash”" in tab.search("").choose("status", "crash").text(".empty")


def test_the_search_of_failures_covers_cases_dtypes_statuses_and_messages(tab):
    tab.open(f"failures.html?{OFFICIAL}")
    for query, op in {"crash": "Einsum", "int4": "Cast", "test_loop_odd": "Loop", "SIGFPE": "Einsum"}.items():
        [title] = tab.search(query).each(".fault .name")
        assert title.startswith(op), query


def test_a_link_to_something_unknown_gets_a_notice_and_no_other_data(tab):
    tab.open("failures.html?backend=tensorrt")
    assert tab.text(".notice") == "This site has no backend named “tensorrt”." and not tab.each(".fault")
    assert "so this shows mine" in tab.open("failures.html?backend=MINE").text(".notice")
    assert tab.each(".fault")
    assert "knows no “cause”" in tab.open(f"operator.html?op=Conv&{MINE}&cause=3").text(".notice")
    assert "no suite named “nightly”" in tab.open("matrix.html?suite=nightly").text(".notice")
    assert "has no fault “00”" in tab.open(f"fault.html?{MINE}&id=00").text(".notice")


def test_a_fault_has_a_stable_page_with_its_model_values_and_command(tab):
    tab.open(f"fault.html?{MINE}&id={CEIL_FAULT.id}")  # the id comes from other runs than the site's
    assert tab.text("h1") == CEIL_FAULT.title and "wrong values 3 cases" in tab.text("h1 + .chips")
    assert "Triggers ceil_mode=1" in tab.text(".facts")
    drawn = ["x", "float32[1, 1, 4]", "MaxPool", "ceil_mode=1", "kernel_shape=[2,2]", "y", "float32[1, 1, 2]"]
    assert tab.each(".smallest svg text", "e.textContent") == drawn
    assert tab.each(".smallest .sample tr") == ["at expected actual", "[0, 0, 1] 0.54 1.5"]
    assert tab.text(".smallest .command pre") == "opcheck show test_pool_ceil --backend mine --suite onnx"
    assert tab.each(CASES) == CEIL


def test_a_case_has_a_stable_page_even_if_its_run_recorded_no_model(tab):
    tab.open(f"case.html?{OFFICIAL}&op=Loop&case=test_loop_odd")
    assert tab.text("h1") == "test_loop_odd" and "holds no picture" in tab.text()
    assert len(tab.each("a.beside")) == 12
    assert "No case named “gone”" in tab.open(f"case.html?{OFFICIAL}&op=Loop&case=gone").text(".notice")


def test_slow_data_shows_a_loading_state_and_never_the_last_backends_cells(tab, site):
    arrived = threading.Event()

    class Slow(SimpleHTTPRequestHandler):
        def do_GET(self):
            if "cells-" in self.path:
                arrived.wait()
            super().do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Slow, directory=site)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            tab.site = f"http://127.0.0.1:{server.server_port}"
            arrived.set()
            assert tab.open(f"matrix.html?{MINE}&q=MaxPool").each(".grid .s-fail")
            arrived.clear()
            tab.fill("[name=backend]", "numpy").wait("document.querySelector('.loading')")
            assert not tab.each(".grid")
            arrived.set()
            assert labels(tab.drawn(), "MaxPool-22") == ["MaxPool-22: 6 pass"]
        finally:
            arrived.set()
            server.shutdown()


def test_the_search_finds_what_was_typed(tab):
    tab.open(f"operator.html?op=MaxPool&{OFFICIAL}")
    for query in ("kernel_shape=[2,2]", "kernel_shape=[2, 2]"):
        assert tab.search(query).each(CASES) == [*CEIL, "test_pool_2"]
    assert tab.search('"test_pool_2"').each(CASES) == ["test_pool_2"]
    assert tab.search("int8").each(CASES) == []
    assert tab.search("1.5, expected 0.54").each(CASES) == CEIL
    assert tab.search("bytes, pool_3").each(CASES) == ["test_pool_3", "test_pool_bytes"]
    tab.open(f"matrix.html?{MINE}&show=tested&q=MaxPool Conv")
    assert tab.each(ROWS) == ["Conv", "ConvTranspose", "MaxPool"]
    assert tab.search('"Conv"').each(ROWS) == ["Conv"]
    assert len(tab.open(f"failures.html?{OFFICIAL}&q=MaxPool Conv").each(".fault")) == 2


def test_the_diff_pages_counts_follow_its_search_which_back_keeps(tab):
    tab.open("diff.html")
    assert tab.text("h1") == "3 regressions" and "pass → wrong values" in tab.text(".transition")
    assert tab.fill("#search", "ceil_x").each(".toolbar .chip") == ["Regressions 2 of 3", "Fixes 0 of 10"]
    tab.click(".toolbar .chip").wait("location.hash")
    assert tab.fill("#search", "tpyo").text("#no-hit") == "“tpyo” is in no listed change."
    tab.value("history.back()")
    tab.wait("document.querySelector('#search').value === 'ceil_x'")
    assert tab.open("pair.html").text(".lead").startswith(f"From numpy in run1 to {OTHERS[0]} in run1")
    tab.back().wait("document.querySelector('#search').value === 'ceil_x'")  # a timer puts it back
    assert tab.each(".item .name") == CEIL[1:]


def test_the_graphs_suite_has_a_grid_of_producers_against_consumers(tab):
    tab.open("matrix.html?by=graph")
    assert labels(tab, "") == [
        "Add → Add: no such graph ran",
        "Add → Clip: 1 pass",
        "Relu → Add: 1 pass",
        "Relu → Clip: 1 wrong answer (1 with wrong values)",
    ]
    assert sorted(tab.each(".values code")) == ["Cast", "layer_norm"]
    assert tab.follow(".cell", "Relu → Clip").each(CASES) == ["test_relu_clip"]


def test_on_a_phone_nothing_is_cut_off_and_no_number_wraps(tab):
    tab.resize(390, 800)
    views = [f"matrix.html?{MINE}&show=tested&by={by}" for by in ("backend", "dtype", "variant", "opset")]
    lists = [f"failures.html?{MINE}", f"operator.html?op=Abs&{MINE}", f"fault.html?{MINE}&id={CEIL_FAULT.id}"]
    for address in ["index.html", "diff.html", *lists, *views]:
        assert tab.open(address).value("document.documentElement.scrollWidth") <= 390, address
        cut = tab.each(
            ".cell, th, .total, .status, .name", "e.clientWidth && e.scrollWidth > e.clientWidth + 1"
        )
        assert not any(cut), address
        assert all(tab.each(".chip b, .figure b, .size b", "e.offsetHeight < 30")), address
    assert "1,200 of 1,442" in tab.each(".total")
    assert all(
        tab.each(".grid .cell", "(({left, right}) => left > 0 && right < 390)(e.getBoundingClientRect())")
    )
    assert labels(tab, "Scaler-1") == ["Scaler-1: 1 pass"]


def test_twelve_backends_fit_a_laptop_with_their_whole_names(tab):
    tab.open("matrix.html?by=backend&show=tested")
    assert tab.each("thead th[scope=col]") == [SHOWN_HOSTILE, "mine", "numpy", *OTHERS]
    assert tab.each(".scroller", "e.scrollWidth <= e.clientWidth") == [True]


def test_back_and_reload_keep_the_scroll_the_focus_open_rows_and_show_more(tab):
    tab.open(f"failures.html?by=case&{MINE}&suite=matrix").click(".more").click(".case summary", "big_77")
    tab.wait("document.querySelector('.case[open] .case-view')")
    own = ".case[open] .small a"
    place = (
        "[Math.round(scrollY), document.querySelectorAll('.case').length, document.activeElement.textContent]"
    )
    tab.on(own, "", "(e.scrollIntoView({block: 'center'}), e.focus())")
    before = tab.value(place)
    assert before[0] > 2000 and before[1] == 244
    assert tab.reload().value(place) == before
    assert tab.follow(own).back().value(place) == before
    tab.open(f"matrix.html?{MINE}").follow(".cell", "Range-11").back()
    assert tab.focused == "Range-11: 1 pass" and tab.each(".scroller", "e.scrollTop > 1000") == [True]


def test_a_link_with_a_search_lands_on_its_hits(tab):
    tab.resize(390, 600)
    tab.open(f"operator.html?op=MaxPool&{MINE}&q=bytes")
    assert tab.each(".case", "((top) => top > 0 && top < 400)(e.getBoundingClientRect().top)") == [True]


def test_arrow_keys_keep_their_column_and_the_focus_stays_in_sight(tab):
    tab.open(f"matrix.html?{MINE}").focus(".cell", "Add-13").press(*["ArrowDown"] * 30, *["ArrowUp"] * 29)
    in_sight = "((r) => document.activeElement.contains(document.elementFromPoint(r.x + 4, r.y + 4)))"
    assert tab.value(f"{in_sight}(document.activeElement.getBoundingClientRect())")
    tab.press("ArrowUp")
    assert tab.focused == "Add-13: untested"
    tab.resize(390, 800)
    tab.open(f"matrix.html?by=dtype&{MINE}&q=Cast").focus(ROWS).press("End", "Home", "ArrowRight")
    assert tab.value(f"{in_sight}(document.activeElement.getBoundingClientRect())")


def test_the_keyboard_alone_reads_a_cells_counts_and_pages_through_its_cases(tab):
    tab.open(f"matrix.html?{MINE}").press("/", *'"Abs"')
    tab.drawn().press(*["Tab"] * 6, "End")
    assert tab.text(".readout") == "Abs-13: 242 wrong answers (242 with wrong values), 1,200 pass"
    tab.leave(lambda: tab.press("Enter")).focus(".content .more").press("Enter")
    assert tab.each(CASES)[50] in tab.focused


def test_pages_explain_their_words_and_use_one_name_for_each_thing(tab):
    tab.open("index.html").click("#terms summary")
    assert {"disputed", "self-only", "matrix suite"} <= set(tab.each("#terms dt"))
    assert "numpy opcheck's own engine" in tab.text(".ranking")
    for address in (
        "index.html",
        "diff.html",
        f"operator.html?op=MaxPool&{MINE}",
        f"matrix.html?by=variant&{MINE}",
    ):
        text = tab.open(address).value("document.querySelector('main').textContent")
        assert not re.search(r"onnx suite|\bhalf\b|\d/\d|\b[2-9] (wrong answer|crash|error)\b", text), address
    assert tab.on(".cell", "MaxPool as written", "e.textContent") == "5 of 9"  # wrong, as the mark says


def test_rows_show_that_they_open(tab):
    tab.open(f"operator.html?op=MaxPool&{MINE}")
    for selector, part in ((".case summary", "::before"), ("a.fault", "::after")):
        assert set(tab.each(selector, f"getComputedStyle(e, '{part}').rotate")) == {"45deg"}


def test_users_text_stays_text(tab):
    tab.open(f"failures.html?{MINE}&status=error").follow(".fault")
    assert tab.each(CASES) == [SHOWN_HOSTILE] and not tab.each("main img")
    assert tab.follow("h2 .case-name").text("h1") == SHOWN_HOSTILE
    assert tab.text(".command pre").startswith("opcheck show $'<img")
    tab.open("index.html").follow(".ranking th a", "onerror")
    assert tab.each("[name=backend]", "e.value") == [SHOWN_HOSTILE] and not tab.each("main img, .notice")


def test_unloaded_cases_and_other_domains_stand_apart(tab):
    assert tab.open(f"operator.html?op=Elu&{MINE}").each(".case .status") == ["not loaded"]
    assert tab.open(f"matrix.html?{MINE}&q=Tree").each(".domain")[-1] == "vendor.ops, outside the ONNX scores"


def test_the_theme_can_be_switched_and_stays(tab):
    background = "getComputedStyle(document.body).backgroundColor"
    light = tab.open("index.html").value(background)
    assert tab.click("#theme").reload().value(background) != light
    assert tab.click("#theme").value(background) == light
