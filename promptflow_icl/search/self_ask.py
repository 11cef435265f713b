"""Ask follow-up questions, and answer each from a search (Press et al. 2022)."""

import contextlib
from typing import Any

from promptflow_icl.checks import check_count
from promptflow_icl.core.call import Call
from promptflow_icl.core.define import step
from promptflow_icl.core.draft import On
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import Notes, SearchStrategy, searching
from promptflow_icl.core.tunable import tunable
from promptflow_icl.errors import ParseError
from promptflow_icl.files import bundled
from promptflow_icl.search.asker import MAX_HOPS, arguments, check_query_step
from promptflow_icl.search.findings import Findings, identity
from promptflow_icl.types import Passage, Retriever

_PASSAGES_READ = 2


@step(template=bundled("templates/self_ask.toml"), max_tokens=64, stop="\n")
def follow_up(question: str, known: str) -> str:
    raise NotImplementedError


@step(max_tokens=64, stop="\n")
def look_up(context: list[Passage], question: str) -> str:
    """Answer the question with a short phrase from the context."""
    raise NotImplementedError


@tunable(k=(3, 5, 8), follow_ups=(1, 2, 3))
def self_ask(
    index: Retriever,
    follow_ups: int = 3,
    *,
    k: int = 5,
    query: Step[..., Any] = follow_up,
    on: On = None,
) -> SearchStrategy:
    """Fill the step's context with k passages, and then the follow-ups with their answers.

    Asking ends early when the model writes "None" or repeats itself.
    """
    check_count("follow_ups", follow_ups, most=MAX_HOPS)
    check_query_step(query)
    ask = query.named("follow_up")

    def find(call: Call) -> list[Passage]:
        question = call.text(on)
        findings = Findings(index, call.trace, question, k)
        learned: list[str] = []

        def notes() -> list[Passage]:
            return [Notes(title="Follow-ups", text=" ".join(learned))] if learned else []

        for _ in range(follow_ups):
            context = [*findings.ranked()[:k], *notes()]
            try:
                asked = ask(
                    **arguments(ask, context, question, " ".join(learned) or "Nothing yet.")
                )
            except ParseError:
                break
            if (found := findings.follow([asked])) is None:
                break
            with contextlib.suppress(ParseError):
                learned.append(f"{asked} {look_up(found[:_PASSAGES_READ], asked).rstrip('.')}.")
        return [*findings.ranked(), *notes()]

    settings: dict[str, Any] = {"follow_ups": follow_ups, "index": identity(index)}
    return searching("self_ask", find, k=k, steps=[ask, look_up], on=on, **settings)
