"""Multihop search: score chains of one to four passages, and rank passages by their chains."""

import functools
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np

from promptflow_icl.index.chains.features import (
    Array,
    Candidate,
    Chain,
    Features,
    Pool,
    Question,
    columns,
)
from promptflow_icl.index.corpus import Corpus
from promptflow_icl.index.ranking import best, excerpt, hybrid, standardised
from promptflow_icl.index.rerank import Scorer
from promptflow_icl.index.spelling import corrected
from promptflow_icl.types import Passage

T = TypeVar("T")
Weights: TypeAlias = Mapping[str, float]
Chains: TypeAlias = dict[Chain, float]

WEIGHTS_FILE = Path(__file__).with_name("weights.json")

_BEAM = (8, 8, 5)  # How many chains of one, two and three passages are made longer.
_KEPT = 60  # Chains of each length.
_FOLLOWED = 4  # Chains that get searches of their own, at each of two hops.
_SURE = 0.15  # With less variance than this in the passages' probabilities, nothing is reranked.
_READ_ALONE, _TERMS_ALONE = 5, 60
_READ_AS_HOPS, _TERMS_AS_HOP = 8, 45


def search_chains(corpus: Corpus, question: str, k: int, reranker: Scorer | None) -> list[Passage]:
    """The k passages most likely to be among those that answer the question together.

    A passage's score is that probability.
    """
    if k <= 0 or not question.strip():
        return []
    question = corrected(corpus, question)
    asked = Question(corpus, question)
    if not asked.hits.fused:
        return []
    weights = fitted_weights()
    pool = gather(asked, weights)
    chains = beam(pool, weights)
    if reranker is not None and (features := reread(pool, chains, reranker)):
        chains = dict(zip(chains, weigh(features, weights).tolist(), strict=True))
    scores = {pool.candidates[place].row: share for place, share in marginals(chains).items()}
    if k > len(scores):
        scores |= {row: 0.0 for row in hybrid(corpus, question, k).fused if row not in scores}
    return best(corpus, scores, k)


@functools.cache
def fitted_weights() -> Weights:
    return dict(json.loads(WEIGHTS_FILE.read_text(encoding="utf-8")))


def weigh(features: Features, weights: Weights) -> Array:
    return np.array(np.dot([weights[name] for name in features], list(features.values())))


def gather(question: Question, weights: Weights) -> Pool:
    """What the question finds, then what its best passages find, then what its best pairs find."""
    candidates: dict[int, Candidate] = {}

    def grown(found: Iterable[int]) -> Pool:
        rows = [row for row in dict.fromkeys(found) if row not in candidates]
        for row, passage in zip(rows, question.corpus.passages(rows), strict=True):
            candidates[row] = Candidate(question, row, passage)
        return Pool(question, candidates.values())

    hits = question.hits
    titles = sorted(question.titles, key=len, reverse=True)[:8]
    named = [row for title in titles for row in question.titles[title]]
    pool = grown([*list(hits.fused)[:20], *list(hits.lexical)[:5], *list(hits.dense)[:5], *named])
    chains: Chains = {(): 0.0}
    for _ in range(2):
        chains = _extended(pool, chains, weights, _FOLLOWED)
        pool = grown(row for chain in chains for row in _leads(pool, chain))
    return pool


def beam(pool: Pool, weights: Weights) -> Chains:
    """The best chains of each length, with their scores."""
    level = _extended(pool, {(): 0.0}, weights, _KEPT)
    chains = dict(level)
    for width in _BEAM:
        level = _extended(pool, dict(itertools.islice(level.items(), width)), weights, _KEPT)
        chains |= level
    return chains


def marginals(chains: Chains) -> dict[int, float]:
    """For each passage, the probability of all the chains that hold it."""
    shares: dict[int, float] = {}
    for chain, share in _softmax(chains).items():
        for place in chain:
            shares[place] = min(shares.get(place, 0.0) + share, 1.0)
    return shares


