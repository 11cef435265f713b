import zlib

import pytest

from promptflow_icl.documents import whole_files
from promptflow_icl.errors import DataError
from tests.documents.test_office import pdf, words


def test_a_file_read_in_its_own_process_gives_the_same_chunks(read, monkeypatch):
    here = read("a.md", "---\nday: 2024-01-02\n---\n# São\n\n[B](b.md#c)\n\n## 北京\n\nEnd.")
    monkeypatch.setattr(whole_files, "_SMALL", 0)
    assert read("a.md") == here


def test_a_file_that_swells_is_stopped_at_the_memory_limit(read, monkeypatch):
    packer = zlib.compressobj()
    head, more = (packer.compress(b" " * 10**6) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    swelling = pdf((head + more * 3000).decode("latin-1"))
    monkeypatch.setattr(whole_files, "MAX_MEMORY_MEGABYTES", 200)
    assert read("a.pdf", pdf(words("Fine")))[0].passage.text == "Fine"
    with pytest.raises(DataError, match="too complex to read in 200 MB"):
        read("a.pdf", swelling.replace("/Length", "/Filter/FlateDecode/Length").encode("latin-1"))


@pytest.mark.slow
def test_a_file_that_takes_too_long_is_stopped_at_the_time_limit(read, monkeypatch):
    monkeypatch.setattr(whole_files, "MAX_SECONDS", 1)
    with pytest.raises(DataError, match="and 1 seconds"):
        read("a.md", "[" * 5_000_000)


@pytest.mark.parametrize(("name", "opening"), [("a.json", "["), ("a.json", '{"a":'), ("a.md", ">")])
def test_deep_nesting_is_refused(read, name, opening):
    with pytest.raises(DataError, match="nested"):
        read(name, opening * 100_000)
