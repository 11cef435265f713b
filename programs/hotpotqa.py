"""Multihop question answering, five ways, after Demonstrate-Search-Predict (Khattab et al. 2022).

python programs/hotpotqa.py                           a small sample
python programs/hotpotqa.py --data dev --limit 200    the real questions
python programs/hotpotqa.py --help                    every flag
"""

from pathlib import Path

import promptflow_icl as icl
from promptflow_icl.cli.hotpotqa import QA, Setup, main

WORDING = Path(__file__).resolve().parents[1] / "templates"


@icl.step(max_tokens=48, stop="\n")
def recall(question: str) -> str:
    """Answer the question with a short phrase."""
    raise NotImplementedError


@icl.step(template=WORDING / "hotpotqa.toml", max_tokens=48, stop="\n")
def answer(context: list[icl.Passage], question: str) -> str:
    raise NotImplementedError


@icl.chain_of_thought()
@icl.step(template=WORDING / "hotpotqa-reason.toml", max_tokens=128, stop="\n")
def reason(context: list[icl.Passage], question: str) -> str:
    raise NotImplementedError


@icl.chain_of_thought()
@icl.step(template=WORDING / "hotpotqa-hop.toml", max_tokens=128, stop="\n")
def hop(context: list[icl.Passage], question: str) -> str:
    raise NotImplementedError


def shown(s: Setup) -> icl.Strategy:
    """Question-answer pairs teach a decoder to be brief. flan-t5 is brief already."""
    usual = 0 if s.model.mode == "seq2seq" else 4
    return icl.few_shot(s.train, k=usual if s.shots is None else s.shots, seed=s.seed)


def voted(s: Setup) -> icl.Strategy:
    return icl.self_consistency(n=s.votes or 1)


def vanilla(s: Setup) -> QA:
    """The model alone."""
    return voted(s)(shown(s)(recall))


def retrieve_read(s: Setup) -> QA:
    """One search for the question, then an answer."""
    return icl.retrieve(s.index, k=s.k or 4)(voted(s)(shown(s)(answer)))


def self_ask(s: Setup) -> QA:
    """The model asks itself follow-up questions, and answers each from a search."""
    return icl.self_ask(s.index, follow_ups=s.hops, k=s.k or 4)(voted(s)(shown(s)(answer)))


def multihop(s: Setup) -> QA:
    """Chains of passages. A large model adds queries of its own; a small one's find nothing new."""
    queries = int(s.model_is_large) if s.queries is None else s.queries
    likely = None if s.k else 0.2  # Each unlikely passage distracts a small reader.
    search = icl.multihop(s.index, s.hops, k=s.k or 4, queries=queries, min_score=likely)
    return search(voted(s)(shown(s)(answer)))


def dsp(s: Setup) -> QA:
    """The paper's recipe: 16 demonstrations, 3 of them traced; 10 queries a hop; 20 votes."""

    def over(index: icl.Retriever, queries: int, votes: int) -> QA:
        demonstrate = icl.few_shot(s.train, k=16 if s.shots is None else s.shots, seed=s.seed)
        search = icl.multihop(index, s.hops, k=s.k or 5, queries=queries, query=hop)
        predict = icl.self_consistency(n=votes)
        return search(predict(demonstrate(reason)))

    program = over(s.index, queries=10 if s.queries is None else s.queries, votes=s.votes or 20)
    if s.loading:
        return program
    # Training questions are answered greedily, over their own paragraphs.
    greedy = over(s.train_index, queries=int(s.queries != 0), votes=1)
    return program.load(icl.bootstrap(greedy, s.train, icl.exact_match, k=3, seed=s.seed))


METHODS = {
    "vanilla": vanilla,
    "retrieve-read": retrieve_read,
    "self-ask": self_ask,
    "multihop": multihop,
    "dsp": dsp,
}


def best(s: Setup) -> str:
    """Rationales and votes pay off only once a model can reason."""
    return "dsp" if s.model_is_large and s.model.mode != "seq2seq" else "multihop"


if __name__ == "__main__":
    main(METHODS, best, default_lm="hf:google/flan-t5-base")
