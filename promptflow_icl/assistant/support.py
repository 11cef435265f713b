"""Checks what a chat model writes against the passages, sentence by sentence, as it comes."""

import re
from collections.abc import Sequence

from promptflow_icl.answer import Citation
from promptflow_icl.assistant.evidence import Evidence, closest
from promptflow_icl.assistant.prose import Span, is_english, keywords, names, sentence_ends

_REFUSAL = re.compile(
    r"(?i)^\W*unanswerable|\bI (?:do not|don't|cannot|can't|could not|couldn't) "
    r"(?:know|find|answer|have)|\b(?:no|not enough) (?:\w+ )?information\b"
    r"|\b(?:context|passages?|documents?)(?: \w+)? (?:do|does)(?: not|n't) "
    r"(?:say|mention|contain|provide|specify|include|hold|answer)"
)
_CODE = re.compile(r"```.*?```", re.DOTALL)
_CODE_NAME = re.compile(r"(?<=\.)\w+(?=\()|\w+(?==[^=])")
_LIST_MARK = re.compile(r"(?im)^\W*(?:step )?\d+[.):]|\[\d+\]")
_SHARE = 0.5
# An instruction may ask for a voice, and so for words that no passage has.
_SHARE_IF_INSTRUCTED = 0.25
_PLEASANTRY_WORDS, _SHORTEST_REPEAT = 5, 30


def is_refusal(text: str) -> bool:
    return bool(_REFUSAL.search(text.replace("’", "'")))


class Supported:
    """The start of a reply, as far as the passages bear it out. It compares words, not meaning."""

    def __init__(self, query: str, evidence: Sequence[Evidence], instruction: str) -> None:
        self._evidence = evidence
        self._instructed = bool(instruction)
        self._given = keywords(f"{query} {instruction}")
        self._known = keywords(" ".join(f"{e.passage.source} {e.passage}" for e in evidence))
        self._written = ""
        self._parts: list[str] = []
        self._circles = self.refused = False
        # Whether the rest of the reply is of no use.
        self.ended = False

    @property
    def text(self) -> str:
        return "".join(self._parts).strip()

    @property
    def is_whole(self) -> bool:
        """Whether nothing that matters was left out."""
        rest = self._written[sum(map(len, self._parts)) :]
        trails_off = not self.ended and len(keywords(rest)) <= _PLEASANTRY_WORDS
        return bool(self.text) and (trails_off or self._circles)

    def add(self, piece: str, *, last: bool = False) -> None:
        self._written += piece
        start = sum(map(len, self._parts))
        ends = [end for end in sentence_ends(self._written) if start < end < len(self._written)]
        for end in [*ends, len(self._written)] if last else ends:
            part = self._written[start:end]
            if self.ended or part.count("```") % 2 or not part.strip():
                continue
            prose = _LIST_MARK.sub("", _CODE.sub("", part))
            used = " ".join(_CODE_NAME.findall("".join(_CODE.findall(part))))
            invented = (names(prose) | keywords(used)) - self._known - self._given
            # A small model that has said it all goes round in circles.
            self._circles = len(part) > _SHORTEST_REPEAT and part.strip() in self.text
            self.refused = not self._parts and is_refusal(part)
            self.ended = bool(invented or self._circles or self.refused)
            # A part with too few of the passages' words waits for the next, which may make up.
            if not self.ended and keywords(part) and self._is_borne_out(prose):
                self._parts.append(part)
                start = end

    def _is_borne_out(self, prose: str) -> bool:
        if self._instructed and len(prose.split()) > 3 and not is_english(prose):
            return True
        new = keywords(prose) - self._given
        share = _SHARE_IF_INSTRUCTED if self._instructed else _SHARE
        return len(new & self._known) >= share * len(new)

    def citations(self) -> tuple[Citation, ...]:
        """For each part, the sentence that shares most with it, joined up by passage."""
        quoted: dict[int, list[Span]] = {}
        for part in self._parts:
            words, matches = keywords(part), []
            for rank, each in enumerate(self._evidence):
                for start, end in closest(each.passage.text, words | self._given)[:3]:
                    shared = words & keywords(each.passage.text[start:end])
                    matches.append((len(shared - self._given), len(shared), -rank, -start, end))
            new, _, rank, start, end = max(matches)
            if new:
                quoted.setdefault(-rank, []).append((-start, end))
        return tuple(
            self._evidence[rank].citation((min(spans)[0], max(spans)[1]))
            for rank, spans in quoted.items()
        ) or (self._evidence[0].citation(),)
