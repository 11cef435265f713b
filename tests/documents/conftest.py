import pytest

from promptflow_icl.documents import whole_files
from promptflow_icl.documents.chunking import Fit
from promptflow_icl.documents.reading import read_chunks
from promptflow_icl.documents.sources import SourceFile


@pytest.fixture
def read(tmp_path):
    """Save a file, unless it is there, and give its chunks. A word counts as a token."""

    def read(name, content=None, limit=100, skipped=None):
        path = tmp_path / name
        if content is not None:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        fit = Fit(lambda text: len(text.split()), limit)
        lost = [] if skipped is None else skipped
        chunks = list(read_chunks(SourceFile(path, name), fit, lost))
        assert skipped is not None or not lost
        assert all(fit.holds(str(chunk.passage)) for chunk in chunks)
        assert len({chunk.passage.id for chunk in chunks}) == len(chunks)
        return chunks

    return read


@pytest.fixture
def passages():
    """The passages of one format's reader, without the process that guards a build."""

    def passages(kind, content, name="file"):
        outline = whole_files.read_content(content, kind)
        return [chunk.passage for chunk in outline.chunks(name, Fit(len, 10_000))]

    return passages


@pytest.fixture
def text(passages):
    return lambda kind, content: "\n\n".join(passage.text for passage in passages(kind, content))


@pytest.fixture
def without_ocr(monkeypatch, tmp_path):
    monkeypatch.setenv("TESSDATA_PREFIX", str(tmp_path / "no-models"))
