"""Checks what a chat model writes against the passages, sentence by sentence, as it comes."""

import re
from collections.abc import Sequence

from promptflow_icl.answer import Citation
from promptflow_icl.assistant.claims import Claims, figures, is_refusal, says_nothing
from promptflow_icl.assistant.evidence import Evidence, closest
from promptflow_icl.assistant.prose import (
    Span,
    keywords,
    sentence_ends,
)

_MOST_HELD = 600  # Characters.
_PLEASANTRY_WORDS, _SHORTEST_REPEAT = 5, 20


class Supported:
    """The start of a reply, as far as the passages bear it out."""

    def __init__(self, query: str, evidence: Sequence[Evidence], instruction: str) -> None:
        self._evidence = evidence
        self._claims = Claims(query, [each.passage for each in evidence], instruction)
        self._parts: list[str] = []
        self._rest = ""
        self._has_said_all = self.refused = False
        # Whether the rest of the reply is of no use.
        self.ended = False

    @property
    def text(self) -> str:
        text = "".join(self._parts).strip()
        return text if re.search(r"\w", text) else ""

    @property
    def is_whole(self) -> bool:
        """Whether nothing that matters was left out."""
        trails_off = not self.ended and len(keywords(self._rest)) <= _PLEASANTRY_WORDS
        return bool(self.text) and (self._has_said_all or (trails_off and "```" not in self._rest))

    def add(self, piece: str, *, last: bool = False) -> None:
        if self.ended:
            return
        text, start = self._rest + piece, 0
        if "<passage>" in text:  # It has gone on to write out its prompt.
            self._rest = ""
            self.add(text.partition("<passage>")[0], last=True)
            self._has_said_all, self.ended = self.is_whole, True
            return
        ends = [end for end in sentence_ends(text) if end < len(text)]
        for end in [*ends, len(text)] if last else ends:
            part = text[start:end]
            is_open = part.count("```") % 2 or part.count("{") > part.count("}")
            if (is_open or says_nothing(part)) and end < len(text):
                continue
            # A small model that has said it all goes round in circles.
            said = [each.strip() for each in self._parts]
            repeats = said.count(part.strip()) + (said[-1:] == [part.strip()])
            self._has_said_all = len(part) > _SHORTEST_REPEAT and repeats > 1
            self.refused = not self._parts and is_refusal(part, self._claims.text)
            is_wrong = self.refused or self._claims.is_invented(part)
            self.ended = bool(is_open or self._has_said_all or is_wrong)
            if self.ended:
                return
            # A part with too few of the passages' words waits for the next, which may make up.
            if self._claims.is_borne_out(part):
                self._parts.append(part)
                start = end
        self._rest = text[start:]
        # A model that rambles would hold the answer up for minutes.
        too_long = len(self.text) > len(self._claims.text) + _MOST_HELD
        most = _MOST_HELD * (4 if "```" in self._rest else 1)
        self.ended = too_long or len(self._rest) > most

    def citations(self) -> tuple[Citation, ...]:
        """For each part and each of its figures, the sentence that shares most with it."""
        quoted: dict[int, list[Span]] = {}
        for part in self._parts:
            words, matches = keywords(part), []
            for rank, each in enumerate(self._evidence):
                for span in closest(each.passage.text, words | self._claims.given)[:3]:
                    sentence = each.passage.text[slice(*span)]
                    shared = words & keywords(sentence)
                    if new := shared - self._claims.given:
                        matches.append(((len(new), len(shared)), rank, span, figures(sentence)))
            matches.sort(key=lambda match: match[0], reverse=True)
            uncited = figures(part)
            for place, (_, rank, span, held) in enumerate(matches):
                if not place or uncited & held:
                    quoted.setdefault(rank, []).append(span)
                    uncited -= held
        return tuple(
            self._evidence[rank].citation((min(spans)[0], max(spans)[1]))
            for rank, spans in quoted.items()
        ) or (self._evidence[0].citation(),)
