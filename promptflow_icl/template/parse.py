"""Reads a model's reply into a typed value, or says why it is none. It never guesses."""

import contextlib
import re
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from promptflow_icl.checks import explain
from promptflow_icl.template import records
from promptflow_icl.template.annotations import unwrap
from promptflow_icl.template.context import ValidationContext
from promptflow_icl.template.fields import Field
from promptflow_icl.template.form import Form
from promptflow_icl.template.partial import partial_json, partial_record, partial_value
from promptflow_icl.template.scalars import read_leading_choice
from promptflow_icl.template.structures import validated
from promptflow_icl.types import Completion, Mode, ToolCall


@dataclass(frozen=True)
class Reading:
    """A value, the model's calls of tools, or the `fault` that kept the reply from being either."""

    value: Any = None
    rationale: str | None = None
    fault: str | None = None
    # The text where the value should have been; None if the reply never got that far.
    answer: str | None = None
    # The fault is in the value, and not in how it is written. A constraint would not mend it.
    is_rejected: bool = False
    # It ended at the token limit, before its answer did.
    cut: bool = False
    tool_calls: tuple[ToolCall, ...] = ()
    completion: Completion = Completion("")  # noqa: RUF009 (frozen)


@dataclass(frozen=True)
class Parser:
    """Reads the replies to one prompt."""

    form: Form
    mode: Mode = "completion"
    # Whether a rationale comes before the answer.
    reason: bool = False
    stop: tuple[str, ...] = ()
    context: ValidationContext | None = None
    # The last turn of a chat, which a model may repeat before it answers.
    request: str = ""
    has_tools: bool = False

    def parse(self, completion: Completion) -> Reading:
        return replace(self._parse(completion), completion=completion)

    def parse_ending(self, completion: Completion) -> Reading:
        """The answer alone, asked for after a rationale. A chat model may repeat that first."""
        repeats = self.mode == "chat" and self._first.opening.search(completion.text)
        return replace(self, reason=bool(repeats)).parse(completion)

    def _parse(self, completion: Completion) -> Reading:
        if completion.tool_calls and self.has_tools and not completion.cut:
            return Reading(rationale=completion.text.strip(), tool_calls=completion.tool_calls)
        rationale, answer, has_ended = self._split(completion.text)
        if completion.cut and not has_ended:
            cause = (
                "it repeats itself" if completion.looped else "it was cut off at the token limit"
            )
            return Reading(fault=cause, answer=answer, cut=True)
        if not answer:
            missing = f'it must have one "{self._first.label}:" line, with the answer'
            return Reading(rationale=rationale, fault=missing if rationale else "it is empty")
        try:
            value = validated(self.form.signature.output_adapter, self._read(answer), self.context)
        except ValueError as error:
            is_rejected = isinstance(error, ValidationError)
            return Reading(None, rationale, explain(error), answer, is_rejected)
        return Reading(value, rationale, answer=answer)

    def settled_answer(self, text: str) -> str:
        """The start of the answer in an unfinished reply, short of anything that may yet change."""
        form = self.form
        earlier, _, last_line = text.rpartition("\n")
        opening = last_line.strip(" *#-").casefold().removeprefix("final").lstrip()
        labels = [f"{f.label}:" for f in (*form.inputs, form.rationale, *form.outputs, self._first)]
        if any(label.casefold().startswith(opening) for label in (*labels, "final")):
            text = earlier
        text = text[: len(text) - max(map(len, self.stop), default=1) + 1].rstrip("*")
        if self.reason and not self._first.opening.search(text):
            return ""
        return "" if self._may_be_echo(text.strip()) else self._split(text)[1] or ""

    def partial_value(self, text: str) -> Any:
        """The typed value in an unfinished reply; None while there is nothing to show."""
        form, answer = self.form, self.settled_answer(text)
        kind = unwrap(form.signature.output)[0]
        if form.record and not answer.lstrip("`json\n").startswith("{"):
            with contextlib.suppress(ValueError):
                lines = records.split_lines(
                    form.outputs, answer, wanted_json=self._first is form.record
                )
                # A number or a choice is known only once the next field has begun.
                whole = [
                    (f, own) for f, own in lines if not f.codec.pattern or f is not lines[-1][0]
                ]
                values = {field.name: field.codec.read(own) for field, own in whole}
                return partial_record(kind, values) if values else None
            return None
        if not (form.record or self._first.codec.schema):
            return partial_value(answer, kind, is_open=True) if answer else None
        data, is_open = partial_json(answer)
        if form.record and isinstance(data, dict):
            return partial_record(kind, records.partial_fields(form.outputs, data, is_open))
        return None if data is None else partial_value(data, kind, is_open)

    @property
    def _first(self) -> Field:
        return self.form.reply_fields(self.mode)[0]

    def _read(self, answer: str) -> Any:
        form, codec = self.form, self._first.codec
        if form.record and records.is_object(form.outputs, answer):
            return form.record.codec.read(answer)
        if form.record:
            return records.read_lines(form.outputs, answer, wanted_json=self._first is form.record)
        try:
            return codec.read(answer)
        except ValueError:
            if not codec.choices:
                raise
        return read_leading_choice(codec, answer)

    def _split(self, text: str) -> tuple[str | None, str | None, bool]:
        """The rationale, the answer, and whether the reply went on past the answer's end."""
        has_ended = False
        if self.mode != "chat":
            text, has_ended = _before_next_example(self.form, text)
        rationale, text = None, text.strip()
        if self.reason:
            mark = self._answer_label(text)
            rationale = text[: mark.start()] if mark else text
            if own := self.form.rationale.opening.match(rationale):
                rationale = rationale[own.end() :]
            rationale = rationale.strip() or None
            if not mark:
                return rationale, None, has_ended
        else:
            mark = self._first.opening.match(text) or self._label_after_echo(text)
        if mark and self.form.record and not self.form.record.inline.match(mark[0].lstrip("#- ")):
            text = text[mark.start() :]  # The labels of a record's fields are part of the answer.
        elif mark:
            text = text[mark.end() :].strip().replace("**", "", 1 if mark["bold"] else 0)
        # A chat model may answer first, and reason afterwards.
        if self.reason and not rationale and (late := self.form.rationale.opening.search(text)):
            text, rationale = text[: late.start()], text[late.end() :].strip() or None
            has_ended = True
        for ending in self.stop:
            text, found, _ = text.partition(ending)
            has_ended = has_ended or bool(found)
        return rationale, text.strip(), has_ended

    def _answer_label(self, text: str) -> re.Match[str] | None:
        """Where a rationale ends. None if no label says so, or if several disagree."""
        first = self._first
        marks = list(first.opening.finditer(text))
        if self.form.record and (first is not self.form.record or not marks):
            fields = filter(None, (field.opening.search(text) for field in self.form.outputs))
            if earliest := min(fields, key=re.Match.start, default=None):
                return earliest
        marks = marks or list(first.inline.finditer(text))[-1:]
        # A model may think again, and then says which answer is final.
        if finals := [each for each in marks if "final" in each[0].lower()]:
            return finals[-1]
        # A base model's reply was cut where its next example begins, and a chat model's was not.
        return marks[0] if marks and (len(marks) == 1 or self.mode != "chat") else None

    def _label_after_echo(self, text: str) -> re.Match[str] | None:
        """The answer's label, where the reply first repeats its input."""
        if not any(field.opening.match(text) for field in self.form.inputs):
            return None
        mark = self._first.opening.search(text)
        is_echo = mark and (self.mode != "chat" or self.request.endswith(text[: mark.end()]))
        return mark if is_echo else None

    def _may_be_echo(self, text: str) -> bool:
        opens_as_input = any(field.opening.match(text) for field in self.form.inputs)
        return opens_as_input and text in self.request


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
