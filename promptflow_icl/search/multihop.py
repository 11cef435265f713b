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
from promptflow_icl.search.findings import Findings, IndexSearch
from promptflow_icl.search.query_step import MAX_HOPS, arguments, check_query_step
from promptflow_icl.types import Passage


@step(template=bundled("templates/multihop.toml"), max_tokens=64, stop="\n")
def next_query(context: list[Passage], question: str) -> str:
    raise NotImplementedError


@dataclass(frozen=True)
class multihop(IndexSearch):
    """Fill the step's context with k passages, from up to `hops` rounds of search.

    The first hop searches for the question, along chains of passages if the index has them. In
    each later hop the model writes `queries` queries; with 0, no model is called. The search ends
    early when the model writes "None" or repeats itself.

    A chain search scores by probability, so `min_score=0.2` spares the reader unlikely passages.
    """

    hops: int = 2
    _: KW_ONLY
    queries: int = 1
    query: Step[..., Any] = next_query
    chains: bool = True

    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "k": (2, 3, 5, 8),
        "hops": (1, 2, 3),
        "queries": (0, 1),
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
            for hop, write in enumerate(self._writers, 2):
                context = findings.ranked()[: min(self.k, hop + 1)]
                so_far = "\n".join(call.trace.queries[1:])
                written = write(**arguments(write, context, question, so_far))
                if findings.follow(written if isinstance(written, list) else [written]) is None:
                    break
        return findings.ranked()

    def inner_steps(self) -> Sequence[Step[..., Any]]:
        return self._writers

    @cached_property
    def _writers(self) -> list[Step[..., Any]]:
        """A step for each later hop, so that each has demonstrations of its own."""
        writer = sampled(self.queries)(self.query) if self.queries > 1 else self.query
        return [writer.named(f"hop{hop}") for hop in range(2, self.hops + 1) if self.queries]


@dataclass(frozen=True)
class sampled(BaseStrategy):
    """Gives all n sampled queries. The most frequent stands for them as a demonstration."""

    n: int

    def around(self, call: Call) -> list[Any]:
        samples = call.sample(self.n)
        counts = Counter(str(sample.value) for sample in samples)
        call.choose(max(samples, key=lambda sample: counts[str(sample.value)]))
        return [sample.value for sample in samples]
