"""Typed demonstrate-search-predict prompt programs for local models."""

from typing import TYPE_CHECKING

from promptflow_icl import testing
from promptflow_icl.core.call import Call, Sample
from promptflow_icl.core.define import program, step
from promptflow_icl.core.draft import Draft
from promptflow_icl.core.scope import configure, using
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import (
    Notes,
    SearchStrategy,
    Strategy,
    editing,
    searching,
    wrapping,
)
from promptflow_icl.core.trace import Run, Trace
from promptflow_icl.demonstrate.few_shot import few_shot
from promptflow_icl.demonstrate.knn_demos import knn_demos
from promptflow_icl.errors import (
    Cancelled,
    ContextOverflow,
    DataError,
    DefinitionError,
    Error,
    LMError,
    LMUnavailable,
    MissingExtra,
    ParseError,
    needs_extra,
)
from promptflow_icl.evaluation.evaluate import Evaluation, evaluate
from promptflow_icl.evaluation.metrics import exact_match, f1
from promptflow_icl.lm.connect import connect
from promptflow_icl.predict.chain_of_thought import chain_of_thought
from promptflow_icl.predict.self_consistency import self_consistency
from promptflow_icl.search.multihop import multihop
from promptflow_icl.search.retrieve import retrieve
from promptflow_icl.search.self_ask import self_ask
from promptflow_icl.template.wording import Template
from promptflow_icl.tuning.bootstrap import bootstrap
from promptflow_icl.types import (
    LM,
    Completion,
    Embedder,
    Example,
    Passage,
    Prompt,
    Retriever,
    Usage,
)

if TYPE_CHECKING:
    from promptflow_icl.index.index import Index
else:

    def __getattr__(name):
        # Indexes need an extra, and take a while to import.
        if name != "Index":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with needs_extra("icl.Index"):
            from promptflow_icl.index.index import Index
        return Index


__all__ = [
    "LM", "Call", "Cancelled", "Completion", "ContextOverflow", "DataError", "DefinitionError",
    "Draft", "Embedder", "Error", "Evaluation", "Example", "Index", "LMError", "LMUnavailable",
    "MissingExtra", "Notes", "ParseError", "Passage", "Prompt", "Retriever", "Run", "Sample",
    "SearchStrategy", "Step", "Strategy", "Template", "Trace", "Usage", "bootstrap",
    "chain_of_thought", "configure", "connect", "editing", "evaluate", "exact_match", "f1",
    "few_shot", "knn_demos", "multihop", "program", "retrieve", "searching", "self_ask",
    "self_consistency", "step", "testing", "using", "wrapping",
]  # fmt: skip
