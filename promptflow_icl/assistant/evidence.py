"""Judges whether a passage holds the answer to a question, and where."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from promptflow_icl.answer import Citation
from promptflow_icl.assistant.prose import Span, keywords, sentences
from promptflow_icl.assistant.questions import asks_how, subjects
from promptflow_icl.index.rerank import Scorer
from promptflow_icl.types import Passage

# Scores are on the scale of the default reranker's logits, where 0 is even odds.
# A reranker takes HTTP/2 for HTTP/3, and one year for another.
_MISSING_NAME = -6.0
# It knows web searches, and marks instructions and code too low.
_HOW_TO = 2.0
# The search saw more than the judge does, so a passage needs this lead to pass the one before.
_LEAD = 0.5
# Without a judge, the score is 0 where a passage has this share of the question's words.
_EVEN_SHARE, _SHARE_SCALE = 0.5, 20.0


@dataclass(frozen=True)
class Evidence:
    """A passage, the sentence in it that is nearest to the question, and how well they answer."""

    passage: Passage
    span: Span
    score: float

    def citation(self, span: Span | None = None) -> Citation:
        return Citation.of(self.passage, *(span or self.span))


def weigh(question: str, passages: Sequence[Passage], judge: Scorer | None) -> list[Evidence]:
    """The passages as evidence, best first."""
    wanted = keywords(question)
    nearest = [closest(passage.text, wanted) for passage in passages]
    pairs = [(question, str(passage)) for passage in passages]
    # One sentence of a long passage can answer, and get lost in it.
    lines = [
        f"{passage.title}: {passage.text[start:end]}"
        for passage, spans in zip(passages, nearest, strict=True)
        for start, end in spans[:2]
    ]
    logits = judge.score([*pairs, *((question, line) for line in lines)]) if judge else None
    by_sentence = iter(logits[len(pairs) :] if logits else ())
    # A document need not repeat its subject, so a name may stand in the file's path or next door.
    around = keywords(" ".join(f"{passage.source} {passage}" for passage in passages))
    bias = _HOW_TO if asks_how(question) else 0.0
    bias = _MISSING_NAME if subjects(question) - around else bias
    weighed = []
    for rank, (passage, spans) in enumerate(zip(passages, nearest, strict=True)):
        if logits:
            best, span = max((next(by_sentence), span) for span in spans[:2])
            score = max(logits[rank], best)
        else:
            score, span = _SHARE_SCALE * (_share(passage, wanted) - _EVEN_SHARE), spans[0]
        weighed.append((score - _LEAD * rank, Evidence(passage, span, score + bias)))
    return [evidence for _, evidence in sorted(weighed, key=lambda pair: -pair[0])]


def is_about(passage: Passage, question: str) -> bool:
    return _share(passage, keywords(question)) >= _EVEN_SHARE


def _share(passage: Passage, wanted: set[str]) -> float:
    return len(wanted & keywords(str(passage))) / (len(wanted) or 1)


def closest(text: str, wanted: set[str]) -> list[Span]:
    """The text's sentences, from that with most of the wanted words. Rarer words count for more."""
    held = {span: wanted & keywords(text[slice(*span)]) for span in sentences(text)}
    uses = Counter(word for words in held.values() for word in words)
    return sorted(held, key=lambda span: -sum(sorted(uses[word] ** -0.5 for word in held[span])))
