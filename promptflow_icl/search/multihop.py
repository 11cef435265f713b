"""Search, read, and search again for what is still missing (Khattab et al. 2022)."""

import contextlib
from collections import Counter
from typing import Any

from promptflow_icl.checks import check_count
from promptflow_icl.core.call import MAX_SAMPLES, Call
from promptflow_icl.core.define import step
from promptflow_icl.core.draft import On
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import SearchStrategy, Strategy, searching, wrapping
from promptflow_icl.core.tunable import tunable
from promptflow_icl.errors import ParseError
from promptflow_icl.files import bundled
from promptflow_icl.search.asker import MAX_HOPS, arguments, check_query_step
from promptflow_icl.search.findings import Findings, identity
from promptflow_icl.types import Passage, Retriever


@step(template=bundled("templates/multihop.toml"), max_tokens=64, stop="\n")
def next_query(context: list[Passage], question: str) -> str:
    raise NotImplementedError


@tunable(k=(2, 3, 5, 8), hops=(1, 2, 3), queries=(0, 1))
def multihop(
    index: Retriever,
    hops: int = 2,
    *,
    k: int = 5,
    queries: int = 1,
    query: Step[..., Any] = next_query,
    chains: bool = True,
    min_score: float | None = None,
    on: On = None,
) -> SearchStrategy:
    """Fill the step's context with k passages, from up to `hops` rounds of search.

    The first hop searches for the question, along chains of passages if the index has them. In
    each later hop the model writes `queries` queries; with 0, no model is called. The search ends
    early when the model writes "None" or repeats itself.

    A chain search scores by probability, so `min_score=0.2` spares the reader unlikely passages.
    """
    check_count("hops", hops, most=MAX_HOPS)
    check_count("queries", queries, least=0, most=MAX_SAMPLES)
    check_query_step(query)
    writer = _sampled(queries)(query) if queries > 1 else query
    writers = [writer.named(f"hop{hop}") for hop in range(2, hops + 1) if queries]

    def find(call: Call) -> list[Passage]:
        question = call.text(on)
        findings = Findings(index, call.trace, question, k, chains=chains and hops > 1)
        # A model that cannot write a query leaves the search as good as it was.
        with contextlib.suppress(ParseError):
            for hop, write in enumerate(writers, 2):
                context = findings.ranked()[: min(k, hop + 1)]
                so_far = "\n".join(call.trace.queries[1:])
                written = write(**arguments(write, context, question, so_far))
                if findings.follow(written if isinstance(written, list) else [written]) is None:
                    break
        return findings.ranked()

    settings: dict[str, Any] = {"hops": hops, "queries": queries, "chains": chains}
    settings |= {"index": identity(index), "min_score": min_score}
    return searching("multihop", find, k=k, steps=writers, on=on, **settings)


def _sampled(n: int) -> Strategy:
    """Gives all n sampled queries. The most frequent stands for them as a demonstration."""

    def around(call: Call) -> list[Any]:
        samples = call.sample(n)
        counts = Counter(str(sample.value) for sample in samples)
        call.choose(max(samples, key=lambda sample: counts[str(sample.value)]))
        return [sample.value for sample in samples]

    return wrapping("sampled", around, n=n)
