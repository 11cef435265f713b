"""Reads a history, and checks or stands in for a model's rewriting of a follow-up."""

import re
import textwrap
from collections.abc import Mapping, Sequence

from pydantic import TypeAdapter, ValidationError

from promptflow_icl.assistant.prose import keywords, names
from promptflow_icl.assistant.questions import leans
from promptflow_icl.checks import explain
from promptflow_icl.errors import DataError
from promptflow_icl.search.findings import fuse
from promptflow_icl.types import Message, Passage

# A question, and what was answered.
Exchange = tuple[str, str]

_MESSAGES = TypeAdapter(list[Message])
_TURN_CHARACTERS, _REMEMBERED, _TOPIC_WORDS, _SHORT = 200, 6, 10, 3


def read_history(history: Sequence[Message | Mapping[str, str]]) -> tuple[str, list[Exchange]]:
    """The instruction that its system messages give, and its exchanges."""
    try:
        messages = _MESSAGES.validate_python(history)
    except ValidationError as error:
        raise DataError(f"The history must list roles and contents: {explain(error)}.") from error
    exchanges: list[Exchange] = []
    for message in messages:
        if message.role == "user":
            exchanges.append((_opening(message.content), ""))
        elif message.role == "assistant" and exchanges:
            # A client may send back the answer with the list of its sources.
            text = re.split(r"\n\n(?:\[1\] |Nearest passages:)", message.content)[0]
            exchanges[-1] = exchanges[-1][0], _opening(text)
    return "\n".join(m.content for m in messages if m.role == "system"), exchanges


def _opening(text: str) -> str:
    return textwrap.shorten(text[: 2 * _TURN_CHARACTERS], _TURN_CHARACTERS, placeholder="")


def topic(exchanges: Sequence[Exchange]) -> list[Exchange]:
    """The exchange that opened the current topic, and the latest. Older topics are dropped."""
    openers = [exchange for exchange in exchanges if not leans(exchange[0])]
    return list(dict.fromkeys([openers[-1] if openers else exchanges[0], exchanges[-1]]))


def is_faithful(rewritten: str, question: str, conversation: str) -> bool:
    """Whether it keeps the question, and adds only what was said before."""
    old, new = keywords(question), keywords(rewritten)
    said = keywords(conversation)
    # In a short follow-up, such as "And sick leave?", each new word is its point.
    needed = names(question) | (old - said if len(old) <= _SHORT else set())
    keeps = 2 * len(old & new) >= len(old) - 1 and needed <= new
    invents = names(rewritten) - old - said or len(new - old - said) > 1
    return keeps and not invents and bool((new - old) & said) and len(new) <= len(old) + 8


def with_topic(question: str, exchanges: Sequence[Exchange]) -> str:
    """The question with its topic's words, for want of a rewriting.

    Those are the words that opened the topic, and earlier ones that the latest exchange still has.
    """
    opener, known = topic(exchanges)[0][0], keywords(question)
    alive = keywords(f"{opener} {' '.join(exchanges[-1])}")
    earlier = (asked for asked, _ in reversed(exchanges[-_REMEMBERED:]))
    words = []
    for word in re.findall(r"[\w./+#-]*\w", " ".join([opener, *earlier])):
        if new := keywords(word) & alive - known:
            words.append(word)
            known |= new
    return f"{question} ({' '.join(words[:_TOPIC_WORDS])})" if words else question


def fused(first: Sequence[Passage], second: Sequence[Passage]) -> list[Passage]:
    """Two rankings as one, in which the first counts for more."""
    return fuse([first, second], [1.5, 1])[: max(len(first), len(second))]
