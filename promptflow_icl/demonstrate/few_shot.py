"""The same demonstrations for every call."""

import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

from promptflow_icl.checks import check_count
from promptflow_icl.core.draft import Draft
from promptflow_icl.core.strategy import BaseStrategy
from promptflow_icl.demonstrate.pool import Examples, as_pool
from promptflow_icl.errors import DefinitionError
from promptflow_icl.types import Example


@dataclass(frozen=True)
class few_shot(BaseStrategy):
    """Show k of the examples, or all. They are drawn at random: a file may be sorted by label."""

    examples: Examples = field(repr=False)
    k: int | None = None
    _: KW_ONLY
    seed: int = 0

    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {"k": (4, 8, 16), "seed": (1, 2)}

    def __post_init__(self) -> None:
        object.__setattr__(self, "examples", as_pool(self.examples))
        if self.k is not None:
            check_count("k", self.k, least=0)
        if not isinstance(self.seed, int):
            raise DefinitionError(f"seed must be a whole number, not {self.seed!r}.")

    def edit(self, draft: Draft) -> Draft:
        chosen = itertools.islice(filter(draft.allows, self._shuffled), self.k)
        return replace(draft, demos=(*draft.demos, *chosen))

    @cached_property
    def _shuffled(self) -> Sequence[Example]:
        pool = as_pool(self.examples)
        if self.k is None or self.k >= len(pool):
            return pool
        return random.Random(self.seed).sample(pool, len(pool))
