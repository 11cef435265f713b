"""Turns a call that reports its answer so far into an iterator of new text."""

import contextvars
import queue
from collections.abc import Callable, Generator
from concurrent import futures
from typing import Any

from promptflow_icl.core.cancel import Canceller
from promptflow_icl.core.scope import current
from promptflow_icl.core.threads import spawn
from promptflow_icl.core.trace import Run
from promptflow_icl.errors import ParseError
from promptflow_icl.template.render import show
from promptflow_icl.types import END_THINK

# Closing waits this long for the call to end, so that its cost is in the caller's trace.
_CLOSING_SECONDS = 1.0


def say(text: str) -> None:
    """In a program: its answer so far, for a caller that streams it. The text may only grow."""
    if on_text := current().on_text:
        on_text(text)


def stream(call: Callable[[Callable[[str], None]], Run[Any]]) -> Generator[str, None, None]:
    """The call starts at the first `next`, in the scope of today. Closing the stream ends it."""
    context, parent = contextvars.copy_context(), current().canceller

    def pieces() -> Generator[str, None, None]:
        so_far: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        canceller, sent = Canceller(), ""
        with parent.watching(canceller):
            outcome = context.run(spawn, lambda: call(so_far.put), canceller)
            outcome.add_done_callback(lambda _: so_far.put(None))
            try:
                for text in iter(so_far.get, None):
                    # A retry with more room writes the same start again.
                    if len(text) > len(sent) and text.startswith(sent):
                        yield text[len(sent) :]
                        sent = text
            except GeneratorExit:
                canceller.cancel()
                futures.wait([outcome], _CLOSING_SECONDS)
                raise
            value, trace = outcome.result().value, outcome.result().trace
        # What a program has said stands for a value that is not text.
        answer = sent if sent and not isinstance(value, str) else show(value)
        if not answer.startswith(sent):
            if not any(END_THINK in x.reply.completions[0].text for x in trace.last_step.exchanges):
                raise ParseError(f"The streamed text was not the answer, {answer[:200]!r}.")
            # Nothing marked that text as a thought until it ended, so its end is marked too.
            yield END_THINK
            sent = ""
        if answer != sent:
            yield answer[len(sent) :]

    return pieces()
