"""Who may read an index."""

import pytest

from tests.index.helpers import build


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "docs").mkdir()
    add(tmp_path / "docs/a.txt", 0o644)
    return tmp_path / "docs"


def add(file, mode):
    file.write_text(f"The text of {file.name}")
    file.chmod(mode)


def shared_bits(index):
    paths = [index.path, *index.path.rglob("[!.]*")]
    return {path.stat().st_mode & 0o044 for path in paths}


@pytest.mark.parametrize("existed", [False, True])
def test_an_index_is_its_owners_alone(docs, tmp_path, existed):
    if existed:
        (tmp_path / "index").mkdir()
        (tmp_path / "index").chmod(0o755)
    index = build(docs, tmp_path / "index")
    assert (index.path.stat().st_mode & 0o777, shared_bits(index)) == (0o700, {0})


def test_an_index_that_its_owner_shared_stays_so_until_it_takes_in_a_private_file(docs, tmp_path):
    index = build(docs, tmp_path / "index")
    index.path.chmod(0o755)
    add(docs / "b.txt", 0o644)
    index.update()
    assert shared_bits(index) == {0o044}
    for name, mode in {"c.txt": 0o640, "d.txt": 0o600}.items():
        add(docs / name, mode)
        with pytest.warns(match="closed to them too"):
            index.update()
        assert shared_bits(index) == {mode & 0o044}
