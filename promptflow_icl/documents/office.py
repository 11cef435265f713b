"""PDF and Word files."""

import io
import re
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

import mammoth
import pypdfium2
from lxml import etree

from promptflow_icl.documents import html
from promptflow_icl.documents.outline import Outline, Section
from promptflow_icl.errors import DataError

MAX_PAGES = 20_000
MAX_UNPACKED_MEGABYTES = 30

_PROGRAMS_OWN_TITLE = re.compile(r"(?i)untitled|^microsoft |^powerpoint |^about:|\.[a-z]{3,4}$")
_XML_PARTS = (".xml", ".rels")
_WORD = {"w": "http://schemas.openxmlformats.org/wordprocessingml/2006/main"}
_VANISH = "w:rPr/w:vanish[not(@w:val = '0' or @w:val = 'false' or @w:val = 'off')]"
_IS_HIDDEN = etree.XPath(_VANISH, namespaces=_WORD)
_HIDDEN_STYLES = etree.XPath(f"w:style[{_VANISH}]/@w:styleId", namespaces=_WORD)
_STYLES_OF = etree.XPath("w:rPr/w:rStyle/@w:val | ../w:pPr/w:pStyle/@w:val", namespaces=_WORD)
_WORD_STYLES = """
p[style-name='Title'] => h1.docx-title:fresh
p[style-name='Source Code'] => pre:separator('\\n')
p[style-name='Code'] => pre:separator('\\n')
p[style-name='HTML Preformatted'] => pre:separator('\\n')
"""


def read_pdf(path: Path) -> Outline:
    try:
        with path.open("rb") as file, closing(pypdfium2.PdfDocument(file)) as pdf:
            if len(pdf) > MAX_PAGES:
                raise DataError(f"too large: the limit is {MAX_PAGES:,} pages. Split it.")
            title = pdf.get_metadata_value("Title").strip()
            pages = [_read_page(pdf, index) for index in range(len(pdf))]
    except pypdfium2.PdfiumError as error:
        if re.search("password|security", str(error), re.IGNORECASE):
            raise DataError("encrypted. Save a copy without the password.") from error
        raise DataError("damaged, or not a PDF.") from error
    lost = ""
    if scans := [str(number) for number, (_, is_scan) in enumerate(pages, 1) if is_scan]:
        if len(scans) == len(pages) or not any(text for text, _ in pages):
            raise DataError("scanned: its pages are pictures, not text. Run OCR on it first.")
        which = f"page{'s' if len(scans) > 1 else ''} {', '.join(scans)}"
        lost = f"{which}: scanned or a picture, with no text to read. Run OCR on the file."
    words = {word for text, _ in pages for word in re.findall(r"[\w-]+", text.lower())}
    sections = [Section(_unwrap(text, words), page=n) for n, (text, _) in enumerate(pages, 1)]
    return Outline(sections, "" if _PROGRAMS_OWN_TITLE.search(title) else title, lost=lost)


def _read_page(pdf: Any, index: int) -> tuple[str, bool]:
    """The page's text, and whether it is a picture with at most a stamp or page number."""
    with closing(pdf[index]) as page:
        if len(text := page.get_textpage().get_text_bounded().strip()) > 40:
            return text, False
        if not text:
            return "", any(page.get_objects())
        images = page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])
        boxes = (image.get_bounds() for image in images)
        area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
        return text, area > page.get_width() * page.get_height() / 2


def _unwrap(text: str, words: set[str]) -> str:
    """Undo line breaks in mid-sentence. A word keeps its hyphen if `words` has it that way."""

    def mend(broken: re.Match[str]) -> str:
        hyphenated = f"{broken[1]}-{broken[2]}"
        return hyphenated if hyphenated.lower() in words else broken[1] + broken[2]

    text = "\n".join(line.rstrip() for line in text.splitlines())
    text = re.sub(r"\b(\w*+)[\x02\ufffe](\w*)", mend, text)  # PDFium's marks for a broken word.
    text = re.sub(r"(?<=.{20}[\u4e00-\u9fff，、])\n(?=[\u4e00-\u9fff])", "", text)
    return re.sub(r"(?<=.{50}[\w,])\n(?=(\w))", lambda m: " " if m[1].islower() else "\n", text)


def read_docx(path: Path) -> Outline:
    with path.open("rb") as file:
        if file.read(4) == b"\xd0\xcf\x11\xe0":
            raise DataError("encrypted, or an old .doc file. Save it as .docx, with no password.")
        try:
            _check_unpacked_size(archive := zipfile.ZipFile(file))
            converted = mammoth.convert_to_html(
                _without_hidden_text(archive),
                style_map=_WORD_STYLES,
                include_embedded_style_map=False,
                convert_image=lambda image: [],
            )
        except (DataError, RecursionError, MemoryError):
            raise
        except Exception as error:  # A damaged file fails in the zip, the XML or the converter.
            raise DataError(f"damaged, or not a Word file ({error}).") from error
    return Outline(html.sections(html.parse(converted.value)))


def _without_hidden_text(archive: zipfile.ZipFile) -> io.BytesIO:
    """A copy without pictures, and without the text that Word hides: mammoth would show it."""
    parts = {name: archive.read(name) for name in archive.namelist() if name.endswith(_XML_PARTS)}
    if any(b"vanish" in content for content in parts.values()):
        parser = etree.XMLParser(resolve_entities=False)
        roots = {name: etree.fromstring(part, parser) for name, part in parts.items() if part}
        styles = {id_ for root in roots.values() for id_ in _HIDDEN_STYLES(root)}
        for name, root in roots.items():
            for run in root.findall(f".//{{{_WORD['w']}}}r"):
                if _IS_HIDDEN(run) or not styles.isdisjoint(_STYLES_OF(run)):
                    run.clear()
            parts[name] = etree.tostring(root)
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as kept:
        for name, content in parts.items():
            kept.writestr(name, content.replace(b"<w:dstrike/>", b"<w:strike/>"))
    return copy


def _check_unpacked_size(archive: zipfile.ZipFile) -> None:
    size = sum(part.file_size for part in archive.infolist() if part.filename.endswith(_XML_PARTS))
    if size > MAX_UNPACKED_MEGABYTES * 10**6:
        raise DataError(
            f"too large: it unpacks to {size / 10**6:,.0f} MB, "
            f"and the limit is {MAX_UNPACKED_MEGABYTES} MB. Split it."
        )
