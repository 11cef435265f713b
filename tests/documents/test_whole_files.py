import zlib

import pytest

from promptflow_icl.documents import whole_files
from promptflow_icl.errors import DataError
from tests.documents.samples import pdf, text_at


def test_a_large_file_gives_the_same_chunks_as_a_small_one(read):
    text = "---\nday: 2024-01-02\n---\n# São\n\n[B](b.md#c)\n\n## 北京\n\n    x = 1\n    y = 2\n"
    assert read("a.md", text + f"<!--{' ' * 300_000}-->", limit=9) == read("a.md", text, limit=9)


def test_a_file_that_swells_is_stopped_at_the_memory_limit(read, monkeypatch):
    packer = zlib.compressobj()
    head, more = (packer.compress(b" " * 10**6) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    swelling = pdf((head + more * 3000).decode("latin-1"))
    monkeypatch.setattr(whole_files, "MAX_MEMORY_MEGABYTES", 200)
    assert read("a.pdf", pdf(text_at(50, 700, "Fine")))[0].passage.text == "Fine"
    with pytest.raises(DataError, match="too complex to read in 200 MB"):
        read("a.pdf", swelling.replace(b"/Length", b"/Filter/FlateDecode/Length"))


@pytest.mark.slow
def test_a_file_that_takes_too_long_is_stopped_at_the_time_limit(read, monkeypatch):
    monkeypatch.setattr(whole_files, "MAX_SECONDS", 1)
    with pytest.raises(DataError, match="and 1 seconds"):
        read("a.md", "[" * 5_000_000)


@pytest.mark.parametrize(("name", "opening"), [("a.json", "["), ("a.json", '{"a":'), ("a.md", ">")])
def test_deep_nesting_is_refused(read, name, opening):
    with pytest.raises(DataError, match="nested"):
        read(name, opening * 100_000)
