"""HotpotQA's distractor setting, in which each question is searched for in its own paragraphs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from promptflow_icl.core.scope import current
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.types import Passage

if TYPE_CHECKING:
    from promptflow_icl.index.index import Index


@dataclass(frozen=True)
class OwnParagraphs:
    """An index of `pooled` paragraphs, narrowed to those of the question under evaluation."""

    index: Index

    def search(self, query: str, k: int, /) -> list[Passage]:
        return self._view().search(query, k)

    def search_chains(self, question: str, k: int, /) -> list[Passage]:
        return self._view().search_chains(question, k)

    def _view(self) -> Index:
        if (question := current().held_out) is None:
            raise DefinitionError("OwnParagraphs can be searched only inside icl.evaluate.")
        if not (paragraphs := question.metadata.get("paragraphs")):
            raise DataError(f"The question '{question.id}' has no paragraphs of its own.")
        return self.index.where(paragraph=[passage.id for passage in paragraphs])
