"""Picks the sentences that support an answer, without a model call."""

import re
from collections.abc import Sequence

from promptflow_icl.datasets.overlap import normalize
from promptflow_icl.datasets.questions import Fact
from promptflow_icl.types import Passage

# Words are compared by their first letters, which serves for a stemmer.
_STEM = 5
# A sentence's worth is the sum of these. They were set on HotpotQA's tuning questions.
_OPENS, _HOLDS_ANSWER, _NAMES_OTHER, _EACH_NEW_WORD = 0.5, 2.0, 2.0, 0.75
_ENOUGH = 1.5


def supporting_facts(question: str, answer: str, passages: Sequence[Passage]) -> list[Fact]:
    """Sentences of the two passages that the answer most likely rests on."""
    pair, answer = list(passages[:2]), normalize(answer)
    answer = "" if answer in ("yes", "no") else answer
    if answer and not any(_holds(str(passage), answer) for passage in pair):
        pair[1:] = [p for p in passages if _holds(str(p), answer)][:1] or pair[1:]
    facts = []
    for passage in pair:
        others = [normalize(re.sub(r" \(.*", "", p.title)) for p in pair if p is not passage]
        first = passage.metadata.get("first_sentence", 0)
        chosen = _choose(
            sentences(passage), _stems(question) - _stems(passage.title), answer, others
        )
        facts += [(passage.title, first + number) for number in sorted(chosen)]
    return facts


def sentences(passage: Passage) -> list[str]:
    starts = passage.metadata.get("sentence_starts")
    if not starts:
        from promptflow_icl.documents import sentences as splitter  # It needs an extra.

        return splitter.sentences(passage.text)
    return [passage.text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def _choose(texts: list[str], wanted: set[str], answer: str, others: list[str]) -> list[int]:
    """Greedily, each sentence for what it adds to those before it. Always at least one."""
    chosen: list[int] = []

    def worth(number: int) -> float:
        text = texts[number]
        return (
            _OPENS * (number == 0)
            + _HOLDS_ANSWER * _holds(text, answer)
            + _NAMES_OTHER * any(_holds(text, other) for other in others)
            + _EACH_NEW_WORD * len(wanted & _stems(text))
        )

    while left := [number for number in range(len(texts)) if number not in chosen]:
        best = max(left, key=worth)
        if chosen and worth(best) < _ENOUGH:
            break
        chosen.append(best)
        wanted = wanted - _stems(texts[best])
        answer = "" if _holds(texts[best], answer) else answer
        others = [other for other in others if not _holds(texts[best], other)]
    return chosen


def _holds(text: str, phrase: str) -> bool:
    return bool(phrase) and f" {phrase} " in f" {normalize(text)} "


def _stems(text: str) -> set[str]:
    # Short words are mostly function words.
    return {word[:_STEM] for word in normalize(text).split() if len(word) > 3}
