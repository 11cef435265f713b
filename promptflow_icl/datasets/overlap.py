"""How SQuAD and HotpotQA compare two answers: by the words that they share."""

import re
import string
import unicodedata
from collections import Counter

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ALL_OR_NOTHING = ("yes", "no", "noanswer")


def normalize(text: str) -> str:
    """The normal form of SQuAD and HotpotQA. It merges "-5" with "5", so it is for text only."""
    text = unicodedata.normalize("NFC", text).lower().translate(_PUNCTUATION)
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text).split())


def word_overlap(prediction: str, expected: str) -> tuple[float, float]:
    """Precision and recall of the prediction's words."""
    ours, theirs = normalize(prediction), normalize(expected)
    shared = (Counter(ours.split()) & Counter(theirs.split())).total()
    if not shared or (ours != theirs and (ours in _ALL_OR_NOTHING or theirs in _ALL_OR_NOTHING)):
        return 0.0, 0.0
    return shared / len(ours.split()), shared / len(theirs.split())


def harmonic(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0
