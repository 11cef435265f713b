"""The likeliest answer among several that are grown side by side."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from promptflow_icl.checks import check_count
from promptflow_icl.core.draft import Draft
from promptflow_icl.core.strategy import BaseStrategy


@dataclass(frozen=True)
class beam_search(BaseStrategy):
    """Decode with `width` beams. The answer is validated, but decoding is not constrained."""

    width: int = 4

    def __post_init__(self) -> None:
        check_count("width", self.width, most=20)

    def conflicts(self) -> Iterable[str]:
        return "self_consistency", "best_of", "rank"

    def edit(self, draft: Draft) -> Draft:
        return replace(draft, beams=self.width)
