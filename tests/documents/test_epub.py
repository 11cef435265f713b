import pytest

from promptflow_icl.errors import DataError
from tests.documents.samples import archive

PARTS = {
    "META-INF/container.xml": '<container><rootfile full-path="book/main.opf"/></container>',
    "book/main.opf": '<package xmlns:dc="dc"><dc:title>At Sea</dc:title>'
    '<item id="a" href="text/a.xhtml"/><item id="b" href="text/b%202.xhtml"/>'
    '<spine><itemref idref="b"/><itemref idref="a"/></spine></package>',
    "book/text/b 2.xhtml": "<html><head><title/><script src='s'/></head><h1>Storm</h1><p>It blew.",
    "book/text/a.xhtml": "<body><nav>Contents</nav><p>Voilà: 10<sup>3</sup> miles.</p></body>",
}


def test_chapters_come_in_reading_order_under_the_book_s_title(read):
    chunks = read("a.epub", archive(PARTS))
    assert [str(c.passage) for c in chunks] == [
        "At Sea > Storm: It blew.",
        "At Sea: Voilà: 10^3 miles.",
    ]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"META-INF/encryption.xml": '<e><c URI="book/text/b%202.xhtml"/></e>'}, "DRM"),
        ({"book/text/a.xhtml": None}, "^damaged.*a.xhtml"),
        ({"book/text/a.xhtml": " " * 51_000_000}, "unpacks to 51 MB"),
    ],
)
def test_a_book_is_read_whole_or_not_at_all(text, change, reason):
    with pytest.raises(DataError, match=reason):
        text("epub", archive({name: xml for name, xml in (PARTS | change).items() if xml}))


def test_an_encrypted_font_does_not_stop_a_book(text):
    parts = PARTS | {"META-INF/encryption.xml": '<e><c URI="book/font.otf"/></e>'}
    assert text("epub", archive(parts)).startswith("It blew.")
