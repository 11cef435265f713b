"""Answers in the documents' own words: a phrase, some sentences, or steps with their code."""

import math
import re
from collections.abc import Callable, Sequence

from promptflow_icl.answer import Answer, Citation
from promptflow_icl.assistant.evidence import Evidence, closest
from promptflow_icl.assistant.near_miss import as_asked
from promptflow_icl.assistant.prose import fenced, has_code, keywords, sentences
from promptflow_icl.assistant.questions import asks_how
from promptflow_icl.types import Passage

# Passages that score within this of the best are as good as it.
CLOSE = 1.5
_EXCERPT = 400  # Characters.
# A longer piece of a sentence is easily misread, so the whole sentence is given.
_PHRASE_WORDS = 7


def phrase(written: str, query: str, evidence: Sequence[Evidence]) -> Answer | None:
    """A model's phrase as a passage spells it, with its sentences. None if no passage has it."""
    words = written.rstrip(" .").split()
    if not keywords(written) - keywords(query) and " or " not in query:
        return None
    spaced = r"\s+".join(map(re.escape, words))
    pattern = re.compile(rf"(?i)(?<!\w)(?<!\d[.,]){spaced}(?!\w|[.,]\d)")
    for each in evidence if words else ():
        text = each.passage.text
        spans = closest(text, keywords(query))
        for start, end in [each.span, *spans]:
            found = pattern.search(text, start)
            if found and found.start() < end:
                end = max(last for first, last in spans if first < found.end())
                # The sentence beside it may be the one that says what it is about.
                if each.span[0] - end < 3 and start - each.span[1] < 3:
                    start, end = min(start, each.span[0]), max(end, each.span[1])
                cited = each.citation((start, end))
                if cited.quote == found[0]:  # A heading, which answers nothing.
                    continue
                # The model was not trained on the reference for a piece of code, and misreads it.
                is_safe = len(words) <= _PHRASE_WORDS and "_" not in query
                is_safe = is_safe and not as_asked(cited.quote, query, [each.passage])
                return Answer(found[0] if is_safe else fenced(cited.quote), (cited,), query=query)
    return None


def excerpt(
    query: str, evidence: Sequence[Evidence], section: Callable[[Passage], Sequence[Passage]]
) -> Answer:
    """The part of the documents that answers: whole steps and code, or else a few sentences.

    `section` finds more passages under the same heading.
    """
    best = evidence[0]
    if how_to := asks_how(query):
        close = [each for each in evidence if each.score > best.score - CLOSE]
        best = next((each for each in close if _shows_how(each.passage.text)), best)
    passage, text = best.passage, best.passage.text
    if how_to or has_code(text) or len(text) <= _EXCERPT:
        parts = [each.passage for each in evidence if abs(_distance(passage, each.passage)) <= 1]
        # An introduction is no use without the code or list that follows it.
        if text.endswith((":", "...")) or (how_to and not has_code(text) and len(text) <= _EXCERPT):
            parts += [other for other in section(passage) if _distance(passage, other) == 1]
        parts = sorted(dict.fromkeys(parts), key=lambda other: _distance(passage, other))
        citations = tuple(Citation.of(part, 0, len(part.text)) for part in parts)
    else:
        start = min(best.span[0], len(text) - _EXCERPT // 2)
        spans = [span for span in sentences(text) if start < span[1] and span[0] < start + _EXCERPT]
        citations = (best.citation((spans[0][0], spans[-1][1])),)
    return Answer("\n\n".join(fenced(each.quote) for each in citations), citations, query=query)


def _shows_how(text: str) -> bool:
    """Code with an introduction, and not the tail of a longer example."""
    return has_code(text) and not has_code(text.partition("\n\n")[0])


def _distance(passage: Passage, other: Passage) -> float:
    """How many passages later the other comes in the same section. Ids are "file#number"."""
    if other == passage:
        return 0
    (document, _, own), (its_document, _, its) = (p.id.partition("#") for p in (passage, other))
    numbers = [int(number) if number.isdecimal() else 1 for number in (own, its)]
    in_section = (document, passage.title) == (its_document, other.title)
    return (in_section and numbers[1] - numbers[0]) or math.inf
