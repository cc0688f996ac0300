from contextlib import nullcontext

import pytest

from opcheck.runner.jobs.resume import code_digests
from opcheck.runs.merge import merge
from opcheck.support.errors import UsageError
from tests.made_runs import made_run

FIRST = made_run("a:pass", shard="1/2", hardware={"cpu": "x"}, versions={"onnx": "1"})


def test_shards_join_in_any_order_and_from_any_hardware():
    run = merge([made_run("b:fail", shard="2/2", hardware={"cpu": "y"}), FIRST])
    assert [(result.case, result.status) for result in run.results] == [("a", "pass"), ("b", "fail")]
    assert (run.complete, run.header.shard, run.header.hardware) == (True, None, {"cpu": "x; y"})


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ([], "missing shard 2/2"),
        ([FIRST], "1/2 is given twice"),
        ([made_run("b:pass")], "not a shard"),
        ([made_run("b:pass", shard="2/3")], "one of 2"),
        ([made_run("b:pass", shard="2/2", complete=False)], "incomplete"),
        ([made_run("a:pass", shard="2/2")], "more than one shard"),
        ([made_run("b:pass:c", shard="2/2")], "backends"),
        ([made_run("b:pass", shard="2/2", commit="abc")], "commit"),
        ([made_run("b:pass", shard="2/2", suite_digest="other")], "suite digest"),
        ([made_run("b:pass", shard="2/2", selection={"ops": ["Abs"]})], "selection"),
        ([made_run("b:pass", shard="2/2", versions={"onnx": "2"})], "onnx version"),
    ],
)
def test_a_missing_repeated_or_mismatched_shard_is_refused(others, message):
    with pytest.raises(UsageError, match=message):
        merge([FIRST, *others])


def test_shards_may_come_from_unlike_builds_of_python():
    shards = [made_run(f"{n}:pass", shard=f"{n}/2", versions={"python": f"3.12.{n}"}) for n in (1, 2)]
    assert merge(shards).header.versions == {"python": "3.12.1; 3.12.2"}


def shards_with(*headers):
    return [made_run(f"{n}:pass", shard=f"{n}/{len(headers)}", **own) for n, own in enumerate(headers, 1)]


CODE = {"digests": {"the code of py:a.py": "1"}}


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"digests": {"the code of py:a.py": "2"}}, "the code of py:a.py differs"),
        (CODE | {"interpreters": {"numpy": "/sdk/bin/python"}}, "use of --python differs"),
        (CODE | {"options": {"nan_check": True}}, "--nan-check differs"),
        (CODE | {"profiles": {"numpy": {"opsets": 17}}}, "profiles differs"),
    ],
)
def test_shards_of_other_code_options_or_profiles_are_refused(other, message):
    with pytest.raises(UsageError, match=message):
        merge(shards_with({}, CODE, other))


def test_a_shard_may_lack_the_gate_or_be_of_a_release_that_records_no_code_and_options():
    gated, ungated = (CODE | {"options": {"timeout": 5, **more}} for more in ({"expect": "known.toml"}, {}))
    assert len(merge(shards_with({}, gated, ungated)).results) == 3


def test_each_machine_may_have_its_own_interpreter_in_a_place_of_its_own():
    headers = [
        CODE
        | {
            "options": {"python": path},
            "interpreters": {"numpy": path},
            "versions": {"backend's python": path},
        }
        for path in ("/one/python", "/other/python")
    ]
    assert len(merge(shards_with(*headers)).results) == 2


@pytest.mark.parametrize(("varied", "merges"), [("node", True), ("server.js", False)])
def test_each_machine_may_have_its_own_build_of_a_program_but_not_its_own_script(tmp_path, varied, merges):
    headers = []
    for content in ("one", "other"):
        for name in ("node", "server.js"):
            (tmp_path / name).write_text(content if name == varied else "")
        headers.append(
            {"digests": code_digests([f"serve:{tmp_path}/node {tmp_path}/server.js"], dirty=False)}
        )
    with nullcontext() if merges else pytest.raises(UsageError, match="the code of serve"):
        merge(shards_with(*headers))
