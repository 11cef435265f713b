"""What a call leaves behind: a tree of traces, and the Run that sums it up."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from promptflow_icl.core.snapshot import snapshot
from promptflow_icl.display import Shown
from promptflow_icl.plain import plain
from promptflow_icl.template.render import show
from promptflow_icl.template.values import SECRETS, Masker
from promptflow_icl.types import Message, Passage, Prompt, Reply, Usage

if TYPE_CHECKING:
    from rich.tree import Tree

_SUMMARY = 160  # Characters.

T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)


@dataclass(frozen=True)
class Exchange:
    """One request to a model. `demos` counts those in the prompt; `dropped` did not fit."""

    prompt: Prompt
    reply: Reply
    seconds: float
    demos: int = 0
    dropped: tuple[str, ...] = ()
    model: str = ""
    provider: str | None = None
    started: float = 0.0
    # Why there is no reply.
    error: str | None = None

    def to_json(self) -> dict[str, Any]:
        written = (sample for sample in self.reply.completions if not sample.logprobs)
        turns = [{"role": turn.role, "content": turn.as_text()} for turn in self.prompt.messages]
        return {
            "model": self.model,
            "prompt": str(self.prompt),
            **({"messages": turns} if turns else {}),
            "completions": [Message("assistant", c.text, c.tool_calls).as_text() for c in written],
            "usage": plain(self.reply.usage),
            "cached": self.reply.cached,
            "seconds": round(self.seconds, 3),
            "demos": self.demos,
            "notes": [*(f"dropped {what}" for what in self.dropped), *self.reply.notes],
            **({"error": self.error} if self.error else {}),
        }


@dataclass(eq=False)
class Trace(Shown):
    """One call of a model step, a program, a strategy, a search or a tool, with those that it made.

    It holds copies of its inputs and its value, as they were then.
    """

    name: str
    kind: Literal["model", "program", "strategy", "search", "tool"]
    inputs: Mapping[str, Any]
    value: Any = None
    rationale: str | None = None
    error: str | None = None
    seconds: float = 0.0
    children: list[Trace] = field(default_factory=list, repr=False)
    exchanges: list[Exchange] = field(default_factory=list, repr=False)
    # A search gives `passages` to the step; `ranked` goes on to the runners-up.
    queries: list[str] = field(default_factory=list)
    passages: list[Passage] = field(default_factory=list, repr=False)
    ranked: list[Passage] = field(default_factory=list, repr=False)
    votes: dict[Any, int] = field(default_factory=dict)
    probabilities: dict[Any, float] = field(default_factory=dict)
    # A sample that lost its vote. It cost tokens, but it had no part in the result.
    discarded: bool = False
    # Seconds since 1970.
    started: float = field(default_factory=time.time, repr=False)
    # The path of its step. Beneath strategies, the node for the step "answer" is "answer/model".
    step: str = ""
    # For those who learn from a model call: its Step, its filters, and the tool calls before it.
    source: Any = field(default=None, repr=False)
    where: Mapping[str, Any] = field(default_factory=dict, repr=False)
    turns: tuple[Message, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        self.set_inputs(self.inputs)
        self.step = self.step or self.name

    def set_inputs(self, inputs: Mapping[str, Any]) -> None:
        copies: dict[int, Any] = {}
        self.inputs = {name: snapshot(value, copies) for name, value in inputs.items()}
        self._secrets = [each for each in copies.values() if isinstance(each, SECRETS)]

    def __getstate__(self) -> dict[str, Any]:
        """An error takes its trace along to other processes, where a step cannot follow."""
        return vars(self) | {"source": None, "where": dict(self.where)}

    def finish(self, value: T, rationale: str | None = None) -> T:
        self.value, self.rationale = snapshot(value), rationale
        if self._secrets:  # A model may repeat one.
            self.value = Masker({"secrets": self._secrets})(self.value)
        return value

    def walk(self, *, kept: bool = False) -> Iterator[Trace]:
        """This trace and all below it, in call order. `kept` skips lost and failed calls."""
        if not (kept and (self.discarded or self.error)):
            yield self
            for child in self.children:
                yield from child.walk(kept=kept)

    @property
    def last_step(self) -> Trace:
        """The last model step that had a part in the result; an empty one if there was none."""
        steps = [trace for trace in self.walk(kept=True) if trace.kind == "model"]
        return steps[-1] if steps else Trace(self.name, "model", {})

    @property
    def usage(self) -> Usage:
        return sum((x.reply.usage for trace in self.walk() for x in trace.exchanges), Usage())

    @property
    def usage_by_model(self) -> dict[str, Usage]:
        totals: dict[str, Usage] = {}
        for exchange in (x for trace in self.walk() for x in trace.exchanges):
            totals[exchange.model] = totals.get(exchange.model, Usage()) + exchange.reply.usage
        return totals

    def to_json(self) -> dict[str, Any]:
        """Plain data, without the parts that are empty."""
        parts = {
            # A strategy's inputs are those of its step.
            "inputs": None if self.kind == "strategy" else plain(self.inputs),
            "model": self.exchanges[-1].model if self.exchanges else None,
            "error": self.error,
            "rationale": self.rationale,
            "discarded": self.discarded,
            "queries": self.queries,
            "passages": [{"title": p.title, "text": p.text, "id": p.id} for p in self.passages],
            "ranked": [_summary(passage) for passage in self.ranked],
            "votes": [{"value": plain(value), "count": n} for value, n in self.votes.items()],
            "probabilities": [
                {"value": plain(value), "probability": p} for value, p in self.probabilities.items()
            ],
            "exchanges": [exchange.to_json() for exchange in self.exchanges],
            "children": [child.to_json() for child in self.children],
        }
        always = {
            "name": self.name,
            "kind": self.kind,
            "value": plain(self.value),
            "started": datetime.fromtimestamp(self.started, UTC).isoformat(timespec="milliseconds"),
            "seconds": round(self.seconds, 3),
        }
        return always | {key: part for key, part in parts.items() if part}

    def __rich__(self) -> Tree:
        from rich.text import Text
        from rich.tree import Tree

        def line(label: str, text: str, style: str = "") -> Text:
            return Text.assemble((f"{label} ", "dim"), (text, style))

        cost = f"  {self.usage.total_tokens:,} tokens, {self.seconds:.2f} s"
        tree = Tree(Text.assemble((self.name, "bold"), (cost, "dim")))
        if self.kind == "search":
            return Tree(line("query", self.inputs["query"]))
        if self.kind == "tool":
            tree.add(line("arguments", show(self.inputs)))
        tree.children += [child.__rich__() for child in self.children if not child.discarded]
        for passage in self.passages:
            tree.add(line("passage", passage.title or passage.text[:70], "cyan"))
        for exchange in self.exchanges:
            if exchange.dropped:
                tree.add(line("dropped", ", ".join(exchange.dropped), "yellow"))
            for note in exchange.reply.notes:
                tree.add(line("note", note, "yellow"))
        if self.votes:
            tree.add(line("votes", ", ".join(f"{show(v)} ×{n}" for v, n in self.votes.items())))
        if likeliest := list(self.probabilities.items())[:5]:
            tree.add(line("probabilities", ", ".join(f"{show(v)} {p:.2f}" for v, p in likeliest)))
        if self.rationale:
            tree.add(line("rationale", self.rationale))
        if self.error:
            tree.add(line("error", self.error, "red"))
        elif self.kind != "strategy":
            tree.add(line("value", show(self.value), "green"))
        return tree


def _summary(passage: Passage) -> dict[str, Any]:
    """Enough to recognise a runner-up."""
    score = plain(round(float(passage.score), 4))
    return {
        "title": passage.title,
        "text": passage.text[:_SUMMARY],
        "id": passage.id,
        "score": score,
    }


@dataclass(frozen=True)
class Run(Shown, Generic[R_co]):
    """A call's value, with how it came about."""

    value: R_co
    trace: Trace = field(repr=False)

    @property
    def rationale(self) -> str | None:
        """The reasoning of the last model step; under a vote, of the winning sample."""
        own = (trace.rationale for trace in self._last_calls() if trace.rationale)
        return next(own, None) or self.trace.last_step.rationale

    @property
    def votes(self) -> dict[Any, int]:
        """Samples for each value, most first. A list or a model is keyed by its JSON."""
        return next((dict(trace.votes) for trace in self._last_calls() if trace.votes), {})

    @property
    def probabilities(self) -> dict[Any, float]:
        """What `rank` gave each candidate in the last model step, likeliest first."""
        return next((dict(t.probabilities) for t in self._last_calls() if t.probabilities), {})

    @property
    def passages(self) -> list[Passage]:
        """What the searches behind the value found, best first."""
        return list(dict.fromkeys(p for t in self.trace.walk(kept=True) for p in t.passages))

    @property
    def usage(self) -> Usage:
        return self.trace.usage

    @property
    def usage_by_model(self) -> dict[str, Usage]:
        return self.trace.usage_by_model

    def _last_calls(self) -> Iterator[Trace]:
        """The root, its last call that counted, that one's last, and so on."""
        kept = [self.trace]
        while kept:
            yield kept[-1]
            kept = [trace for trace in kept[-1].children if not trace.discarded]

    def __rich__(self) -> Tree:
        return self.trace.__rich__()
