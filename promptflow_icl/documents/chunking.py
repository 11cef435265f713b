"""Cutting text into chunks that fit the embedder, at boundaries that edits elsewhere leave alone.

Filling each chunk in turn would let one longer paragraph shift every later boundary. Here each
possible boundary has a rank that depends only on the words beside it, and a stretch that does not
fit is cut at its highest rank.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any
from zlib import crc32

from promptflow_icl.documents.chunk import Chunk
from promptflow_icl.documents.sentences import Span, sentence_spans
from promptflow_icl.errors import DataError
from promptflow_icl.types import Passage

# Longer text is cut without counting: that keeps time linear, and some tokenizers would
# count a megabyte without spaces as one unknown token.
_MAX_CHARS_PER_TOKEN = 32
_MAX_REPEATED_CHARS = 10_000


def _after(pattern: str) -> Callable[[str], list[int]]:
    return lambda text: [match.end() for match in re.finditer(pattern, text)]


def _sentence_starts(text: str) -> list[int]:
    """Those within a line. Line ends have their own ranks, and a line keeps its indentation."""
    spans = pairwise(sentence_spans(text))
    return [start for (_, end), (start, _) in spans if not re.search(r"\n[ \t]", text[end:start])]


# Where text may be cut, best first.
_BOUNDARIES = [
    _after(r"\n(?:[ \t]*+\n)++"),
    _after(r"(?<![\w,])\n|\n(?![^\W\d])"),  # A line end that is not a wrap in mid-sentence.
    _sentence_starts,
    _after(r"\n"),
    _after(r"[.,;:]\s++|[，；、]"),
]


@dataclass(frozen=True)
class Fit:
    """The embedder's limit, which `str(passage)` must keep to."""

    count_tokens: Callable[[str], int]
    max_tokens: int

    def holds(self, text: str) -> bool:
        return (
            len(text) <= self.max_tokens * _MAX_CHARS_PER_TOKEN
            and self.count_tokens(text) <= self.max_tokens
        )


def split_passage(passage: Passage, fit: Fit) -> list[Chunk]:
    """The passage itself if it fits; else its pieces, with the ids "id", "id#2", "id#3"."""
    return [Chunk(piece) for piece, _ in split_with_offsets(passage, fit)]


def split_with_offsets(
    passage: Passage, fit: Fit, boundaries: Sequence[int] = (), code: Sequence[Span] = ()
) -> list[tuple[Passage, int]]:
    """Each piece with its offset in the text. Cuts fall on `boundaries` wherever that is enough.

    A cut inside one of the fenced blocks in `code` closes the fence and opens it again.
    """
    if fit.holds(str(passage)):
        return [(passage, 0)]
    title, text, shift = _shorten(passage.title, fit), passage.text, 0
    if title != passage.title:
        # The whole title opens the text, so that all of it can still be found.
        text, shift = f"{passage.title}\n\n{text}", len(passage.title) + 2
        boundaries = [shift, *(offset + shift for offset in boundaries)]
        code = [(start + shift, end + shift) for start, end in code]
    prefix = f"{title}: " if title else ""
    cutter, repeated = _Cutter(text, fit, prefix, code), repeatable(passage.metadata)
    pieces: list[tuple[Passage, int]] = []
    for start, end in cutter.join_short(cutter.spans(0, len(text), boundaries, 0)):
        if piece := cutter.piece(start, end):
            id = f"{passage.id}#{len(pieces) + 1}" if pieces and passage.id else passage.id
            metadata = repeated if pieces else passage.metadata
            part = replace(passage, id=id, title=title, text=piece, metadata=metadata)
            pieces.append((part, start - shift))
    return pieces or [(replace(passage, title=title, text=""), 0)]


