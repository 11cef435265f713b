"""Finding the titles that a text mentions, and the names that it holds."""

import re
import unicodedata

from promptflow_icl.index.corpus import Corpus

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Kana and Han: each character counts as a word.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_QUALIFIER = re.compile(r"(?<=\S)\s\([^()]*\)\s*$")
_LONGEST_TITLE = 12
_ROWS_A_TITLE = 4


def words(text: str) -> list[str]:
    """The text's words without accents, in their own letter case."""
    return _WORD.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", text)))


def title_key(title: str) -> str:
    """A title as running text would give it: "Alien (film)" is "alien". Empty for no title."""
    return " ".join(words(_QUALIFIER.sub("", title))).casefold()


def mentions(corpus: Corpus, text: str) -> dict[str, list[int]]:
    """The rows of each title in the text, by key. A title inside a longer one does not count."""
    folded = [word.casefold() for word in words(text)]
    spans = [
        (end, " ".join(folded[start:end]))
        for start in range(len(folded))
        for end in range(min(start + _LONGEST_TITLE, len(folded)), start, -1)
    ]
    rows = corpus.titled(list(dict.fromkeys(key for _, key in spans)), _ROWS_A_TITLE)
    found, reached = {}, 0
    for end, key in spans:
        if end > reached and rows.get(key):
            found[key], reached = rows[key], end
    return found
