"""Search, read, and search again for what is still missing (Khattab et al. 2022)."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

from promptflow_icl.checks import check_count
from promptflow_icl.core.call import MAX_SAMPLES, Call
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import BaseStrategy
from promptflow_icl.decorators import step
from promptflow_icl.errors import ParseError
from promptflow_icl.files import bundled
from promptflow_icl.predict.chain_of_thought import chain_of_thought
from promptflow_icl.search.findings import Findings, IndexSearch
from promptflow_icl.search.query_step import MAX_HOPS, arguments, check_query_step
from promptflow_icl.types import Passage

# With more passages in view, a small model follows a name in the wrong one.
_SHOWN_EACH_HOP = 2
_SHOWN_TO_PICK = 240  # Characters of each passage.


@step(template=bundled("templates/multihop.toml"), max_tokens=64, stop="\n")
def next_query(context: list[Passage], question: str) -> str:
    raise NotImplementedError


@chain_of_thought()
@step(template=bundled("templates/multihop-reason.toml"), max_tokens=128, stop="\n")
def reasoned_query(context: list[Passage], question: str) -> str:
    raise NotImplementedError


@step(max_tokens=32)
def pick(passages: str, question: str) -> list[int]:
    """List the numbers of the few passages that are needed to answer the question."""
    raise NotImplementedError


@dataclass(frozen=True)
class multihop(IndexSearch):
    """Fill the step's context with k passages, from up to `hops` rounds of search.

    The first hop searches for the question, along chains of passages if the index has them. In
    each later hop the model writes `queries` queries; with 0, no model is called. The search ends
    early when the model writes "None" or repeats itself.

    With `reason`, the model first says what it knows, and that sentence is searched for too
    (IRCoT, Trivedi et al. 2023). With `pick`, it chooses at the end which passages come first.

    A chain search scores by probability, so `min_score=0.2` spares the reader unlikely passages.
    """

    hops: int = 2
    _: KW_ONLY
    queries: int = 1
    query: Step[..., Any] = next_query
    chains: bool = True
    reason: bool = False
    pick: bool = False

    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "k": (2, 3, 5, 8),
        "hops": (1, 2, 3),
        "queries": (0, 1),
        "reason": (False, True),
        "pick": (False, True),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("hops", self.hops, most=MAX_HOPS)
        check_count("queries", self.queries, least=0, most=MAX_SAMPLES)
        check_query_step(self.query)

    def find(self, call: Call) -> list[Passage]:
        question, chains = call.text(self.on), self.chains and self.hops > 1
        findings = Findings(call, self.index, question, self.k, chains=chains)
        # A model that cannot write a query leaves the search as good as it was.
        with contextlib.suppress(ParseError):
            for hop, write in enumerate(self._writers, 1):
                context = findings.ranked()[: min(self.k, _SHOWN_EACH_HOP * hop)]
                so_far = "\n".join(call.trace.queries[1:])
                run = write.run(**arguments(write, context, question, so_far))
                written = run.value if isinstance(run.value, list) else [run.value]
                known = run.rationale if self.reason else None
                if findings.follow(written, chains=chains, known=known) is None:
                    break
        return _picked_first(findings.ranked(), question) if self.pick else findings.ranked()

    def inner_steps(self) -> Sequence[Step[..., Any]]:
        return [*self._writers, *([pick] if self.pick else [])]

    @cached_property
    def _writers(self) -> list[Step[..., Any]]:
        """A step for each later hop, so that each has demonstrations of its own."""
        writer: Any = self.query
        if self.reason and "chain_of_thought" not in writer.keyed:
            writer = reasoned_query if writer is next_query else chain_of_thought()(writer)
        writer = sampled(self.queries)(writer) if self.queries > 1 else writer
        return [writer.named(f"hop{hop}") for hop in range(2, self.hops + 1) if self.queries]


def _picked_first(ranked: list[Passage], question: str) -> list[Passage]:
    listed = "".join(f"\n{n}. {passage!s:.{_SHOWN_TO_PICK}}" for n, passage in enumerate(ranked, 1))
    try:
        numbers = set(pick(listed, question)) if len(ranked) > 1 else set()
    except ParseError:
        return ranked
    return [p for _, p in sorted(enumerate(ranked, 1), key=lambda pair: pair[0] not in numbers)]


@dataclass(frozen=True)
class sampled(BaseStrategy):
    """Gives all n sampled queries. The most frequent stands for them as a demonstration."""

    n: int

    def around(self, call: Call) -> list[Any]:
        samples = call.sample(self.n)
        counts = Counter(str(sample.value) for sample in samples)
        call.choose(max(samples, key=lambda sample: counts[str(sample.value)]))
        return [sample.value for sample in samples]
