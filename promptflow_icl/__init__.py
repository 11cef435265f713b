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
from promptflow_icl.core.tunable import tunable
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
from promptflow_icl.evaluation.compare import Comparison, compare
from promptflow_icl.evaluation.evaluate import Evaluation, evaluate
from promptflow_icl.evaluation.examples import load_examples
from promptflow_icl.evaluation.metrics import (
    accuracy,
    exact_match,
    f1,
    numeric_match,
    passage_recall,
)
from promptflow_icl.evaluation.pooled import bleu, macro_f1
from promptflow_icl.evaluation.report import write_report
from promptflow_icl.lm.connect import connect
from promptflow_icl.predict.beam_search import beam_search
from promptflow_icl.predict.best_of import best_of
from promptflow_icl.predict.chain_of_thought import chain_of_thought
from promptflow_icl.predict.rank import rank
from promptflow_icl.predict.self_consistency import self_consistency
from promptflow_icl.search.multihop import multihop
from promptflow_icl.search.retrieve import retrieve
from promptflow_icl.search.self_ask import self_ask
from promptflow_icl.template.wording import Template
from promptflow_icl.tuning.bootstrap import bootstrap
from promptflow_icl.tuning.distill import Distilled, distill
from promptflow_icl.tuning.optimize import Optimized, optimize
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
    "LM",
    "Call",
    "Cancelled",
    "Comparison",
    "Completion",
    "ContextOverflow",
    "DataError",
    "DefinitionError",
    "Distilled",
    "Draft",
    "Embedder",
    "Error",
    "Evaluation",
    "Example",
    "Index",
    "LMError",
    "LMUnavailable",
    "MissingExtra",
    "Notes",
    "Optimized",
    "ParseError",
    "Passage",
    "Prompt",
    "Retriever",
    "Run",
    "Sample",
    "SearchStrategy",
    "Step",
    "Strategy",
    "Template",
    "Trace",
    "Usage",
    "accuracy",
    "beam_search",
    "best_of",
    "bleu",
    "bootstrap",
    "chain_of_thought",
    "compare",
    "configure",
    "connect",
    "distill",
    "editing",
    "evaluate",
    "exact_match",
    "f1",
    "few_shot",
    "knn_demos",
    "load_examples",
    "macro_f1",
    "multihop",
    "numeric_match",
    "optimize",
    "passage_recall",
    "program",
    "rank",
    "retrieve",
    "searching",
    "self_ask",
    "self_consistency",
    "step",
    "testing",
    "tunable",
    "using",
    "wrapping",
    "write_report",
]  # fmt: skip
