"""Metrics for an assistant. An example with no expected answer is one that it should decline."""

import re
from pathlib import PurePosixPath
from typing import Any

from promptflow_icl.answer import Answer
from promptflow_icl.errors import DefinitionError
from promptflow_icl.evaluation.feedback import Feedback
from promptflow_icl.evaluation.metrics import Metric, aliases, label, overlap
from promptflow_icl.template.render import show
from promptflow_icl.types import Example

# Few answers hold a whole expected sentence word for word, so most of its words will do.
_SENTENCE_WORDS, _SENTENCE_SHARE = 6, 0.6
# A number keeps its sign and point, and each Chinese or Japanese character counts as a word.
_WORD = re.compile(r"(?:(?<!\w)-)?\d+(?:[.,]\d+)*|[\u3040-\u9fff]|[^\W\d\u3040-\u9fff]+[+#]*")


def answer_match(prediction: Answer, expected: Any) -> float:
    """1 if the answer holds the expected words, or if it rightly declines."""
    _check(prediction, "answer_match")
    if not (wanted := _wanted(expected)):
        return _declines(prediction)
    if _holds(prediction.answer or "", wanted):
        return 1.0
    problem = "The answer lacks" if prediction.answer else "It declined, but the answer is"
    return Feedback(0, f"{problem} '{wanted[0]}'.")


def cites_source(prediction: Answer, expected: Any, *, example: Example) -> float:
    """1 if it cites the example's `source`, or if it rightly declines.

    For an example that names no source, whether a quote holds the expected words.
    """
    _check(prediction, "cites_source")
    if not (named := example.metadata.get("source")):
        if not (wanted := _wanted(expected)):
            return _declines(prediction)
        is_quoted = any(_holds(cited.quote, wanted) for cited in prediction.citations)
        return 1.0 if is_quoted else Feedback(0, f"No quote holds '{wanted[0]}'.")
    names = named if isinstance(named, list) else str(named).split("|")
    cited = set()
    for citation in prediction.citations:
        parts = PurePosixPath(citation.source).parts
        cited |= {citation.title, citation.id, *("/".join(parts[n:]) for n in range(len(parts)))}
    if set(map(label, cited)).isdisjoint(map(label, names)):
        return Feedback(0, f"It does not cite {names[0]}.")
    return 1.0


def _declines(prediction: Answer) -> float:
    if prediction.answer is None:
        return 1.0
    return Feedback(0, "The documents do not answer this, so it should decline.")


def _check(prediction: object, metric: str) -> None:
    if not isinstance(prediction, Answer):
        raise DefinitionError(f"{metric} scores an assistant's Answer. For text, use f1.")


def _wanted(expected: Any) -> list[str]:
    given = [] if expected in (None, []) else aliases("", expected)
    return [text for alias in given if (text := show(alias).strip())]


def _holds(text: str, wanted: list[str]) -> bool:
    return any(
        f" {_spaced(alias)} " in f" {_spaced(text)} "
        or (len(alias.split()) >= _SENTENCE_WORDS and overlap(text, alias)[1] >= _SENTENCE_SHARE)
        for alias in wanted
    )


def _spaced(text: str) -> str:
    words = [word.replace(",", "") for word in _WORD.findall(text.casefold())]
    return " ".join(word for word in words if word not in ("a", "an", "the")) or text


METRICS: dict[str, Metric] = {"answer_match": answer_match, "cites_source": cites_source}
