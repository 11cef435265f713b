"""Without a chat model to rewrite a follow-up, its pronoun is replaced by each likely subject."""

import re
from collections.abc import Sequence
from itertools import groupby

from promptflow_icl.answer import DECLINED
from promptflow_icl.assistant.conversation import Exchange
from promptflow_icl.assistant.models import answer_span
from promptflow_icl.index.lexical import terms

_PRONOUN = re.compile(r"\b(?:it|he|she|they|him|them|(?P<owns>its|his|her|their))\b(?!['’])", re.I)
_MOST_SUBJECTS, _SUBJECT_WORDS = 6, 3


def readings(question: str, exchanges: Sequence[Exchange]) -> list[str]:
    """What the question may mean. There are none if it has no pronoun."""
    if not (pronoun := _PRONOUN.search(question)):
        return []
    before, after = question[: pronoun.start()], question[pronoun.end() :]
    ending = "'s" if pronoun["owns"] else ""
    return [f"{before}{subject}{ending}{after}" for subject in _subjects(exchanges)]


def _subjects(exchanges: Sequence[Exchange]) -> list[str]:
    """What the latest answer named, then the phrases of the questions, latest first."""
    subjects: list[str] = []
    for question, answer in reversed(exchanges):
        if answer not in ("", DECLINED) and (span := answer_span(question, answer)).margin > 0:
            named = answer[span.start : span.end]
            subjects += [named] * named[:1].isupper()
        subjects += reversed(_phrases(question, answer))
        if not _PRONOUN.search(question):  # This one opened the topic.
            break
    short = (each for each in subjects if len(each.split()) <= _SUBJECT_WORDS)
    return list(dict.fromkeys(short))[:_MOST_SUBJECTS]


def _phrases(question: str, answer: str) -> list[str]:
    """The question's end, and each run of its words that the answer repeats."""
    words, repeated = [word.strip("?!.,") for word in question.split()], set(terms(answer))
    grouped = groupby(words, lambda word: not repeated.isdisjoint(terms(word)))
    runs = [list(run) for is_repeated, run in grouped if is_repeated]
    # A run may start or end with a verb, as in "directed Alien".
    parts = [words[-1:], *(part for run in runs for part in (run[1:], run[:2]))]
    return [" ".join(part) for part in parts if part]
