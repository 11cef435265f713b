"""Reads a model's reply into a typed value."""

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from promptflow_icl.checks import explain
from promptflow_icl.template.form import Form
from promptflow_icl.template.structures import read_json
from promptflow_icl.types import END_THINK, THINK, Completion


@dataclass(frozen=True)
class Reading:
    """A value, or the `fault` that kept the reply from being one."""

    value: Any = None
    rationale: str | None = None
    fault: str | None = None
    # The text where the value should have been; None if the reply never got that far.
    answer: str | None = None
    cut: bool = False


def parse(
    form: Form, completion: Completion, *, reason: bool = False, stop: Sequence[str] = ()
) -> Reading:
    rationale, answer, closed = _split(form, completion.text, reason, stop)
    if completion.cut and not closed:
        return Reading(fault="it was cut off at the token limit", answer=answer, cut=True)
    if not answer:
        fault = f'it has no "{form.outputs[0].label}:" line' if rationale else "it is empty"
        return Reading(rationale=rationale, fault=fault)
    try:
        return Reading(_read(form, answer), rationale, answer=answer)
    except ValueError as error:
        return Reading(rationale=rationale, fault=explain(error), answer=answer)


def settled_answer(form: Form, text: str, *, reason: bool, stop: Sequence[str]) -> str:
    """The start of the answer in an unfinished reply, short of anything that may yet change."""
    labels = [field.label for field in (*form.inputs, form.rationale, *form.outputs)]
    lines = text.rsplit("\n", 1)
    tail = lines[-1].strip(" *#").casefold()
    if any(mark.casefold().startswith(tail) for mark in (THINK, *(f"{x}:" for x in labels))):
        text = lines[0] if len(lines) > 1 else ""
    text = text[: len(text) - max(map(len, stop), default=1) + 1].rstrip("*")
    if reason and not form.outputs[0].opening.search(text):
        return ""
    return _split(form, text, reason, stop)[1] or ""


def _split(
    form: Form, text: str, reason: bool, stop: Sequence[str]
) -> tuple[str | None, str | None, bool]:
    """The rationale, the answer, and whether the reply went on past the answer's end."""
    before, thought, after = text.partition(END_THINK)
    if thought and (before.lstrip().startswith(THINK) or THINK not in before):
        text = after
    elif text.lstrip().startswith(THINK):
        return None, None, False
    text, closed = _before_next_example(form, text)
    rationale, text, opening = None, text.strip(), form.outputs[0].opening
    if reason:
        marks = list(opening.finditer(text)) or list(form.outputs[0].inline.finditer(text))[-1:]
        # A model may think again, and then says which answer is final.
        finals = [each for each in marks if "final" in each[0].lower()]
        mark = finals[-1] if finals else next(iter(marks), None)
        rationale = text[: mark.start()] if mark else text
        if own := form.rationale.opening.match(rationale):
            rationale = rationale[own.end() :]
        rationale = rationale.strip() or None
        if not mark:
            return rationale, None, closed
    else:
        # A sentence may come before a record's first label, and an echo of the input before any.
        echoes = any(field.opening.match(text) for field in form.inputs)
        mark = opening.search(text) if form.is_flat or echoes else opening.match(text)
    answer = text[mark.end() :].strip() if mark else text
    if mark and mark["bold"]:
        answer = answer.replace("**", "", 1)
    for ending in stop:
        answer, found, _ = answer.partition(ending)
        closed = closed or bool(found)
    return rationale, answer.strip(), closed


def _before_next_example(form: Form, text: str) -> tuple[str, bool]:
    """Cut at an input label that opens a paragraph, outside code fences."""
    if not (labels := [field.opening for field in form.inputs if field.opening.search(text)]):
        return text, False
    fence, opens_paragraph, position = "", False, 0
    for line in text.split("\n"):
        if opens_paragraph and not fence and any(label.match(line) for label in labels):
            return text[:position], True
        if fence:
            fence = "" if line.strip().startswith(fence) else fence
        elif opened := re.match(r"(?:[\w ]{1,40}:)? {0,8}(```+(?!.*`)|~~~+)", line[:200]):
            fence = opened[1]
        opens_paragraph = not line.strip() and position > 0
        position += len(line) + 1
    return text, False


def _read(form: Form, answer: str) -> Any:
    adapter = form.signature.output_adapter
    if not form.is_flat:
        return adapter.validate_python(form.outputs[0].codec.read(answer))
    marks = _later_labels(form, answer)
    if not marks and not answer.startswith('"') and re.search(r'\{\s*"', answer):
        return read_json(answer, adapter, "{")
    ends = [mark.start() for mark in marks.values()] + [len(answer)]
    texts = {form.outputs[0].name: answer[: ends[0]]}
    for (name, mark), end in zip(marks.items(), ends[1:], strict=True):
        texts[name] = answer[mark.end() : end].strip().removesuffix("**" if mark["bold"] else "")
    values = {}
    for field in form.outputs:
        if text := texts.get(field.name, "").strip():
            try:
                values[field.name] = field.codec.read(_unquoted(text))
            except ValueError as error:
                raise ValueError(f"{field.label}: {error}") from error
    return adapter.validate_python(values, by_name=True)


def _later_labels(form: Form, text: str) -> dict[str, re.Match[str]]:
    """Where each field of a record but the first begins, in the order of the text."""
    # An encoder-decoder model cannot write a new line.
    patterns = {f.name: f.opening if "\n" in text else f.inline for f in form.outputs[1:]}
    found = [(mark, name) for name, own in patterns.items() for mark in own.finditer(text)]
    marks: dict[str, re.Match[str]] = {}
    end = 0
    for mark, name in sorted(found, key=lambda pair: (pair[0].start(), -pair[0].end())):
        if mark.start() >= end:  # Not the "name:" within "Last name:".
            end = mark.end()
            marks.setdefault(name, mark)
    return marks


def _unquoted(text: str) -> str:
    with contextlib.suppress(ValueError):
        # Encoding refuses half of a surrogate pair, which no file could hold.
        return str(json.loads(text)).encode().decode() if text.startswith('"') else text
    return text
