"""Refit the weights of chain search: python benchmarks/fit_chains.py DATA

It reads only the questions set aside for tuning. It starts from the weights in
promptflow_icl/index/chains/weights.json, a new feature from 0, and rewrites that file.
"""

import argparse
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from question_sets import TUNED_ARTICLES, QuestionSet, hotpotqa, mtrag, musique, xquad
from scipy.optimize import minimize

from promptflow_icl.files import write_text
from promptflow_icl.index.chains.features import Array, Chain, Pool, Question
from promptflow_icl.index.chains.search import WEIGHTS_FILE, beam, fitted_weights, gather, reread
from promptflow_icl.index.index import Index
from promptflow_icl.index.rerank import Reranker

ROUNDS = 3
PENALTY = 1.0


@dataclass
class Example:
    """A question's chains, with a row of features for each, and its right passages."""

    pool: Pool
    gold: set[int]
    importance: float
    chains: list[Chain] = field(default_factory=list)
    features: Array = field(default_factory=lambda: np.empty(0))


def tuning_sets(data: Path) -> Iterator[tuple[str, QuestionSet, float]]:
    """Each set, with how much one of its questions counts."""
    for name, asked, importance, every in [
        ("hotpotqa", hotpotqa(data / "hotpotqa/dev.json").part(200, None), 1.0, 3),
        ("2wiki", hotpotqa(data / "2wiki/train.json"), 0.7, 4),
        ("musique", musique(data / "musique/train.jsonl"), 2.0, 1),
    ]:
        yield name, asked, importance
        yield f"{name}-untitled", asked.part(0, None, every).untitled(), 0.5
    yield "xquad-en", xquad(data / "xquad/en.json", slice(TUNED_ARTICLES)).part(0, None, 6), 0.7
    yield "xquad-zh", xquad(data / "xquad/zh.json", slice(TUNED_ARTICLES)).part(0, None, 8), 0.5
    yield "mtrag", mtrag(data / "mtrag"), 0.3


def chain_features(pool: Pool, chains: Sequence[Chain], names: Sequence[str]) -> Array:
    """A chain's features are the sum of those of its steps."""
    steps = {}
    for start in {chain[:length] for chain in chains for length in range(len(chain))}:
        features, absent = pool.steps(start), np.zeros(len(pool.candidates))
        steps[start] = np.array([features.get(name, absent) for name in names], np.float32).T
    return np.array([sum(steps[c[:n]][place] for n, place in enumerate(c)) for c in chains])


def fit(examples: Sequence[Example], start: Array, penalty: float = PENALTY) -> Array:
    """Make it likely that the chain holds each right passage, and that it holds no other."""
    features = np.concatenate([example.features for example in examples]).astype(np.float32)
    sizes = [len(example.chains) for example in examples]
    offsets = np.cumsum([0, *sizes[:-1]])
    example_of = np.repeat(np.arange(len(examples)), sizes)
    # An event is a set of one question's chains, whose total probability should be high.
    events = []
    for example, offset in zip(examples, offsets, strict=True):
        marks = [[place in chain for chain in example.chains] for place in example.gold]
        marks.append([example.gold.issuperset(chain) for chain in example.chains])
        events += [offset + np.flatnonzero(marked) for marked in marks if any(marked)]
    members = np.concatenate(events)
    event_of = np.repeat(np.arange(len(events)), [len(event) for event in events])
    owners = example_of[[event[0] for event in events]]
    importance = np.array([examples[owner].importance for owner in owners])
    push = np.bincount(owners, importance, len(examples))[example_of]

    def loss(weights: Array) -> tuple[float, Array]:
        scores = (features @ weights.astype(np.float32)).astype(float)
        odds = np.exp((scores - np.maximum.reduceat(scores, offsets)[example_of]).clip(-600))
        shares = odds / np.bincount(example_of, odds)[example_of]
        chances = np.bincount(event_of, shares[members])
        pull = np.bincount(members, (importance / chances)[event_of], len(shares))
        slope = ((push - pull) * shares).astype(np.float32) @ features
        value = penalty * weights @ weights - importance @ np.log(chances)
        return float(value), slope + 2 * penalty * weights

    return np.array(minimize(loss, start, jac=True, method="L-BFGS-B").x)


def refit(examples: Sequence[Example], names: Sequence[str], weights: dict[str, float]) -> None:
    found = fit(examples, np.array([weights[name] for name in names]))
    weights.update(zip(names, found.round(2).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--every", type=int, default=1, help="use every Nth question")
    parser.add_argument("--indexes", type=Path, default=Path("indexes/tuning"))
    parser.add_argument("--out", type=Path, default=WEIGHTS_FILE)
    options = parser.parse_args()
    weights = defaultdict(float, fitted_weights())

    examples = []
    for name, asked, importance in tuning_sets(options.data):
        print(f"Searching {name}", flush=True)
        corpus = Index.build(asked.passages, options.indexes / name).corpus()
        for question, right in asked.questions[:: options.every]:
            pool = gather(Question(corpus, question), weights)
            if gold := {n for n, found in enumerate(pool.candidates) if found.passage.id in right}:
                examples.append(Example(pool, gold, importance))

    names = [*examples[0].pool.steps(()), *examples[0].pool.steps((0,))]
    for number in range(ROUNDS):
        print(f"Fitting, round {number + 1} of {ROUNDS}", flush=True)
        for example in examples:
            # Chains of earlier rounds stay, or the weights would swing back to their mistakes.
            chains = itertools.chain(beam(example.pool, weights), example.chains)
            example.chains = list(dict.fromkeys(chains))
            example.features = chain_features(example.pool, example.chains, names)
        refit(examples, names, weights)

    print("Fitting the reranker's weights", flush=True)
    doubtful, reranker, read_names = [], Reranker(), []
    for example in examples:
        scored = beam(example.pool, weights)
        if read := reread(example.pool, scored, reranker):
            example.chains, example.features = list(scored), np.array(list(read.values())).T
            doubtful.append(example)
            read_names = list(read)
    refit(doubtful, read_names, weights)
    write_text(
        options.out, json.dumps({n: weights[n] for n in names + read_names}, indent=2) + "\n"
    )


if __name__ == "__main__":
    main()
