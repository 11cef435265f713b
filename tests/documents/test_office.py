import io
import zipfile

import pytest

from promptflow_icl.errors import DataError

SCAN = "q 600 0 0 800 0 0 cm BI /W 1 /H 1 /CS /G /BPC 8 ID x EI Q "


def words(text):
    return f"BT /F 12 Tf 50 700 Td ({text}) Tj ET"


def pdf(*pages, trailer=""):
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for page in pages:
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources{font}"
            f"/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(page)}>>\nstream\n{page}\nendstream",
        ]
    body = "".join(f"{n} 0 obj\n{content}\nendobj\n" for n, content in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R{trailer}>>\n%%EOF"


def docx(body):
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        document = f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>'
        archive.writestr("word/document.xml", document)
        style = '<w:style w:type="paragraph" w:styleId="Title"><w:name w:val="Title"/></w:style>'
        style += '<w:style w:type="character" w:styleId="Note"><w:rPr><w:vanish/></w:rPr></w:style>'
        archive.writestr("word/styles.xml", f'<w:styles xmlns:w="{namespace}">{style}</w:styles>')
    return file.getvalue()


def paragraph(text, style="Normal"):
    return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>'


def test_pdf_pages_count_from_one_and_scanned_ones_are_named(read):
    skipped = []
    pages = pdf(words("First"), SCAN, "", SCAN + words("4"), words("Last"))
    passages = [chunk.passage for chunk in read("a.pdf", pages, skipped=skipped)]
    assert [(p.metadata["page"], p.text) for p in passages] == [(1, "First"), (4, "4"), (5, "Last")]
    assert [(s.source, s.reason[:19]) for s in skipped] == [("a.pdf", "pages 2, 4: scanned")]


def test_a_pdf_reads_as_sentences_not_printed_lines(read, shared_data):
    chunks = read("m.pdf", (shared_data / "docs/mixed/WhatisMilvus.pdf").read_bytes())
    text = " ".join(chunk.passage.text for chunk in chunks)
    assert "across a wide range of environments" in text and "On-disk Index" in text


def test_docx_keeps_headings_and_tables(read):
    rows = [("Plan", "Price"), ("Pro", "9")]
    cells = ["".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in row) for row in rows]
    table = "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in cells) + "</w:tbl>"
    body = paragraph("Handbook", "Title") + paragraph("Costs", "Heading1") + paragraph("a &lt;b")
    [chunk] = read("a.docx", docx(body + table))
    assert str(chunk.passage) == "Handbook > Costs: a <b\n\nPlan | Price\nPro | 9"


LOCK = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>/ID[(a)(a)]"


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.pdf", lambda: pdf(SCAN, SCAN), "^scanned"),
        ("a.pdf", lambda: pdf(words("x"), trailer=LOCK), "^encrypted"),
        ("a.pdf", lambda: "not one", "^damaged"),
        ("a.docx", lambda: "not one", "^damaged"),
        ("a.docx", lambda: docx("<w:p>"), "^damaged"),
        ("a.docx", lambda: docx(""), "^empty"),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0", "^encrypted"),
        ("a.docx", lambda: docx(" " * 31_000_000), "unpacks to 31 MB"),
        ("a.docx", lambda: docx("<w:p>" * 5000 + "</w:p>" * 5000), "Excessive depth"),
    ],
)
def test_an_unreadable_file_gives_its_reason(read, name, content, reason):
    with pytest.raises(DataError, match=reason):
        read(name, content())


def test_what_word_hides_is_left_out_and_what_it_strikes_out_is_marked(read):
    marks = {"Fee ": '<w:vanish w:val="0"/>', "100": "<w:strike/>", "margin": "<w:vanish/>"}
    marks |= {"secret": '<w:rStyle w:val="Note"/>'}
    runs = "".join(f"<w:r><w:rPr>{m}</w:rPr><w:t>{text}</w:t></w:r>" for text, m in marks.items())
    assert read("a.docx", docx(f"<w:p>{runs}</w:p>"))[0].passage.text == "Fee ~~100~~"
