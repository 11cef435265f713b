"""From words on a page to its paragraphs and tables.

The order in which a file draws its text is nearly always the order to read it in, so it is kept.
Only text that stands side by side is sorted: into the rows of a table, or into columns of prose.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import TypeAlias

Box: TypeAlias = tuple[float, float, float, float]
Extent: TypeAlias = tuple[float, float]

# In ems. A wider gap parts cells or columns if other lines have it too. In one line alone, it may
# be a space that justifying has stretched.
_WIDEST_SPACE, _WIDEST_STRETCHED_SPACE = 0.95, 2.5
_TALLEST_CELL = 12  # In lines.
_ITEM = re.compile(r"([•◦▪●○■□☐☒‣–*-]|\(?(\d{1,3}(\.\d+)*|[a-z]|[ivx]{2,4})[.)])(\s|$)")
_STOP = re.compile(r"[.!?:。！？：][\"'”’)]*$")


@dataclass(frozen=True)
class Word:
    """Measured in points from the page's top left."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    bold: bool = False
    is_value: bool = False  # Of a form, so it is drawn apart from its label.


class Line:
    """Words on one baseline with no wide gap between them."""

    def __init__(self, words: Sequence[Word]) -> None:
        self.words = words
        self.text = words[0].text + "".join(
            ("" if -0.5 < b.left - a.right < a.size / 20 and not b.is_value else " ") + b.text
            for a, b in pairwise(words)
        )
        self.left, self.right = min(w.left for w in words), max(w.right for w in words)
        longest = max(words, key=lambda word: len(word.text))
        self.baseline, self.size = longest.baseline, longest.size
        self.bold = 5 * sum(len(word.text) for word in words if not word.bold) < len(self.text)

    def is_level_with(self, other: "Line | Word") -> bool:
        return abs(self.baseline - other.baseline) < 0.6 * max(self.size, other.size)

    def runs_on_to(self, following: "Line") -> bool:
        """Whether a sentence plainly goes on in the following line."""
        first = following.text[0]
        goes_on = first.islower() or unicodedata.category(first) == "Lo"  # A script with no case.
        is_long = self.right - self.left > 8 * self.size or self.text.endswith("-")
        return (
            goes_on and is_long and not _STOP.search(self.text) and not _ITEM.match(following.text)
        )


@dataclass
class Paragraph:
    lines: list[Line]
    wraps: list[bool] = field(default_factory=list)  # For each line but the last.


@dataclass(eq=False)
class Table:
    rows: list[list[list[Line]]]  # A cell is its lines.


def lines_of(words: Sequence[Word]) -> list[Line]:
    groups: list[list[Word]] = []
    for word in words:
        if not word.is_value:
            if groups and _follows(groups[-1], word):
                groups[-1].append(word)
            else:
                groups.append([word])
    lines = [Line(group) for group in groups]
    for value in (word for word in words if word.is_value):
        _insert(lines, value)
    return lines


def _follows(line: list[Word], word: Word) -> bool:
    last = line[-1]
    size = max(last.size, word.size)
    if abs(last.baseline - word.baseline) >= 0.6 * size:
        return False
    # Right-to-left text steps back over a number or a Latin name inside it.
    gap = min(max(word.left - near.right, near.left - word.right) for near in line[-6:])
    is_marker = _ITEM.match(last.text) or (word.bold and re.fullmatch(r"[\d.]+", last.text))
    return gap < (3 if is_marker and len(line) == 1 else _WIDEST_SPACE) * size


def _insert(lines: list[Line], value: Word) -> None:
    """Put a form's value into the line beside it, or else after the nearest line above it."""

    def distance(index: int) -> float:
        line = lines[index]
        return max(line.left - value.right, value.left - line.right, 0)

    level = [index for index, line in enumerate(lines) if line.is_level_with(value)]
    if value.text not in "☐☒":  # A box may stand before its label, and other values follow theirs.
        level = [index for index in level if lines[index].left < value.left] or level
    above = [index for index, line in enumerate(lines) if line.baseline < value.baseline]
    if level:
        index = min(level, key=distance)
        lines[index] = Line(sorted([*lines[index].words, value], key=lambda word: word.left))
    else:
        nearest = min(above, key=lambda n: distance(n) - lines[n].baseline, default=-1)
        lines.insert(nearest + 1, Line([value]))


def blocks_of(lines: Sequence[Line]) -> list[Paragraph | Table]:
    blocks: list[Paragraph | Table] = []
    prose: list[Line] = []
    for rows, columns in _grids(_rows(lines)):
        if sum(len(row) > 1 for row in rows) < 2 and all(map(_is_one_line, rows)):
            prose += (Line([word for line in row for word in line.words]) for row in rows)
            continue
        cells = [[[x for x in row if a <= x.left <= b] for a, b in columns] for row in rows]
        by_column = [[x for row in cells for x in row[n]] for n in range(len(columns))]
        if _is_right_to_left(by_column[0]):
            by_column, cells = by_column[::-1], [row[::-1] for row in cells]
        if len(columns) == 1 or all(map(_is_prose, by_column)):
            prose += (line for column in by_column for line in column)
        else:
            blocks += [*_paragraphs(prose), Table(_without_wrapped_rows(cells))]
            prose = []
    return blocks + _paragraphs(prose)


