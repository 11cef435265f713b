"""The words, names, sentences and code in a text. The lists of words are English."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise

from promptflow_icl.index.lexical import terms

Span = tuple[int, int]

_FUNCTION_WORDS = frozenset(
    terms(
        "a about also am an and any are as at be been but by can could d did do does for from had "
        "has have he her here him his how i if in into is it its ll m many may me much my no not "
        "of ok on or our please re s she should so some such t than that the their them then there "
        "these they this those to us ve was we were what when where which who whom whose why will "
        "with would yes you your"
    )
)
_BLOCK = re.compile(r"[ \t]*\S.*(?:\n[ \t]*\S.*)*")
_CODE_LINE = re.compile(
    r"""(?x) >>> | \.\.\. | \$\s | \#\s | [ ]{2,}[^-*\d\s] | [\]})<{@] | (?:from\s\S+\s)?import\s
    | (?:async\s)?(?:def|class|with|for|if|try|except)\b.*:$ | [\w.]+\s=\s | (?:await\s)?[\w.]+\(
    | (?:pip|uv|npm|git|curl|cd|export|sudo|docker|kubectl|make|python3?|apt|brew)\s[\w-].*[^.:]$
    | [a-z][\w-]*\s(?:\S+\s){0,3}--\w | [a-z][\w-]*:(?:\s\S+)?$"""
)
# A sentence ends at a stop that follows no initial, or at a line end that is not a wrap.
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\b[ei]\.[ge])(?<!^\d)[.!?][\"'”’)]*+\s++(?![a-z(])"
    r"|[。！？]|(?<![\w,])\n|\n(?![a-z])",
    re.MULTILINE,
)


def keywords(text: str) -> set[str]:
    """The stems of the words that carry meaning."""
    return set(terms(text)) - _FUNCTION_WORDS


def word_pairs(text: str) -> Iterator[tuple[set[str], set[str]]]:
    """The keywords of each word and of the next, as in "sick" and "leave"."""
    return pairwise(map(keywords, text.split()))


def is_latin(text: str) -> bool:
    return all(letter < "\u0250" for letter in text if letter.isalpha())


def names(text: str) -> set[str]:
    """The stems of what no other word can stand for: proper names, numbers and identifiers."""
    words = [word for word in re.finditer(r"\w+(?:/\d\w*)?", text) if is_latin(word[0])]
    inner = [
        w[0]
        for w in words
        if re.search(r"[\w,:][ \"'`(“-]+$", text[max(w.start() - 4, 0) : w.start()])
    ]
    # In Title Case, a capital tells nothing.
    titled = len(inner) > 2 and not any(w.islower() and len(w) > 3 for w in inner)
    titled = titled and any(w.istitle() and len(w) > 1 and not keywords(w) for w in inner)
    capitals = [word for word in inner if not (titled or word.islower())]
    marked = [w[0] for w in words if re.search(r"[\d_]|[a-z][A-Z]", w[0])]
    return keywords(" ".join([*capitals, *marked]))


def _blocks(text: str) -> Iterator[tuple[int, int, bool]]:
    """Each paragraph, and each run of code, which is marked True."""

    def is_code(block: re.Match[str]) -> bool:
        lines = block[0].splitlines()
        coded = [bool(_CODE_LINE.match(line)) for line in lines]
        return lines[0].startswith((">>>", "$ ")) or 2 * sum(coded) > len(lines)

    for code, run in groupby(_BLOCK.finditer(text), is_code):
        blocks = [block.span() for block in run]
        for start, end in [(blocks[0][0], blocks[-1][1])] if code else blocks:
            yield start, end, code


def has_code(text: str) -> bool:
    return any(code for _, _, code in _blocks(text))


def fenced(text: str) -> str:
    """The text with its code between fences, so that a Markdown reader leaves it intact."""
    if "```" in text:
        return text
    parts = ((text[start:end], code) for start, end, code in _blocks(text))
    return "\n\n".join(f"```\n{part}\n```" if code else part for part, code in parts)


def sentence_ends(text: str) -> list[int]:
    return [found.end() for found in _SENTENCE_END.finditer(text)]


def sentences(text: str) -> list[Span]:
    """Where each sentence stands. Code belongs to the sentence that introduces it."""
    spans: list[Span] = []
    for start, end, code in _blocks(text):
        if code:
            spans.append((spans.pop()[0] if spans else start, end))
            continue
        for stop in [*(start + at for at in sentence_ends(text[start:end])), end]:
            if sentence := text[start:stop].rstrip():
                spans.append((start, start + len(sentence)))
            start = stop
    return spans or [(0, len(text))]
