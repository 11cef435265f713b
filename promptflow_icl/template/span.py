"""Text that must be copied from an input."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, SecretStr, ValidationInfo
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from promptflow_icl.checks import check_count
from promptflow_icl.errors import DefinitionError
from promptflow_icl.template.context import ValidationContext
from promptflow_icl.template.scalars import undressed
from promptflow_icl.types import Message, Notes

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no space between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_LETTER = rf"[^\W{_UNSPACED}]"
_PUNCTUATION = ".,;:!?\"'“”‘’()[]*。，、；：！？「」"
_CLAUSE_END = re.compile(r"(?<=\w\w[.!?])\s+|(?<=[;:)])\s+|\s+(?=\()|[\n。！？；]")
# A server compiles the candidates into a grammar for each request, so they are kept few.
_MOST_CANDIDATES, _CANDIDATE_WORDS = 400, 8


@dataclass(frozen=True)
class Span:
    """Marks text as copied from the parameter `source`, or as one of the words in `also`.

    Write it as `Annotated[str, Span("context", also=("yes", "no"))]`. The value is spelt as the
    source spells it.
    """

    source: str = "context"
    also: Sequence[str] = ()
    max_words: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.also, str) or not all(word.strip() for word in self.also):
            raise DefinitionError(f"Span's also= takes a tuple of words, not {self.also!r}.")
        if self.max_words is not None:
            check_count("max_words", self.max_words)
        object.__setattr__(self, "also", tuple(self.also))

    @property
    def description(self) -> str:
        length = f" of at most {self.max_words} words" if self.max_words else ""
        phrase = f"a phrase{length} copied word for word from the {self.source.replace('_', ' ')}"
        return ", or ".join([phrase, *self.also])

    def find(self, answer: str, inputs: Mapping[str, Any]) -> str:
        """The answer as the source spells it. Raises ValueError if it is not there."""
        bare = undressed(answer)
        also = {word.casefold(): word for word in self.also}
        if bare.casefold() in also:
            return also[bare.casefold()]
        # A last full stop belongs to "U.S.", and not to "Paris."
        is_abbreviation = re.search(r"\.[^\W\d]$", bare) and f"{bare}." in answer
        texts = self._texts(inputs)
        for phrase in (*([f"{bare}."] if is_abbreviation else []), bare, answer.strip()):
            if self._is_short(phrase) and (found := _search(phrase, texts)):
                return found
        # "Yes, both are." has given its answer by the first comma.
        opening, *rest = re.split(r"[,.;:!]\s", bare.casefold(), maxsplit=1)
        word = also.pop(undressed(opening), None)
        if word and rest and also.keys().isdisjoint(_keys(rest[0])):
            return word
        raise ValueError(f"it must be {self.description}")

    def candidates(self, attempt: str, inputs: Mapping[str, Any]) -> tuple[str, ...]:
        """The spans to choose from, after a reply that was none: those made of its words.

        Among others, a model that cannot say what it means takes any that starts alike.
        """
        said, texts = set(_keys(attempt)), self._texts(inputs)
        clauses = [part for text in texts for part in _CLAUSE_END.split(text)]
        clauses.sort(key=lambda clause: -sum(map(len, said.intersection(_keys(clause)))))
        spans = [span for clause in clauses[:20] for span in self._phrases(clause[:2000])]
        meant = [span for span in spans if said.issuperset(_keys(span))]
        meant += self._copied(attempt[:2000], texts)
        # The "no" of "There is no information" is not an answer.
        if not meant and not (said and said.issubset(_keys(" ".join(self.also)))):
            return ()
        return tuple(dict.fromkeys([*self.also, *meant]))[:_MOST_CANDIDATES]

    def _copied(self, attempt: str, texts: Sequence[str]) -> Iterator[str]:
        """The reply's own phrases that `find` takes, which may end inside a word like "Scott's"."""
        words = list(_WORD.finditer(attempt))
        for at, first in enumerate(words):
            for last in words[at : at + self._longest_candidate]:
                phrase = attempt[first.start() : last.end()].strip(_PUNCTUATION + " ")
                if not (found := _search(phrase, texts)):
                    break
                yield found

    @property
    def _longest_candidate(self) -> int:
        return min(self.max_words or _CANDIDATE_WORDS, _CANDIDATE_WORDS)

    def _phrases(self, clause: str) -> Iterator[str]:
        words = list(_WORD.finditer(clause))
        for length in range(1, self._longest_candidate + 1):
            for first, last in zip(words, words[length - 1 :], strict=False):
                if phrase := clause[first.start() : last.end()].strip(_PUNCTUATION + " "):
                    yield phrase

    def _is_short(self, phrase: str) -> bool:
        return self.max_words is None or len(phrase.split()) <= self.max_words

    def _texts(self, inputs: Mapping[str, Any]) -> list[str]:
        value = inputs.get(self.source) or ()
        if isinstance(value, SecretStr):
            return [value.get_secret_value()]
        items = value if isinstance(value, list | tuple) else [value]
        # Notes are a model's own words, so a phrase in them is copied from nowhere.
        items = [item for item in items if not isinstance(item, Notes)]
        return [item.content if isinstance(item, Message) else str(item) for item in items]

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        def check(value: Any, info: ValidationInfo) -> Any:
            inputs = info.context
            if not (isinstance(inputs, ValidationContext) and inputs.is_reply):
                return value
            if type(value) in (list, tuple, set, frozenset):
                return type(value)(check(item, info) for item in value)
            return self.find(value, inputs) if isinstance(value, str) else value

        return core_schema.with_info_after_validator_function(check, handler(source))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return {"description": self.description, **handler(schema)}


def _search(phrase: str, texts: Sequence[str]) -> str | None:
    """The phrase as whole words of one of the texts, whatever its case, spacing and commas."""
    if not phrase or len(phrase) > 2 * max(map(len, texts), default=0):
        return None
    words = re.split(r",?\s+", phrase)
    pattern = r",?\s+".join(re.sub("['’]", "['’]", re.escape(word)) for word in words)
    # Neither "art" in "party", nor "500" in "1,500".
    before = rf"(?<!{_LETTER})(?<!\d[.,](?=\d))" if re.match(_LETTER, phrase) else ""
    after = rf"(?!{_LETTER})(?!(?<=\d)[.,]\d)" if re.match(_LETTER, phrase[-1]) else ""
    for flags in (re.NOFLAG, re.IGNORECASE):
        for text in texts:
            if found := re.search(before + pattern + after, text, flags):
                return found[0]
    return None


def _keys(text: str) -> list[str]:
    return [word.strip(_PUNCTUATION) for word in _WORD.findall(text.casefold())]
