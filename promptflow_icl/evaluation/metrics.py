"""Metrics take a prediction and the expected output, and give a score from 0 to 1."""

import contextlib
import enum
import math
import re
import unicodedata
from collections.abc import Awaitable, Callable, Iterable
from fractions import Fraction
from typing import Any, TypeAlias, get_args, get_origin

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from promptflow_icl.answer import Answer
from promptflow_icl.core.awaiting import resolved
from promptflow_icl.core.step import Step
from promptflow_icl.core.trace import Run
from promptflow_icl.datasets.columns import refuse_unlabelled
from promptflow_icl.datasets.overlap import harmonic, normalize, word_overlap
from promptflow_icl.errors import DefinitionError
from promptflow_icl.evaluation.feedback import Feedback
from promptflow_icl.evaluation.unlabelled import expected_output, is_unlabelled
from promptflow_icl.template.annotations import unwrap
from promptflow_icl.template.cited import Cited
from promptflow_icl.template.render import show
from promptflow_icl.template.scalars import options_of, scalar_codec
from promptflow_icl.template.signature import taken_by
from promptflow_icl.template.structures import convert
from promptflow_icl.types import Example, Passage

# Takes the prediction and the expected output, and `run` or `example` if it names them.
Metric: TypeAlias = Callable[..., float | Awaitable[float]]

# A dash after a digit or a letter is a range or a hyphen, not a sign.
_NUMBER = re.compile(
    r"(?:(?<!\w)-)?[$€£]?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d{1,3}|/\d+)?"
)
_COLLECTIONS = (list, tuple, set, frozenset)
_QUOTED_CHARACTERS = 200
# A cosine of 1.0000001 is rounding, not another scale.
_ROUNDING = 1e-6


def exact_match(prediction: Any, expected: Any) -> Feedback:
    """1 if the prediction equals the expected answer or, in a list of aliases, any of them.

    Text is compared without case, ASCII punctuation and articles, but a lone number keeps its
    sign and its point. Other types must be equal.
    """
    prediction = without_markers(prediction)
    right = any(_equal(prediction, alias) for alias in aliases(prediction, expected))
    return _explained(right, prediction, expected)


def f1(prediction: Any, expected: Any) -> Feedback:
    """The overlap of words with the expected answer or its best alias, as HotpotQA scores it."""
    prediction = without_markers(prediction)
    if not isinstance(prediction, str | list) or type(expected) in (int, float):
        return exact_match(prediction, expected)
    texts = [(_text(prediction), _text(alias)) for alias in aliases(prediction, expected)]
    best = max(0.0 if _differ_as_numbers(*pair) else harmonic(*overlap(*pair)) for pair in texts)
    return _explained(best, prediction, expected)


def accuracy(prediction: Any, expected: Any) -> Feedback:
    """1 for the right label, or the right labels in any order.

    Only case and spacing are ignored: "A+" is not "A-".
    """
    predicted, gold = label_pair(prediction, expected)
    if not isinstance(prediction, _COLLECTIONS):
        return _explained(predicted == gold, prediction, expected)
    wrong = {"Missing": gold - predicted, "Not expected": predicted - gold}
    said = (f"{kind}: {', '.join(sorted(labels))}." for kind, labels in wrong.items() if labels)
    return Feedback(predicted == gold, " ".join(said))


def label_pair(prediction: Any, expected: Any) -> tuple[set[str], set[str]]:
    """The predicted labels and the expected ones. Of several aliases, one is chosen."""
    if isinstance(prediction, _COLLECTIONS):
        like = next(iter(prediction), "")
        gold = expected if isinstance(expected, _COLLECTIONS) else [expected]
        return set(map(label, prediction)), {_spelt_like(like, each) for each in gold}
    predicted = label(prediction)
    allowed = [_spelt_like(prediction, alias) for alias in aliases(prediction, expected)]
    return {predicted}, {predicted if predicted in allowed else allowed[0]}


def _spelt_like(prediction: Any, gold: Any) -> str:
    """As the prediction's type spells it: 0 is "false" beside a bool."""
    with contextlib.suppress(ValueError):
        gold = gold if type(prediction) is str else convert(gold, type(prediction))
    return label(gold)


def _label_overlap(prediction: Any, expected: Any) -> Feedback:
    predicted, gold = label_pair(prediction, expected)
    shared = 2 * len(predicted & gold) / (len(predicted) + len(gold)) if predicted or gold else 1
    return Feedback(shared, accuracy(prediction, expected).text)


