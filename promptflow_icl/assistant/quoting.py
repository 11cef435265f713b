"""Answers in the documents' own words: a phrase, some sentences, or steps with their code."""

import re
from collections.abc import Sequence

from promptflow_icl.answer import Answer
from promptflow_icl.assistant.evidence import Evidence, closest
from promptflow_icl.assistant.prose import fenced, has_code, keywords, sentences
from promptflow_icl.assistant.questions import asks_how

# Passages that score within this of the best are as good as it.
CLOSE = 1.5
_SHORT_PASSAGE = 500
# A longer piece of a sentence is easily misread, so the whole sentence is given.
_PHRASE_WORDS = 7


def phrase(written: str, query: str, evidence: Sequence[Evidence]) -> Answer | None:
    """A model's phrase as a passage spells it, with its sentences. None if no passage has it."""
    words = written.strip(" .").split()
    if not keywords(written) - keywords(query) and " or " not in query:
        return None
    pattern = re.compile(r"(?i)(?<!\w)" + r"\s+".join(map(re.escape, words)) + r"(?!\w)")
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
                answer = found[0] if len(words) <= _PHRASE_WORDS else fenced(cited.quote)
                return Answer(answer, (cited,), query=query)
    return None


def excerpt(query: str, evidence: Sequence[Evidence]) -> Answer:
    """The part of the documents that answers: whole steps and code, or else a few sentences."""
    best = evidence[0]
    if how_to := asks_how(query):
        close = [each for each in evidence if each.score > best.score - CLOSE]
        best = next((each for each in close if _shows_how(each.passage.text)), best)
    text = best.passage.text
    if how_to or has_code(text) or len(text) <= _SHORT_PASSAGE:
        section = [each for each in evidence if _adjoins(each, best)]
        parts = sorted(section, key=lambda each: _place(each)[1])
        citations = tuple(each.citation((0, len(each.passage.text))) for each in parts)
    else:
        spans = sentences(text)
        at = spans.index(best.span)
        citations = (best.citation((best.span[0], spans[at : at + 3][-1][1])),)
    return Answer("\n\n".join(fenced(each.quote) for each in citations), citations, query=query)


def _shows_how(text: str) -> bool:
    """Code with an introduction, and not the tail of a longer example."""
    return has_code(text) and not has_code(text.partition("\n\n")[0])


def _adjoins(one: Evidence, other: Evidence) -> bool:
    (section, number), (other_section, other_number) = _place(one), _place(other)
    return one is other or (section == other_section and abs(number - other_number) == 1)


def _place(evidence: Evidence) -> tuple[tuple[str, str], int]:
    """The section, and the passage's number in its document."""
    document, _, number = evidence.passage.id.partition("#")
    return (document, evidence.passage.title), int(number) if number.isdecimal() else 1
