"""Runs a step for clients: a bounded number of calls, their traces, and the model's health."""

import asyncio
import math
import threading
import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from promptflow_icl.answer import Answer
from promptflow_icl.core.cancel import Canceller
from promptflow_icl.core.scope import configured, current, model_for, tracing, using
from promptflow_icl.core.step import Step
from promptflow_icl.core.threads import spawn
from promptflow_icl.core.trace import Run, Trace
from promptflow_icl.errors import DataError, Error
from promptflow_icl.evaluation.folder import FORMAT, RECORDS, claimed
from promptflow_icl.evaluation.lines import end_last_line
from promptflow_icl.files import append_json, as_data_error, write_text
from promptflow_icl.lm.connect import environment_spec
from promptflow_icl.plain import plain
from promptflow_icl.serving.failures import Failure, cause_of, log
from promptflow_icl.types import LM, Message, Passage, Prompt, Request

_PROBE_EVERY, _PROBE_WAIT, _SILENT_TOO_LONG = 2.0, 5.0, 60.0


@runtime_checkable
class Library(Protocol):
    """The documents behind an assistant."""

    name: str

    def names(self) -> list[str]: ...
    def passages(self, source: str) -> list[Passage]: ...
    def file(self, source: str) -> Path | None: ...
    def check(self) -> None: ...


def library_of(step: Step[..., Any]) -> Library | None:
    """The documents of the assistant whose `ask` this is."""
    owner = getattr(getattr(step.body, "function", None), "__self__", None)
    documents = getattr(owner, "documents", None)
    return documents if isinstance(documents, Library) else None


def ping(step: Step[..., Any], default: LM | None, *, override: bool) -> None:
    """Have each of the step's models write one token."""
    text = f"It is {time.time():.0f}."  # The time keeps a cache from answering for the model.
    named = [each.predictor.lm for each in step.model_steps().values()]
    if not (default or configured() or environment_spec()) and library_of(step):
        named = list(filter(None, named))  # An assistant needs no language model.
    with using(default, override=override):
        models = [model_for(lm) for lm in named or ([None] if default else [])]
    for lm in {id(lm): lm for lm in models}.values():
        turns = (Message("user", text),) if lm.info.mode == "chat" else ()
        lm.submit(Request(prompt=Prompt("" if turns else text, turns), max_tokens=1)).result()


class Service:
    """It keeps nothing of a call, so no conversation can reach another."""

    def __init__(self, step: Step[..., Any], lm: LM | None, queue: int, traces: Path | None):
        self.step, self._lm, self._queue, self._traces = step, lm, queue, traces
        self._override = lm is not None and current().override is lm
        self.library = library_of(step)
        self._places = threading.BoundedSemaphore(queue)
        self._writing = threading.Lock()
        self._probe: Future[bool] | None = None
        self._probed = self._answered = -math.inf
        self._problem: str | None = None
        if traces:
            with as_data_error(traces):
                traces.mkdir(0o700, parents=True, exist_ok=True)
            with claimed(traces, FORMAT, {"served": step.name}):
                # Indexes obey this too, so one client's question never becomes another's passage.
                if not (ignored := traces / ".gitignore").exists():
                    write_text(ignored, "*\n")
                end_last_line(traces / RECORDS)

    def start(
        self, inputs: Mapping[str, Any], on_text: Callable[[str], None] | None = None
    ) -> asyncio.Future[Run[Any]]:
        if not self._places.acquire(blocking=False):
            problem = f"The server is busy with {self._queue} requests, its limit. Ask again soon."
            raise Failure(429, "queue_full", problem)
        # Not `acall`: a call whose client has left must hold its place until its thread ends,
        # and Ctrl-C must not wait for that thread.
        outcome = spawn(lambda: self._run(inputs, on_text), current().canceller)
        outcome.add_done_callback(lambda _: self._places.release())
        return asyncio.wrap_future(outcome)

    async def stream(self, inputs: Mapping[str, Any]) -> AsyncIterator[str | Run[Any]]:
        """The text so far as it grows, and then the run. A slow reader gets fewer updates."""
        loop, changed, so_far = asyncio.get_running_loop(), asyncio.Event(), ""

        def on_text(text: str) -> None:
            nonlocal so_far
            so_far = text
            with suppress(RuntimeError):  # The server has stopped.
                loop.call_soon_threadsafe(changed.set)

        outcome = self.start(
            inputs, on_text if self.step.declared.output in (str, Answer) else None
        )
        outcome.add_done_callback(lambda _: changed.set())
        try:
            while await changed.wait() and not outcome.done():
                changed.clear()
                yield so_far
            yield outcome.result()
        finally:
            # An error that nobody collects would be logged with its message.
            if not outcome.cancel():
                outcome.exception()

    async def healthy(self) -> bool:
        """Whether the models answer. Callers share a probe, so they cannot flood it."""
        now = time.monotonic()
        if self._probe is None or (self._probe.done() and now > self._probed + _PROBE_EVERY):
            self._probe = spawn(self._models_answer, Canceller())
        await asyncio.wait([probe := asyncio.wrap_future(self._probe)], timeout=_PROBE_WAIT)
        # A probe waits its turn, and a model that is answering others is only busy.
        return probe.result() if probe.done() else now < self._answered + _SILENT_TOO_LONG

    def _models_answer(self) -> bool:
        problem = None
        try:
            ping(self.step, self._lm, override=self._override)
        except Error as error:
            problem = cause_of(error)
            if self._problem is None:
                log.warning("The model is down: %s", problem)
        self._probed, self._problem = time.monotonic(), problem
        return problem is None

    def _run(self, inputs: Mapping[str, Any], on_text: Callable[[str], None] | None) -> Run[Any]:
        root = Trace("", "program", inputs)
        try:
            with using(self._lm, override=self._override), tracing(root):
                run = self.step.watch(on_text, **inputs) if on_text else self.step.run(**inputs)
        except SystemExit as error:
            raise RuntimeError("The program called exit().") from error
        finally:
            if self._traces and root.children:
                self._record(root.children[0], self._traces / RECORDS)
        if run.usage.requests:
            self._answered = time.monotonic()
        return run

    def _record(self, trace: Trace, path: Path) -> None:
        """As `evaluate` writes them, with no label. The report lists what went unanswered."""
        value = trace.value
        record = {
            **dict.fromkeys(("id", "example"), uuid.uuid4().hex),
            "position": time.time_ns() // 1000,
            "inputs": {name: given for name, given in trace.inputs.items() if given != []},
            "expected": "",
            "prediction": value.text if isinstance(value, Answer) else value,
            "scores": {"answered": float(getattr(value, "answer", value) is not None)},
            "usage": trace.usage,
            "wall_seconds": round(trace.seconds, 4),
            "trace": trace.to_json(),
            **({"error": trace.error} if trace.error else {}),
        }
        try:
            with self._writing:
                append_json(path, plain(record))
        except DataError as error:
            log.warning("A trace was lost: %s", error)
