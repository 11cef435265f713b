"""What a call leaves behind: a tree of traces, and the Run that sums it up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from promptflow_icl.display import Shown
from promptflow_icl.plain import plain
from promptflow_icl.template.render import show
from promptflow_icl.types import Passage, Prompt, Reply, Usage

if TYPE_CHECKING:
    from rich.tree import Tree

R_co = TypeVar("R_co", covariant=True)


@dataclass(frozen=True)
class Exchange:
    """One request to a model. `demos` counts those in the prompt; `dropped` did not fit."""

    prompt: Prompt
    reply: Reply
    seconds: float
    demos: int = 0
    dropped: tuple[str, ...] = ()


@dataclass(eq=False)
class Trace(Shown):
    """One call of a model step, a program or a strategy, with the calls that it made."""

    name: str
    kind: Literal["model", "program", "strategy"]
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
    # The model step behind this trace, for those who learn from it.
    source: Any = field(default=None, repr=False)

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

    def to_json(self) -> dict[str, Any]:
        """Plain data, without the parts that are empty."""
        parts = {
            "error": self.error,
            "rationale": self.rationale,
            "discarded": self.discarded,
            "queries": self.queries,
            "passages": [{"title": p.title, "text": p.text, "id": p.id} for p in self.passages],
            "votes": [{"value": plain(value), "count": n} for value, n in self.votes.items()],
            "probabilities": [
                {"value": plain(value), "probability": p} for value, p in self.probabilities.items()
            ],
            "exchanges": [
                {
                    "prompt": str(x.prompt),
                    "completions": [c.text for c in x.reply.completions if not c.logprobs],
                    "usage": plain(x.reply.usage),
                    "cached": x.reply.cached,
                    "seconds": round(x.seconds, 3),
                    "demos": x.demos,
                    "notes": [*(f"dropped {what}" for what in x.dropped), *x.reply.notes],
                }
                for x in self.exchanges
            ],
            "children": [child.to_json() for child in self.children],
        }
        always = {"name": self.name, "value": plain(self.value), "seconds": round(self.seconds, 3)}
        return always | {key: part for key, part in parts.items() if part}

    def __rich__(self) -> Tree:
        from rich.text import Text
        from rich.tree import Tree

        def line(label: str, text: str, style: str = "") -> Text:
            return Text.assemble((f"{label} ", "dim"), (text, style))

        cost = f"  {self.usage.total_tokens:,} tokens, {self.seconds:.2f} s"
        tree = Tree(Text.assemble((self.name, "bold"), (cost, "dim")))
        for query in self.queries:
            tree.add(line("query", query))
        for passage in self.passages:
            tree.add(line("passage", passage.title or passage.text[:70], "cyan"))
        tree.children += [child.__rich__() for child in self.children if not child.discarded]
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


@dataclass(frozen=True)
class Run(Shown, Generic[R_co]):
    """A call's value, with how it came about."""

    value: R_co
    trace: Trace = field(repr=False)

    @property
    def rationale(self) -> str | None:
        """The reasoning of the last model step; under a vote, of the winning sample."""
        return self.trace.last_step.rationale

    @property
    def votes(self) -> dict[Any, int]:
        """Samples for each value, most first. A list or a model is keyed by its JSON."""
        trace = self.trace
        while not trace.votes and (kept := [t for t in trace.children if not t.discarded]):
            trace = kept[-1]
        return dict(trace.votes)

    @property
    def probabilities(self) -> dict[Any, float]:
        """What `rank` gave each candidate in the last model step, likeliest first."""
        return dict(self.trace.last_step.probabilities)

    @property
    def passages(self) -> list[Passage]:
        """What the searches behind the value found, best first."""
        return list(dict.fromkeys(p for t in self.trace.walk(kept=True) for p in t.passages))

    @property
    def usage(self) -> Usage:
        return self.trace.usage

    def __rich__(self) -> Tree:
        return self.trace.__rich__()
