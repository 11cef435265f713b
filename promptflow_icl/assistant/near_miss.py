"""Notices an answer on another kind of thing: on "parental leave", where "sick leave" was asked."""

import re
from collections.abc import Sequence
from itertools import pairwise

from promptflow_icl.assistant.prose import keywords
from promptflow_icl.types import Passage

_WORD = re.compile(r"[^\s,;:?!()]*\w")
_LONGEST = 600  # Characters. More is a table or code, and no statement.


def as_asked(sentence: str, query: str, passages: Sequence[Passage]) -> str | None:
    """The sentence with the query's kind of thing for its own, if no passage has that kind."""
    if len(sentence) > _LONGEST:
        return None
    held, asked = [keywords(str(passage)) for passage in passages], keywords(query)
    own = [
        (kind, keywords(thing[0]))
        for kind, thing in pairwise(_WORD.finditer(sentence))
        if keywords(kind[0]) - asked and sentence[kind.end() : thing.start()].isspace()
    ]
    for kind, thing in pairwise(word[0] for word in _WORD.finditer(query)):
        if keywords(kind) and not any(keywords(f"{kind} {thing}") <= words for words in held):
            for other, its_thing in own:
                if its_thing & keywords(thing):
                    return sentence[: other.start()] + kind + sentence[other.end() :]
    return None
