"""Scores a question-answering program as HotpotQA does, and writes the official file."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptflow_icl.core.step import Step
from promptflow_icl.errors import DataError
from promptflow_icl.evaluation.evaluate import run_examples
from promptflow_icl.evaluation.folder import Record, read_run
from promptflow_icl.evaluation.hotpotqa.facts import supporting_facts
from promptflow_icl.evaluation.hotpotqa.questions import Question
from promptflow_icl.evaluation.hotpotqa.scoring import official_scores, passage_recall
from promptflow_icl.evaluation.result import Evaluation
from promptflow_icl.evaluation.settings import describe
from promptflow_icl.files import write_text
from promptflow_icl.plain import digest
from promptflow_icl.types import Example, Passage

if TYPE_CHECKING:
    from promptflow_icl.index.index import Index

METRICS = ("em", "f1", "sp_f1", "joint_f1", "recall_at_5")
_RECORDED_PASSAGES = 10

_asked: ContextVar[Question] = ContextVar("question")


def paragraph_key(passage: Passage) -> str:
    return digest([passage.title, passage.text])


@dataclass(frozen=True)
class OwnParagraphs:
    """The distractor setting: a search sees only the paragraphs of the question being asked."""

    index: "Index"

    @property
    def fingerprint(self) -> str:
        return self.index.fingerprint

    def search(self, query: str, k: int, /) -> list[Passage]:
        return self._view().search(query, k)

    def search_chains(self, question: str, k: int, /) -> list[Passage]:
        return self._view().search_chains(question, k)

    def _view(self) -> "Index":
        return self.index.where(paragraph=[paragraph_key(p) for p in _asked.get().paragraphs])


def score_program(
    program: Step[[str], str],
    questions: Sequence[Question],
    *,
    title: str,
    out: Path | None,
    settings: Mapping[str, Any],
    concurrency: int,
) -> Evaluation:
    by_id = {question.id: question for question in questions}
    if twin := next((q for q in questions if by_id[q.id] is not q), None):
        raise DataError(f"Two questions have the id '{twin.id}', and predictions go by id.")
    metrics = METRICS if any(question.facts for question in questions) else METRICS[:2]

    def attempt(example: Example) -> Record:
        question = by_id[str(example.id)]
        _asked.set(question)
        run = program.run(question.text)
        traces = list(run.trace.walk(kept=True))
        ranked = next((trace.ranked for trace in traces if trace.ranked), [])
        facts = supporting_facts(question.text, run.value, run.passages)
        scores = official_scores(question, run.value, facts)
        scores["recall_at_5"] = passage_recall(question, ranked[:5])
        demos = [exchange.demos for trace in traces for exchange in trace.exchanges]
        return {
            "prediction": run.value,
            "supporting_facts": facts,
            "scores": {name: scores[name] for name in metrics},
            "demos": demos[-1] if demos else 0,
            "retrieved": [{"title": p.title, "text": p.text} for p in ranked[:_RECORDED_PASSAGES]],
        }

    examples = [question.example() for question in questions]
    settings = {**settings, "step": describe(program)}
    result = run_examples(attempt, examples, metrics, title, out, settings, concurrency, _blank)
    if out is not None:
        write_text(out / "predictions.json", json.dumps(_predictions(read_run(out))) + "\n")
    return result


def _blank(_: Example) -> Record:
    return {"prediction": None, "retrieved": []}


def _predictions(records: Iterable[Record]) -> dict[str, dict[str, Any]]:
    answers, facts = {}, {}
    for record in records:
        answers[record["id"]] = record["prediction"] or ""
        facts[record["id"]] = record.get("supporting_facts", [])
    return {"answer": answers, "sp": facts}
