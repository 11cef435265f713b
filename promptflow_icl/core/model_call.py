"""One call of a model step: what is tried next when a reply cannot be read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from promptflow_icl.core.attempt import QUOTED_CHARACTERS, Attempt
from promptflow_icl.core.body import Predictor
from promptflow_icl.core.draft import Draft
from promptflow_icl.core.fit import Budget, Fitted
from promptflow_icl.core.json_tools import with_tool_calls
from promptflow_icl.core.scope import Listener, current, model_for
from promptflow_icl.core.sending import TracedModel
from promptflow_icl.core.threads import each
from promptflow_icl.core.trace import Trace
from promptflow_icl.errors import ContextOverflow, LMError, ParseError
from promptflow_icl.template import render
from promptflow_icl.template.annotations import unwrap
from promptflow_icl.template.form import Form
from promptflow_icl.template.parse import Reading
from promptflow_icl.template.values import Masker
from promptflow_icl.types import LM, Completion, Example, Message, Prompt, Request

if TYPE_CHECKING:
    from promptflow_icl.core.step import Step

# After a rationale, the prompt is shortened only to leave the answer this many tokens.
_ANSWER_TOKENS = 64
_MOST_REUSABLE = 64

# Scores that do not depend on the input, such as those that calibration divides by.
_reusable: WeakKeyDictionary[Predictor, dict[tuple[LM, Request], tuple[Completion, ...]]] = (
    WeakKeyDictionary()
)


class ModelCall:
    """The requests for one draft. Its exchanges with the model go into `trace`."""

    def __init__(self, step: Step[..., Any], draft: Draft, trace: Trace) -> None:
        self.predictor, self.form, self.trace = step.predictor, step.predictor.form, trace
        self.inputs, self.demos = self.form.signature.prepared(draft.inputs), draft.demos
        self.draft = draft if self.inputs is draft.inputs else replace(draft, inputs=self.inputs)
        self.lm = self._own_lm = model_for(self.predictor.lm)
        if intercept := current().intercept:
            self.lm = intercept(self.lm)
        if draft.tools or draft.turns:
            codec = self.form.reply_fields("chat")[0].codec
            self.lm = with_tool_calls(self.lm, answers_in_json=codec.schema is not None)
        provider = getattr(self._own_lm, "provider", None)
        self._model = TracedModel(self.lm, trace, Masker(self.inputs), provider)
        trace.source, trace.where, trace.turns = step, draft.where, draft.turns

    def sample(self, n: int = 1, listener: Listener | None = None) -> list[Reading]:
        """Up to n readable samples, and at least one. `listener` is told the result so far."""
        attempt, retries, was_cut = self._first_attempt(n), self.predictor.retries, False
        while True:
            attempt, fitted, readings = attempt.run(listener if self.draft.beams == 1 else None)
            readings = self._with_answers(attempt, fitted, readings)
            if valid := [self._with_rationale(one) for one in readings if not one.fault]:
                if listener and listener.on_text and self.form.signature.streams_text:
                    listener.on_text(render.show(valid[0].value))
                return valid
            self._model.forget_replies()
            failed = readings[0]
            wants_room = failed.cut and not failed.completion.looped
            if wants_room and not was_cut:
                attempt, was_cut = self._with_more_room(attempt, fitted, failed), True
            elif attempt.draft.tools and not (failed.is_rejected or failed.cut):
                # No retry is spent: the reply had no constraint, as it might have called a tool.
                attempt = _corrected(attempt, failed)
            elif retries and not wants_room:
                attempt, retries = _corrected(attempt, failed), retries - 1
            else:
                raise self._parse_error(
                    failed, fitted, 1 + was_cut + self.predictor.retries - retries
                )

    def likelihoods(
        self,
        form: Form,
        inputs: Mapping[str, Any],
        demos: Sequence[Example],
        candidates: Sequence[str],
        *,
        reusable: bool = False,
    ) -> list[tuple[float, ...]]:
        """Each candidate's log-probabilities, by token. A `reusable` prompt is scored only once."""
        longest = max(candidates, key=len)
        room = len(longest.encode()) + 4
        room = room if room < _ANSWER_TOKENS else self.lm.count_tokens(Prompt(longest)) + 4
        instructions = self.draft.instructions if inputs or form is self.form else ""
        draft = replace(self.draft, inputs=inputs, demos=tuple(demos), instructions=instructions)
        known = _reusable.setdefault(self.predictor, {}) if reusable else {}

        def score(fitted: Fitted) -> tuple[Completion, ...]:
            request = Request(prompt=fitted.prompt, candidates=tuple(candidates))
            if (scored := known.get(key := (self._own_lm, request))) is None:
                if len(known) >= _MOST_REUSABLE:
                    known.clear()
                scored = known[key] = self._model.send(request, fitted)
            return scored

        attempt = Attempt(
            replace(self.predictor, form=form), draft, self._model, Budget(room, room)
        )
        scored = attempt.refitting(score)
        if len(scored) != len(candidates) or not all(one.logprobs for one in scored):
            raise LMError(f"{self.lm.info.name} cannot score candidates. Use vLLM or an hf: model.")
        return [one.logprobs for one in scored]

    def _first_attempt(self, n: int) -> Attempt:
        info, temperature = self.lm.info, current().temperature
        temperature = self.predictor.temperature if temperature is None else temperature
        # A thinking model's thought is its rationale, and its reply is the answer alone.
        draft = replace(self.draft, reason=False) if info.thinks else self.draft
        budget = Budget.of(self.form, info, self.predictor.max_tokens, reason=draft.reason)
        return Attempt(
            self.predictor, draft, self._model, budget, n, temperature * (draft.beams == 1)
        )

    def _with_more_room(self, attempt: Attempt, fitted: Fitted, cut: Reading) -> Attempt:
        """The same request with more tokens. If there are no more, it asks for a shorter reply."""
        roomier = replace(
            attempt, budget=attempt.budget.grown(self.lm.info, self.predictor.max_tokens)
        )
        return roomier if roomier.fit().max_tokens > fitted.max_tokens else _corrected(attempt, cut)

    def _with_answers(
        self, attempt: Attempt, fitted: Fitted, readings: list[Reading]
    ) -> list[Reading]:
        """Samples that lack only a well-formed answer are asked for it, under the constraint."""
        if not any(reading.fault for reading in readings):
            return readings
        fields = self.form.reply_fields(self.lm.info.mode)
        has_constraint = len(fields) > 1 or fields[0].codec.pattern or fields[0].codec.schema
        none_is_valid = has_constraint and all(reading.fault for reading in readings)

        def lacks_answer(reading: Reading) -> bool:
            if reading.answer and not self.form.span:
                return bool(none_is_valid and reading.rationale and not reading.is_rejected)
            return bool(reading.answer or reading.rationale)

        lacking = {r.completion: r for r in readings if r.fault and not r.cut and lacks_answer(r)}
        endings = each(lambda one: self._follow_up(attempt, fitted, one), list(lacking.values()))
        finished = dict(zip(lacking, endings, strict=True))
        return [finished.get(reading.completion, reading) for reading in readings]

    def _follow_up(self, attempt: Attempt, fitted: Fitted, first: Reading) -> Reading:
        form, info, written = self.form, self.lm.info, first.completion.text.strip()
        choices: tuple[str, ...] = ()
        if form.span:
            choices = form.span.candidates(first.answer or written, fitted.inputs)
            if first.answer and not choices:
                return first
            choices += ("None",) if choices and unwrap(form.signature.output)[1] else ()
        turns: tuple[Message, ...]
        # To go on from the same words would begin the same sentence again, in place of a span.
        if info.mode == "chat" and (not info.continues or (form.span and first.answer)):
            turns = (Message("assistant", written), render.answer_request(form))
        else:
            turns = render.unfinished_reply(form, info.mode, first.rationale)
        most = Budget.of(form, info, self.predictor.max_tokens, reason=False).most
        ending = Attempt(
            self.predictor,
            replace(attempt.draft, tools=(), beams=1),
            self._model,
            Budget(most, min(most, _ANSWER_TOKENS)),
            corrections=attempt.corrections,
            sends_stops=attempt.sends_stops,
            follow_up=turns,
            choices=choices,
        )
        try:
            [answer] = ending.run()[2]
        except ContextOverflow:  # The rationale has left no room.
            return first
        # Should this fail too, a retry shows the model the rationale and the answer as one reply.
        label = form.reply_fields(info.mode)[0].label
        whole = f"{first.rationale}\n{label}: " * bool(first.rationale) + (answer.answer or "")
        completion = replace(answer.completion, text=whole, thought=first.completion.thought)
        return replace(answer, rationale=first.rationale, completion=completion)

    def _with_rationale(self, reading: Reading) -> Reading:
        thought = reading.completion.thought.strip() if self.draft.reason else ""
        rationale = reading.rationale or thought or None
        return replace(reading, rationale=self._model.masked(rationale)) if rationale else reading

    def _parse_error(self, failed: Reading, fitted: Fitted, tries: int) -> ParseError:
        masked = self._model.masked
        written = masked(failed.answer or failed.completion.text.strip())[:QUOTED_CHARACTERS]
        wants_room = failed.cut and not failed.completion.looped
        advice = f" ({fitted.max_tokens}). Raise max_tokens= or set stop=" if wants_room else ""
        return ParseError(
            f"Step '{self.trace.step}' got no valid value in {tries} "
            f"{'try' if tries == 1 else 'tries'}. The last reply, {written!r}, was invalid: "
            f"{masked(failed.fault)}{advice}."
        )


def _corrected(attempt: Attempt, failed: Reading) -> Attempt:
    """The attempt that shows the model its reply, and what was wrong with it."""
    reply, fault = failed.completion.text.strip(), str(failed.fault)
    if failed.cut:
        reply, fault = reply[:QUOTED_CHARACTERS], f"{fault}, so be brief"
    return replace(
        attempt,
        draft=replace(attempt.draft, tools=()),
        seed=None,
        corrections=(*attempt.corrections, render.Correction(reply, fault)),
        # A stop that came before the answer, as in "Answer:\n", is left to the parser.
        sends_stops=attempt.sends_stops and bool(failed.answer or failed.rationale),
    )