def repeatable(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """What may be copied into many passages: not a page's whole HTML, which nobody filters on."""
    return {key: value for key, value in metadata.items() if len(str(value)) <= _MAX_REPEATED_CHARS}


def _shorten(title: str, fit: Fit) -> str:
    """The title, cut until it leaves half of a chunk for text."""
    half = Fit(fit.count_tokens, fit.max_tokens // 2)
    while title and not half.holds(f"{title}: "):
        title = title[: min(len(title) * 2 // 3, fit.max_tokens * 2)].rstrip()
    return title


@dataclass(frozen=True)
class _Cutter:
    text: str
    fit: Fit
    prefix: str
    code: Sequence[Span]

    def piece(self, start: int, end: int) -> str:
        text = self.text[start:end].rstrip()
        opening, closing = self._open_fence(start), self._open_fence(start + len(text))
        if (opening or closing) and not text.strip("`\n "):
            return ""
        return "\n".join(filter(None, [opening, text, closing]))

    def _open_fence(self, offset: int) -> str:
        """The fence of the code block that a cut at this offset divides, if there is one."""
        index = bisect_left(self.code, (offset,)) - 1
        if index < 0 or offset >= self.code[index][1]:
            return ""
        start = self.code[index][0]
        return self.text[start : self.text.index("\n", start)]

    def spans(
        self, start: int, end: int, boundaries: Sequence[int], level: int
    ) -> Iterator[tuple[int, int]]:
        """Cut a stretch that is too long at `boundaries`, then at finer ones from `level` on."""
        cuts = [start, *sorted({offset for offset in boundaries if start < offset < end}), end]
        ranks = [self._rank(offset, following) for offset, following in pairwise(cuts)]
        pending = [(0, len(cuts) - 1)]
        while pending:
            first, last = pending.pop()
            if last - first < len(ranks) and self._fits(cuts[first], cuts[last]):
                yield cuts[first], cuts[last]
            elif last - first > 1:
                best = self._best_cut(cuts, ranks, first, last)
                pending += [(best, last), (first, best)]
            elif level < len(_BOUNDARIES):
                stretch = self.text[cuts[first] : cuts[last]]
                finer = [cuts[first] + offset for offset in _BOUNDARIES[level](stretch)]
                yield from self.spans(cuts[first], cuts[last], finer, level + 1)
            else:
                yield from self._halves(cuts[first], cuts[last])

    def _fits(self, start: int, end: int) -> bool:
        if end - start > self.fit.max_tokens * _MAX_CHARS_PER_TOKEN:
            return False
        return self.fit.holds(self.prefix + self.piece(start, end))

    def _rank(self, offset: int, following: int) -> tuple[bool, int, int]:
        # A line that ends in a colon belongs with the code or list that it introduces.
        introduced = self.text[max(offset - 5, 0) : offset].rstrip().endswith((":", "：", "..."))
        # Most edits leave a block's first words alone. The rest tells like lines of a log apart.
        block = self.text[offset:following].strip().encode(errors="replace")
        return not introduced, crc32(block[:16]), crc32(block)

    def join_short(self, spans: Iterator[tuple[int, int]]) -> list[tuple[int, int]]:
        """Join a few words, such as those before a long list, to the next span if they fit."""
        joined: list[tuple[int, int]] = []
        for start, end in spans:
            is_short = joined and start - joined[-1][0] < self.fit.max_tokens // 2
            if is_short and self._fits(joined[-1][0], end):
                start = joined.pop()[0]
            joined.append((start, end))
        return joined

    def _best_cut(
        self, cuts: list[int], ranks: list[tuple[bool, int, int]], first: int, last: int
    ) -> int:
        """The cut of highest rank, among those that leave more than a few words on each side."""
        # In characters; for English, about a quarter of a chunk.
        margin = min(self.fit.max_tokens * 5 // 4, (cuts[last] - cuts[first]) // 3) or 1
        low = bisect_left(cuts, cuts[first] + margin, first, last)
        high = bisect_right(cuts, cuts[last] - margin, first, last)
        if low >= high:  # One long block between short ones: the shorter stays with it.
            before, after = cuts[low - 1] - cuts[first], cuts[last] - cuts[low]
            return low - 1 if before > after else low
        top = max(ranks[low:high])
        ties = [index for index in range(low, high) if ranks[index] == top]
        return ties[len(ties) // 2]

    def _halves(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Text without punctuation is halved, at a space if one is near."""
        if end - start <= 1:
            raise DataError(f"max_tokens={self.fit.max_tokens} leaves no room for text. Raise it.")
        middle = (start + end) // 2
        middle = self.text.rfind(" ", max(middle - 80, start), middle) + 1 or middle
        for half in (start, middle), (middle, end):
            yield from [half] if self._fits(*half) else self._halves(*half)
