"""What a call inherits from its caller: the model, its place in the trace, and how to sample."""

from __future__ import annotations

import asyncio
import hashlib
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from itertools import count
from types import MappingProxyType
from typing import Any, NamedTuple

from promptflow_icl.core.blocks import Block, blocks_on_stack, open_block
from promptflow_icl.core.cancel import Canceller
from promptflow_icl.core.state import StepState
from promptflow_icl.core.trace import Trace
from promptflow_icl.errors import DefinitionError, LMUnavailable
from promptflow_icl.lm.connect import SPEC_HELP, connect, environment_spec
from promptflow_icl.types import LM, Example, Usage


class Meter(list[Usage]):
    """What each request has cost."""

    def total_tokens(self) -> int:
        return sum(usage.total_tokens for usage in self)


class Listener(NamedTuple):
    """Who is told the result so far, when a caller streams it."""

    on_text: Callable[[str], None] | None = None
    on_partial: Callable[[Any], None] | None = None
    # The function of the program that is being streamed.
    program: Callable[..., Any] | None = None


class Scope(NamedTuple):
    # Set by `using`.
    lm: LM | None = None
    # The model that takes the place of steps' own.
    override: LM | None = None
    temperature: float | None = None
    seed: int | None = None
    # How often each prompt was sampled under this seed, so that asking again gives something new.
    draws: defaultdict[int, Iterator[int]] = defaultdict(count)  # noqa: RUF012
    block: Block | None = None

    # Set by the calls under way.
    path: str = ""
    trace: Trace | None = None
    states: Mapping[str, StepState] = MappingProxyType({})
    where: Mapping[str, Any] = MappingProxyType({})
    listener: Listener | None = None
    # The steps that the running program has called.
    called: dict[Any, None] | None = None
    # Where users' coroutines run.
    loop: asyncio.AbstractEventLoop | None = None
    # Event loops that a plain call, made without `await`, has blocked. No coroutine can run there.
    blocked_loops: tuple[asyncio.AbstractEventLoop, ...] = ()
    canceller: Canceller = Canceller()
    previewing: bool = False
    # A user's own instruction, which follows that of each model step.
    instruction: str = ""

    # Set by evaluation and tuning.
    held_out: Example | None = None
    meters: tuple[Meter, ...] = ()
    # Wraps the model of every call. It is how a run records and replays replies.
    intercept: Callable[[LM], LM] | None = None


_scope: ContextVar[Scope] = ContextVar("promptflow_icl", default=Scope())  # noqa: B039 (frozen)
_configured: LM | None = None
_connected: dict[str, LM] = {}
_connecting = threading.Lock()
_held_out: dict[object, Example] = {}
# What `instrument` puts around each node of a trace.
observer: Callable[[Trace], AbstractContextManager[Any]] = nullcontext


def current() -> Scope:
    scope = _scope.get()
    if scope.trace is None and scope.held_out is None:
        for block in blocks_on_stack():
            scope = scope._replace(**block.changes)
    return scope


def _with_draws(changes: dict[str, Any]) -> dict[str, Any]:
    return changes | {"draws": defaultdict(count)} if "seed" in changes else changes


@contextmanager
def within(**changes: Any) -> Iterator[None]:
    token = _scope.set(current()._replace(**_with_draws(changes)))
    try:
        yield
    finally:
        _scope.reset(token)


@contextmanager
def tracing(trace: Trace, **changes: Any) -> Iterator[Trace]:
    """Record the block as `trace`, under the caller's."""
    scope = current()
    scope.canceller.check()
    if scope.trace is not None:
        scope.trace.children.append(trace)
    changes = {"trace": trace, "path": trace.name, **_with_draws(changes)}
    token = _scope.set(scope._replace(**changes))
    started = time.perf_counter()
    try:
        with observer(trace):
            yield trace
    except Exception as error:
        trace.error = f"{type(error).__name__}: {error}"
        raise
    finally:
        _scope.reset(token)
        trace.seconds = time.perf_counter() - started


@contextmanager
def using(
    lm: LM | str | None = None,
    *,
    seed: int | None = None,
    temperature: float | None = None,
    override: bool = False,
) -> Iterator[None]:
    """Set the model, the seed or the temperature, for this thread or task, inside the block.

    With `override`, the model also replaces those that steps name for themselves.
    """
    if temperature is not None and not temperature >= 0:
        raise DefinitionError(f"temperature must be 0 or more, not {temperature}.")
    model = None if lm is None else as_lm(lm)
    given = {"lm": model, "seed": seed, "temperature": temperature}
    given["override"] = model if override else None
    changes = _with_draws({name: value for name, value in given.items() if value is not None})
    block = open_block(changes, outer=_scope.get())
    _scope.set(block.outer._replace(block=block, **changes))
    try:
        yield
    finally:
        _scope.set(block.close(_scope.get()))


def configure(lm: LM | str | None) -> None:
    """Set the model for the whole process. None clears it."""
    global _configured
    _configured = None if lm is None else as_lm(lm)


def configured() -> LM | None:
    return _configured


def model_for(own: LM | str | None) -> LM:
    """The model of a step that names `own` for itself, or none."""
    return current_lm() if own is None else current().override or as_lm(own)


def current_lm() -> LM:
    if lm := current().lm or _configured or environment_spec():
        return as_lm(lm)
    raise LMUnavailable(
        "No model is set. Use icl.using(lm=SPEC), icl.configure(lm=SPEC) or the ICL_LM variable; "
        f"a thread that you start yourself does not inherit icl.using.\n{SPEC_HELP}"
    )


def as_lm(lm: LM | str) -> LM:
    if isinstance(lm, str):
        return _connected.get(lm) or _connect_once(lm)
    if not hasattr(lm, "submit"):
        raise DefinitionError(f"lm= takes a spec or what icl.connect() gives, not {type(lm)}.")
    return lm


def _connect_once(spec: str) -> LM:
    # Else each thread of a run would load a model, or start a server, of its own.
    with _connecting:
        current().canceller.check()
        return _connected.get(spec) or _connected.setdefault(spec, connect(spec))


def forget_connection(spec: str) -> None:
    """The next use of the spec connects again, as it must once its weights were rewritten."""
    _connected.pop(spec, None)


def _after_fork() -> None:
    global _connecting
    _connecting = threading.Lock()
    # Kept alive, as closing one in the child could stop the parent's server.
    _inherited.extend(_connected.values())
    _connected.clear()


_inherited: list[LM] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def holding_out(example: Example, **changes: Any) -> Iterator[None]:
    """A run of its own, in which the example is no demonstration."""
    _held_out[mark := object()] = example
    try:
        with within(held_out=example, trace=None, called=None, **changes):
            yield
    finally:
        del _held_out[mark]


def held_out(inputs: Mapping[str, Any]) -> Example | None:
    """A thread that a program starts itself has no scope, and must not see its answer either."""
    if (own := current().held_out) or not _held_out:
        return own
    texts = {value for value in inputs.values() if isinstance(value, str)}
    for example in list(_held_out.values()):
        if any(isinstance(value, str) and value in texts for value in example.inputs.values()):
            return example
    return None


@contextmanager
def metering() -> Iterator[Meter]:
    """Count every request inside the block, whichever trace it belongs to."""
    meter = Meter()
    with within(meters=(*current().meters, meter)):
        yield meter


def derived_seed(*numbers: int) -> int:
    """A seed far from those of other numbers: servers give sample i the seed plus i."""
    return int.from_bytes(hashlib.sha256(repr(numbers).encode()).digest()[:4]) >> 2
