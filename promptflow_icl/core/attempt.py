"""One attempt at a step's reply: its prompt is written and fitted, sent, and its samples parsed."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from promptflow_icl.core.body import Predictor
from promptflow_icl.core.draft import Draft
from promptflow_icl.core.fit import Budget, Fitted, fit
from promptflow_icl.core.scope import Listener, current, derived_seed
from promptflow_icl.core.sending import TracedModel
from promptflow_icl.errors import ContextOverflow
from promptflow_icl.template import decoding, render
from promptflow_icl.template.parse import Parser, Reading
from promptflow_icl.types import Example, Message, Prompt, Request

T = TypeVar("T")

QUOTED_CHARACTERS = 200
_MOST_REFITS = 3


class Preview(BaseException):
    """Carries the first prompt out of a call that must not generate, past any `except`."""

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt


@dataclass(frozen=True)
class Attempt:
    """All that one request is made from. A retry is this with some fields replaced."""

    predictor: Predictor
    draft: Draft
    model: TracedModel
    budget: Budget
    n: int = 1
    temperature: float = 0.0
    # Drawn by the first sampled request. A retry with more tokens keeps it, and so writes again
    # the text that a stream has already shown.
    seed: int | None = None
    # Earlier replies that were invalid.
    corrections: tuple[render.Correction, ...] = ()
    sends_stops: bool = True
    # Turns that ask for the answer alone, and the only answers that it may then give.
    follow_up: tuple[Message, ...] = ()
    choices: tuple[str, ...] = ()

    def fit(self, *, may_estimate: bool = True) -> Fitted:
        try:
            fitted = self._fit(self.corrections, may_estimate)
        except ContextOverflow:
            if not self.corrections:
                raise
            reply, fault = self.corrections[-1]
            fitted = self._fit([render.Correction(reply[:QUOTED_CHARACTERS], fault)], may_estimate)
        if current().previewing:
            raise Preview(fitted.prompt)
        return fitted

    def refitting(self, send: Callable[[Fitted], T]) -> T:
        """A back end may learn its context only from a prompt that was too long for it."""
        fitted = self.fit()
        for _ in range(_MOST_REFITS):
            try:
                return send(fitted)
            except ContextOverflow:
                refused, fitted = fitted, self.fit(may_estimate=False)
                if (fitted.prompt, fitted.max_tokens) == (refused.prompt, refused.max_tokens):
                    raise
        return send(fitted)

    def run(self, listener: Listener | None = None) -> tuple["Attempt", Fitted, list[Reading]]:
        """The attempt with its seed, the prompt that it sent, and a reading of each sample."""

        def send(fitted: Fitted) -> tuple[Attempt, Fitted, list[Reading]]:
            seeded = self._seeded(fitted.prompt)
            parser = self._parser(fitted)
            on_growth = listener and _reporting(parser, listener)
            completions = self.model.send(seeded._request(fitted, parser), fitted, on_growth)
            parse = parser.parse_ending if self.follow_up else parser.parse
            readings = {one: parse(one) for one in dict.fromkeys(completions)}
            return seeded, fitted, [readings[one] for one in completions]

        return self.refitting(send)

    def _fit(self, corrections: Sequence[render.Correction], may_estimate: bool) -> Fitted:
        form, draft, lm = self.predictor.form, self.draft, self.model.lm
        mode = lm.info.mode

        def write(inputs: Mapping[str, Any], demos: Sequence[Example]) -> Prompt:
            prompt = render.render(
                form,
                mode,
                inputs,
                demos,
                instructions=draft.instructions,
                reason=draft.reason,
                has_tools=bool(draft.tools),
            )
            prompt = render.corrected(render.with_turns(prompt, draft.turns), corrections)
            return render.with_turns(prompt, self.follow_up)

        return fit(
            write,
            draft.inputs,
            draft.demos,
            signature=form.signature,
            lm=lm,
            budget=self.budget,
            step=self.model.trace.step,
            tools=draft.tools,
            may_estimate=may_estimate,
        )

    def _parser(self, fitted: Fitted) -> Parser:
        form, mode, turns = self.predictor.form, self.model.lm.info.mode, fitted.prompt.messages
        return Parser(
            form,
            mode,
            reason=self.draft.reason and not self.follow_up,
            stop=decoding.answer_stops(form, mode, self.predictor.stop),
            context=form.signature.context(fitted.inputs, is_reply=True),
            request=turns[-1].content if turns else "",
            has_tools=bool(self.draft.tools),
        )

    def _request(self, fitted: Fitted, parser: Parser) -> Request:
        form, mode, draft = parser.form, parser.mode, self.draft
        # The step's stops end its answer, so they must not cut a rationale before it.
        stop = parser.stop if self.sends_stops and not parser.reason else ()
        is_free = parser.reason or draft.tools or draft.beams > 1
        return Request(
            prompt=fitted.prompt,
            max_tokens=fitted.max_tokens,
            temperature=self.temperature,
            n=self.n,
            seed=self.seed or 0,
            stop=(*stop, *decoding.frame_stops(form, mode)),
            constraint=(
                None if is_free else decoding.constraint(form, fitted.prompt, mode, self.choices)
            ),
            beams=draft.beams,
            tools=draft.tools,
        )

    def _seeded(self, prompt: Prompt) -> "Attempt":
        if self.seed is not None or not self.temperature:
            return self
        if (scope := current()).seed is None:
            return replace(self, seed=secrets.randbits(30))
        return replace(self, seed=derived_seed(scope.seed, next(scope.draws[hash(prompt)])))


def _reporting(parser: Parser, listener: Listener) -> Callable[[str], None] | None:
    """From a reply's text so far to what the listener wants of it."""
    on_text = listener.on_text if parser.form.signature.streams_text else None
    last_value = None

    def on_growth(text: str) -> None:
        nonlocal last_value
        if on_text:
            on_text(parser.settled_answer(text))
        if listener.on_partial and (value := parser.partial_value(text)) not in (None, last_value):
            listener.on_partial(last_value := value)

    return on_growth if on_text or listener.on_partial else None
