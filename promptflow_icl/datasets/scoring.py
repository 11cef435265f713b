"""HotpotQA's official scores and prediction file (Yang et al. 2018), for `icl.evaluate`."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from promptflow_icl.core.trace import Run
from promptflow_icl.datasets.overlap import harmonic, normalize, word_overlap
from promptflow_icl.datasets.questions import Fact
from promptflow_icl.datasets.supporting_facts import supporting_facts
from promptflow_icl.files import PathLike, write_text
from promptflow_icl.types import Example, Passage

_RECORDED_PASSAGES = 10


def question_metrics(questions: Iterable[Example]) -> dict[str, Callable[..., float]]:
    """`em` and `f1`. For questions with supporting facts, `sp_f1`, `joint_f1` and `recall_at_5`."""

    def official(name: str) -> Callable[..., float]:
        def metric(answer: str, expected: Any, *, run: Run[str], example: Example) -> float:
            facts = [] if name in ("em", "f1") else _facts(run, example)
            return official_scores(example, answer, facts)[name]

        return metric

    def recall_at_5(answer: str, expected: Any, *, run: Run[str], example: Example) -> float:
        return paragraph_recall(example, _ranked(run)[:5])

    if not any(question.metadata["supporting_facts"] for question in questions):
        return {name: official(name) for name in ("em", "f1")}
    metrics = {name: official(name) for name in ("em", "f1", "sp_f1", "joint_f1")}
    return metrics | {"recall_at_5": recall_at_5}


def question_details(run: Run[Any], question: Example) -> dict[str, Any]:
    """For a question's record: its supporting facts, the best passages, and the demonstrations."""
    exchanges = [exchange for trace in run.trace.walk(kept=True) for exchange in trace.exchanges]
    return {
        "supporting_facts": [] if run.value is None else _facts(run, question),
        "retrieved": [
            {"title": p.title, "text": p.text} for p in _ranked(run)[:_RECORDED_PASSAGES]
        ],
        "demos": exchanges[-1].demos if exchanges else 0,
    }


def write_predictions(records: Iterable[Mapping[str, Any]], folder: PathLike) -> None:
    """Write predictions.json, for the official script, from records with `question_details`."""
    answers, facts = {}, {}
    for record in records:
        answers[record["id"]] = record["prediction"] or ""
        facts[record["id"]] = record["supporting_facts"]
    write_text(
        Path(folder, "predictions.json"), json.dumps({"answer": answers, "sp": facts}) + "\n"
    )


def official_scores(question: Example, answer: str, facts: Iterable[Fact]) -> dict[str, float]:
    overlaps = (word_overlap(answer, alias) for alias in question.output)
    precision, recall = max(overlaps, key=lambda pair: harmonic(*pair))
    gold = set(question.metadata["supporting_facts"])
    by_paragraph = bool(question.metadata["supporting_paragraphs"])
    named = {(title, 0 if by_paragraph else number) for title, number in facts}
    fact_precision = len(named & gold) / len(named) if named else 0.0
    fact_recall = len(named & gold) / len(gold) if gold else 0.0
    return {
        "em": float(normalize(answer) in map(normalize, question.output)),
        "f1": harmonic(precision, recall),
        "sp_f1": harmonic(fact_precision, fact_recall),
        "joint_f1": harmonic(precision * fact_precision, recall * fact_recall),
    }


def paragraph_recall(question: Example, retrieved: Sequence[Passage]) -> float:
    """The share of the question's supporting paragraphs that are among the passages."""
    if supporting := question.metadata["supporting_paragraphs"]:
        found = [any(_is_part(p, gold) for p in retrieved) for gold in supporting]
    else:
        titles = {passage.title for passage in retrieved}
        found = [title in titles for title in question.metadata["passages"]]
    return sum(found) / len(found) if found else 0.0


def _is_part(passage: Passage, gold: Passage) -> bool:
    return passage.title == gold.title and passage.text in gold.text


def _facts(run: Run[str], question: Example) -> list[Fact]:
    return supporting_facts(question.inputs["question"], run.value, run.passages)


def _ranked(run: Run[Any]) -> list[Passage]:
    """The search's whole ranking, of which the model may have read only the top."""
    return next((trace.ranked for trace in run.trace.walk(kept=True) if trace.ranked), [])