def _rows(lines: Sequence[Line]) -> list[list[Line]]:
    """The lines that stand beside each other, as those of a table's row do."""
    rows: list[list[Line]] = []
    for line in lines:
        reach, slack = 0, 0.6 * line.size
        # A cell starts level with the first line of the cell before it, which may be some lines up.
        for back, row in enumerate(reversed(rows[-_TALLEST_CELL:]), 1):
            baselines = [other.baseline for other in row]
            if max(baselines) + slack < line.baseline:
                break
            is_beside = all(x.right <= line.left or x.left >= line.right for x in row)
            if min(baselines) - slack < line.baseline and (is_beside or back == 1):
                reach = back
            if not is_beside:
                break
        start = len(rows) - reach
        rows[start:] = [[*(other for row in rows[start:] for other in row), line]]
    return rows


def _grids(rows: list[list[Line]]) -> Iterator[tuple[list[list[Line]], list[Extent]]]:
    """Runs of rows that leave the same gutters free, each with the extents of its columns."""
    grid: list[list[Line]] = []
    columns: list[Extent] = []
    for row in rows:
        own = _merged([(line.left, line.right) for line in row])
        shared = _merged(columns + own)
        step = row[0].baseline - max(line.baseline for line in grid[-1]) if grid else 0
        is_near = 0 < step < (3.5 if len(own) > 1 else 1.6) * row[0].size
        if len(columns) > 1 and is_near and len(shared) >= max(len(columns), len(own)):
            grid.append(row)
            columns = shared
        else:
            if grid:
                yield grid, columns
            grid, columns = [row], own
    if grid:
        yield grid, columns


def _is_one_line(row: list[Line]) -> bool:
    return all(
        a.is_level_with(b)
        and max(b.left - a.right, a.left - b.right) < _WIDEST_STRETCHED_SPACE * a.size
        for a, b in pairwise(row)
    )


def _merged(extents: list[Extent]) -> list[Extent]:
    merged: list[Extent] = []
    for left, right in sorted(extents):
        if merged and left <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], right)
        else:
            merged.append((left, right))
    return merged


def _is_right_to_left(lines: list[Line]) -> bool:
    return bool(lines) and unicodedata.bidirectional(lines[0].text[0]) in ("R", "AL")


def _is_prose(column: list[Line]) -> bool:
    """Whether sentences wrap from line to line. In a table, each cell starts anew."""
    return (
        len(column) > 1 and 2 * sum(a.runs_on_to(b) for a, b in pairwise(column)) >= len(column) - 1
    )


def _without_wrapped_rows(rows: list[list[list[Line]]]) -> list[list[list[Line]]]:
    """A row that only ends sentences of the row above belongs to it."""
    kept = rows[:1]
    for row in rows[1:]:
        pairs = [(above, cell) for above, cell in zip(kept[-1], row, strict=True) if cell]
        if len(pairs) < len(row) and all(a and a[-1].runs_on_to(cell[0]) for a, cell in pairs):
            kept[-1] = [above + cell for above, cell in zip(kept[-1], row, strict=True)]
        else:
            kept.append(row)
    return kept


def _paragraphs(lines: list[Line]) -> list[Paragraph]:
    steps = [(b.baseline - a.baseline) / b.size for a, b in pairwise(lines) if a.runs_on_to(b)]
    widest_step = max(1.2 * median(steps), 1.2) if len(steps) > 2 else 1.6
    paragraphs: list[Paragraph] = []
    for line in lines:
        if paragraphs and _continues(paragraphs[-1].lines[-1], line, widest_step):
            paragraphs[-1].lines.append(line)
        else:
            paragraphs.append(Paragraph([line]))
    for paragraph in paragraphs:
        widest = max(line.right - line.left for line in paragraph.lines)
        paragraph.wraps = [_wraps(a, b, widest) for a, b in pairwise(paragraph.lines)]
    return paragraphs


def _continues(line: Line, following: Line, widest_step: float) -> bool:
    if abs(line.size - following.size) >= 0.12 * line.size:
        return False
    if line.bold != following.bold:
        return following.text[0].islower() and line.runs_on_to(following)
    left, right = following.left - line.left, following.right - line.right
    is_aligned = min(abs(left), abs(right), abs(left + right)) < 4 * line.size
    is_close = 0 < following.baseline - line.baseline < widest_step * line.size
    return (is_aligned and is_close) or line.runs_on_to(following)


def _wraps(line: Line, following: Line, widest: float) -> bool:
    """Whether a line ended only because it was full."""
    first = following.words[0]
    needed = line.right - line.left + min(first.right - first.left, 8 * line.size)
    is_full = needed > 0.8 * widest and needed > 14 * line.size
    is_broken = bool(re.search(r"\w[-\xad]$", line.text))
    is_new = _ITEM.match(following.text) or any(w.is_value for w in (*line.words, *following.words))
    return not is_new and (is_full or is_broken or line.runs_on_to(following))
