"""The same demonstrations for every call."""

import functools
import itertools
import random
from collections.abc import Iterable
from dataclasses import replace

from promptflow_icl.checks import check_count
from promptflow_icl.core.draft import Draft
from promptflow_icl.core.strategy import Strategy, editing
from promptflow_icl.core.tunable import tunable
from promptflow_icl.errors import DefinitionError
from promptflow_icl.types import Example


@tunable(addable=True, k=(4, 8, 16), seed=(1, 2))
def few_shot(examples: Iterable[Example], k: int | None = None, *, seed: int = 0) -> Strategy:
    """Show k of the examples, or all. They are drawn at random: a file may be sorted by label."""
    if k is not None:
        check_count("k", k, least=0)
    if not isinstance(seed, int):
        raise DefinitionError(f"seed must be a whole number, not {seed!r}.")

    @functools.cache
    def order(size: int) -> list[int]:
        if k is None or k >= size:
            return list(range(size))
        return random.Random(seed).sample(range(size), size)

    def change(draft: Draft) -> Draft:
        drawn = (draft.examples[number] for number in order(len(draft.examples)))
        chosen = itertools.islice(filter(draft.allows, drawn), k)
        return replace(draft, demos=(*draft.demos, *chosen))

    return editing("few_shot", change, examples=examples, k=k, seed=seed)
