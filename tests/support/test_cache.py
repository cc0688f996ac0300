import os
import subprocess
import sys
import time

from opcheck.support.cache import clear_cache, trim_cache, using_cache


def put(path, days_old):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(1 << 20))
    os.utime(path, (time.time() - days_old * 86400,) * 2)


def names(folder):
    return {path.name for path in folder.glob("[!.]*/**/*") if path.is_file()}


def test_trimming_drops_what_was_used_longest_ago(own_cache, monkeypatch):
    for name, age in {"kernels/c/old": 3, "suites/older": 4, "kernels/new": 1, "suites/newer": 0.5}.items():
        put(own_cache / name, age)
    monkeypatch.setenv("OPCHECK_CACHE_MB", "2")
    trim_cache()
    assert names(own_cache) == {"new", "newer"}


def test_the_bound_holds_after_every_command(own_cache, monkeypatch):
    monkeypatch.setenv("OPCHECK_CACHE_MB", "2")
    for number, folder in enumerate(["kernels", "kernels", "suites/a", "suites/a", "trend", "kernels"]):
        with using_cache():
            put(own_cache / folder / str(number), 0)
        assert len(names(own_cache)) == min(number + 1, 2)


def test_a_suite_stays_while_a_command_may_be_reading_it(own_cache, monkeypatch):
    monkeypatch.setenv("OPCHECK_CACHE_MB", "0")
    with using_cache():
        for name, age in {"suites/in-use": -0.001, "suites/old": 1, "kernels/loaded": -0.001}.items():
            put(own_cache / name, age)
        trim_cache()
        assert names(own_cache) == {"in-use"}
    assert names(own_cache) == set()


def test_a_killed_command_keeps_nothing_in_the_cache(own_cache, monkeypatch):
    monkeypatch.setenv("OPCHECK_CACHE_MB", "0")
    dying = "import os, opcheck.support.cache\nwith opcheck.support.cache.using_cache(): os._exit(0)"
    subprocess.run([sys.executable, "-c", dying], check=True)
    put(own_cache / "suites/new", -0.001)
    trim_cache()
    assert names(own_cache) == set()


def test_clearing_leaves_files_that_are_not_the_caches_own(own_cache):
    for name in ("kernels/k", "suites/s", "notes.txt"):
        put(own_cache / name, 0)
    assert clear_cache() == (2 << 20, 0)
    assert (names(own_cache), (own_cache / "notes.txt").exists()) == (set(), True)
