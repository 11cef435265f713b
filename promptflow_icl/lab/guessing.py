"""Works out from a file's columns what kind of task it holds, and makes a step for it."""

import inspect
import keyword
import re
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from promptflow_icl import decorators
from promptflow_icl.core.step import Step
from promptflow_icl.datasets.columns import Row, unmapped_columns
from promptflow_icl.errors import DataError
from promptflow_icl.evaluation.metrics import (
    accuracy,
    aliases,
    label,
)
from promptflow_icl.template.render import show
from promptflow_icl.template.structures import quoted_list
from promptflow_icl.template.wording import Template
from promptflow_icl.types import Example

_MOST_LABELS, _MOST_NUMBERED_LABELS = 200, 10
_ROW_NUMBER = re.compile(r"column_\d+|unnamed:_\d+|index|idx")
_LETTERS = tuple("abcdefghij")
_MOST_ANSWER_WORDS = 12
_CHOICES = ("choices", "options")


def make_step(
    inputs: Mapping[str, Any], output: Any, wording: Template, **options: Any
) -> Step[..., Any]:
    def task() -> Any:
        raise NotImplementedError

    names = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in inputs]
    vars(task)["__signature__"] = inspect.Signature(names)
    task.__annotations__ = {**inputs, "return": output}
    return decorators.step(template=wording, **options)(task)


def tidied(example: Example) -> Example:
    """GSM8K's answer without its working, and the columns A, B, C, ... as a list of choices."""
    output, inputs = example.output, dict(example.inputs)
    if isinstance(output, str) and "####" in output:
        return replace(example, output=output.rpartition("####")[2].strip())
    if not (
        {"a", "b"} <= inputs.keys() and unmapped_columns(example) and label(output) in _LETTERS
    ):
        return example
    choices = {letter: show(inputs.pop(letter)) for letter in _LETTERS if letter in inputs}
    inputs["choices"] = list(choices.values())
    output = choices.get(label(output), output)
    assert isinstance(example, Row)
    return replace(example, inputs=inputs, output=output, unmapped=tuple(inputs))


def guess_step(name: str, examples: list[Example], named: list[str]) -> Step[..., Any]:
    """A list among the inputs makes it multiple choice, and outputs that recur a classification."""
    values = {key: value for example in examples for key, value in example.inputs.items()}
    if unmapped_columns(examples[0]):
        values = {k: v for k, v in values.items() if k != "terms" and not _ROW_NUMBER.fullmatch(k)}
    lists = [k for k, v in values.items() if isinstance(v, list) or quoted_list(str(v))]
    texts = [key for key in values if key not in lists]
    wanted = {*map(str.casefold, named)} & {*texts} or (
        {"text"} if unmapped_columns(examples[0]) else set()
    )
    if picked := [key for key in texts if key in wanted]:
        texts, lists = picked, [key for key in lists if key in (*named, *_CHOICES)]
    if not texts or lists[1:] or (texts[1:] and unmapped_columns(examples[0]) and not picked):
        raise DataError(
            f"It is not clear which columns of {name} are inputs: {', '.join(values)}. "
            "Name each, as in --column question=COLUMN, or give a step of your own with --step."
        )
    inputs: dict[str, Any] = {
        key if key.isidentifier() and not keyword.iskeyword(key) else "text": str for key in texts
    }
    if lists:
        wording = Template("Answer the question.")
        return make_step(inputs | {lists[0]: list[str]}, str, wording)
    outputs = [example.output for example in examples]
    # A label may be spelt in more than one way: "Positive", "positive".
    labels = sorted({label(output): show(output) for output in reversed(outputs)}.values())
    most = _MOST_NUMBERED_LABELS if are_numbers(outputs) else _MOST_LABELS
    if len(labels) <= min(most, len(outputs) / 2) and list not in map(type, outputs):
        wording = Template(f"Classify the {' and '.join(inputs)}.", {"output": "Label"})
        return make_step(inputs, Literal[tuple(labels)], wording)
    texts = [show(aliases("", output)[0]) for output in outputs]
    if statistics.median(len(text.split()) for text in texts) > _MOST_ANSWER_WORDS:
        raise DataError(
            f"The answers in {name} are too long to be matched exactly. The lab needs labels, "
            "choices, numbers or short answers."
        )
    wording = Template("Answer in a few words.")
    return make_step(inputs, str, wording, max_tokens=24, stop="\n")


def offers_choices(name: str, examples: list[Example]) -> bool:
    """Whether this list holds the choices, and not, say, sentences to read."""
    found = (accuracy(own, e.output) for e in examples for own in e.inputs.get(name, ()))
    return name in _CHOICES or sum(found) > len(examples) / 2


def with_answers_spelt(examples: list[Example], choices: str) -> list[Example]:
    """Answers as the text of a choice, where a file gives its letter or its place."""
    offered = [example.inputs[choices] for example in examples]
    answers = [label(example.output) for example in examples]
    if all(answer in map(label, own) for answer, own in zip(answers, offered, strict=True)):
        return examples
    # Places count from 0 or from 1, and only the first or the last shows which.
    ways = [_LETTERS, *(tuple(map(str, range(start, start + 100))) for start in (0, 1))]
    fitting = [
        marks
        for marks in ways
        if all(answer in marks[: len(own)] for answer, own in zip(answers, offered, strict=True))
    ]
    if len(fitting) != 1:
        return examples
    spelt = (own[fitting[0].index(answer)] for answer, own in zip(answers, offered, strict=True))
    return [replace(e, output=text) for e, text in zip(examples, spelt, strict=True)]


def are_numbers(values: Iterable[Any]) -> bool:
    return all(re.fullmatch(r"-?[\d,]*\.?\d+", show(value)) for value in values)
