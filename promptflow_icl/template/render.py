"""Writes prompts: `Label: value` lines, as turns for a chat model and else as one text."""

import enum
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

from pydantic_core import to_json, to_jsonable_python

from promptflow_icl.template.cited import Citation, Cited, numbered, with_cited
from promptflow_icl.template.fields import Field
from promptflow_icl.template.form import Form
from promptflow_icl.template.values import SECRETS, for_prompt, parts_of
from promptflow_icl.types import Example, Message, Mode, Passage, Prompt

# Most calls show the same demonstrations. An entry holds its example, so that the id stays taken.
_rendered_demos: dict[tuple[Form, Mode, int, bool], tuple[Example, list[Message]]] = {}
_MOST_RENDERED_DEMOS = 1024
_CITE = "After each claim, cite the passage that supports it by its number in square brackets."


class Correction(NamedTuple):
    """An invalid reply, and why it was."""

    reply: str
    fault: str


def show(value: Any, *, reveal: bool = False) -> str:
    """Any value as text. Secrets are asterisks, unless `reveal`."""
    if isinstance(value, SECRETS):
        return show(value.get_secret_value()) if reveal else str(value)
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value.value, str) else value.name
    if isinstance(value, str | Passage | Cited | date) or value is None:
        return str(value)
    if isinstance(value, list | tuple) and value:
        if all(isinstance(item, Passage) for item in value):
            return "".join(f"\n{passage}" for passage in value)
        if all(isinstance(item, Message) for item in value):
            return "".join(f"\n{turn.role.title()}: {_indented(turn.content)}" for turn in value)
    data = to_jsonable_python(value, fallback=str)
    return to_json(for_prompt(value, data, reveal=reveal)).decode()


def render(
    form: Form,
    mode: Mode,
    inputs: Mapping[str, Any],
    demos: Sequence[Example],
    *,
    instructions: str,
    reason: bool = False,
    has_tools: bool = False,
) -> Prompt:
    """A prompt that ends on the cue for the first field that the model is to write."""
    signature = form.signature
    head = [instructions, *_format_lines(form, mode, reason, has_tools)]
    turns = [turn for demo in demos for turn in _demo_turns(form, mode, demo, reason)]
    history = _history(form, mode, inputs)
    # Chat templates take a system message only at the top.
    head += [turn.content for turn in history if turn.role == "system"]
    turns += [turn for turn in history if turn.role != "system"]
    texts = _input_texts(form, mode, inputs, reveal=True)
    cue = None
    if reason and mode == "chat" and not any(demo.rationale for demo in demos):
        # With no example of the order, a chat model answers first and justifies it afterwards.
        cue = f"\n{_how_to_reason(form)} before you answer."
    turns.append(Message("user", _request(form, mode, texts, reason, cue)))
    droppable = (*signature.passage_inputs, *signature.history_inputs)
    essential = " ".join(text for name, text in texts.items() if name not in droppable)
    system = "\n".join(filter(None, head))
    if mode == "chat":
        opening = [Message("system", system)] if system else []
        return Prompt(messages=_alternating([*opening, *turns]), essential=essential)
    return Prompt(text=(system + _as_text(turns)).lstrip("\n"), essential=essential)


def with_turns(prompt: Prompt, turns: Sequence[Message]) -> Prompt:
    """The prompt with more turns after it. The assistant's, if it is the last, is continued."""
    if not turns:
        return prompt
    if prompt.messages:
        return replace(prompt, messages=_alternating([*prompt.messages, *turns]))
    return replace(prompt, text=prompt.text + _as_text(turns))


def corrected(prompt: Prompt, corrections: Sequence[Correction]) -> Prompt:
    """The prompt that asks again. A chat gets turns, and a text gets a line before its last."""
    if not corrections:
        return prompt
    if not prompt.messages:
        reply, fault = corrections[-1]
        inputs, _, label = prompt.text.rpartition("\n")
        note = f"(Your last reply, {reply!r}, was invalid: {fault}.)"
        return replace(prompt, text="\n".join(filter(None, [inputs, note, label])))
    turns = []
    for reply, fault in corrections:
        turns += [Message("assistant", reply)] if reply else []
        turns.append(Message("user", f"Your reply was invalid: {fault}. Write it again."))
    return with_turns(prompt, turns)


def unfinished_reply(form: Form, mode: Mode, rationale: str | None) -> tuple[Message, ...]:
    """A finished rationale, ending on the label that the model left out."""
    label = form.reply_fields(mode)[0].label
    return (Message("assistant", f"{_quote(form, rationale)}\n{label}:"),) if rationale else ()


def answer_request(form: Form) -> Message:
    """A chat turn that asks for the answer alone."""
    field = form.reply_fields("chat")[0]
    shape = "" if field.codec.schema else _about(field, "chat")
    return Message("user", "Now write only the answer" + (f": {shape}." if shape else "."))


def write_reply(
    form: Form, output: Any, rationale: str | None = None, *, mode: Mode = "completion"
) -> str:
    """What a model should write after the prompt's last label."""
    first, *others = fields = form.reply_fields(mode)
    if form.record and first is not form.record:
        values = [_one_line(form, f.codec.write(getattr(output, f.name))) for f in fields]
    else:
        values = [first.codec.write(output)]
    lines = [values[0], *(f"{f.label}: {v}" for f, v in zip(others, values[1:], strict=True))]
    if rationale or form.label_like.match(values[0]):
        lines[0] = f"{first.label}: {values[0]}"
    if rationale:
        own = f"{form.rationale.label}: " if form.label_like.match(rationale.strip()) else ""
        lines.insert(0, _quote(form, own + rationale.strip()))
    return "\n".join(lines)