def numeric_match(prediction: Any, expected: Any) -> Feedback:
    """1 if the last number in each is the same; for fractions, to one part in a million."""
    ours = _last_number(prediction := without_markers(prediction))
    theirs = [_last_number(alias) for alias in aliases(prediction, expected)]
    if all(number is None for number in theirs):
        raise ValueError(f"the expected output {expected!r:.60} holds no number")
    if ours is None:
        return Feedback(0, f"The answer holds no number. Expected {_quoted(expected)}.")
    right = any(number is not None and _is_close(ours, number) for number in theirs)
    return _explained(right, prediction, expected)


def passage_recall(prediction: Any, expected: Any, *, run: Run[Any], example: Example) -> Feedback:
    """The share of the example's `passages` (titles, ids or sources) that the run's searches found.

    For an example that names none, whether any passage holds an expected answer.
    """
    if names := gold_passages(example):
        found = {name for passage in run.passages for name in names_of(passage)}
        missing = [name for name in names if label(name) not in found]
        said = f"The searches did not find {', '.join(map(_quoted, missing))}." if missing else ""
        return Feedback((len(names) - len(missing)) / len(names), said)
    texts = [f" {normalize(str(passage))} " for passage in run.passages]
    answers = filter(None, (normalize(show(alias)) for alias in aliases(prediction, expected)))
    if any(f" {answer} " in text for answer in answers for text in texts):
        return Feedback(1)
    return Feedback(0, f"No passage that was found holds {_quoted(expected)}.")


def gold_passages(example: Example) -> list[str]:
    """The titles, ids or sources of the passages that the example needs."""
    named = example.metadata.get("passages") or example.metadata.get("title") or []
    return list(map(show, named)) if isinstance(named, list | tuple) else str(named).split("|")


def names_of(passage: Passage) -> set[str]:
    return {label(name) for name in (passage.title, passage.id, passage.source)}


def measure(metric: Metric, program: Step[..., Any], run: Run[Any], example: Example) -> float:
    """The metric's score for a run, as the metric gave it: a Feedback keeps its text."""
    if isinstance(run.value, Answer) and metric in (exact_match, f1, accuracy, numeric_match):
        return resolved(metric(run.value.answer or "", example.output or ""))
    # A Literal's value is a plain string, but it is a label: "B+" is not "B-".
    if metric in (exact_match, f1) and gives_labels(program.declared.output):
        metric = _label_overlap if metric is f1 else accuracy
    extras = taken_by(metric, {"run": run, "example": example}, after=2)
    with expected_output(example) as expected:
        return resolved(metric(run.value, expected, **extras))


def checked_score(name: str, score: Any) -> float:
    if isinstance(score, str | None) or not math.isfinite(score):
        raise ValueError(f"the metric '{name}' gave {score!r}, not a number")
    if not -_ROUNDING <= score <= 1 + _ROUNDING:
        raise DefinitionError(
            f"The metric '{name}' gave {float(score):g}, and a score must be from 0 to 1. "
            "Scale it: for a mark from 1 to 5, return (mark - 1) / 4."
        )
    return min(max(float(score), 0.0), 1.0)


def check_labels(metrics: Iterable[Metric], examples: Iterable[Example]) -> None:
    """Refuse examples with no expected output, if a metric of this package would read it."""
    if unlabelled := list(filter(is_unlabelled, examples)):
        ours = [m for m in metrics if getattr(m, "__module__", "").startswith("promptflow_icl.")]
        if any(m is not passage_recall or not all(map(gold_passages, unlabelled)) for m in ours):
            refuse_unlabelled(unlabelled[0])


def gives_labels(output: Any) -> bool:
    """Whether a result's type is a choice among labels, or a collection of such."""
    kind = unwrap(output)[0]
    if get_origin(kind) in (list, set, frozenset) or get_args(kind)[1:] == (...,):
        kind = unwrap(next(iter(get_args(kind)), Any))[0]
    return bool(options_of(kind))


def gives_collection(output: Any) -> bool:
    kind = unwrap(output)[0]
    return (get_origin(kind) or kind) in _COLLECTIONS


def usual_metrics(output: Any) -> list[str]:
    """The names of the metrics that suit a result's type."""
    kind = unwrap(output)[0]
    if gives_labels(kind):
        return ["exact_match" if gives_collection(kind) else "accuracy", "macro_f1"]
    if kind is Answer:
        return ["answer_match", "cites_source"]
    if kind in (int, float) and kind is output:
        return ["numeric_match"]
    return ["exact_match", "f1"] if kind in (str, Any, Cited) else ["exact_match"]


