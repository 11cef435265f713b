"""Finding the titles that a text mentions, and the names that it holds."""

import itertools
import re

from promptflow_icl.index.corpus import Corpus
from promptflow_icl.names import words

_CLAUSE_END = re.compile(r"[,;:()\"“”]")
_JOINERS = {"a", "and", "de", "for", "in", "la", "of", "on", "the", "to", "van", "von"}
_LONGEST_TITLE = 12
_ROWS_A_TITLE = 4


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


def names(sentence: str) -> set[str]:
    """Keys of the sentence's runs of capitalised words, and of each two neighbours in a run."""
    found: set[str] = set()
    for number, clause in enumerate(_CLAUSE_END.split(sentence)):
        groups = itertools.groupby(words(clause), key=lambda word: word[0].isupper())
        for place, (capitalised, group) in enumerate(groups):
            if capitalised:
                run = [word.casefold() for word in group]
                found.update(map(" ".join, [run, *itertools.pairwise(run)]))
                # A sentence's first word has a capital whether or not it is part of a name.
                if number == place == 0 and run[1:]:
                    found.add(" ".join(run[1:]))
    return found


def first_name(sentence: str) -> str:
    """The capitalised words that a sentence opens with."""
    opening = words(_CLAUSE_END.split(sentence.lstrip('"“'))[0])
    # Short words may join the parts of a name, as in "King of the Sierras".
    run = itertools.takewhile(lambda word: not word.islower() or word in _JOINERS, opening)
    return " ".join(run)
