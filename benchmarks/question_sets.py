"""Public questions with the passages that answer them, for recall.py and fit_chains.py."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from promptflow_icl.tabular.records import read_records
from promptflow_icl.types import Passage

# XQuAD has 48 articles. Settings are tuned on the first of them, and measured on the rest.
TUNED_ARTICLES = 16


@dataclass(frozen=True)
class QuestionSet:
    """Passages, and questions with the ids of the passages that support each."""

    passages: list[Passage]
    questions: list[tuple[str, set[str]]]

    def part(self, start: int, stop: int | None, step: int = 1) -> "QuestionSet":
        """Some of the questions, over all of the passages."""
        return replace(self, questions=self.questions[start:stop:step])

    def untitled(self) -> "QuestionSet":
        return replace(self, passages=[replace(passage, title="") for passage in self.passages])


def hotpotqa(path: Path, corpus: Path | None = None, first: int | None = None) -> QuestionSet:
    """A file in HotpotQA's layout, as 2Wiki's are, over its own paragraphs or a corpus file."""
    records = _records(path)[:first]
    if corpus is None:
        paragraphs = [
            (title, " ".join(filter(None, map(str.strip, sentences))))
            for record in records
            for title, sentences in record["context"]
        ]
    else:
        paragraphs = [(record["title"], record["text"].strip()) for record in _records(corpus)]
    by_title = {title: (title, text) for title, text in paragraphs}
    gold = [(r["question"], [by_title[t] for t, _ in r["supporting_facts"]]) for r in records]
    return _numbered(paragraphs, gold)


def musique(path: Path) -> QuestionSet:
    paragraphs, gold = [], []
    for record in _records(path):
        own = {(p["title"], p["paragraph_text"].strip()): p for p in record["paragraphs"]}
        paragraphs += list(own)
        supporting = [p for p in record["paragraphs"] if p["is_supporting"]]
        gold.append(
            (record["question"], [(p["title"], p["paragraph_text"].strip()) for p in supporting])
        )
    return _numbered(paragraphs, gold)


def xquad(path: Path, articles: slice) -> QuestionSet:
    """The questions on some of the articles, over the paragraphs of all of them."""

    def paragraph(article: Any, entry: Any) -> tuple[str, str]:
        return article["title"].replace("_", " "), entry["context"].strip()

    data = _records(path)[0]["data"]
    paragraphs = [paragraph(article, entry) for article in data for entry in article["paragraphs"]]
    gold = [
        (asked["question"], [paragraph(article, entry)])
        for article in data[articles]
        for entry in article["paragraphs"]
        for asked in entry["qas"]
    ]
    return _numbered(paragraphs, gold)


def mtrag(folder: Path) -> QuestionSet:
    """The last turn of each conversation that has passages."""
    by_id = {r["id"]: (r["title"], r["text"].strip()) for r in _records(folder / "corpus.jsonl")}
    turns = [turn for turn in _records(folder / "conversations.jsonl") if turn["passage_ids"]]
    gold = [(turn["question"], [by_id[key] for key in turn["passage_ids"]]) for turn in turns]
    return _numbered(by_id.values(), gold)


def _records(path: Path) -> list[Any]:
    return [record for _, record in read_records(path)]


def _numbered(
    paragraphs: Iterable[tuple[str, str]], gold: Iterable[tuple[str, list[tuple[str, str]]]]
) -> QuestionSet:
    ids = {paragraph: str(number) for number, paragraph in enumerate(dict.fromkeys(paragraphs))}
    return QuestionSet(
        [Passage(id=key, title=title, text=text) for (title, text), key in ids.items()],
        [(question, {ids[paragraph] for paragraph in right}) for question, right in gold],
    )
