"""Keeps every test away from the user's cache, stored runs and CI summary."""

import os

import pytest

import opcheck  # noqa: F401  before any test loads onnxruntime, whose telemetry it turns off


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """One cache for the session and all its workers, so that suites and kernels are built once."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "opcheck-cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPCHECK_CACHE", os.environ.get("OPCHECK_CACHE", str(folder)))
        for name in ("OPCHECK_RESULTS", "OPCHECK_CACHE_MB", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache, for a test that fills or damages it."""
    monkeypatch.setenv("OPCHECK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty working directory, under which runs are stored."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"
