import pytest

from opcheck.support.errors import UsageError
from opcheck.support.files import write_lines


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    def fill_disk():
        yield "par"
        raise OSError(28, "No space left on device")

    (tmp_path / "kept").write_text("old")
    with pytest.raises(UsageError, match="kept: No space"):
        write_lines(tmp_path / "kept", fill_disk())
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "old"}
