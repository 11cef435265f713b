"""What each part of search adds to recall: python benchmarks/recall.py DATA

It asks only questions that no setting was tuned on. Indexes are kept in --indexes and reused.
"""

import argparse
import copy
import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from question_sets import TUNED_ARTICLES, QuestionSet, hotpotqa, musique, xquad

from promptflow_icl.evaluation.scores import summarise
from promptflow_icl.index.chains.search import search_chains
from promptflow_icl.index.corpus import Corpus
from promptflow_icl.index.index import Index
from promptflow_icl.index.ranking import best, search
from promptflow_icl.index.rerank import Reranker
from promptflow_icl.types import Passage

CUTOFFS = (1, 2, 3, 5, 10)
HELD_OUT = slice(TUNED_ARTICLES, None)

Method = Callable[[Corpus, str, int], list[Passage]]


def bm25(corpus: Corpus, question: str, k: int) -> list[Passage]:
    return best(corpus, dict(corpus.lexical(question, k)), k)


def dense(corpus: Corpus, question: str, k: int) -> list[Passage]:
    return best(corpus, dict(corpus.dense(corpus.embed_query(question), k)), k)


def chains_without_links(corpus: Corpus, question: str, k: int) -> list[Passage]:
    unlinked: Any = copy.copy(corpus)
    unlinked.titled, unlinked.hyperlinked = (lambda *_: {}), (lambda *_: [])
    return search_chains(unlinked, question, k, None)


METHODS: dict[str, Method] = {
    "bm25": bm25,
    "dense": dense,
    "hybrid": functools.partial(search, reranker=None),
    "hybrid+reranker": functools.partial(search, reranker=Reranker()),
    "chains": chains_without_links,
    "chains+links": functools.partial(search_chains, reranker=None),
    "chains+links+reranker": functools.partial(search_chains, reranker=Reranker()),
}

SETS: dict[str, Callable[[Path], QuestionSet]] = {
    "hotpotqa": lambda data: hotpotqa(data / "hotpotqa/dev.json").part(0, 200),
    "2wiki": lambda data: hotpotqa(data / "2wiki/dev.json", corpus=data / "2wiki/corpus.json"),
    "musique": lambda data: musique(data / "musique/dev.jsonl"),
    "hotpotqa-untitled": lambda data: hotpotqa(data / "hotpotqa/dev.json", first=100).untitled(),
    "xquad-en": lambda data: xquad(data / "xquad/en.json", HELD_OUT),
    "xquad-zh": lambda data: xquad(data / "xquad/zh.json", HELD_OUT),
}


def measure(method: Method, corpus: Corpus, questions: Sequence[tuple[str, set[str]]]) -> str:
    """Cells of a table row: recall at each cutoff, a 95% interval at 5, and seconds a question."""
    method(corpus, "Which models must be loaded before the clock starts?", 1)
    start = time.perf_counter()
    found = [[p.id for p in method(corpus, question, max(CUTOFFS))] for question, _ in questions]
    seconds = (time.perf_counter() - start) / len(questions)
    cells = []
    for k in CUTOFFS:
        recalls = [
            len(gold.intersection(ids[:k])) / len(gold)
            for ids, (_, gold) in zip(found, questions, strict=True)
        ]
        score = summarise(recalls)
        cells.append(str(score) if k == 5 else f"{score.mean:.1f}")
    return " | ".join([*cells, f"{seconds:.3f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--every", type=int, default=1, help="ask every Nth question")
    parser.add_argument("--indexes", type=Path, default=Path("indexes/recall"))
    options = parser.parse_args()
    for name in options.sets:
        asked = SETS[name](options.data).part(0, None, options.every)
        corpus = Index.build(asked.passages, options.indexes / name).corpus()
        print(f"\n{name}: {len(asked.questions)} questions, {len(asked.passages)} passages\n")
        print("| Method |", *(f"Recall@{k} |" for k in CUTOFFS), "Seconds |")
        print("|---" * (len(CUTOFFS) + 2) + "|")
        for method in options.methods:
            print(f"| {method} | {measure(METHODS[method], corpus, asked.questions)} |", flush=True)


if __name__ == "__main__":
    main()
