"""A rationale before the answer (Wei et al. 2022)."""

from dataclasses import dataclass, replace

from promptflow_icl.core.draft import Draft
from promptflow_icl.core.strategy import BaseStrategy


@dataclass(frozen=True)
class chain_of_thought(BaseStrategy):
    """Have the model reason first. The reasoning is in `run.rationale`."""

    def edit(self, draft: Draft) -> Draft:
        return replace(draft, reason=True)
