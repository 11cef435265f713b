"""PDF files."""

import re
from contextlib import closing
from functools import cache
from io import BytesIO
from itertools import groupby
from typing import Any

import pypdfium2
from pypdfium2 import raw

from promptflow_icl.documents import ocr
from promptflow_icl.documents.layout import Box, Line, Table, Word, lines_of
from promptflow_icl.documents.outline import PLACEHOLDER_TITLE, Outline, Section
from promptflow_icl.documents.pages import Page, sections_of
from promptflow_icl.documents.pdf_words import words_by_direction
from promptflow_icl.errors import DataError
from promptflow_icl.tabular.headers import is_number

MAX_PAGES = 20_000

_STAMP_CHARS = 40  # A scan may have this much real text: a stamp, or the page's number.
_MAX_BORDERS = 3000  # More lines than this are a drawing.
_MAX_PAGES_WITH_BORDERS = 500  # Later tables are found by their gutters, to stay within the time.
_SCAN_DPI, _MAX_SCAN_PIXELS = 300, 5000
# Office programs and browsers, in which hyphenation is off by default.
_KEEPS_WORDS_WHOLE = re.compile("Microsoft|Office|Skia")


def read(content: bytes) -> Outline:
    try:
        with closing(pypdfium2.PdfDocument(content)) as pdf:
            if len(pdf) > MAX_PAGES:
                raise DataError(f"too large: the limit is {MAX_PAGES:,} pages. Split it.")
            pdf.init_forms()
            title, maker = map(pdf.get_metadata_value, ["Title", "Producer"])
            reader = _PageReader(content)
            pages = [reader.read(pdf, index) for index in range(len(pdf))]
    except pypdfium2.PdfiumError as error:
        if re.search("password|security", str(error), re.IGNORECASE):
            raise DataError("encrypted. Save a copy without the password.") from error
        raise DataError("damaged, or not a PDF.") from error
    sections = sections_of(pages, hyphenates=not _KEEPS_WORDS_WHOLE.search(maker))
    outline = Outline(sections, title if _is_own_title(title, sections) else "")
    if scans := reader.unread_scans:
        why = ocr.FAILED if ocr.languages() else ocr.ADVICE
        if len(scans) == len(pages) or not any(page.content for page in pages):
            raise DataError(f"scanned: its pages are pictures, not text. {why}")
        which = f"page{'s' if len(scans) > 1 else ''} {', '.join(map(str, scans))}"
        outline.unread.append(f"{which}: scanned or a picture, with no text to read. {why}")
    return outline


def _is_own_title(title: str, sections: list[Section]) -> bool:
    """Programs fill in a title, in any language. A short one counts if the text has its words."""
    if PLACEHOLDER_TITLE.search(title):
        return False
    words = re.findall(r"[^\W\d_]{3,}", title.lower())
    text = " ".join(f"{section.heading} {section.text}" for section in sections[:200]).lower()
    return len(words) > 2 or (bool(words) and 2 * sum(word in text for word in words) >= len(words))


class _PageReader:
    def __init__(self, content: bytes) -> None:
        self.unread_scans: list[int] = []
        self.pages_with_borders = 0
        self.plumber = cache(lambda: _open_with_pdfplumber(content))

    def read(self, pdf: Any, index: int) -> Page:
        with closing(pdf[index]) as page:
            directions = words_by_direction(page)
            if _is_scan(page, [word for words in directions.values() for word in words]):
                if scanned := _recognised(page):
                    return Page(page.get_height(), [*lines_of(scanned)])
                self.unread_scans.append(index + 1)
            result = Page(page.get_height())
            for turn, words in sorted(directions.items(), key=lambda pair: -len(pair[1])):
                lines = lines_of(words)
                if turn == page.get_rotation() // 90 and _may_have_borders(page, lines):
                    result.content += _with_tables(words, self.bordered_tables(index))
                else:
                    result.content += lines
            return result

    def bordered_tables(self, index: int) -> list[list[Box]]:
        """The cells of each table. pdfplumber is slow, so only pages that may have one ask it."""
        self.pages_with_borders += 1
        if self.pages_with_borders > _MAX_PAGES_WITH_BORDERS:
            return []
        try:
            with closing(self.plumber().pages[index]) as page:
                left, top = page.mediabox[:2]
                return [
                    [(x0 - left, y0 - top, x1 - left, y1 - top) for x0, y0, x1, y1 in table.cells]
                    for table in page.find_tables()
                ]
        except Exception:  # It is stricter than PDFium. The table is then found by its gutters.
            return []


