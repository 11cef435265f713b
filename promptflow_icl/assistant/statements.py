"""Cuts a passage or a reply into statements: sentences, rows, list items and blocks of code."""

import re
from dataclasses import dataclass

from promptflow_icl.documents.sentences import sentence_spans
from promptflow_icl.index.lexical import STOP_WORDS, terms
from promptflow_icl.template.cited import Citation
from promptflow_icl.types import Passage

_CODE = re.compile(r"^[ \t]*(`{3,}).*?(?:^[ \t]*\1`*[ \t]*$|\Z)", re.MULTILINE | re.DOTALL)
_LIST_ITEM = re.compile(r"(?:[-*•]|\d+[.)]) ")
_ITEM_WORDS = 40


@dataclass(frozen=True)
class Statement:
    text: str
    start: int
    is_code: bool = False

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_list_item(self) -> bool:
        return bool(_LIST_ITEM.match(self.text))


def statements(text: str) -> list[Statement]:
    found: list[Statement] = []
    at = 0
    for code in [*_CODE.finditer(text), None]:
        prose = text[at : code.start() if code else None]
        found += [Statement(prose[start:end], at + start) for start, end in sentence_spans(prose)]
        if code:
            found.append(Statement(code[0].rstrip(), code.start(), is_code=True))
            at = code.end()
    return found


def quotable(text: str) -> list[Statement]:
    """The statements. Code is joined to its introduction, and a short list item is kept whole."""
    units: list[Statement] = []
    for statement in statements(text):
        start = statement.start
        if units and not units[-1].is_code:
            joined = text[units[-1].start : statement.end]
            is_item = units[-1].is_list_item and "\n" not in joined
            if statement.is_code or (is_item and len(joined.split()) <= _ITEM_WORDS):
                start = units.pop().start
        units.append(Statement(text[start : statement.end], start, statement.is_code))
    return units


def closest_quote(passage: Passage, *texts: str) -> Citation:
    """Quotes the statement that has most terms of the first text. Later texts break ties.

    Stop words break only the ties that are left, as any long sentence has many.
    """
    whole = [set(terms(text)) for text in texts]
    wanted = [*(each - STOP_WORDS for each in whole), *whole]

    def shared(statement: Statement) -> list[int]:
        held = set(terms(statement.text))
        return [len(each & held) for each in wanted]

    best = max(quotable(passage.text), key=shared, default=None)
    span = (best.start, best.end) if best and any(shared(best)) else (0, None)
    return Citation.of(passage, *span)
