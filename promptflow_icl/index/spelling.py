"""Corrects a word that no passage has to the nearest word that one does have."""

import itertools
import re

from promptflow_icl.errors import needs_extra
from promptflow_icl.index.corpus import Corpus
from promptflow_icl.index.lexical import STOP_WORDS, stem, unstemmed

with needs_extra("An index"):
    from rapidfuzz import process
    from rapidfuzz.distance import OSA

# A shorter word is one edit away from too many others.
_WORD = re.compile(r"\b[^\W\d_]{5,30}\b")
_LETTERS_FOR_TWO_EDITS = 8
_MOST_WORDS = 8
_PASSAGES_READ = 1000


def corrected(corpus: Corpus, query: str, *, keep_typed: bool = False) -> str:
    """The query with the right word in place of each misspelt one, or after it."""
    folded = {word: unstemmed(word) for word in _WORD.findall(query)}
    unknown = (
        (typed, forms[0])
        for typed, forms in folded.items()
        if len(forms) == 1 and not corpus.count(stem(forms[0]))
    )
    changes = {}
    for typed, word in itertools.islice(unknown, _MOST_WORDS):
        # "horse" is no slip for "house", even where no passage has a horse.
        if not corpus.is_common_word(word) and (right := _nearest(corpus, word)):
            right = right.capitalize() if typed[0].isupper() else right
            changes[typed] = f"{typed} {right}" if keep_typed else right
    return _WORD.sub(lambda found: changes.get(found[0], found[0]), query)


def _nearest(corpus: Corpus, word: str) -> str | None:
    """Of the words that are the fewest edits away, the one in most passages."""
    most = 1 if len(word) < _LETTERS_FOR_TWO_EDITS else 2
    edits = {
        near: distance
        for length in range(len(word) - most, len(word) + most + 1)
        for words in corpus.word_lists(length)
        for near, distance, _ in process.extract(
            word, words, scorer=OSA.distance, score_cutoff=most, limit=None
        )
        if stem(near) not in STOP_WORDS
    }
    ranked = sorted(edits, key=lambda near: (edits[near], -corpus.count(stem(near)), near))
    return next((near for near in ranked if _occurs(corpus, near)), None)


def _occurs(corpus: Corpus, word: str) -> bool:
    """A word of a deleted passage, or of one outside the filter, must not show."""
    rows = corpus.having(stem(word), _PASSAGES_READ)
    return any(word in unstemmed(str(corpus.passages([row])[0])) for row in rows)