def _open_with_pdfplumber(content: bytes) -> Any:
    import pdfplumber

    return pdfplumber.open(BytesIO(content))


def _is_scan(page: Any, words: list[Word]) -> bool:
    if not words:
        return any(page.get_objects())
    if sum(len(word.text) + 1 for word in words) > _STAMP_CHARS:
        return False
    boxes = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(area > page.get_width() * page.get_height() / 2)


def _recognised(page: Any) -> list[Word]:
    if not ocr.languages():
        return []
    scale = min(_SCAN_DPI / 72, _MAX_SCAN_PIXELS / max(page.get_size()))
    return ocr.recognise(page.render(scale, grayscale=True).to_pil(), scale)


def _may_have_borders(page: Any, lines: list[Line]) -> bool:
    """Whether upright lines are drawn on the page, and some of its text stands side by side."""
    levels = [round(line.baseline) for line in lines]
    if len(levels) - len(set(levels)) < 2:
        return False
    boxes = [path.get_bounds() for path in page.get_objects([raw.FPDF_PAGEOBJ_PATH])]
    up = 0 if page.get_rotation() % 180 else 1
    return len(boxes) <= _MAX_BORDERS and any(box[up + 2] - box[up] > 6 for box in boxes)


def _with_tables(words: list[Word], tables: list[list[Box]]) -> list[Line | Table]:
    """The page's lines, with each table in the place of its first word."""
    found: dict[Word, int] = {}
    filled: dict[int, Table] = {}
    for number, cells in enumerate(tables):
        inside = {cell: [word for word in words if _holds(cell, word)] for cell in cells}
        if table := _table(inside):
            filled[number] = table
            found |= {word: number for own in inside.values() for word in own}
    content: list[Line | Table] = []
    values = [word for word in words if word.is_value and word not in found]
    drawn = (word for word in words if not word.is_value or word in found)
    runs = [(number, list(run)) for number, run in groupby(drawn, found.get)]
    prose = [run for number, run in runs if number is None]
    for value in values:
        nearest = min(
            prose, key=lambda run: min(abs(w.baseline - value.baseline) for w in run), default=None
        )
        if nearest is None:
            runs.append((None, [value]))
        else:
            nearest.append(value)
    for own, run in runs:
        if own is None:
            content += lines_of(run)
        elif own in filled:
            content.append(filled.pop(own))
    return content


def _holds(cell: Box, word: Word) -> bool:
    left, top, right, bottom = cell
    return (
        top <= word.baseline - word.size / 3 < bottom
        and left <= (word.left + word.right) / 2 < right
    )


def _table(cells: dict[Box, list[Word]]) -> Table | None:
    """None for a frame around text, or for borders that do not part all of the rows."""
    lines = {cell: lines_of(words) for cell, words in cells.items() if words}
    tops, lefts = sorted({cell[1] for cell in lines}), sorted({cell[0] for cell in lines})
    # A cell that is merged downwards is in every row that it covers.
    covering = {
        (top, cell[0]): own
        for cell, own in lines.items()
        for top in tops
        if cell[1] <= top < cell[3]
    }
    rows = [[covering.get((top, left), []) for left in lefts] for top in tops]
    holds_rows = any(
        len(own) > 1 and all(is_number(line.text) for line in own) for own in lines.values()
    )
    return Table(rows) if len(tops) > 1 and len(lefts) > 1 and not holds_rows else None
