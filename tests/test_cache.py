import os
import time

from opcheck.cache import clear_cache, trim_cache


def put(path, days_old):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(1 << 20))
    os.utime(path, (time.time() - days_old * 86400,) * 2)


def names(folder):
    return {path.name for path in folder.rglob("[!.]*") if path.is_file()}


def test_trimming_drops_what_was_used_longest_ago(own_cache, monkeypatch):
    for name, age in {"kernels/c/old": 3, "suites/older": 4, "kernels/new": 1, "suites/newer": 0.5}.items():
        put(own_cache / name, age)
    monkeypatch.setenv("OPCHECK_CACHE_MB", "2")
    trim_cache()
    assert names(own_cache) == {"new", "newer"}


def test_trimming_spares_files_that_another_run_may_be_using(own_cache, monkeypatch):
    put(own_cache / "suites/in-use", 0)
    monkeypatch.setenv("OPCHECK_CACHE_MB", "0")
    trim_cache()
    assert names(own_cache) == {"in-use"}


def test_clearing_leaves_files_that_are_not_the_caches_own(own_cache):
    for name in ("kernels/k", "suites/s", "notes.txt"):
        put(own_cache / name, 0)
    assert clear_cache() == 2 << 20
    assert names(own_cache) == {"notes.txt"}
