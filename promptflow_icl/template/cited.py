"""An answer that cites its passages by number."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pydantic import GetCoreSchemaHandler, ValidationInfo
from pydantic_core import CoreSchema, core_schema

from promptflow_icl.template.context import ValidationContext
from promptflow_icl.types import Passage

_NUMBERS = r"\d{1,9}(?: ?[-–,;] ?\d{1,9}){0,50}"
# Code comes first, so that a subscript is passed over: in backticks, as rows[0], or after a name
# such as sys.argv or my_list.
_CODE = r"(?s:```.*?(?:```|\Z))|`[^`\n]*+`|(?<=\w)\[0\]|[^\W\d][._][^\W\d]\w{1,40}+(?:\[\d+\])+"
_MARKER = re.compile(rf"{_CODE}| ?\[\^?(?P<numbers>{_NUMBERS})\]")
_FOOTNOTES = re.compile(rf"{_CODE}|(?<![\w\])])(?P<footnotes>(?:\[{_NUMBERS}\])+)")


@dataclass(frozen=True)
class Citation:
    """A passage's `text` and place, with a `quote` that stands in that text letter for letter."""

    source: str
    title: str
    page: int | None
    heading: str | None
    quote: str
    text: str
    id: str
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    # What stands in square brackets in the text of a `Cited`.
    number: int | None = None

    @classmethod
    def of(cls, passage: Passage, start: int = 0, end: int | None = None) -> Self:
        """The quote is cut from the passage, so no model can make it up."""
        # In a table of records, these two may be columns that hold anything.
        page, heading = passage.metadata.get("page"), passage.metadata.get("heading")
        return cls(
            source=passage.source or passage.title or passage.id,
            title=passage.title,
            page=int(str(page)) if str(page).isdecimal() else None,
            heading=str(heading) if heading else None,
            quote=passage.text[start:end],
            text=passage.text,
            id=passage.id,
            metadata=dict(passage.metadata),
        )

    @property
    def place(self) -> str:
        """The file, with the page, heading, title or row."""
        within = f"page {self.page}" if self.page else self.heading or self.title
        if not within and self.id.startswith(f"{self.source}:"):
            within = f"row {self.id.rpartition(':')[2]}"
        return ", ".join(dict.fromkeys(filter(None, [self.source, within])))


@dataclass(frozen=True)
class Cited:
    """Text with markers such as `[2]`, and a citation for each number, in order of first use."""

    text: str
    citations: tuple[Citation, ...] = ()

    @classmethod
    def of(cls, text: str, passages: Sequence[Passage]) -> Self:
        """Raises ValueError if a marker names none of the passages, which count from 1."""
        citations: dict[int, Citation] = {}
        for number in _cited_numbers(text):
            if not 1 <= number <= len(passages):
                shown = f"cite only 1 to {len(passages)}" if passages else "cite nothing"
                raise ValueError(f"there is no passage [{number}], so {shown}")
            if number not in citations:
                citations[number] = replace(Citation.of(passages[number - 1]), number=number)
        return cls(text, tuple(citations.values()))

    @property
    def without_markers(self) -> str:
        return _MARKER.sub(lambda found: "" if found["numbers"] else found[0], self.text).strip()

    def __str__(self) -> str:
        return self.text

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        """A model writes only the text. The citations always come from the passages."""

        def from_text(value: Any, info: ValidationInfo) -> Any:
            context = info.context
            if isinstance(context, ValidationContext):
                if isinstance(value, str) and (context.is_reply or context.passages):
                    return cls.of(value, context.passages)
                if context.is_reply and not isinstance(value, cls):
                    raise ValueError("it must be text")
            return cls(value) if isinstance(value, str) else value

        return core_schema.with_info_before_validator_function(
            from_text, handler(source), json_schema_input_schema=core_schema.str_schema()
        )


def _cited_numbers(text: str) -> Iterator[int]:
    for marker in _MARKER.finditer(text):
        for first, last in re.findall(r"(\d+)(?: ?[-–] ?(\d+))?", marker["numbers"] or ""):
            low, high = sorted((int(first), int(last or first)))
            yield from range(low, high + 1)


def numbered(number: int, passage: Passage) -> str:
    """A passage as the prompt shows it. Its own footnotes get round brackets: they cite nothing."""

    def rounded(found: re.Match[str]) -> str:
        return found[0].replace("[", "(").replace("]", ")") if found["footnotes"] else found[0]

    return f"[{number}] {_FOOTNOTES.sub(rounded, str(passage))}"


def with_cited(passages: Sequence[Passage], citations: Sequence[Citation]) -> dict[int, Passage]:
    """A demonstration's passages by number.

    It may hold only some of those that its answer was written from. Each cited one is restored
    under its old number, and the others take the numbers that are left.
    """
    shown = {c.number: Passage(title=c.title, text=c.text) for c in citations if c.number}
    cited = set(map(str, shown.values()))
    free = (number for number in range(1, len(shown) + len(passages) + 1) if number not in shown)
    others = dict(zip(free, (p for p in passages if str(p) not in cited), strict=False))
    return dict(sorted((shown | others).items()))
