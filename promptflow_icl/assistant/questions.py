"""What kind of question it is, by its English wording."""

import re

from promptflow_icl.assistant.prose import is_latin, keywords, names, sentences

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
    | (?-i:[Ii]t) (?!\ (?:is\ )?\w+\ (?:to|that)\b) | (?:one|there|that) (?=\W*$)
    | (?:^|(?:do|does|did|is|was|of|for|about)\ ) that )\b"""
)
_POINTER = re.compile(r"(?i)\b(?:this|these|those|the same)\b")
_SMALL_TALK = re.compile(r"(?i)(?:\W*\b(?:hi|hello|hey|ok|okay|thanks|thank you|great|bye)\b)*\W*")
# After this many words, a pronoun may point into its own question.
_OWN_SUBJECT = 2


def asks_how(question: str) -> bool:
    return bool(_HOW_TO.search(question))


def wants_phrase(question: str) -> bool:
    """Whether a few words can answer it."""
    wordy = asks_how(question) or _WORDY.search(question)
    return bool(_FACT.search(question) and is_latin(question) and not wordy)


def is_small_talk(question: str) -> bool:
    return len(question) < 40 and bool(_SMALL_TALK.fullmatch(question))


def subjects(question: str) -> set[str]:
    """The names that a passage must have: not those around the question, nor a user's amounts."""
    parts = [question[start:end] for start, end in sentences(question)]
    named = names(" ".join([part for part in parts if part.endswith("?")] or parts))
    return {name for name in named if not (name.isdigit() and asks_how(question))}


def leans(question: str) -> bool:
    """Whether its own words show that it cannot be understood alone."""
    pronoun = _PRONOUN.search(question)
    points_out = pronoun and len(keywords(question[: pronoun.start()])) < _OWN_SUBJECT
    is_bare = len(keywords(question)) <= (_OWN_SUBJECT if points(question) else 0)
    return bool(points_out or is_bare or _OPENS_ON.match(question))


def points(question: str) -> bool:
    """Whether it speaks of "it" or "this" thing, which the history may or may not name."""
    return bool(_POINTER.search(question) or _PRONOUN.search(question))
