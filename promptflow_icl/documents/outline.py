"""A document of any format as sections of plain text, and its chunks."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from promptflow_icl.documents.chunk import Chunk
from promptflow_icl.documents.chunking import Fit, split_with_offsets
from promptflow_icl.documents.link_keys import file_key, link_key
from promptflow_icl.types import Passage

# In characters. Every passage under a heading repeats it.
MAX_HEADING = 500
# What programs write where the author gave no title.
PLACEHOLDER_TITLE = re.compile(
    r"(?i)untitled|^microsoft (word|excel) -|powerpoint[ -]pr|^about:|^\(.*\)$"
    r"|^unknown$|\.[a-z]{3,4}$"
    r"|^(document|slide|presentation|book|sheet|layout|page|print|scan|(unknown )?title) ?\d*$"
)


@dataclass
class Section:
    """The text up to the next heading or page. Offsets are into `text`."""

    text: str = ""
    heading: str = ""
    level: int = 0
    page: int | None = None
    blocks: list[int] = field(default_factory=list)  # Where each paragraph, list or table starts.
    code: list[tuple[int, int]] = field(default_factory=list)  # Code blocks, with their fences.
    hrefs: list[tuple[int, str]] = field(default_factory=list)
    fragments: list[tuple[int, str]] = field(default_factory=list)


@dataclass
class Outline:
    sections: list[Section]
    title: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    url: str = ""  # Where a saved page came from.
    unread: list[str] = field(default_factory=list)  # Each part that could not be read, and why.
    records: list[tuple[str, dict[str, str]]] = field(default_factory=list)  # A workbook's rows.

    def chunks(self, name: str, fit: Fit) -> Iterator[Chunk]:
        declared = " ".join(self.title.split())[:MAX_HEADING]
        title = declared or self._own_title()
        title = title or PurePosixPath(name).stem.replace("_", " ")
        # Links to the file, or to a heading with only subheadings, go to the next chunk.
        waiting = [file_key(name), *filter(None, [link_key(self.url, name)])]
        number = 0
        for section, headings, is_parent in self._with_headings():
            fragments = [(0, section.heading), *section.fragments]
            anchors = [(at, file_key(name, part)) for at, part in fragments if part]
            text = section.text or ("" if is_parent else section.heading)
            if not text.strip():
                waiting += [key for _, key in anchors]
                continue
            place = {"page": section.page, "heading": " > ".join(headings)}
            whole = Passage(
                title=" > ".join(dict.fromkeys([title, *headings])),
                text=text,
                source=name,
                metadata=self.metadata | {key: value for key, value in place.items() if value},
            )
            pieces = split_with_offsets(whole, fit, section.blocks, section.code)
            links = [(at, key) for at, href in section.hrefs if (key := link_key(href, name))]
            anchored = keys_by_piece(pieces, [*((0, key) for key in waiting), *anchors])
            linked = keys_by_piece(pieces, links)
            waiting = []
            for index, (piece, _) in enumerate(pieces):
                number += 1
                yield Chunk(replace(piece, id=f"{name}#{number}"), anchored[index], linked[index])

    def _own_title(self) -> str:
        """The first heading, if it stands above all others."""
        first, *rest = [section for section in self.sections if section.heading] or [Section()]
        is_top = first.level <= 1 and all(section.level > first.level for section in rest)
        return first.heading if is_top else ""

    def _with_headings(self) -> Iterator[tuple[Section, list[str], bool]]:
        """Each section, the headings that it is under, and whether more of it follows."""
        path: list[Section] = []
        sections = [section for section in self.sections if section.heading or section.text]
        for section, following in zip(sections, [*sections[1:], None], strict=False):
            if section.heading or section.level:  # A level alone, as an untitled slide has.
                path = [*(above for above in path if above.level < section.level), section]
            is_parent = following is not None and (
                following.level > section.level or not (following.heading or following.level)
            )
            yield section, [above.heading for above in path if above.heading], is_parent


def keys_by_piece(
    pieces: list[tuple[Passage, int]], keys: Iterable[tuple[int, str]]
) -> list[tuple[str, ...]]:
    """Hand each key to the piece that holds its offset."""
    starts = [start for _, start in pieces]
    found: list[dict[str, None]] = [{} for _ in pieces]
    for offset, key in keys:
        found[max(bisect_right(starts, offset) - 1, 0)][key] = None
    return [tuple(piece_keys) for piece_keys in found]
