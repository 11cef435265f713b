"""What holds a model's decoding to the output type: a constraint, and stop strings."""

from collections.abc import Sequence

from promptflow_icl.plain import as_pattern
from promptflow_icl.template.form import Form
from promptflow_icl.types import Constraint, Mode, Prompt

_ONE_LINE = r"[^\n]+"


def constraint(
    form: Form, prompt: Prompt, mode: Mode, choices: Sequence[str] = ()
) -> Constraint | None:
    """For a prompt that ends on the first output label. `choices` replace the type's own."""
    first, *others = form.reply_fields(mode)
    if first.codec.schema:
        return Constraint(json=first.codec.schema)
    choices = choices or first.codec.choices or ()
    continues = mode == "completion" or (mode == "chat" and prompt.messages[-1].role != "user")
    if choices and not (others or continues):
        return Constraint(choice=tuple(choices))
    pattern = as_pattern(*choices) or first.codec.pattern
    if not (pattern or others):
        return None
    if mode == "chat":
        # A new turn often repeats the label. Denied that, the model goes on to a wrong value.
        lead = " ?" if continues else f"({as_pattern(first.label)}: )?"
        return Constraint(regex=rf"{lead}({pattern})\.?")
    rest = "".join(rf"\n{as_pattern(f.label)}: ({f.codec.pattern or _ONE_LINE})" for f in others)
    # A base model ends a value with a full stop or a new line. Denied those, it adds digits.
    return Constraint(regex=rf" ?({pattern or _ONE_LINE}){rest}\.?\n?")


def frame_stops(form: Form, mode: Mode) -> tuple[str, ...]:
    """A base model has no end token to speak of: it goes on to invent the next example."""
    return tuple(f"\n\n{field.label}:" for field in form.inputs) if mode == "completion" else ()


def answer_stops(form: Form, mode: Mode, stop: Sequence[str]) -> tuple[str, ...]:
    """The step's own stops. A chat model's JSON ends by itself, and may take several lines."""
    return () if mode == "chat" and form.reply_fields(mode)[0].codec.schema else tuple(stop)
