import pytest

from opcheck.runner.suites import open_suite, packed
from opcheck.support.cache import tree_digest


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("runner/ir_version.py", True),
        ("runner/errata.toml", True),
        ("engine/ops/codebooks.npz", True),
        ("runner/__pycache__/case.pyc", False),
        ("runner/.case.py.swp", False),
    ],
)
def test_the_digest_follows_every_source_and_data_file(tmp_path, name, counts):
    (tmp_path / name).parent.mkdir(parents=True)
    digests = set()
    for text in "ab":
        (tmp_path / name).write_text(text)
        digests.add(tree_digest(tmp_path))
    assert len(digests) == 1 + counts


def test_other_source_generates_a_suite_again(own_cache, monkeypatch):
    for digest in ("a", "a", "b"):
        monkeypatch.setattr(packed, "source_digest", digest.lower)
        open_suite("matrix", ops=["Not"])
    assert len(list(own_cache.rglob("*.cases"))) == 2