def _demo_turns(form: Form, mode: Mode, demo: Example, reason: bool) -> list[Message]:
    if (known := _rendered_demos.get(key := (form, mode, id(demo), reason))) is None:
        if len(_rendered_demos) >= _MOST_RENDERED_DEMOS:
            _rendered_demos.clear()
        rationale = demo.rationale if reason else None
        # A demonstration may come from another caller, so its secrets stay hidden.
        inputs = form.signature.with_secrets_wrapped(demo.inputs)
        citations = [part for part in parts_of(demo.output) if isinstance(part, Citation)]
        texts = _input_texts(form, mode, inputs, citations=citations)
        history = _history(form, mode, inputs)
        turns = [
            *(replace(turn, role="user") if turn.role == "system" else turn for turn in history),
            Message("user", _request(form, mode, texts, bool(rationale))),
            *(demo.turns if mode == "chat" else ()),
            Message("assistant", write_reply(form, demo.output, rationale, mode=mode)),
        ]
        known = _rendered_demos[key] = demo, turns
    return known[1]


def _history(form: Form, mode: Mode, inputs: Mapping[str, Any]) -> list[Message]:
    names = form.signature.history_inputs if mode == "chat" else ()
    return [turn for name in names for turn in inputs.get(name) or ()]


def _input_texts(
    form: Form,
    mode: Mode,
    inputs: Mapping[str, Any],
    *,
    reveal: bool = False,
    citations: Sequence[Citation] = (),
) -> dict[str, str]:
    """The text of each input that goes under a label."""
    signature, texts, count = form.signature, {}, 0
    for name in (field.name for field in form.inputs):
        value = inputs.get(name)
        if name in signature.passage_inputs and signature.cites:
            passages = dict(enumerate(value or (), count + 1))
            if citations:
                every = signature.context(inputs, is_reply=False).passages
                passages = {} if count else with_cited(every, citations)
            if passages:
                texts[name] = "".join(f"\n{numbered(*each)}" for each in passages.items())
            count += len(passages)
        elif name in signature.passage_inputs or name in signature.history_inputs:
            if value and not (mode == "chat" and name in signature.history_inputs):
                texts[name] = show(value)
        elif name in inputs:
            texts[name] = show(value, reveal=reveal)
    return texts


def _request(
    form: Form, mode: Mode, texts: Mapping[str, str], reason: bool, cue: str | None = None
) -> str:
    signature = form.signature
    is_plain_chat = signature.history_inputs and len(form.inputs) == 2 and signature.output is str
    if mode == "chat" and is_plain_chat and len(texts) == 1 and not reason:
        return next(iter(texts.values()))  # It is one more turn like those before it.
    lines = [
        f"{field.label}:{'' if text[:1] == chr(10) else ' '}{_quote(form, text)}"
        for field in form.inputs
        if (text := texts.get(field.name)) is not None
    ]
    first = form.rationale if reason else form.reply_fields(mode)[0]
    return "\n".join([*lines, cue or f"{first.label}:"])


def _how_to_reason(form: Form) -> str:
    return form.rationale.description or "Reason step by step"


def _alternating(turns: Iterable[Message]) -> tuple[Message, ...]:
    """Some chat templates refuse two turns in a row by the same role, so those are joined."""
    joined: list[Message] = []
    for turn in turns:
        if joined and joined[-1].role == turn.role and not (turn.parts or joined[-1].parts):
            turn = Message(turn.role, f"{joined.pop().content}\n\n{turn.content}")
        joined.append(turn)
    return tuple(joined)


def _as_text(turns: Sequence[Message]) -> str:
    return "".join((" " if t.role == "assistant" else "\n\n") + t.content for t in turns)


def _indented(text: str) -> str:
    return text.replace("\n", "\n  ")


def _quote(form: Form, text: str) -> str:
    """Indent a line that opens like a field, so that text cannot pass for the prompt's frame."""
    first, newline, rest = text.partition("\n")
    return first + newline + form.label_like.sub("  ", rest) if rest else text


def _one_line(form: Form, text: str) -> str:
    plain = text.isprintable() and text == text.strip() and text[:1] not in ("", '"')
    plain = plain and "{" not in text and not form.label_like.match(text)
    return text if plain else json.dumps(text, ensure_ascii=False)


def _format_lines(form: Form, mode: Mode, reason: bool, has_tools: bool) -> list[str]:
    """Sentences, not a specimen: small models copy a specimen's placeholders."""
    lines = [f"{f.label} is {f.description}." for f in form.inputs if f.description]
    first = (fields := form.reply_fields(mode))[0]
    if form.signature.cites:
        lines.append(_CITE)
    if reason:
        lines.append(f'{_how_to_reason(form)}, then start a new line with "{first.label}:".')
    if form.record and first is not form.record:
        listed = (f"{f.label} ({a})" if (a := _about(f, mode)) else f.label for f in fields)
        lines.append(f"Write one labelled line for each of: {'; '.join(listed)}.")
    elif about := _about(first, mode):
        lines.append(f"{first.label} is {about}.")
    is_open_ended = form.span or (first.codec.pattern and not first.codec.choices)
    if mode == "chat" and is_open_ended and not (reason or has_tools):
        # A model that means to begin a sentence, and is held to digits, writes the wrong ones.
        lines[-1] += " Write nothing else."
    return lines


def _about(field: Field, mode: Mode) -> str:
    hint = field.codec.hint
    # Only a chat model follows such a rule. The others copy because their demonstrations do.
    if field.span and mode == "chat":
        each = f"{hint}, each " if field.codec.schema else ""
        hint = each + field.span.description + ("" if each else hint.removeprefix("text"))
    return "; ".join(filter(None, [field.description, hint]))
