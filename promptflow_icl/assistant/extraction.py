"""The reader that needs no chat model: it answers with the documents' own sentences.

Three small models vote on each sentence, as each fails in its own way. The reranker knows the
topic but takes a near miss for a hit. The span reader is strict about facts, but finds no answer in
instructions and code. The sentence reader, trained on "does this answer that?", takes those.
The weights and thresholds were set on the tuning splits of benchmarks/answers.py.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, takewhile

from promptflow_icl.assistant.models import answer_logit, answer_span
from promptflow_icl.assistant.statements import Statement, closest_quote, quotable
from promptflow_icl.decorators import program
from promptflow_icl.index.embedders import load_embedder
from promptflow_icl.index.lexical import STOP_WORDS, terms
from promptflow_icl.index.rerank import Reranker
from promptflow_icl.template.cited import Citation, Cited
from promptflow_icl.types import Passage

_MOST_PASSAGES, _MOST_SENTENCES, _MOST_ABSENT = 3, 5, 12
# In logits: a passage or sentence within this of the best is as good a candidate.
_CLOSE = 3.0
_HOPELESS = -8.0
_SPAN_WEIGHT, _OUTSIDE_SPAN, _SURE = 0.35, 5.0, 5.0
_LEAST_SCORE = -1.0
_SAME_MEANING, _LEADS_AWAY = 0.85, 0.02  # In cosines.
_ANSWER_WORDS, _LIST_WORDS, _JUDGED_CHARACTERS = 70, 150, 600


@dataclass(frozen=True)
class _Candidate:
    """A sentence, with any code that follows it, and what the models made of it."""

    passage: Passage
    units: Sequence[Statement]
    number: int
    titled: str
    relevance: float
    # How many of the question's terms it has.
    shared: int
    # The span reader's margin. It is positive only if that found the answer in this sentence.
    margin: float
    span_start: int
    # The sentence reader is the slowest, so it sees only the likeliest.
    answers: float = 0.0

    @property
    def score(self) -> float:
        return self.passage.score + self.relevance + self.answers + _SPAN_WEIGHT * self.margin


@program
def extract(context: list[Passage], question: str) -> Cited | None:
    """The sentence or steps that answer, or None. A passage's score is the judge's logit."""
    ranked = sorted(context, key=lambda passage: -passage.score)
    if ranked[0].score < _HOPELESS:
        return None
    close = [p for p in ranked if p is context[0] or p.score > ranked[0].score - _CLOSE]
    if Reranker().score([(question, "")]) is None:
        return _by_shared_terms(context, question)
    # The readers were trained on questions in this form.
    asked = f"{question[:1].upper()}{question[1:].rstrip('?')}?"
    candidates = [each for p in close[:_MOST_PASSAGES] for each in _candidates(p, asked)]
    likeliest = sorted(candidates, key=lambda each: -each.score)[:_MOST_SENTENCES]
    candidates = [replace(each, answers=answer_logit(asked, each.titled)) for each in likeliest]
    # The search's own order counts a little too.
    candidates.sort(key=lambda each: context.index(each.passage) - each.score)
    if not candidates or (best := candidates[0]).score < _LEAST_SCORE:
        return None
    if best.margin < _SURE and _is_near_miss(best, question, context):
        return None
    rivals = [each for each in candidates[1:] if each.passage is best.passage]
    return _quoted(best, _chosen(best, rivals))


def _candidates(passage: Passage, question: str) -> Iterator[_Candidate]:
    units = quotable(passage.text)
    title = str(passage).removesuffix(passage.text)
    texts = [title + unit.text[:_JUDGED_CHARACTERS] for unit in units]
    span = answer_span(question, str(passage))
    start, end = span.start - len(title), span.end - len(title)
    spanned = [n for n, unit in enumerate(units) if unit.start < end and start < unit.end][:1]
    for n, relevance in enumerate(Reranker().score([(question, text) for text in texts]) or ()):
        margin = span.margin if n in spanned else min(span.margin, 0) - _OUTSIDE_SPAN
        shared = len(set(terms(question)).intersection(terms(texts[n])))
        yield _Candidate(passage, units, n, texts[n], relevance, shared, margin, start)


def _is_near_miss(best: _Candidate, question: str, context: Sequence[Passage]) -> bool:
    """Whether a word that no passage has matters to the question, and leads away from the answer.

    "DNS" in "DNS timeout" does both. "How" matters little, and a synonym leads towards the answer.
    """
    held = STOP_WORDS.union(*(terms(f"{passage.source} {passage}") for passage in context))
    words = question.split()
    absent = [word for word in words if not held.issuperset(terms(word))]
    # Each alone too, or in a short document the loss of "how long" would hide that of "sick".
    omissions = [absent, *([word] for word in absent[:_MOST_ABSENT])]
    shorter = [" ".join(w for w in words if w not in omitted) or "?" for omitted in omissions]
    whole, answer, *rests = load_embedder().embed_queries([question, best.titled, *shorter])
    return any(
        whole @ rest < _SAME_MEANING and (rest - whole) @ answer > _LEADS_AWAY for rest in rests
    )


def _chosen(best: _Candidate, rivals: Sequence[_Candidate]) -> list[int]:
    """The numbers of the units to show: a fact's own sentence, or else enough to act on."""
    units, n = best.units, best.number
    if best.margin < _CLOSE or units[n].text.endswith(":"):
        steps = _list_at(units, n, best.passage.text)
        if len(steps) > 1 and _words(units, steps) <= _LIST_WORDS:
            return steps
    # Where the models disagree or are unsure, a second sentence is shown.
    others = [e.number for e in rivals if e.margin > 0 or e.relevance > best.relevance]
    if best.margin < _SURE:
        close = (each for each in rivals if each.score > best.score - 2 * _CLOSE)
        others += [each.number for each in close if each.shared >= best.shared]
        if not units[n].is_code:
            others += [n - 1] * (n > 0 and best.margin > 0)  # The span may be a mere "it".
            others[:0] = [n + 1] * any(unit.is_code for unit in units[n + 1 : n + 2])
    pairs = (sorted({n, other}) for other in others)
    return next((pair for pair in pairs if _words(units, pair) <= _ANSWER_WORDS), [n])


