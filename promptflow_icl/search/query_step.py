"""Calls a query-writing step with whichever of its inputs it takes."""

from typing import Any

from promptflow_icl.core.step import Step
from promptflow_icl.errors import DefinitionError
from promptflow_icl.types import Passage

MAX_HOPS = 16


def check_query_step(query: Step[..., Any]) -> None:
    if not (isinstance(query, Step) and 1 <= len(_text_inputs(query)) <= 2):
        raise DefinitionError(
            "query= takes a step or program such as "
            "(context: list[icl.Passage], question: str) -> str."
        )


def arguments(
    query: Step[..., Any], context: list[Passage], question: str, so_far: str
) -> dict[str, Any]:
    """Passages go to a `list[Passage]`, and the question to the first other parameter.

    A further one gets what was asked and learned so far.
    """
    passages = {name: context for name in query.declared.passage_inputs if name in query.parameters}
    return passages | dict(zip(_text_inputs(query), (question, so_far), strict=False))


def _text_inputs(query: Step[..., Any]) -> list[str]:
    declared = query.declared
    return [n for n in declared.types if n not in (*declared.passage_inputs, *declared.defaults)]
