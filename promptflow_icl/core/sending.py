"""Sends one request to a model, waits for its reply, and records both in the trace."""

import contextlib
import io
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from promptflow_icl.core.fit import Fitted
from promptflow_icl.core.scope import current
from promptflow_icl.core.trace import Exchange, Trace
from promptflow_icl.errors import Cancelled, LMError
from promptflow_icl.lm.candidates import extended
from promptflow_icl.template.values import Masker
from promptflow_icl.types import LM, Completion, Prompt, Reply, Request, Usage


@dataclass(frozen=True)
class TracedModel:
    lm: LM
    trace: Trace
    # Hides the call's secrets in all that is recorded or raised.
    masked: Masker
    provider: str | None
    _sent: list[Request] = field(default_factory=list)

    def send(
        self, request: Request, fitted: Fitted, on_growth: Callable[[str], None] | None = None
    ) -> tuple[Completion, ...]:
        """The samples. `on_growth` is given the first one's whole text so far."""
        scope, started, written = current(), time.perf_counter(), io.StringIO()
        reported = 0

        def on_piece(piece: str) -> None:
            nonlocal reported
            written.write(piece)
            # Each report is parsed whole. A long reply is reported less often, so time is linear.
            if on_growth and written.tell() > 1.01 * reported:
                reported = written.tell()
                on_growth(written.getvalue())

        def record(reply: Reply, error: LMError | None = None) -> None:
            seconds = time.perf_counter() - started
            exchange = Exchange(
                self.masked(request.prompt),
                self.masked(reply),
                seconds,
                fitted.demos,
                self.masked(fitted.dropped),
                model=self.lm.info.name,
                provider=self.provider,
                started=time.time() - seconds,
                error=f"{type(error).__name__}: {error}" if error else None,
            )
            self.trace.exchanges.append(exchange)
            for meter in scope.meters:
                meter.append(reply.usage)

        try:
            reply = scope.canceller.wait(self.lm.submit(request, on_growth and on_piece))
        except Cancelled:
            if written.tell():
                record(self._stopped(request.prompt, written.getvalue()))
            raise
        except LMError as error:
            if self.masked.has_secrets:  # A server's error may quote the request.
                error.args = self.masked(error.args)
                error.__cause__ = error.__context__ = None
            record(Reply(()), error)
            raise
        record(reply)
        self._sent.append(request)
        if not reply.completions:
            raise LMError(f"{self.lm.info.name} sent a reply with no samples.")
        return reply.completions

    def forget_replies(self) -> None:
        """Have a cache drop the replies so far, so that an error does not outlive its cause."""
        forget = getattr(self.lm, "forget", None)
        while forget and self._sent:
            forget(self._sent.pop())

    def _stopped(self, prompt: Prompt, text: str) -> Reply:
        """A stream that its reader left. No back end reports its cost, so it is counted here."""
        usage = Usage(requests=1)
        with contextlib.suppress(LMError):
            read, whole = map(self.lm.count_tokens, (prompt, *extended(prompt, [text.strip()])))
            usage = Usage(read, whole - read, 1)
        return Reply((Completion(text, cut=True),), usage, notes=("stopped by its reader",))
