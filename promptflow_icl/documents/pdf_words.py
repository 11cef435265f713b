"""The words of a PDF page and where they stand, in the order that the file draws them."""

import ctypes
import math
import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

from pypdfium2 import raw

from promptflow_icl.documents.html import CHECK_BOXES
from promptflow_icl.documents.layout import Box, Word

_BOLD = re.compile(rb"(?i)bold|black|heavy|demi|-medi$|cmbx")
# PDFium puts one of its own marks in place of a hyphen that ends a line.
_WORD = re.compile(r"[^\s\x00-\x1f\ufffe]+[\x02\ufffe]?")


def words_by_direction(page: Any) -> dict[int, list[Word]]:
    """The words for each quarter turn that the page needs to make them upright."""
    glyphs, sheet = _Glyphs(page), page.get_mediabox()
    left, bottom, right, top = page.get_bbox()
    found: dict[int, list[Word]] = {}
    for match in _WORD.finditer(glyphs.text):
        first, last = match.start(), match.end() - 1
        (x, y), (size, turn, bold) = glyphs.origin(first), glyphs.style(first)
        if not (left - 1 <= x <= right + 1 and bottom - 1 <= y <= top + 1):
            continue  # Outside the part of the page that is shown.
        boxes = glyphs.box(first), glyphs.box(last)
        edges = [_turned(sheet, turn, *box[n : n + 2])[0] for box in boxes for n in (0, 2)]
        baseline = _turned(sheet, turn, x, y)[1]
        word = Word(_spelling(glyphs, match), min(edges), max(edges), baseline, size, bold)
        found.setdefault(turn, []).append(word)
    for turn, value in _form_values(page):
        found.setdefault(turn, []).append(value)
    return found


class _Glyphs:
    """What PDFium knows of each character of a page's text."""

    def __init__(self, page: Any) -> None:
        self._text_page = page.get_textpage()
        self._handle = self._text_page.raw
        indexes = range(self._text_page.count_chars())
        codes = map(partial(raw.FPDFText_GetUnicode, self._handle), indexes)
        self.text = "".join([chr(code) if code < 0x110000 else "\ufffd" for code in codes])
        self._x, self._y, self._box = ctypes.c_double(), ctypes.c_double(), raw.FS_RECTF()
        self._matrix, self._font = raw.FS_MATRIX(), ctypes.create_string_buffer(200)

    def origin(self, index: int) -> tuple[float, float]:
        raw.FPDFText_GetCharOrigin(self._handle, index, self._x, self._y)
        return self._x.value, self._y.value

    def box(self, index: int) -> Box:
        raw.FPDFText_GetLooseCharBox(self._handle, index, box := self._box)
        return box.left, box.bottom, box.right, box.top

    def style(self, index: int) -> tuple[float, int, bool]:
        """Its size, its direction in quarter turns, and whether it is bold."""
        raw.FPDFText_GetMatrix(self._handle, index, matrix := self._matrix)
        raw.FPDFText_GetFontInfo(self._handle, index, self._font, len(self._font), None)
        size = abs(raw.FPDFText_GetFontSize(self._handle, index)) * math.hypot(matrix.c, matrix.d)
        turn = round(math.atan2(matrix.b, matrix.a) / (math.pi / 2)) % 4
        return size or 1, turn, bool(_BOLD.search(self._font.value))


def _turned(sheet: Box, turn: int, x: float, y: float) -> tuple[float, float]:
    """The point, from the top left of the page once that is turned clockwise."""
    left, bottom, right, top = sheet
    x, y, width, height = x - left, y - bottom, right - left, top - bottom
    return [(x, height - y), (y, x), (width - x, y), (height - y, width - x)][turn]


def _spelling(glyphs: _Glyphs, match: re.Match[str]) -> str:
    text, start = match[0].replace("\x02", "-").replace("\ufffe", "-"), match.start()
    if len(text) < 20 and text[0].isdigit() and text.rstrip(".,;:)")[-1].isdigit():
        # Or 10 with a raised 6 would read as 106.
        (_, baseline), (size, turn, _) = glyphs.origin(start), glyphs.style(start)
        raised = (n for n in range(len(text)) if glyphs.origin(start + n)[1] > baseline + size / 5)
        if not turn and (index := next(raised, 0)) and glyphs.style(start + index)[0] < size:
            return f"{text[:index]}^{text[index:]}"
    if text.isascii():
        return text
    if re.fullmatch("[\ue000-\uf8ff]", text):
        return "•"  # A bullet from a font of symbols.
    if any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text):
        # PDFium reverses right-to-left text letter by letter, even inside a ligature. The letters
        # of one glyph share its box.
        ligatures = groupby(enumerate(text, start), lambda letter: glyphs.box(letter[0]))
        text = "".join("".join(letter for _, letter in own)[::-1] for _, own in ligatures)
    # Where wchar_t has 16 bits, a character beyond them comes as two halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _form_values(page: Any) -> Iterator[tuple[int, Word]]:
    """What is filled into a form, and notes that are typed on the page."""
    sheet, form, turn = page.get_mediabox(), page.formenv, page.get_rotation() // 90
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        is_hidden = raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN
        if not is_hidden and (text := " ".join(_shown_value(form, annotation).split())):
            raw.FPDFAnnot_GetRect(annotation, box := raw.FS_RECTF())
            one, other = (
                _turned(sheet, turn, box.left, box.top),
                _turned(sheet, turn, box.right, box.bottom),
            )
            (left, right), (top, bottom) = map(sorted, zip(one, other, strict=True))
            yield (
                turn,
                Word(text, left, right, min((top + bottom) / 2 + 3, top + 14), 10, is_value=True),
            )
        raw.FPDFPage_CloseAnnot(annotation)


def _shown_value(form: Any, annotation: Any) -> str:
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    if kind == raw.FPDF_ANNOT_FREETEXT:
        return _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
    if kind != raw.FPDF_ANNOT_WIDGET:
        return ""
    # A box shows the appearance that this names.
    state = _string(raw.FPDFAnnot_GetStringValue, annotation, b"AS")
    if not form:  # Tools that merge files drop the form, and leave its fields on the pages.
        value = _string(raw.FPDFAnnot_GetStringValue, annotation, b"V")
        return CHECK_BOXES[state != "Off"] if state else value
    field = raw.FPDFAnnot_GetFormFieldType(form, annotation)
    if field in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        state = state or _string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
        return CHECK_BOXES[state not in ("", "Off")]
    if raw.FPDFAnnot_GetFormFieldFlags(form, annotation) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
        return ""
    options = range(raw.FPDFAnnot_GetOptionCount(form, annotation))
    chosen = [n for n in options if raw.FPDFAnnot_IsOptionSelected(form, annotation, n)]
    labels = (_string(raw.FPDFAnnot_GetOptionLabel, form, annotation, n) for n in chosen)
    return ", ".join(labels) or _string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)


def _string(getter: Any, *arguments: Any) -> str:
    buffer = ctypes.create_string_buffer(getter(*arguments, None, 0))
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), len(buffer))
    return buffer.raw[:-2].decode("utf-16-le", "replace")
