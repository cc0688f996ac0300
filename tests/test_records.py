import json
import math
from pathlib import Path

import pytest
from msgspec.structs import fields, replace

from opcheck.records import Header, Result, Run, RunWriter, read_run, write_run
from opcheck.support.errors import UsageError

FORMAT_1 = Path(__file__).parent / "fixtures" / "run-format-1.jsonl"
HEADER = Header("id", "2027-01-01T00:00:00+00:00", "onnx", "abc", ["numpy"], ["base"])
PASSED = Result("test_é", "Abs", "numpy", "base", "pass", worst_error=0.0, kernels=0, host_ops=[])
FAILED = replace(PASSED, status="fail", message="a\nb\u2028c", worst_error=math.inf, profile=[("Abs", 0.5)])


@pytest.fixture
def path(tmp_path):
    write_run(Run(HEADER, [PASSED, FAILED], complete=True), tmp_path / "run.jsonl")
    return tmp_path / "run.jsonl"


def test_a_run_reads_back_as_written(path):
    assert read_run(path) == Run(HEADER, [PASSED, FAILED], True, path)


def test_every_line_is_strict_json_with_the_promised_fields(path):
    rows = [json.loads(line, parse_constant=pytest.fail) for line in path.read_text().splitlines()]
    assert rows[0]["format"] == 1
    assert rows[1].keys() >= {"case", "op", "backend", "variant", "status"}
    assert rows[-1] == {"complete": True, "results": 2}


def test_a_streamed_run_is_complete_only_once_finished(path):
    with RunWriter(path, HEADER) as writer:
        writer.add([PASSED])
        assert read_run(path) == Run(HEADER, [PASSED], False, path)
        writer.finish()
    assert read_run(path).complete


def test_a_file_cut_anywhere_after_its_header_reads_as_incomplete(path):
    data = path.read_bytes()
    for size in range(data.index(b"\n"), len(data) - 1):
        path.write_bytes(data[:size])
        run = read_run(path)
        assert not run.complete
        assert run.results == [PASSED, FAILED][: len(run.results)]


def test_a_file_that_lost_a_row_reads_as_incomplete(path):
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:2] + lines[3:]))
    assert not read_run(path).complete


def test_a_bom_crlf_blank_lines_and_unknown_fields_change_nothing(path):
    text = path.read_text().replace('"op"', '"later": 1, "op"').replace("\n", "\r\n\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
    assert read_run(path) == Run(HEADER, [PASSED, FAILED], True, path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "Upgrade opcheck"),
        ('"format": 1', '"other": 1', "not a run file"),
        ('"pass"', '"fine"', "line 2.*status: unknown value"),
        ('"status": "pass"', "oops", "line 2"),
        ('"op": "Abs", ', "", "line 2.*op"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(path, old, new, message):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        read_run(path)


@pytest.mark.parametrize("data", [b"", b"\x80\x04binary", b"[1]\n"])
def test_another_kind_of_file_is_named(path, data):
    path.write_bytes(data)
    with pytest.raises(UsageError, match=r"run\.jsonl is not a run file"):
        read_run(path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_one_message():
    with pytest.raises(UsageError, match="No space left"):
        RunWriter(Path("/dev/full"), HEADER)


def test_a_format_1_file_still_opens_whole():
    run = read_run(FORMAT_1)
    rows = [json.loads(line) for line in FORMAT_1.read_text().splitlines()]
    assert run.complete
    assert {name: getattr(run.header, name) for name in rows[0]} == rows[0]
    for result, row in zip(run.results, rows[1:-1], strict=True):
        assert json.loads(json.dumps({name: getattr(result, name) for name in row})) == row


def with_field(path, line, name, value):
    rows = [json.loads(text) for text in path.read_text().splitlines()]
    rows[line][name] = value
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize("name", [field.name for field in fields(Result)])
def test_a_mistyped_field_of_a_result_is_named(path, name):
    with_field(path, 1, name, [[]])
    with pytest.raises(UsageError, match=rf"line 2: not a result \({name}"):
        read_run(path)


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        *[(1, name, None) for name in ("domain", "attributes", "dtypes", "seconds", "note")],
        *[(0, name, None) for name in ("selection", "time", "backends", "versions", "id")],
        (0, "time", "yesterday"),
        (0, "selection", {"ops": None}),
        (0, "variants", [3]),
        (1, "worst_error", "large"),
        (3, "results", "2"),
    ],
)
def test_a_null_or_senseless_field_is_named(path, line, name, value):
    with_field(path, line, name, value)
    with pytest.raises(UsageError, match=rf"line {line + 1}: .*\({name}"):
        read_run(path)


def test_text_that_is_not_unicode_and_errors_that_are_not_finite_survive(path):
    odd = replace(PASSED, case="t\udcff", attributes={"a\udcff": "\ud800"}, worst_ulp=-math.inf)
    header = Header("id", HEADER.time, "s\udcff", "", ["py:\udcff"], ["base"], {"cases": ["t\udcff"]})
    write_run(Run(header, [odd, replace(PASSED, worst_error=math.nan)], complete=True), path)
    run = read_run(path)
    assert path.read_bytes().isascii()
    assert (run.header, run.results[0], run.complete) == (header, odd, True)
    assert math.isnan(run.results[1].worst_error)


def test_rows_share_what_they_repeat_but_keep_1_apart_from_1_point_0(path):
    rows = [replace(PASSED, dtypes=["int8"], attributes={"p": p}, message="a b") for p in (1, 1, 1.0)]
    write_run(Run(HEADER, rows, complete=True), path)
    first, second, third = read_run(path).results
    for name in ("case", "dtypes", "attributes", "message"):
        assert getattr(first, name) is getattr(second, name)
    assert type(third.attributes["p"]) is float
