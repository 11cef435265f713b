"""What kind of question it is, by its English wording."""

import re

from promptflow_icl.assistant.prose import is_latin, keywords

_HOW_TO = re.compile(
    r"(?i)\b(?:(?:do|can|could|should|would) (?:i|we|one)|how (?:to|\w+ you)|way to|steps)\b"
)
_FACT = re.compile(
    r"(?i)\b(?:who|whom|whose|when|where|which|what|^name|how (?!do|did|is|are|was|were|can)\w+)\b"
)
# A small model's yes or no is too often wrong, so those questions get the documents' words too.
_WORDY = re.compile(
    r"(?i)\b(?:why|differen\w+|happens|wrong|explain|describe)\b|\b(?:do|mean|for)\W*$"
    r"|^\s*(?:is|are|do|does|did|was|were|can|has|have)\b"
)
_OPENS_ON = re.compile(r"(?i)\s*(?:and|but|or|so|(?:what|how) about|what else|anything else)\b")
_PRONOUN = re.compile(
    r"""(?ix) \b(?: he | him | his | she | her | they | them | their | its
    | it (?!\ (?:is\ )?\w+\ to\b) | (?:one|there|that) (?=\W*$)
    | (?:^|(?:do|does|did|is|was|of|for|about)\ ) that )\b"""
)
_POINTER = re.compile(r"(?i)\b(?:this|these|those|the same)\b")
# After this many words, a pronoun most likely points into its own question.
_OWN_SUBJECT = 3


def asks_how(question: str) -> bool:
    return bool(_HOW_TO.search(question))


def wants_phrase(question: str) -> bool:
    """Whether a few words can answer it."""
    wordy = asks_how(question) or _WORDY.search(question)
    return bool(_FACT.search(question) and is_latin(question) and not wordy)


def leans(question: str) -> bool:
    """Whether its own words show that it cannot be understood alone."""
    pronoun = _PRONOUN.search(question)
    points_out = pronoun and len(keywords(question[: pronoun.start()])) < _OWN_SUBJECT
    is_bare = len(keywords(question)) <= _OWN_SUBJECT * points(question)
    return bool(points_out or is_bare or _OPENS_ON.match(question))


def points(question: str) -> bool:
    """Whether it speaks of "this" thing, which the history may or may not name."""
    return bool(_POINTER.search(question))
