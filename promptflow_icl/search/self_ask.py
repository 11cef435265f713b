"""Ask follow-up questions, and answer each from a search (Press et al. 2022)."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

from promptflow_icl.checks import check_count
from promptflow_icl.core.call import Call
from promptflow_icl.core.step import Step
from promptflow_icl.decorators import step
from promptflow_icl.errors import ParseError
from promptflow_icl.files import bundled
from promptflow_icl.search.findings import Findings, IndexSearch
from promptflow_icl.search.query_step import MAX_HOPS, arguments, check_query_step
from promptflow_icl.types import Notes, Passage

_PASSAGES_READ = 2


@step(template=bundled("templates/self_ask.toml"), max_tokens=64, stop="\n")
def follow_up(question: str, known: str) -> str:
    raise NotImplementedError


@step(max_tokens=64, stop="\n")
def look_up(context: list[Passage], question: str) -> str:
    """Answer the question with a short phrase from the context."""
    raise NotImplementedError


@dataclass(frozen=True)
class self_ask(IndexSearch):
    """Fill the step's context with k passages, and then the follow-ups with their answers.

    Asking ends early when the model writes "None" or repeats itself.
    """

    follow_ups: int = 3
    _: KW_ONLY
    query: Step[..., Any] = follow_up

    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {"k": (3, 5, 8), "follow_ups": (1, 2, 3)}

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("follow_ups", self.follow_ups, most=MAX_HOPS)
        check_query_step(self.query)

    def find(self, call: Call) -> list[Passage]:
        question = call.text(self.on)
        findings = Findings(call, self.index, question, self.k)
        learned: list[str] = []

        def notes() -> list[Passage]:
            return [Notes(title="Follow-ups", text=" ".join(learned))] if learned else []

        for _ in range(self.follow_ups):
            context, known = [*findings.ranked()[: self.k], *notes()], " ".join(learned)
            try:
                asked = self._ask(
                    **arguments(self._ask, context, question, known or "Nothing yet.")
                )
            except ParseError:
                break
            if (found := findings.follow([asked])) is None:
                break
            with contextlib.suppress(ParseError):
                answer = look_up(read := found[:_PASSAGES_READ], asked).rstrip(".")
                learned.append(f"{asked} {answer}.")
                findings.follow_answer(asked, answer, read)
        return [*findings.ranked(), *notes()]

    def inner_steps(self) -> Sequence[Step[..., Any]]:
        return self._ask, look_up

    @cached_property
    def _ask(self) -> Step[..., Any]:
        return self.query.named("follow_up")
