"""One call of a model step: fit, send, read, and try again if nothing could be read."""

from __future__ import annotations

import contextlib
import functools
import io
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from promptflow_icl.core.body import Predictor
from promptflow_icl.core.draft import Draft
from promptflow_icl.core.fit import Fitted, fit
from promptflow_icl.core.json_tools import with_tool_calls
from promptflow_icl.core.scope import Listener, current, derived_seed, model_for
from promptflow_icl.core.threads import each
from promptflow_icl.core.trace import Exchange, Trace
from promptflow_icl.errors import Cancelled, LMError, ParseError
from promptflow_icl.lm.candidates import extended
from promptflow_icl.template import render
from promptflow_icl.template.form import Form
from promptflow_icl.template.parse import Reading, parse, settled_answer
from promptflow_icl.types import LM, Completion, Example, Prompt, Reply, Request, Usage

if TYPE_CHECKING:
    from promptflow_icl.core.step import Step

_SHORT_VALUE_TOKENS, _TEXT_TOKENS, _RATIONALE_TOKENS = 64, 512, 384
_MORE_ROOM = 4
_MOST_REUSABLE = 64

# Scores that do not depend on the input, such as those that calibration divides by.
_reusable: WeakKeyDictionary[Predictor, dict[tuple[LM, Request], tuple[Completion, ...]]] = (
    WeakKeyDictionary()
)


class Preview(BaseException):
    """Carries the first prompt out of a call that must not generate, past any `except`."""

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt


