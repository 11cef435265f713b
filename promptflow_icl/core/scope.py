"""What a call inherits from its caller: the model, its place in the trace, and how to sample."""

import hashlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar, Token
from itertools import count
from types import MappingProxyType
from typing import Any, NamedTuple

from promptflow_icl.core.cancel import Canceller
from promptflow_icl.core.lesson import Lesson
from promptflow_icl.core.trace import Trace
from promptflow_icl.errors import DefinitionError, LMUnavailable
from promptflow_icl.lm.connect import SPEC_HELP, connect, environment_spec
from promptflow_icl.types import LM, Example, Usage


class Meter(list[Usage]):
    """What each request has cost."""

    def total_tokens(self) -> int:
        return sum(usage.total_tokens for usage in self)


class Scope(NamedTuple):
    lm: LM | None = None
    seed: int | None = None
    # How often each prompt was sampled under this seed, so that asking again gives something new.
    draws: defaultdict[int, Iterator[int]] = defaultdict(count)  # noqa: RUF012
    # Set by a vote over whole runs, for every call inside.
    temperature: float | None = None
    path: str = ""
    trace: Trace | None = None
    lessons: Mapping[str, Lesson] = MappingProxyType({})
    # The example being evaluated or bootstrapped, which must not be its own demonstration.
    held_out: Example | None = None
    previewing: bool = False
    # A user's own instruction, which follows that of each model step.
    instruction: str = ""
    # Takes the answer so far from the running program, if its caller streams it.
    on_text: Callable[[str], None] | None = None
    meters: tuple[Meter, ...] = ()
    canceller: Canceller = Canceller()


_scope: ContextVar[Scope] = ContextVar("promptflow_icl", default=Scope())  # noqa: B039 (frozen)
_configured: LM | None = None
_connected: dict[str, LM] = {}
_connecting = threading.Lock()
_under_way: dict[object, Example] = {}

current = _scope.get


def _enter(changes: dict[str, Any]) -> Token[Scope]:
    if "seed" in changes:
        changes["draws"] = defaultdict(count)
    return _scope.set(current()._replace(**changes))


@contextmanager
def within(**changes: Any) -> Iterator[None]:
    token = _enter(changes)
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
    started, token = time.perf_counter(), _enter({"trace": trace, "path": trace.name, **changes})
    try:
        yield trace
    except Exception as error:
        trace.error = f"{type(error).__name__}: {error}"
        raise
    finally:
        _scope.reset(token)
        trace.seconds = time.perf_counter() - started


@contextmanager
def holding_out(example: Example, **changes: Any) -> Iterator[None]:
    """A run of its own, in which the example is no demonstration."""
    _under_way[mark := object()] = example
    try:
        with within(held_out=example, trace=None, **changes):
            yield
    finally:
        del _under_way[mark]


def held_out(inputs: Mapping[str, Any]) -> Example | None:
    """A thread that a program starts itself has no scope, and must not see its answer either."""
    if (own := current().held_out) or not _under_way:
        return own
    texts = {value for value in inputs.values() if isinstance(value, str)}
    for example in list(_under_way.values()):
        if any(isinstance(value, str) and value in texts for value in example.inputs.values()):
            return example
    return None


@contextmanager
def metering() -> Iterator[Meter]:
    """Count every request inside the block, whichever trace it belongs to."""
    meter = Meter()
    with within(meters=(*current().meters, meter)):
        yield meter


@contextmanager
def using(lm: LM | str | None = None, *, seed: int | None = None) -> Iterator[None]:
    """Set the model, the sampling seed or both, for this thread or task, inside the block."""
    given = {"lm": lm if lm is None else as_lm(lm), "seed": seed}
    with within(**{name: value for name, value in given.items() if value is not None}):
        yield


def configure(lm: LM | str | None) -> None:
    """Set the model for the whole process. None clears it."""
    global _configured
    _configured = None if lm is None else as_lm(lm)


def configured() -> LM | None:
    return _configured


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


def current_lm() -> LM:
    if lm := current().lm or _configured or environment_spec():
        return as_lm(lm)
    raise LMUnavailable(
        "No model is set. Use icl.using(lm=SPEC), icl.configure(lm=SPEC) or the ICL_LM variable; "
        f"a thread that you start yourself does not inherit icl.using.\n{SPEC_HELP}"
    )


def spread(*numbers: int) -> int:
    """A seed far from those of other numbers: servers give sample i the seed plus i."""
    return int.from_bytes(hashlib.sha256(repr(numbers).encode()).digest()[:4]) >> 2
