import io

import pypdfium2
import pytest

from promptflow_icl.documents import ocr
from promptflow_icl.documents.reading import readers_version
from promptflow_icl.documents.sources import find_files
from promptflow_icl.errors import DataError
from tests.documents.samples import PICTURE, lines_at, pdf

LINES = ["The ferry to the island leaves at seven and costs", "14 euros for each adult passenger."]

needs_ocr = pytest.mark.skipif("eng" not in ocr.languages(), reason="needs the ocr extra")


def scan(format):
    picture = pypdfium2.PdfDocument(pdf(lines_at(50, 700, *LINES)))[0].render(200 / 72).to_pil()
    picture.rotate(0.5, fillcolor="white").save(file := io.BytesIO(), format, dpi=(200, 200))
    return file.getvalue()


@needs_ocr
@pytest.mark.slow
@pytest.mark.parametrize("format", ["pdf", "png", "tiff"])
def test_a_scan_is_read(read, format):
    [chunk] = read(f"a.{format}", scan(format))
    assert (chunk.passage.text, chunk.passage.metadata) == (" ".join(LINES), {"page": 1})


@needs_ocr
@pytest.mark.slow
def test_a_picture_without_text_is_named(read):
    with pytest.raises(DataError, match="OCR found no text"):
        read("a.pdf", pdf(PICTURE))


@needs_ocr
def test_installing_ocr_changes_the_readers_version(request):
    with_ocr = readers_version()
    request.getfixturevalue("without_ocr")
    assert readers_version() != with_ocr


def test_without_ocr_a_picture_is_named_with_the_way_to_read_it(tmp_path, without_ocr):
    (tmp_path / "letter.png").write_bytes(b"any")
    files, [skipped] = find_files([tmp_path])
    assert not files and 'pip install ".[ocr]"' in skipped.reason
