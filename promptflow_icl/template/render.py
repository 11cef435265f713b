"""Writes prompts as `Label: value` lines, for base, chat and encoder-decoder models."""

import enum
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from pydantic_core import to_json

from promptflow_icl.template.form import Field, Form
from promptflow_icl.template.scalars import escape
from promptflow_icl.types import (
    END_THINK,
    THINK,
    Constraint,
    Example,
    Message,
    Mode,
    Passage,
    Prompt,
)

# Most calls show the same demonstrations. An entry holds its example, so that the id stays taken.
_shown: dict[tuple[Form, int, bool], tuple[Example, tuple[Message, Message]]] = {}
_MOST_SHOWN = 1024


def show(value: Any) -> str:
    """Any input value as prompt text."""
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value.value, str) else value.name
    if isinstance(value, str | Passage | date) or value is None:
        return str(value)
    if isinstance(value, list | tuple) and value and all(isinstance(v, Passage) for v in value):
        return "".join(f"\n{passage}" for passage in value)
    return to_json(value, fallback=str).decode()


def render(
    form: Form,
    mode: Mode,
    inputs: Mapping[str, Any],
    demos: Sequence[Example],
    *,
    instructions: str,
    reason: bool = False,
    correction: str = "",
) -> Prompt:
    """A prompt that ends on the label of the first field that the model is to write."""
    head = "\n".join(filter(None, [instructions, *_format_lines(form, reason)]))
    turns = [turn for demo in demos for turn in _turns(form, demo, reason)]
    turns.append(Message("user", _ask(form, inputs, reason, correction)))
    passages = form.signature.passage_inputs
    essential = " ".join(show(value) for name, value in inputs.items() if name not in passages)
    if mode == "chat":
        system = [Message("system", head)] if head else []
        return Prompt(messages=(*system, *turns), essential=essential)
    text = "".join((" " if turn.role == "assistant" else "\n\n") + turn.content for turn in turns)
    return Prompt(text=(head + text).lstrip("\n"), essential=essential)


def _turns(form: Form, demo: Example, reason: bool) -> tuple[Message, Message]:
    if (known := _shown.get(key := (form, id(demo), reason))) is None:
        if len(_shown) >= _MOST_SHOWN:
            _shown.clear()
        rationale = demo.rationale if reason else None
        asked = Message("user", _ask(form, demo.inputs, bool(rationale)))
        answered = Message("assistant", write_reply(form, demo.output, rationale))
        known = _shown[key] = demo, (asked, answered)
    return known[1]


def continued(form: Form, prompt: Prompt, rationale: str) -> Prompt:
    """The prompt with a finished rationale, ending on the label that the model left out."""
    written = f"{_quote(form, rationale)}\n{form.outputs[0].label}:"
    if prompt.messages:
        return replace(prompt, messages=(*prompt.messages, Message("assistant", written)))
    return replace(prompt, text=f"{prompt.text} {written}")


def write_reply(form: Form, output: Any, rationale: str | None = None) -> str:
    """What a model should write after the prompt's last label."""
    first, *others = form.outputs
    if form.is_flat:
        values = [_one_line(form, f.codec.write(getattr(output, f.name))) for f in form.outputs]
    else:
        values = [first.codec.write(output)]
    lines = [values[0], *(f"{f.label}: {v}" for f, v in zip(others, values[1:], strict=True))]
    if rationale or form.label_like.match(values[0]):
        lines[0] = f"{first.label}: {values[0]}"
    if rationale:
        own = f"{form.rationale.label}: " if form.label_like.match(rationale.strip()) else ""
        lines.insert(0, _quote(form, own + rationale.strip()))
    reply = "\n".join(lines)
    # Text that holds these tags is only safe after the model's own thinking has ended.
    return THINK + END_THINK + reply if END_THINK in reply or reply.startswith(THINK) else reply


def constraint(form: Form, prompt: Prompt, mode: Mode) -> Constraint | None:
    """What holds decoding to the output type, for a prompt that ends on the first output label."""
    first, *others = form.outputs
    if first.codec.schema:
        return Constraint(json=first.codec.schema)
    fresh_turn = mode == "seq2seq" or (mode == "chat" and prompt.messages[-1].role == "user")
    if fresh_turn and first.codec.choices and not others:
        return Constraint(choice=first.codec.choices)
    if not (first.codec.pattern or others):
        return None
    between = " " if mode == "seq2seq" else r"\n"
    value = {field.name: "({})".format(field.codec.pattern or r"[^\n]+") for field in form.outputs}
    rest = "".join(f"{between}{escape(field.label)}: {value[field.name]}" for field in others)
    # A base model ends a value with a full stop or a new line. Denied those, it adds digits.
    return Constraint(regex=rf" ?{value[first.name]}{rest}\.?\n?")


def stops(form: Form, mode: Mode) -> tuple[str, ...]:
    """A base model has no end token to speak of: it goes on to invent the next example."""
    return tuple(f"\n\n{field.label}:" for field in form.inputs) if mode == "completion" else ()


def _ask(form: Form, inputs: Mapping[str, Any], reason: bool, correction: str = "") -> str:
    lines = []
    for field in form.inputs:
        value = inputs.get(field.name)
        if field.name in inputs and (value or field.name not in form.signature.passage_inputs):
            text = _quote(form, show(value))
            lines.append(f"{field.label}:{'' if text[:1] == chr(10) else ' '}{text}")
    cue = form.rationale if reason else form.outputs[0]
    return "\n".join(filter(None, [*lines, correction, f"{cue.label}:"]))


def _quote(form: Form, text: str) -> str:
    """Indent a line that opens like a field, so that text cannot pass for the prompt's frame."""
    first, newline, rest = text.partition("\n")
    return first + newline + form.label_like.sub("  ", rest) if rest else text


def _one_line(form: Form, text: str) -> str:
    plain = text.isprintable() and text == text.strip() and text[:1] not in ("", '"')
    plain = plain and "{" not in text and not form.label_like.match(text)
    return text if plain else json.dumps(text, ensure_ascii=False)


def _format_lines(form: Form, reason: bool) -> list[str]:
    """Sentences, not a specimen: small models copy a specimen's placeholders."""
    lines = [f"{f.label} is {f.description}." for f in form.inputs if f.description]
    first = form.outputs[0]
    if reason:
        how = form.rationale.description or "Reason step by step"
        lines.append(f'{how}, then start a new line with "{first.label}:".')
    if form.is_flat:
        listed = (f"{f.label} ({_about(f)})" if _about(f) else f.label for f in form.outputs)
        lines.append(f"Write one labelled line for each of: {'; '.join(listed)}.")
    elif _about(first):
        lines.append(f"{first.label} is {_about(first)}.")
    return lines


def _about(field: Field) -> str:
    return "; ".join(filter(None, [field.description, field.codec.hint]))