def reread(pool: Pool, chains: Chains, reranker: Scorer) -> Features:
    """Features of each chain after the reranker has read the likeliest passages and hops.

    There are none if the order is already clear, or if the reranker cannot read the question.
    """
    if sum(share * (1 - share) for share in marginals(chains).values()) < _SURE:
        return {}
    question = pool.question
    places = _likeliest(chains, iter, _READ_ALONE)
    hops = _likeliest(chains, itertools.pairwise, _READ_AS_HOPS)
    asked = [(question.text, place, _TERMS_ALONE) for place in places]
    asked += [(_follow_up(pool, one, two), two, _TERMS_AS_HOP) for one, two in hops]
    pairs = [
        (query, str(excerpt(question.corpus, pool.candidates[place].passage, query, length)))
        for query, place, length in asked
    ]
    if not (logits := reranker.score(pairs)):
        return {}
    alone = dict(zip(places, standardised(logits[: len(places)]), strict=True))
    as_hop = dict(zip(hops, standardised(logits[len(places) :]), strict=True))
    unread = min(alone.values())

    def features(chain: Chain) -> dict[str, float]:
        return {
            "read.score_before": chains[chain],
            "read.hop_count": len(chain) - 1,
            "read.first": alone.get(chain[0], unread),
            "read.others": sum(alone.get(place, unread) for place in chain[1:]),
            "read.hops": sum(as_hop.get(hop, 0.0) for hop in itertools.pairwise(chain)),
            "read.unread_hops": sum(hop not in as_hop for hop in itertools.pairwise(chain)),
        }

    return columns([features(chain) for chain in chains])


def _likeliest(chains: Chains, parts: Callable[[Chain], Iterable[T]], count: int) -> list[T]:
    """The passages or hops that weigh most. The odds are flattened, to take in long shots."""
    totals: defaultdict[T, float] = defaultdict(float)
    for chain, share in _softmax({chain: score / 2 for chain, score in chains.items()}).items():
        for part in parts(chain):
            totals[part] += share
    return sorted(totals, key=lambda part: -totals[part])[:count]


def _follow_up(pool: Pool, one: int, two: int) -> str:
    """The question without the rare words that one passage has, with the name that leads on."""
    question, known = pool.question, pool.candidates[one].terms

    def answered(word: str) -> bool:
        terms = question.corpus.terms(word)
        rare = min(map(question.idf, terms), default=0.0) > question.top_idf / 4
        return rare and known.issuperset(terms)

    kept = itertools.filterfalse(answered, question.text.rstrip("?").split())
    return " ".join([*kept, pool.bridges[one, two]]).strip()


def _extended(pool: Pool, chains: Chains, weights: Weights, keep: int) -> Chains:
    """The best chains that are one passage longer, best first."""
    longer = {
        (*chain, place): score + step
        for chain, score in chains.items()
        for place, step in enumerate(weigh(pool.steps(chain), weights).tolist())
        if place not in chain
    }
    return {chain: longer[chain] for chain in sorted(longer, key=lambda c: -longer[c])[:keep]}


def _leads(pool: Pool, chain: Chain) -> list[int]:
    """Rows that may come next: those linked, and those with a name and the question's rest."""
    question, last = pool.question, pool.candidates[chain[-1]]
    corpus, rest = question.corpus, _unanswered(pool, chain)
    names = sorted(
        (name for name in last.names if question.rarity(name)),
        key=lambda name: (-last.around(name)[0] @ question.weights - question.rarity(name), name),
    )
    hits = corpus.lexical(f"{rest} {last.passage.text[:600]}", 4) + corpus.lexical(rest, 2)
    for name in names[:10]:
        hits += corpus.lexical(f"{rest} {name}", 2)
    between = question.hits.vector + corpus.vectors([last.row])[0]
    hits += corpus.dense(between / (np.linalg.norm(between) or 1), 4)
    return [*list(last.linked)[:10], *(row for row, _ in hits)]


def _unanswered(pool: Pool, chain: Chain) -> str:
    """The words of the question that no passage of the chain has."""
    known = set().union(*(pool.candidates[place].terms for place in chain))
    terms = pool.question.corpus.terms
    return " ".join(word for word in pool.question.text.split() if set(terms(word)) - known)


def _softmax(chains: Chains) -> Chains:
    odds = np.exp(np.array(list(chains.values())) - max(chains.values()))
    return dict(zip(chains, (odds / odds.sum()).tolist(), strict=True))
