"""Reads a model's reply into a typed value."""

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from promptflow_icl.template.form import Field, Form
from promptflow_icl.template.structures import explain, read_json
from promptflow_icl.types import Completion

_THINK, _THOUGHT = "<think>", "</think>"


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
    if any(mark.casefold().startswith(tail) for mark in (_THINK, *(f"{x}:" for x in labels))):
        text = lines[0] if len(lines) > 1 else ""
    text = text[: len(text) - max(map(len, stop), default=1) + 1].rstrip("*")
    if reason and not _label(form.outputs[0], line_start=True).search(text):
        return ""
    return _split(form, text, reason, stop)[1] or ""


def _label(field: Field, *, line_start: bool) -> re.Pattern[str]:
    """Matches `Answer:`, `**Answer:**`, `**Answer**:` and `## Final answer:`."""
    before = r"^(?:#{1,4} |- )?" if line_start else r"(?<![\w*])"
    name = rf"(?:final )?{re.escape(field.label)}"
    return re.compile(rf"(?im){before}(?:\*\*{name}(?::\*\*|\*\*:|(?P<bold>:))|{name}:)")


def _split(
    form: Form, text: str, reason: bool, stop: Sequence[str]
) -> tuple[str | None, str | None, bool]:
    """The rationale, the answer, and whether the reply went on past the answer's end."""
    before, thought, after = text.partition(_THOUGHT)
    if thought and (before.lstrip().startswith(_THINK) or _THINK not in before):
        text = after
    elif text.lstrip().startswith(_THINK):
        return None, None, False
    text, closed = _before_next_example(form, text)
    rationale, text = None, text.strip()
    opening = _label(form.outputs[0], line_start=True)
    if reason:
        inline = _label(form.outputs[0], line_start=False)
        marks = list(opening.finditer(text)) or list(inline.finditer(text))[-1:]
        # A model may think again, and then says which answer is final.
        mark = next(
            (m for m in marks[::-1] if "final" in m[0].lower()), marks[0] if marks else None
        )
        rationale = text[: mark.start()] if mark else text
        if own := _label(form.rationale, line_start=True).match(rationale):
            rationale = rationale[own.end() :]
        rationale = rationale.strip() or None
        if not mark:
            return rationale, None, closed
    else:
        # A sentence may come before a record's first label, and an echo of the input before any.
        echoes = any(_label(field, line_start=True).match(text) for field in form.inputs)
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
    labels = [_label(field, line_start=True) for field in form.inputs]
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
    marks = {field.name: _find(field, answer) for field in form.outputs[1:]}
    if not any(marks.values()) and re.search(r'\{\s*"', answer):
        return read_json(answer, adapter, "{")
    spans = [(0, 0, form.outputs[0])]
    spans += [(m.start(), m.end(), f) for f in form.outputs if (m := marks.get(f.name))]
    spans.sort(key=lambda span: span[:2])
    ends = [start for start, _, _ in spans[1:]] + [len(answer)]
    values = {}
    for (_, start, field), end in zip(spans, ends, strict=True):
        text = answer[start:end].strip()
        if (mark := marks.get(field.name)) and mark["bold"]:
            text = text.removesuffix("**")
        if text:
            try:
                values[field.name] = field.codec.read(_unquoted(text))
            except ValueError as error:
                raise ValueError(f"{field.label}: {error}") from error
    return adapter.validate_python(values, by_name=True)


def _find(field: Field, text: str) -> re.Match[str] | None:
    # An encoder-decoder model cannot write a new line.
    return _label(field, line_start="\n" in text).search(text)


def _unquoted(text: str) -> str:
    with contextlib.suppress(ValueError):
        return str(json.loads(text)) if text.startswith('"') else text
    return text
