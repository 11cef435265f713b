"""One call of a model step: fit, send, read, and try again if nothing could be read."""

import functools
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from promptflow_icl.core.fit import Fitted, fit
from promptflow_icl.core.predictor import Predictor
from promptflow_icl.core.scope import as_lm, current, current_lm, spread
from promptflow_icl.core.threads import each
from promptflow_icl.core.trace import Exchange, Trace
from promptflow_icl.errors import LMError, ParseError
from promptflow_icl.template import render
from promptflow_icl.template.parse import Reading, parse, settled_answer
from promptflow_icl.types import Completion, Prompt, Request

_SHORT_VALUE_TOKENS, _TEXT_TOKENS, _RATIONALE_TOKENS = 64, 512, 384
_ATTEMPTS = 2
_MORE_ROOM = 4
_MAX_STOPS = 4  # More is an error on OpenAI-compatible servers.


class Preview(BaseException):
    """Carries the first prompt out of a call that must not generate, past any `except`."""

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt


class Asking:
    """The state of one call. Its exchanges with the model go into `trace`."""

    def __init__(self, predictor: Predictor, inputs: Mapping[str, Any], trace: Trace) -> None:
        self.scope = current()
        self.step = predictor.taught(self.scope.lessons.get(trace.name), trace.name)
        self.form = self.step.form
        self.lm = current_lm() if self.step.lm is None else as_lm(self.step.lm)
        self.draft = self.step.draft(inputs, self.scope.held_out)
        self.trace = trace
        trace.source = self.step

    def ask(self, n: int = 1, on_text: Callable[[str], None] | None = None) -> list[Reading]:
        """Up to n readable samples, and at least one. `on_text` gets the answer so far."""
        room, correction = self.step.max_tokens or self._usual_room(), ""
        for attempt in range(_ATTEMPTS):
            fitted = self._fit(room, correction, attempt)
            if self.scope.previewing:
                raise Preview(fitted.prompt)
            readings = self._sample(fitted, n, attempt, on_text)
            if valid := [reading for reading in readings if not reading.fault]:
                return valid
            failed = readings[0]
            written = (failed.answer or failed.rationale or "")[:200]
            if failed.cut:
                room *= _MORE_ROOM
            else:
                correction = f"(Your last reply, {written!r}, was invalid: {failed.fault}.)"
        advice = f" ({fitted.max_tokens}). Raise max_tokens= or set stop=" if failed.cut else ""
        raise ParseError(
            f"Step '{self.trace.name}' got no valid value in {_ATTEMPTS} tries. "
            f"The last reply, {written!r}, was invalid: {failed.fault}{advice}."
        )

    def _usual_room(self) -> int:
        short = all(field.codec.pattern for field in self.form.outputs)
        value = _SHORT_VALUE_TOKENS * len(self.form.outputs) if short else _TEXT_TOKENS
        return value + _RATIONALE_TOKENS * self.draft.reason

    def _fit(self, room: int, correction: str, attempt: int) -> Fitted:
        draft, info = self.draft, self.lm.info

        def write(inputs: Mapping[str, Any], demos: Any) -> Prompt:
            return render.render(
                self.form,
                info.mode,
                inputs,
                instructions=draft.instructions,
                demos=demos,
                reason=draft.reason,
                correction=correction,
            )

        # Room that nobody asked for should not push demonstrations out of a small context.
        share = (info.context or 0) // (2 if attempt else 8)
        return fit(
            write,
            {**self.form.signature.defaults, **draft.inputs},
            self.step.demonstrations(draft),
            passage_inputs=self.form.signature.passage_inputs,
            lm=self.lm,
            max_tokens=room,
            reserve=min(room, max(share, self.step.max_tokens or 0)),
            step=self.trace.name,
        )

    def _sample(
        self, fitted: Fitted, n: int, attempt: int, on_text: Callable[[str], None] | None
    ) -> list[Reading]:
        reason, stop = self.draft.reason, self.step.stop
        temperature = self.scope.temperature or self.step.temperature
        seed = self.scope.seed
        if seed is None:
            seed = secrets.randbits(30) if temperature else 0
        request = self._request(fitted, whole=reason)
        request = replace(request, n=n, temperature=temperature, seed=spread(seed, attempt))
        written = ""

        def on_piece(piece: str) -> None:
            nonlocal written
            written += piece
            assert on_text is not None
            on_text(settled_answer(self.form, written, reason=reason, stop=stop))

        completions = self._send(request, fitted, on_text and on_piece)
        readings = [parse(self.form, each, reason=reason, stop=stop) for each in completions]
        # A sample that stopped after its rationale goes on from the missing label. So does one
        # with an invalid answer, this time under the constraint, if no other sample will do.
        redo = all(r.fault for r in readings) and self._request(fitted, whole=False).constraint
        unfinished = [r for r in readings if r.fault and r.rationale and (redo or not r.answer)]
        rationales = list(dict.fromkeys(str(reading.rationale) for reading in unfinished))
        endings = each(functools.partial(self._finish, fitted), rationales)
        finished = dict(zip(rationales, endings, strict=True))
        return [finished[str(r.rationale)] if r in unfinished else r for r in readings]

    def _finish(self, fitted: Fitted, rationale: str) -> Reading:
        fitted = replace(fitted, prompt=render.continued(self.form, fitted.prompt, rationale))
        completion = self._send(self._request(fitted, whole=False), fitted, None)[0]
        return replace(parse(self.form, completion, stop=self.step.stop), rationale=rationale)

    def _request(self, fitted: Fitted, *, whole: bool) -> Request:
        """For a rationale and its answer (`whole`), or for the answer alone."""
        mode = self.lm.info.mode
        # The step's own stops end its answer, so they must not cut the rationale before it.
        stop = (*(() if whole else self.step.stop), *render.stops(self.form, mode))
        return Request(
            prompt=fitted.prompt,
            max_tokens=fitted.max_tokens,
            stop=stop[:_MAX_STOPS],
            constraint=None if whole else render.constraint(self.form, fitted.prompt, mode),
        )

    def _send(
        self, request: Request, fitted: Fitted, on_piece: Callable[[str], None] | None
    ) -> tuple[Completion, ...]:
        started = time.perf_counter()
        reply = current().canceller.wait(self.lm.submit(request, on_piece))
        seconds = time.perf_counter() - started
        self.trace.exchanges.append(
            Exchange(request.prompt, reply, seconds, fitted.demos, fitted.dropped)
        )
        if not reply.completions:
            raise LMError(f"{self.lm.info.name} sent a reply with no samples.")
        return reply.completions
