"""What follow-up queries add by themselves: python benchmarks/rewriting.py DATA

Links and chains are off. A scripted model writes the right follow-ups, from 2Wiki's `evidences`.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from question_sets import hotpotqa

import promptflow_icl as icl
from promptflow_icl.evaluation.scores import summarise
from promptflow_icl.tabular.records import read_records
from promptflow_icl.testing import FakeLM


@icl.step
def answer(context: list[icl.Passage], question: str) -> str:
    raise NotImplementedError


def script(evidences: list[list[str]]) -> Callable[[str], str]:
    """Asks for one fact at a time, and only about a subject that its prompt has named."""
    facts = {
        f"What is the {relation} of {subject}?": (subject, value)
        for subject, relation, value in evidences
    }
    unasked = list(facts)

    def reply(prompt: str) -> str:
        own = prompt[max(prompt.rfind("Context:"), prompt.rfind("\n\nQuestion:")) :]
        question = own.rpartition("Question: ")[2].partition("\n")[0]
        if own.endswith("Answer:"):
            return facts[question][1] if question in facts else "unscored"
        known = [query for query in unasked if facts[query][0].lower() in own.lower()]
        if not known:
            return "None"
        # A subject that the question names has been searched for already, so it comes last.
        query = min(known, key=lambda query: facts[query][0].lower() in question.lower())
        unasked.remove(query)
        return query

    return reply


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--limit", type=int, default=200)
    parser.add_argument("--indexes", type=Path, default=Path("indexes/recall"))
    options = parser.parse_args()
    dev = options.data / "2wiki/dev.json"
    asked = hotpotqa(dev, corpus=options.data / "2wiki/corpus.json").part(0, options.limit)
    # One-hop search alone, and each query only once.
    index: Any = SimpleNamespace(
        search=functools.cache(icl.Index.build(asked.passages, options.indexes / "2wiki").search)
    )
    searches = {
        "retrieve": icl.retrieve(index, k=5),
        "multihop": icl.multihop(index, hops=3, k=5),
        "self_ask": icl.self_ask(index, follow_ups=4, k=5),
    }
    for name, search in searches.items():
        recalls = []
        for (question, gold), (_, record) in zip(asked.questions, read_records(dev), strict=False):
            with icl.using(FakeLM(script(record["evidences"]))):
                found = {passage.id for passage in search(answer).run(question).passages}
            recalls.append(len(gold & found) / len(gold))
        print(f"| {name} | {summarise(recalls)} |", flush=True)


if __name__ == "__main__":
    main()
