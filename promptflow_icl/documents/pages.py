"""Printed pages as a document: what repeats on them, what is a heading, and words that broke."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from html import escape
from itertools import pairwise

from promptflow_icl.documents import html
from promptflow_icl.documents.layout import Line, Paragraph, Table, blocks_of
from promptflow_icl.documents.outline import Section
from promptflow_icl.documents.tables import table_html
from promptflow_icl.tabular.headers import starts_with_header

_MARGIN = 0.15  # The share of a page's height in which running headers and footers stand.
_FRONT_PAGES = 40  # How far a printed page number may be from the page's place in the file.
_HEADING_SIZE = 1.14  # Times that of the text.
_MAX_HEADING_CHARS = 200
_CJK = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")


@dataclass
class Page:
    """`content` is in reading order. Its tables are those whose cells have borders."""

    height: float
    content: list[Line | Table] = field(default_factory=list)

    @property
    def lines(self) -> list[Line]:
        return [part for part in self.content if isinstance(part, Line)]


def sections_of(pages: list[Page], *, hyphenates: bool = True) -> list[Section]:
    """Without `hyphenates`, the program that made the pages breaks words only if it is told to."""
    every_line = [line for page in pages for line in _all_lines(page.content)]
    body = _body_style(every_line)
    running = _running_lines(pages, body[0])
    laid_out = [_blocks(part for part in page.content if part not in running) for page in pages]
    styles = {style for blocks in laid_out for b in blocks if (style := _heading_style(b, body))}
    levels: dict[object, int] = {s: min(n, 6) for n, s in enumerate(sorted(styles)[::-1], 1)}
    words = {word for line in every_line for word in re.findall(r"\w[\w-]*", line.text.lower())}
    broken = re.findall(r"(\b\w+)-\n(\w+)", "\n".join(line.text for line in every_line).lower())
    if not hyphenates and words.isdisjoint(map("".join, broken)):
        words.update(map("-".join, broken))
    sections = []
    for number, blocks in enumerate(laid_out, 1):
        parts = (_html(block, levels.get(_heading_style(block, body)), words) for block in blocks)
        for section in html.sections(html.parse(f"<body>{''.join(parts)}")):
            section.page = number
            sections.append(section)
    return sections


def _all_lines(content: list[Line | Table]) -> Iterator[Line]:
    for part in content:
        if isinstance(part, Line):
            yield part
        else:
            yield from (line for row in part.rows for cell in row for line in cell)


def _blocks(content: Iterable[Line | Table]) -> list[Paragraph | Table]:
    blocks: list[Paragraph | Table] = []
    lines: list[Line] = []
    for part in content:
        if isinstance(part, Line):
            lines.append(part)
        else:
            blocks += [*blocks_of(lines), part]
            lines = []
    return blocks + blocks_of(lines)


def _body_style(lines: list[Line]) -> tuple[int, bool]:
    """The size of most of the text, and whether that is bold."""
    chars = Counter[tuple[int, bool]]()
    for line in lines:
        chars[round(line.size), line.bold] += len(line.text)
    return max(chars, key=chars.__getitem__, default=(0, False))


def _heading_style(block: Paragraph | Table, body: tuple[int, bool]) -> tuple[int, bool] | None:
    if isinstance(block, Table) or len(block.lines) > 3:
        return None
    first, text = block.lines[0], " ".join(line.text for line in block.lines)
    is_larger = first.size >= _HEADING_SIZE * body[0]
    style = round(first.size), first.bold or is_larger
    is_bolder = style > body and first.bold and len(block.lines) == 1
    reads_as_one = re.search(r"[^\W\d]{2}", text) and not re.search(r"^[•☐☒]|[.,;:。]$", text)
    return (
        style
        if (is_larger or is_bolder) and reads_as_one and len(text) <= _MAX_HEADING_CHARS
        else None
    )


def _running_lines(pages: list[Page], body_size: int) -> set[Line | Table]:
    """Lines in the margins that other pages have too, the same but for the page's number."""
    keys = {
        line: _repeat_keys(line, number)
        for number, page in enumerate(pages, 1)
        for line in _in_margins(page)
        if line.size < _HEADING_SIZE * body_size  # A larger one is a heading, as on slides.
    }
    counts = Counter(key for own in keys.values() for key in own)
    enough = 2 if len(pages) <= 3 else 3
    return {line for line, own in keys.items() if any(counts[key] >= enough for key in own)}


def _in_margins(page: Page) -> Iterator[Line]:
    """The lines near the top or the bottom that white space sets apart from the rest."""
    lines = sorted(_all_lines(page.content), key=lambda line: line.baseline)
    for ordered, edge in (lines, 0.0), (lines[::-1], page.height):
        apart = 0
        for count, (line, inner) in enumerate(pairwise(ordered), 1):
            if abs(line.baseline - edge) > _MARGIN * page.height or count > 8:
                break
            if abs(inner.baseline - line.baseline) > 1.9 * line.size:
                apart = count
                break
        yield from ordered[:apart]


def _repeat_keys(line: Line, page: int) -> set[tuple[object, ...]]:
    """What a line shares with its repeats: its text, or its text around the page's number."""
    place, text = round(line.baseline / 20), line.text
    keys: set[tuple[object, ...]] = {(place, text, round(line.left / 20))}
    for number in re.finditer(r"\b\d{1,5}\b", text):
        if abs(offset := int(number[0]) - page) <= _FRONT_PAGES or number[0] == text:
            keys.add((place, text[: number.start()], offset, text[number.end() :]))
    return keys


def _html(block: Paragraph | Table, level: int | None, words: set[str]) -> str:
    if isinstance(block, Paragraph):
        tag, text = f"h{level}" if level else "p", _joined(block.lines, block.wraps, words)
        text = re.sub(r"(?m)^[•◦▪●‣] ", "- ", text)
        return f"<{tag}>{'<br>'.join(map(escape, text.splitlines()))}</{tag}>"
    rows = [[_joined(cell, [True] * len(cell), words) for cell in row] for row in block.rows]
    bold = [all(line.bold for cell in row for line in cell) for row in block.rows]
    return table_html(rows, starts_with_header(rows, likely=bold[0] and not all(bold)))


def _joined(lines: list[Line], wraps: list[bool], words: set[str]) -> str:
    parts = [line.text for line in lines[:1]]
    for line, wrapped in zip(lines[1:], wraps, strict=False):
        if not wrapped:
            parts.append("\n")
        elif broken := re.search(r"([\w-]{0,60}\w)([-\xad])$", parts[-1][-62:]):
            if broken[2] == "\xad" or not _is_real_hyphen(broken[1], line.text, words):
                parts[-1] = parts[-1][:-1]
            elif re.match(r"(and|or|und|oder)\b", line.text):
                parts.append(" ")
        elif not (_CJK.match(parts[-1][-1]) and _CJK.match(line.text)):
            parts.append(" ")
        parts.append(line.text)
    return "".join(parts)


def _is_real_hyphen(head: str, next_line: str, words: set[str]) -> bool:
    """Typesetters break only plain words. For those, the rest of the document may tell."""
    tail = re.split(r"[^\w-]", next_line, maxsplit=1)[0]
    whole = head + tail
    if f"{head}-{tail}".lower() in words or tail in ("and", "or", "und", "oder"):
        return whole.lower() not in words
    return whole.lower() not in words and not (
        whole.isalpha() and whole[1:].islower() and len(head) > 1
    )
