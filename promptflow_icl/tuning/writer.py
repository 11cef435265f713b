"""Has a model read a step's mistakes, and write a better instruction for it."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from promptflow_icl.core.scope import current_lm
from promptflow_icl.core.step import Step
from promptflow_icl.core.trace import Run
from promptflow_icl.decorators import step
from promptflow_icl.errors import LMUnavailable, ParseError
from promptflow_icl.evaluation.feedback import Feedback
from promptflow_icl.evaluation.metrics import gold_passages, passage_recall
from promptflow_icl.template.render import show
from promptflow_icl.tuning.bootstrap import unexpected_error
from promptflow_icl.tuning.runner import Outcome
from promptflow_icl.tuning.trials import Trials
from promptflow_icl.types import LM, Example

# A small writer follows a short prompt better, and it is paid for out of the search's budget.
_VALUE_CHARACTERS, _FEEDBACK_CHARACTERS, _MOST_ITEMS = 240, 600, 5
_TASK = (
    "A model did one step of a program, and the program's results were wrong. Read the feedback, "
    "and write a new instruction for that step. Say what to write, and give general rules that "
    "would have avoided the mistakes. Do not repeat the examples."
)
# An announcement or a bare label. An instruction may itself speak of instructions before a colon.
_ANNOUNCEMENT = r"(?:\w+[!,.] )*here(?: is|['’]s)\b[^\n:]*\binstructions?\b[^\n:]*"
_LABEL = r"[#*_ ]*(?:(?:new|improved|revised|updated) )?instructions?[*_]*"
_PREAMBLE = re.compile(rf"(?i)\A(?:{_ANNOUNCEMENT}|{_LABEL}):[*_]*")
_FENCED = re.compile(r"(?s)\A```[^\n]*\n(.*)\n```")


class Revision(BaseModel):
    problem: str = Field(description="what is wrong with the old instruction, in one sentence")
    new_instruction: str = Field(min_length=1)


@step(instructions=_TASK, max_tokens=400, temperature=0.6, retries=0)
def revise(step: str, old_instruction: str, mistakes: str) -> Revision:
    raise NotImplementedError


@step(instructions=f"{_TASK} Write only the new instruction.", max_tokens=400, temperature=0.6)
def revise_as_text(step: str, old_instruction: str, mistakes: str) -> str:
    raise NotImplementedError


def write_instruction(
    trials: Trials, path: str, instruction: str, failed: Sequence[Outcome], teacher: LM | str | None
) -> str | None:
    """None if the writer's reply could not be used."""
    target = trials.steps[path]
    inputs = {
        "step": _purpose(target, trials.start if path else None),
        "old_instruction": instruction or "(none)",
        "mistakes": "\n".join(filter(None, (_mistake(outcome, path) for outcome in failed))),
    }
    model = teacher or _usual_model(target)
    outcome = trials.runner.run(revise, lambda *_: 0.0, Example(inputs), model)
    if isinstance(outcome.error, ParseError):  # A model that no server holds to the record's shape.
        outcome = trials.runner.run(revise_as_text, lambda *_: 0.0, Example(inputs), model)
    if error := unexpected_error(outcome):
        raise error
    written = outcome.trace.value
    return written and _without_framing(getattr(written, "new_instruction", written))


def _usual_model(target: Step[..., Any]) -> LM | str | None:
    try:
        return current_lm()
    except LMUnavailable:
        return target.predictor.lm


def _purpose(target: Step[..., Any], program: Step[..., Any] | None) -> str:
    within = f", in the program {program.name}. {program.declared.doc}" if program else ""
    return f"{target.name}{target.declared}{within}".strip()


def _mistake(outcome: Outcome, path: str) -> str | None:
    """The step's own inputs and output in one run, and what was wrong with the program's result."""
    calls = [*outcome.model_calls(kept=True), *outcome.model_calls()]
    if (call := next((call for own, call in calls if own == path), None)) is None:
        return None
    mask = outcome.mask
    shown = {name: value for name, value in call.inputs.items() if name not in call.where}
    lines = [f"{name}: {_brief(mask(value))}" for name, value in shown.items()]
    if call.rationale:
        lines.append(f"The step reasoned: {_brief(mask(call.rationale))}")
    if not call.error:
        lines.append(f"The step wrote: {_brief(mask(call.value))}")
    if not outcome.trace.error and show(outcome.trace.value) != show(call.value):
        lines.append(f"The program then gave: {_brief(mask(outcome.trace.value))}")
    said = dict.fromkeys([_feedback(outcome), _missed_passages(outcome)])
    lines.append(f"Feedback: {_brief(mask(' '.join(said)), _FEEDBACK_CHARACTERS)}")
    return "\n- " + "\n  ".join(lines)


def _feedback(outcome: Outcome) -> str:
    if outcome.error:
        return f"{type(outcome.error).__name__}: {outcome.error}"
    if isinstance(outcome.score, Feedback) and outcome.score.text:
        return outcome.score.text
    expected = outcome.example.output
    wanted = "" if expected is None else f" The right result is: {show(expected)}"
    return f"It scored {float(outcome.score):.2g} out of 1.{wanted}"


def _missed_passages(outcome: Outcome) -> str:
    """A metric of the answer alone does not tell a step that writes queries what to look for."""
    run, example = Run(outcome.trace.value, outcome.trace), outcome.example
    if not (gold_passages(example) and run.passages):
        return ""
    return passage_recall(run.value, example.output, run=run, example=example).text


def _brief(value: Any, limit: int = _VALUE_CHARACTERS) -> str:
    """On one line. Of passages or turns, the start of each."""
    if isinstance(value, list) and len(show(value)) > limit:
        items = (getattr(item, "content", item) for item in value[:_MOST_ITEMS])
        return " | ".join(_brief(item, limit // 2) for item in items)
    text = " ".join(show(value).split())
    return text if len(text) <= limit else f"{text[:limit]}…"


def _without_framing(text: str) -> str:
    """A chat model may announce its instruction, and put it in quotes or a code block."""
    text = _PREAMBLE.sub("", text.strip()).strip()
    if fenced := _FENCED.match(text):
        return fenced[1].strip()
    return text[1:-1] if text.count('"') == 2 and text[0] == text[-1] == '"' else text