class ModelCall:
    """The requests for one draft. Its exchanges with the model go into `trace`."""

    def __init__(self, step: Step[..., Any], draft: Draft, trace: Trace) -> None:
        self.scope = current()
        self.step, self.draft, self.trace = step.predictor, draft, trace
        self.form, self.inputs, self.demos = self.step.form, draft.inputs, draft.demos
        self.lm = self._own_lm = model_for(self.step.lm)
        if self.scope.intercept:
            self.lm = self.scope.intercept(self.lm)
        if draft.tools or draft.turns:
            self.lm = with_tool_calls(self.lm)
        self.info = self.lm.info
        self._was_empty = False
        self._seed: int | None = None
        trace.source, trace.where, trace.turns = step, draft.where, draft.turns

    def sample(self, n: int = 1, listener: Listener | None = None) -> list[Reading]:
        """Up to n readable samples, and at least one. `listener` gets the answer so far."""
        on_text = listener.on_text if listener and self.form.signature.output is str else None
        room, correction = self.step.max_tokens or self._usual_room(), ""
        self._seed = None
        for attempt in range(self.step.retries + 1):
            # Room that nobody asked for should not push demonstrations out of a small context.
            share = (self.info.context or 0) // (2 if attempt else 8)
            reserve = min(room, max(share, self.step.max_tokens or 0))
            fitted = self._fit(self.form, self.inputs, self.demos, room, reserve, correction)
            readings = self._sample(fitted, n, attempt, on_text)
            if valid := [reading for reading in readings if not reading.fault]:
                return valid
            failed = readings[0]
            self._was_empty = not (failed.answer or failed.rationale)
            written = (failed.answer or failed.rationale or "")[:200]
            # A stream cannot take back its start, so a try with more room must repeat it.
            self._seed = self._seed if on_text and failed.cut else None
            if failed.cut:
                room *= _MORE_ROOM
            else:
                correction = f"(Your last reply, {written!r}, was invalid: {failed.fault}.)"
        advice = f" ({fitted.max_tokens}). Raise max_tokens= or set stop=" if failed.cut else ""
        raise ParseError(
            f"Step '{self.trace.step}' got no valid value in {self.step.retries + 1} tries. "
            f"The last reply, {written!r}, was invalid: {failed.fault}{advice}."
        )

    def _usual_room(self) -> int:
        short = all(field.codec.pattern for field in self.form.outputs)
        value = _SHORT_VALUE_TOKENS * len(self.form.outputs) if short else _TEXT_TOKENS
        return value + _RATIONALE_TOKENS if self.draft.reason else value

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
        room = room if room < _SHORT_VALUE_TOKENS else self.lm.count_tokens(Prompt(longest)) + 4
        fitted = self._fit(form, inputs, demos, room, room)
        request = Request(prompt=fitted.prompt, candidates=tuple(candidates))
        known = _reusable.setdefault(self.step, {}) if reusable else {}
        if (scored := known.get(key := (self._own_lm, request))) is None:
            if len(known) >= _MOST_REUSABLE:
                known.clear()
            scored = known[key] = self._send(request, fitted, None)
        if len(scored) != len(candidates) or not all(one.logprobs for one in scored):
            raise LMError(f"{self.info.name} cannot score candidates. Use vLLM or an hf: model.")
        return [one.logprobs for one in scored]

    def _fit(
        self,
        form: Form,
        inputs: Mapping[str, Any],
        demos: Sequence[Example],
        room: int,
        reserve: int,
        correction: str = "",
    ) -> Fitted:
        write = functools.partial(
            render.render,
            form,
            self.info.mode,
            instructions=self.draft.instructions if inputs or form is self.form else "",
            reason=self.draft.reason,
            correction=correction,
        )
        fitted = fit(
            write,
            inputs,
            demos,
            passage_inputs=[name for name in form.signature.passage_inputs if name in inputs],
            lm=self.lm,
            max_tokens=room,
            reserve=reserve,
            step=self.trace.step,
        )
        if self.scope.previewing:
            raise Preview(fitted.prompt)
        return fitted

    def _sample(
        self, fitted: Fitted, n: int, attempt: int, on_text: Callable[[str], None] | None
    ) -> list[Reading]:
        reason, stop = self.draft.reason, self.step.stop
        temperature = self.scope.temperature
        temperature = self.step.temperature if temperature is None else temperature
        if self._seed is None:
            self._seed = self._new_seed(fitted.prompt) if temperature else attempt
        request = self._request(fitted, whole=reason, n=n, temperature=temperature, seed=self._seed)
        # A stop that came before the answer, as in "Answer:\n", is left to the parser this time.
        if self._was_empty:
            request = replace(request, stop=render.stops(self.form, self.info.mode))
        if self.draft.beams > 1:
            request = replace(request, beams=self.draft.beams, temperature=0.0, constraint=None)
            on_text = None
        completions = self._send(request, fitted, on_text)
        read = {one: parse(self.form, one, reason=reason, stop=stop) for one in set(completions)}
        readings = [read[one] for one in completions]
        # A sample that stopped after its rationale goes on from the missing label. So does one
        # with an invalid answer, this time under the constraint, if no other sample will do.
        redo = all(r.fault for r in readings) and self._request(fitted, whole=False).constraint
        unfinished = [r for r in readings if r.fault and r.rationale and (redo or not r.answer)]
        rationales = list(dict.fromkeys(str(reading.rationale) for reading in unfinished))
        endings = each(functools.partial(self._finish, fitted), rationales)
        finished = dict(zip(rationales, endings, strict=True))
        return [finished[str(r.rationale)] if r in unfinished else r for r in readings]

    def _reporting(
        self, written: io.StringIO, on_text: Callable[[str], None]
    ) -> Callable[[str], None]:
        """From pieces of a reply to the answer so far."""
        parsed = 0

        def on_piece(piece: str) -> None:
            nonlocal parsed
            written.write(piece)
            # Each parse reads it all, so a long reply is parsed less often, and the time is linear.
            if written.tell() > 1.01 * parsed:
                parsed, text = written.tell(), written.getvalue()
                on_text(
                    settled_answer(self.form, text, reason=self.draft.reason, stop=self.step.stop)
                )

        return on_piece

    def _new_seed(self, prompt: Prompt) -> int:
        if self.scope.seed is None:
            return secrets.randbits(30)
        return derived_seed(self.scope.seed, next(self.scope.draws[hash(prompt)]))

    def _finish(self, fitted: Fitted, rationale: str) -> Reading:
        fitted = replace(fitted, prompt=render.continued(self.form, fitted.prompt, rationale))
        completion = self._send(self._request(fitted, whole=False), fitted, None)[0]
        return replace(parse(self.form, completion, stop=self.step.stop), rationale=rationale)

    def _request(self, fitted: Fitted, *, whole: bool, **sampling: Any) -> Request:
        """For a rationale and its answer (`whole`), or for the answer alone."""
        mode = self.info.mode
        return Request(
            prompt=fitted.prompt,
            max_tokens=fitted.max_tokens,
            # The step's own stops end its answer, so they must not cut the rationale before it.
            stop=(*(() if whole else self.step.stop), *render.stops(self.form, mode)),
            constraint=None if whole else render.constraint(self.form, fitted.prompt, mode),
            **sampling,
        )

    def _send(
        self, request: Request, fitted: Fitted, on_text: Callable[[str], None] | None
    ) -> tuple[Completion, ...]:
        started, written = time.perf_counter(), io.StringIO()

        def record(reply: Reply, error: LMError | None = None) -> None:
            seconds = time.perf_counter() - started
            exchange = Exchange(
                request.prompt,
                reply,
                seconds,
                fitted.demos,
                fitted.dropped,
                model=self.info.name,
                provider=getattr(self._own_lm, "provider", None),
                started=time.time() - seconds,
                error=error and f"{type(error).__name__}: {error}",
            )
            self.trace.exchanges.append(exchange)
            for meter in self.scope.meters:
                meter.append(reply.usage)

        try:
            future = self.lm.submit(request, on_text and self._reporting(written, on_text))
            record(reply := current().canceller.wait(future))
        except Cancelled:
            if written.tell():
                record(self._stopped(request.prompt, written.getvalue()))
            raise
        except LMError as error:
            record(Reply(()), error)
            raise
        if not reply.completions:
            raise LMError(f"{self.info.name} sent a reply with no samples.")
        return reply.completions

    def _stopped(self, prompt: Prompt, text: str) -> Reply:
        """A stream that its reader left. No back end reports its cost, so it is counted here."""
        usage = Usage(requests=1)
        with contextlib.suppress(LMError):
            read, whole = map(self.lm.count_tokens, (prompt, *extended(prompt, [text.strip()])))
            usage = Usage(read, whole - read, 1)
        return Reply((Completion(text, cut=True),), usage, notes=("stopped by its reader",))
