"""The official HotpotQA scores (Yang et al. 2018), and the recall of supporting passages."""

from collections.abc import Iterable, Sequence

from promptflow_icl.evaluation.hotpotqa.questions import Fact, Question
from promptflow_icl.evaluation.metrics import harmonic, normalize, overlap
from promptflow_icl.types import Passage


def official_scores(question: Question, answer: str, facts: Iterable[Fact]) -> dict[str, float]:
    precision, recall = max(
        (overlap(answer, alias) for alias in question.answers), key=lambda pair: harmonic(*pair)
    )
    named = {(title, 0 if question.supporting else number) for title, number in facts}
    right = len(named & question.facts)
    fact_precision = right / len(named) if named else 0.0
    fact_recall = right / len(question.facts) if question.facts else 0.0
    return {
        "em": float(normalize(answer) in map(normalize, question.answers)),
        "f1": harmonic(precision, recall),
        "sp_f1": harmonic(fact_precision, fact_recall),
        "joint_f1": harmonic(precision * fact_precision, recall * fact_recall),
    }


def passage_recall(question: Question, retrieved: Sequence[Passage]) -> float:
    """The share of the question's supporting paragraphs that are among the passages."""
    if question.supporting:
        found = [any(_is_part(p, gold) for p in retrieved) for gold in question.supporting]
    else:
        titles = {passage.title for passage in retrieved}
        found = [title in titles for title in {title for title, _ in question.facts}]
    return sum(found) / len(found) if found else 0.0


def _is_part(passage: Passage, gold: Passage) -> bool:
    return passage.title == gold.title and passage.text in gold.text
