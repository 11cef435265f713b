"""Floors on recall, which fail if weights.json or a feature goes wrong."""

import json
import statistics

import pytest

from promptflow_icl.index.index import Index
from promptflow_icl.types import Passage
from tests.index.helpers import build


def hotpotqa(data, count):
    """The pooled paragraphs of the first dev questions, on which no weight was fitted."""
    records = json.loads((data / "hotpotqa/dev.json").read_text())[:count]
    texts = {title: "".join(parts) for record in records for title, parts in record["context"]}
    questions = {r["question"]: {title for title, _ in r["supporting_facts"]} for r in records}
    return [Passage(title=title, text=text) for title, text in texts.items()], questions


def recall_at_2(search, questions):
    return 100 * statistics.fmean(
        len(gold & {passage.title for passage in search(question, 2)}) / len(gold)
        for question, gold in questions.items()
    )


def test_chains_find_both_passages_without_any_model(shared_data, tmp_path):
    passages, questions = hotpotqa(shared_data, 20)
    index = build(passages, tmp_path)
    assert recall_at_2(index.search_chains, questions) >= 85


@pytest.mark.slow
def test_chains_find_both_passages_with_the_default_models(shared_data, tmp_path):
    passages, questions = hotpotqa(shared_data, 30)
    index = Index.build(passages, tmp_path)
    assert recall_at_2(index.search_chains, questions) >= 83
    assert recall_at_2(index.search, questions) >= 61
