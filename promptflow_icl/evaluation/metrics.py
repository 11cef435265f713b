"""Metrics take a prediction and the expected output, and give a score from 0 to 1."""

import enum
import re
import string
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeAlias

from pydantic import PydanticUserError, TypeAdapter

from promptflow_icl.template.render import show
from promptflow_icl.template.scalars import scalar_codec

Metric: TypeAlias = Callable[[Any, Any], float]

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ALL_OR_NOTHING = ("yes", "no", "noanswer")


def normalize(text: str) -> str:
    """The normal form of SQuAD and HotpotQA. It merges "-5" with "5", so it is for text only."""
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_PUNCTUATION)).split())


def exact_match(prediction: Any, expected: Any) -> float:
    """1 if the prediction equals the expected answer or, in a list of aliases, any of them.

    Text is compared without case, ASCII punctuation and articles. Other types must be equal.
    """
    return max(float(_equal(prediction, alias)) for alias in _aliases(prediction, expected))


def f1(prediction: Any, expected: Any) -> float:
    """The overlap of words with the expected answer or its best alias, as HotpotQA scores it."""
    if not isinstance(prediction, str | list):
        return exact_match(prediction, expected)
    return max(
        harmonic(*overlap(_text(prediction), _text(a))) for a in _aliases(prediction, expected)
    )


def overlap(prediction: str, expected: str) -> tuple[float, float]:
    """Precision and recall of the prediction's words."""
    ours, theirs = normalize(prediction), normalize(expected)
    if not (ours and theirs):
        return (1.0, 1.0) if _equal(prediction, expected) else (0.0, 0.0)
    if ours != theirs and (ours in _ALL_OR_NOTHING or theirs in _ALL_OR_NOTHING):
        return 0.0, 0.0
    shared = (Counter(ours.split()) & Counter(theirs.split())).total()
    return shared / len(ours.split()), shared / len(theirs.split())


def harmonic(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _aliases(prediction: Any, expected: Any) -> list[Any]:
    is_aliases = isinstance(expected, list | tuple) and not isinstance(prediction, list | tuple)
    return list(expected) if is_aliases and expected else [expected]


def _text(value: Any) -> str:
    return " ".join(map(show, value)) if isinstance(value, list | tuple) else show(value)


def _equal(prediction: Any, expected: Any) -> bool:
    if prediction == expected:
        return True
    if isinstance(prediction, list | tuple) and isinstance(expected, list | tuple):
        return len(prediction) == len(expected) and all(map(_equal, prediction, expected))
    if isinstance(prediction, str) and not isinstance(prediction, enum.Enum):
        ours, theirs = normalize(prediction), normalize(show(expected))
        # "A" and "the" both normalise to nothing, and are not the same answer.
        spelt = prediction.strip(" .").casefold() == show(expected).strip(" .").casefold()
        return expected is not None and (ours == theirs if ours else spelt)
    # A file holds a typed answer as text: read it as the prediction's type.
    codec = scalar_codec(type(prediction), {})
    try:
        if codec:
            return bool(codec.read(show(expected)) == prediction)
        return bool(TypeAdapter(type(prediction)).validate_python(expected) == prediction)
    except (ValueError, PydanticUserError):
        return False
