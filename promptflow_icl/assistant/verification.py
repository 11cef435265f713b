"""Checks a model's reply against the passages, a statement at a time, as it is written."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress

from promptflow_icl.assistant import steps
from promptflow_icl.assistant.models import is_entailed
from promptflow_icl.assistant.statements import Statement, closest_quote, quotable, statements
from promptflow_icl.core.scope import current_lm, within
from promptflow_icl.errors import ParseError
from promptflow_icl.index.lexical import terms
from promptflow_icl.template.cited import Citation, Cited
from promptflow_icl.types import LM, Passage

Verifier = Callable[[str, str], bool]

# What a reader writes to decline.
_REFUSAL = terms("unanswerable")
# A shorter statement, such as "No.", means nothing without its question.
_LEAST_WORDS = 4
# After this many statements have failed or come again, the model is only rambling.
_MOST_DROPPED = 4
_RUNNERS_UP, _MOST_SENTENCES = 2, 2
_LEAD = 2.5  # In shared words.
_PROBE = "The shop opens at 9. The bank opens at 10."
_CLAIMS = {
    "The bank opens at 9.": False,
    "At 9, the shop opens.": True,
    "The zoo opens at 10.": False,
}
# By the model's id, as a user's own class need not be hashable.
_passed: dict[int, bool] = {}


def is_supported(premise: str, hypothesis: str) -> bool:
    """Asks the chat model. The entailment model stands in for one that only guesses.

    That knows neither code nor other languages: see benchmarks/verifiers.py.
    """
    if not (steps.has_chat_model() and _can_verify(current_lm())):
        return is_entailed_by_a_sentence(premise, hypothesis)
    with suppress(ParseError):
        return steps.supports(premise, hypothesis)
    return False


def is_entailed_by_a_sentence(premise: str, hypothesis: str) -> bool:
    """The model accepts a subject from one sentence with a verb from another.

    So one sentence must have all the words that the hypothesis takes from the premise.
    """
    taken = set(terms(hypothesis)).intersection(terms(premise))
    holding = [each.text for each in quotable(premise) if taken.issubset(terms(each.text))]
    return any(is_entailed(sentence, hypothesis) for sentence in holding[:_MOST_SENTENCES])


def _can_verify(lm: LM) -> bool:
    """Whether the model gets a few plain cases right. The requests belong to no user's call."""
    if id(lm) not in _passed:
        passed = False
        with suppress(ParseError), within(trace=None, intercept=None, states={}, meters=()):
            passed = all(steps.supports(_PROBE, text) is right for text, right in _CLAIMS.items())
        _passed[id(lm)] = passed
        weakref.finalize(lm, _passed.pop, id(lm), None)
    return _passed[id(lm)]


class VerifiedReply:
    """The statements of a reply that the passages support. `text` only ever grows."""

    def __init__(
        self, question: str, passages: Sequence[Passage], verify: Verifier | None, instruction: str
    ) -> None:
        self._question, self._passages, self._verify = question, passages, verify
        self._instruction = instruction
        self._seen: set[str] = set()
        self._checked = self._dropped = 0
        self._asks_back = self._refused = False
        self._quotes: dict[Passage, tuple[int, int]] = {}
        self.text = ""

    @property
    def is_over(self) -> bool:
        """Whether the rest of the reply is of no use."""
        return self._refused or self._dropped >= _MOST_DROPPED

    @property
    def has_failed(self) -> bool:
        """Whether the model tried to answer, and nothing that it claimed was supported."""
        return bool(self._dropped) and not (self.text or self._refused)

    @property
    def result(self) -> Cited | None:
        if not (self._quotes or self._asks_back):
            return None
        return Cited(self.text, tuple(Citation.of(p, *span) for p, span in self._quotes.items()))

    def update(self, written: str, *, is_whole: bool = False) -> None:
        """Take the reply so far. Its last statement may be unfinished, and so waits."""
        plain = Cited(written).without_markers
        found = statements(plain)
        for n in range(self._checked, len(found) - (not is_whole)):
            if self.is_over:
                return
            self._checked, statement = n + 1, found[n]
            if self._keeps(statement, self._marked(written)):
                gap = plain[found[n - 1].end : statement.start] if self.text else ""
                starts_line = self.text and (statement.is_code or self.text.endswith("```"))
                self.text += ("\n\n" if starts_line and "\n" not in gap else gap) + statement.text

    def _marked(self, written: str) -> set[str]:
        with suppress(ValueError):
            return {each.text for each in Cited.of(written, self._passages).citations}
        return set()

    def _keeps(self, statement: Statement, marked: set[str]) -> bool:
        text, words = statement.text, terms(statement.text)
        if _REFUSAL[0] in words and not any(_REFUSAL[0] in terms(str(p)) for p in self._passages):
            self._refused = True
            return False
        if not words or text in self._instruction:  # A table's rule, or a line that was ordered.
            return bool(self.text)
        is_new = text not in self._seen and words != terms(self._question)
        self._seen.add(text)
        if is_new and text.endswith(("?", "？", "؟")):
            # A question claims nothing, but it is no answer once the claims have been dropped.
            self._asks_back |= not self._dropped
            return not self._dropped
        for sources in self._sources(words, marked) if is_new or statement.is_list_item else ():
            if self._is_supported(statement, sources):
                for passage in sources:
                    self._quote(passage, text)
                return True
        self._dropped += 1
        return False

    def _sources(self, words: Sequence[str], marked: set[str]) -> list[list[Passage]]:
        """What to verify against, in turn: the likeliest source, and then the runners-up.

        Small models often give a wrong number or none, so a marked passage has only a lead.
        """
        shared = {p: set(words).intersection(terms(str(p))) for p in self._passages}
        best, *others = sorted(shared, key=lambda p: -len(shared[p]) - _LEAD * (p.text in marked))
        # A sentence may join two passages, but a few common words are no sign of that.
        chance = max(1, len(set(words)) / 4)
        joined = [p for p in others if len(shared[p] - shared[best]) > chance][:1]
        # Each costs a request, and a model that has made one thing up gets no such favour.
        runners_up = [] if self._dropped else others[:_RUNNERS_UP]
        return [[best, *joined], *([p] for p in runners_up if p not in joined)]

    def _is_supported(self, statement: Statement, sources: Sequence[Passage]) -> bool:
        if not self._verify:
            return True
        premise, text = "\n".join(map(str, sources)), statement.text
        if statement.is_code:
            lines = [line.strip() for line in text.splitlines() if "```" not in line]
            return all(line in premise for line in lines) or self._verify(premise, text)
        if any(text == each.text for p in sources for each in statements(p.text)):
            return True
        is_short = len(text.split()) < _LEAST_WORDS
        return self._verify(premise, f"{self._question} {text}" if is_short else text)

    def _quote(self, passage: Passage, text: str) -> None:
        """Widen the passage's quote to the statement that is most like this text."""
        quote = closest_quote(passage, text, self._question).quote
        start = passage.text.index(quote)
        first, last = self._quotes.get(passage, (start, start))
        self._quotes[passage] = min(first, start), max(last, start + len(quote))
