import hashlib

import pytest

from promptflow_icl.documents.chunking import Fit
from promptflow_icl.documents.reading import frozen_copy, read_chunks
from promptflow_icl.documents.sources import SourceFile
from promptflow_icl.errors import DataError


def test_the_last_line_of_a_long_text_file_is_kept(read):
    chunks = read("a.TXT", "\ufeff" + "Some filler words.\r\n" * 500 + "The key is 42.")
    assert chunks[0].passage.text.startswith("Some") and chunks[-1].passage.text.endswith("is 42.")


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        *(
            (f"a.{suffix}", " \n", "^empty")
            for suffix in ("md", "txt", "rst", "html", "csv", "json")
        ),
        ("a.txt", b"caf\xe9", "^not UTF-8"),
        ("a.txt", "text".encode("utf-16-le"), "^not UTF-8"),
        ("a.rst", "x" * 10_001, "10,000 characters"),
        pytest.param("a.rst", "x\n" * 1_100_000, "^too large: 2.2 MB.* 2 MB", id="large"),
        ("gone.md", None, "^No such file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_file_gives_its_reason(read, name, content, reason):
    with pytest.raises(DataError, match=reason):
        read(name, content)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_file_in_another_encoding_is_refused_whole_however_late_that_shows(read, name):
    row = {"a.csv": "{}\n", "a.jsonl": '{{"text": "{}"}}\n'}[name]
    rows = "".join(map(row.format, ["text", *["plain"] * 3000, "crème brûlée"]))
    with pytest.raises(DataError, match=r"^not UTF-8 text\. Save it as UTF-8"):
        read(name, rows.encode("cp1252"), skipped=[])


def test_a_frozen_copy_gives_the_text_of_its_digest_though_the_file_changes(tmp_path):
    (path := tmp_path / "fees.md").write_text("It costs 100.")
    with frozen_copy(SourceFile(path, "fees.md"), tmp_path) as (copy, digest):
        path.write_text("It costs 900.")
        [chunk] = read_chunks(copy, Fit(len, 100), [])
    assert (chunk.passage.source, chunk.passage.text) == ("fees.md", "It costs 100.")
    assert digest == hashlib.sha256(b"It costs 100.").hexdigest()
    assert list(tmp_path.iterdir()) == [path]
