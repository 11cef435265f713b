"""Labelled files and public data sets as examples, and HotpotQA's own scoring."""

from promptflow_icl.datasets.distractor import OwnParagraphs
from promptflow_icl.datasets.examples import load_examples, sampled
from promptflow_icl.datasets.hub import HubSet
from promptflow_icl.datasets.questions import (
    index_folder,
    load_corpus,
    load_questions,
    paragraph,
    pooled,
)
from promptflow_icl.datasets.scoring import question_details, question_metrics, write_predictions

__all__ = [
    "HubSet",
    "OwnParagraphs",
    "index_folder",
    "load_corpus",
    "load_examples",
    "load_questions",
    "paragraph",
    "pooled",
    "question_details",
    "question_metrics",
    "sampled",
    "write_predictions",
]