def _list_at(units: Sequence[Statement], n: int, text: str) -> list[int]:
    """The list that unit n is in or introduces, with its introduction."""
    listed: list[bool] = []
    for unit in units:
        starts_line = not text[: unit.start].rpartition("\n")[2].strip()
        listed.append(unit.is_list_item if starts_line else listed[-1])
    after = list(takewhile(listed.__getitem__, range(n + 1, len(units))))
    if not listed[n]:
        return [n, *after] if units[n].text.endswith(":") else [n]
    first = min(takewhile(listed.__getitem__, range(n, -1, -1)))
    is_introduced = first > 0 and units[first - 1].text.endswith(":")
    return [*range(first - is_introduced, n + 1), *after]


def _words(units: Sequence[Statement], numbers: Sequence[int]) -> int:
    return sum(len(units[n].text.partition("```")[0].split()) for n in numbers)


def _quoted(best: _Candidate, numbers: Sequence[int]) -> Cited:
    text, units = best.passage.text, best.units
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda x: x[1] - x[0]))
    parts = [text[units[run[0]].start : units[run[-1]].end] for run in runs]
    if len(numbers) == 1 and not units[best.number].is_code:
        parts = [_shortened(units[best.number], best.span_start)]
    cited = Citation.of(best.passage, units[numbers[0]].start, units[numbers[-1]].end)
    return Cited("\n\n".join(parts), (cited,))


def _shortened(sentence: Statement, around: int) -> str:
    """A lone list item loses its bullet, and text without full stops is cut around the answer."""
    words = sentence.text.split()
    if len(words) <= _ANSWER_WORDS:
        return sentence.text.partition(" ")[2] if sentence.is_list_item else sentence.text
    before = len(sentence.text[: max(around - sentence.start, 0)].split())
    first = min(max(before - _ANSWER_WORDS // 2, 0), len(words) - _ANSWER_WORDS)
    last = first + _ANSWER_WORDS
    return " ".join([*["…"][:first], *words[first:last], *["…"][: len(words) - last]])


def _by_shared_terms(context: Sequence[Passage], question: str) -> Cited | None:
    """For a script that the models cannot read: the passage must have half of the terms."""
    wanted, passage = set(terms(question)), context[0]
    if 2 * len(wanted.intersection(terms(str(passage)))) < max(len(wanted), 1):
        return None
    cited = closest_quote(passage, question)
    return Cited(cited.quote, (cited,))
