"""Metrics take a prediction and the expected output, and give a score from 0 to 1."""

import contextlib
import dis
import enum
import inspect
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, TypeAlias

from pydantic import PydanticUserError, TypeAdapter

from promptflow_icl.answer import Answer
from promptflow_icl.core.step import Step
from promptflow_icl.core.trace import Run
from promptflow_icl.datasets.columns import Row, refuse_unlabelled
from promptflow_icl.template.render import show
from promptflow_icl.template.scalars import options_of, scalar_codec
from promptflow_icl.template.signature import taken_by
from promptflow_icl.template.structures import convert, unwrap
from promptflow_icl.types import Example

# Takes the prediction and the expected output, and `run` or `example` if it names them.
Metric: TypeAlias = Callable[..., float]

_PUNCTUATION = str.maketrans("", "", string.punctuation)
# A dash after a digit or a letter is a range or a hyphen, not a sign.
_NUMBER = re.compile(
    r"(?:(?<!\w)-)?[$€£]?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d{1,3}|/\d+)?"
)
_ALL_OR_NOTHING = ("yes", "no", "noanswer")


def normalize(text: str) -> str:
    """The normal form of SQuAD and HotpotQA. It merges "-5" with "5", so it is for text only."""
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_PUNCTUATION)).split())


def exact_match(prediction: Any, expected: Any) -> float:
    """1 if the prediction equals the expected answer or, in a list of aliases, any of them.

    Text is compared without case, ASCII punctuation and articles, but a lone number keeps its
    sign and its point. Other types must be equal.
    """
    return max(float(_equal(prediction, alias)) for alias in aliases(prediction, expected))


def f1(prediction: Any, expected: Any) -> float:
    """The overlap of words with the expected answer or its best alias, as HotpotQA scores it."""
    if not isinstance(prediction, str | list) or type(expected) in (int, float):
        return exact_match(prediction, expected)
    texts = [(_text(prediction), _text(alias)) for alias in aliases(prediction, expected)]
    return max(0.0 if _differ_as_numbers(*pair) else harmonic(*overlap(*pair)) for pair in texts)


def accuracy(prediction: Any, expected: Any) -> float:
    """1 for the right label. Only case and spacing are ignored: "A+" is not "A-"."""
    return float(label(prediction) in expected_labels(prediction, expected))


def expected_labels(prediction: Any, expected: Any) -> list[str]:
    """Spelt as the prediction's type spells them: 0 is "false" beside a bool."""

    def spelt(alias: Any) -> str:
        with contextlib.suppress(ValueError):
            alias = alias if type(prediction) is str else convert(alias, type(prediction))
        return label(alias)

    return list(map(spelt, aliases(prediction, expected)))


def numeric_match(prediction: Any, expected: Any) -> float:
    """1 if the last number in each is the same; for fractions, to one part in a million."""
    ours = _last_number(prediction)
    theirs = [_last_number(alias) for alias in aliases(prediction, expected)]
    if all(number is None for number in theirs):
        raise ValueError(f"the expected output {expected!r:.60} holds no number")
    return float(ours is not None and any(t is not None and _is_close(ours, t) for t in theirs))


def passage_recall(prediction: Any, expected: Any, *, run: Run[Any], example: Example) -> float:
    """The share of the example's `passages` (titles, ids or sources) that the run's searches found.

    For an example that names none, whether any passage holds an expected answer.
    """
    if wanted := example.metadata.get("passages") or example.metadata.get("title"):
        names = wanted if isinstance(wanted, list) else str(wanted).split("|")
        found = {label(name) for p in run.passages for name in (p.title, p.id, p.source)}
        return sum(label(name) in found for name in names) / len(names)
    texts = [f" {normalize(str(passage))} " for passage in run.passages]
    answers = filter(None, (normalize(show(alias)) for alias in aliases(prediction, expected)))
    return float(any(f" {answer} " in text for answer in answers for text in texts))


def measure(metric: Metric, program: Step[..., Any], run: Run[Any], example: Example) -> float:
    # A Literal's value is a plain string, but it is a label: "B+" is not "B-".
    if metric in (exact_match, f1) and options_of(unwrap(program.declared.output)[0]):
        metric = accuracy
    extras = taken_by(metric, {"run": run, "example": example}, after=2)
    if isinstance(run.value, Answer) and metric in (exact_match, f1, accuracy, numeric_match):
        return metric(run.value.answer or "", example.output or "")
    return metric(run.value, example.output, **extras)


def check_labels(metrics: Iterable[Metric], examples: Iterable[Example]) -> None:
    """Refuse examples with no expected output, unless no metric reads one."""
    if unlabelled := [row for row in examples if isinstance(row, Row) and row.unlabelled]:
        named = all({"passages", "title"} & example.metadata.keys() for example in unlabelled)
        if any(_reads_expected(m) for m in metrics if not (m is passage_recall and named)):
            refuse_unlabelled(unlabelled[0])


def _reads_expected(metric: Metric) -> bool:
    if not (inspect.isfunction(metric) or inspect.ismethod(metric)):
        return True
    # From Python 3.13, one instruction may name two variables.
    used = [op.argval for op in dis.get_instructions(metric) if op.opname != "LOAD_CONST"]
    names = [name for each in used for name in (each if isinstance(each, tuple) else [each])]
    return list(inspect.signature(metric).parameters)[:2][-1] in names


def usual_metrics(output: Any) -> list[str]:
    """The names of the metrics that suit a result's type."""
    kind = unwrap(output)[0]
    if options_of(kind):
        return ["accuracy", "macro_f1"]
    if kind is Answer:
        return ["answer_match", "cites_source"]
    if kind in (int, float) and kind is output:
        return ["numeric_match"]
    return ["exact_match", "f1"] if kind in (str, Any) else ["exact_match"]


def label(value: Any) -> str:
    return " ".join(show(value).casefold().replace("_", " ").split())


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


def aliases(prediction: Any, expected: Any) -> list[Any]:
    several = isinstance(expected, list | tuple) and not isinstance(prediction, list | tuple)
    return list(expected) if several and expected else [expected]


def _text(value: Any) -> str:
    return " ".join(map(show, value)) if isinstance(value, list | tuple) else show(value)


def _equal(prediction: Any, expected: Any) -> bool:
    if prediction == expected:
        return True
    if isinstance(prediction, list | tuple) and isinstance(expected, list | tuple):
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
