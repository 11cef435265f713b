"""Reads the history that a caller sends."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from promptflow_icl.answer import DECLINED
from promptflow_icl.checks import explain
from promptflow_icl.errors import DataError
from promptflow_icl.types import Message

_MESSAGES = TypeAdapter(list[Message])
_TURN_CHARACTERS, _TOPIC_CHARACTERS = 300, 120


class Exchange(NamedTuple):
    """The opening of a question, and of what was answered."""

    question: str
    answer: str = ""


def read_history(history: Sequence[Message | Mapping[str, str]]) -> tuple[str, list[Exchange]]:
    """The instruction that its system messages give, and its exchanges."""
    try:
        messages = _MESSAGES.validate_python(history)
    except ValidationError as error:
        raise DataError(f"The history must list roles and contents: {explain(error)}.") from error
    exchanges: list[Exchange] = []
    for message in messages:
        if message.role == "user" and message.content.strip():
            exchanges.append(Exchange(_opening(message.content, _TURN_CHARACTERS)))
        elif message.role == "assistant" and exchanges:
            # A client may send back the answer with the list of its sources.
            text = re.split(r"\n\n(?:\[1\] |Nearest passages:)", message.content)[0]
            exchanges[-1] = exchanges[-1]._replace(answer=_opening(text, _TURN_CHARACTERS))
    return "\n".join(m.content for m in messages if m.role == "system"), exchanges


def transcript(exchanges: Sequence[Exchange]) -> str:
    return "\n".join(f"User: {question}\nAssistant: {answer}" for question, answer in exchanges)


def topic(exchanges: Sequence[Exchange]) -> str:
    """What the talk is about, as a query: the latest answered question, and its answer's start."""
    answered = [each for each in exchanges if each.answer not in ("", DECLINED)]
    if not answered:
        return exchanges[-1].question
    question, answer = answered[-1]
    return f"{question} {_opening(answer.partition('```')[0], _TOPIC_CHARACTERS)}".strip()


def _opening(text: str, length: int) -> str:
    # `shorten` gives nothing for a script that has no spaces.
    return textwrap.shorten(text[: 2 * length], length, placeholder="") or text[:length].strip()
