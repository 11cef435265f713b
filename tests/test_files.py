import pytest

from promptflow_icl.errors import DataError
from promptflow_icl.files import read_text, replacing, write_text


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    (path := tmp_path / "saved.json").touch(0o600)
    write_text(path, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path):
    write_text(path := tmp_path / "saved.json", "old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write("half")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_file_with_no_end_is_refused_at_the_limit():
    with pytest.raises(DataError, match="over the limit of 2 MB"):
        read_text("/dev/zero", 2_000_000)