def without_markers(value: Any) -> Any:
    """The [1] of a cited answer is neither one of its words nor its last number."""
    return value.without_markers if isinstance(value, Cited) else value


def label(value: Any) -> str:
    text = unicodedata.normalize("NFC", show(value))
    return " ".join(text.casefold().replace("_", " ").split())


def overlap(prediction: str, expected: str) -> tuple[float, float]:
    """Precision and recall of the prediction's words, also where a side has only articles."""
    if normalize(prediction) and normalize(expected):
        return word_overlap(prediction, expected)
    return (1.0, 1.0) if _equal(prediction, expected) else (0.0, 0.0)


def aliases(prediction: Any, expected: Any) -> list[Any]:
    several = isinstance(expected, list | tuple) and not isinstance(prediction, _COLLECTIONS)
    return list(expected) if several and expected else [expected]


def _explained(score: float, prediction: Any, expected: Any) -> Feedback:
    if score == 1:
        return Feedback(1)
    if isinstance(prediction, BaseModel) and type(expected) is type(prediction):
        fields = [(name, got, getattr(expected, name, None)) for name, got in prediction]
        wrong = (
            f"'{name}' should be {_quoted(wanted)}, not {_quoted(got)}."
            for name, got, wanted in fields
            if got != wanted
        )
        return Feedback(score, " ".join(wrong))
    allowed = aliases(prediction, expected)
    said = f"Expected {' or '.join(map(_quoted, allowed[:3]))}, and got {_quoted(prediction)}."
    if isinstance(prediction, str):
        words, spans = normalize(prediction), [normalize(show(alias)) for alias in allowed]
        if any(span != words and f" {span} " in f" {words} " for span in spans):
            said += " The answer has the expected words, and others that it should leave out."
    return Feedback(score, said)


def _quoted(value: Any) -> str:
    text = show(value)
    text = text if len(text) <= _QUOTED_CHARACTERS else text[:_QUOTED_CHARACTERS] + "…"
    return f'"{text}"' if isinstance(value, str) else text


def _is_close(ours: Fraction, theirs: Fraction) -> bool:
    whole = ours.denominator == theirs.denominator == 1
    return ours == theirs if whole else abs(ours - theirs) <= abs(theirs) / 10**6


def _differ_as_numbers(*texts: str) -> bool:
    numbers = all(_NUMBER.fullmatch(text.replace("−", "-").strip().rstrip(".%")) for text in texts)
    return numbers and len(set(map(_last_number, texts))) > 1


def _last_number(value: Any) -> Fraction | None:
    for written in reversed(_NUMBER.findall(show(value).replace("−", "-").lower())):
        with contextlib.suppress(ValueError, ZeroDivisionError):
            return Fraction(re.sub("[,$€£]", "", written))
    return None


def _text(value: Any) -> str:
    return " ".join(map(show, value)) if isinstance(value, _COLLECTIONS) else show(value)


def _equal(prediction: Any, expected: Any) -> bool:
    if prediction == expected:
        return True
    if isinstance(prediction, _COLLECTIONS) and isinstance(expected, _COLLECTIONS):
        is_set = any(isinstance(side, set | frozenset) for side in (prediction, expected))
        if is_set or any(isinstance(item, enum.Enum) for item in prediction):
            return accuracy(prediction, expected) == 1
        return len(prediction) == len(expected) and all(map(_equal, prediction, expected))
    if isinstance(prediction, str) and type(expected) in (int, float):
        prediction, expected = expected, prediction
    if isinstance(prediction, str) and not isinstance(prediction, enum.Enum):
        ours, theirs = normalize(prediction), normalize(show(expected))
        # "A" and "the" both normalise to nothing, and are not the same answer.
        spelt = prediction.strip(" .").casefold() == show(expected).strip(" .").casefold()
        same = ours == theirs if ours else spelt
        return same and expected is not None and not _differ_as_numbers(prediction, show(expected))
    # A file holds a typed answer as text: read it as the prediction's type.
    codec = scalar_codec(type(prediction), {})
    try:
        if codec:
            return bool(codec.read(show(expected)) == prediction)
        return bool(TypeAdapter(type(prediction)).validate_python(expected) == prediction)
    except (ValueError, PydanticUserError):
        return False
