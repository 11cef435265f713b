"""One search with the caller's own words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from promptflow_icl.core.call import Call
from promptflow_icl.search.findings import Findings, IndexSearch
from promptflow_icl.types import Passage


@dataclass(frozen=True)
class retrieve(IndexSearch):
    """Fill the step's context with the k passages that best match its text arguments."""

    k: int = field(default=5, kw_only=False)

    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {"k": (2, 3, 5, 8)}

    def find(self, call: Call) -> list[Passage]:
        return Findings(call, self.index, call.text(self.on), self.k).ranked()
