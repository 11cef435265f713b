"""One-hop search: BM25 and vectors fused, then a cross-encoder on the best few."""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from promptflow_icl.documents import sentences as splitter
from promptflow_icl.index.corpus import Corpus
from promptflow_icl.index.lexical import dotted_numbers
from promptflow_icl.index.rerank import Scorer
from promptflow_icl.index.spelling import corrected
from promptflow_icl.types import Passage, Vectors

_DEPTH = 50
_RERANKED = 10
_EXCERPT_TERMS = 80
_DENSE_WEIGHT = 0.7
_RERANKER_WEIGHT = 1.2
_CLEAR_LEAD = 0.8  # The most that the second may score, as a share of the first.

# For holding a version that the query names, and again for its being the passage's first.
_VERSION_BONUS = 2.0

_AT_MOST_300 = re.compile(r"\S.{0,300}(?=\s|\Z)|\S.{0,300}", re.S)


@dataclass(frozen=True)
class Hits:
    """What BM25 and the vectors found, best first, by row, on scales whose best score is 1."""

    vector: Vectors
    lexical: dict[int, float]
    dense: dict[int, float]
    fused: dict[int, float]


def search(corpus: Corpus, query: str, k: int, reranker: Scorer | None) -> list[Passage]:
    """The k passages that best match the query, best first."""
    if k <= 0 or not query.strip():
        return []
    # The typed word stays, since it may be a right one that only the models can match.
    query = corrected(corpus, query, keep_typed=True)
    hits = hybrid(corpus, query, k)
    scores = with_version_bonus(corpus, query, hits.fused)
    if reranker is not None:
        rows = list(scores)[:_RERANKED]
        texts = [excerpt(corpus, p, query, _EXCERPT_TERMS) for p in corpus.passages(rows)]
        if logits := reranker.score([(query, str(text)) for text in texts]):
            # The bonus is never negative, so rows that were not read stay below those that were.
            marks = standardised(logits)
            for row, mark in zip(rows, marks, strict=True):
                scores[row] += _RERANKER_WEIGHT * (mark - min(marks))
    return best(corpus, with_bm25_leader(scores, hits), k)


def hybrid(corpus: Corpus, query: str, k: int = 0) -> Hits:
    """Fuse scores, not ranks: a clear lead in BM25 then outlasts an embedder that only guesses."""
    vector = corpus.embed_query(query)
    by_terms = corpus.lexical(query, max(k, _DEPTH))
    by_vector = corpus.dense(vector, max(k, _DEPTH))
    lexical = _scaled(by_terms, 0.0)
    # Cosines have no natural zero, and each embedder has its own range.
    dense = _scaled(by_vector, by_vector[:_DEPTH][-1][1] if by_vector else 0.0)
    fused = {r: lexical.get(r, 0.0) + _DENSE_WEIGHT * dense.get(r, 0.0) for r in lexical | dense}
    return Hits(vector, lexical, dense, dict(sorted(fused.items(), key=lambda item: -item[1])))


def with_version_bonus(corpus: Corpus, query: str, scores: dict[int, float]) -> dict[int, float]:
    """Lift passages about a dotted number in the query: the models take 1.4.2 for 2.4.1."""
    # A number that most passages have, such as the product's one version, tells none apart.
    rarest = corpus.idf("\0")
    asked = {
        n: max(map(corpus.idf, corpus.terms(n)), default=0) / rarest
        for n in dotted_numbers(query)[:8]
    }
    lifted = dict(scores)
    for row, passage in zip(scores, corpus.passages(scores) if asked else (), strict=False):
        held = dotted_numbers(str(passage))
        rarities = [asked[n] * (1 + (n == held[0])) for n in asked.keys() & held]
        lifted[row] += _VERSION_BONUS * max(rarities, default=0.0)
    return dict(sorted(lifted.items(), key=lambda item: -item[1]))


def with_bm25_leader(scores: dict[int, float], hits: Hits) -> dict[int, float]:
    """Keep BM25's clear winner in the top three: the models may not know the query's language."""
    leaders, top = list(hits.lexical)[:2], sorted(scores.values(), reverse=True)[:3]
    if not leaders or any(hits.lexical[second] > _CLEAR_LEAD for second in leaders[1:]):
        return scores
    if scores.get(leaders[0], 0.0) > top[-1]:
        return scores
    # Listed first, so that it wins the tie with the third.
    return {leaders[0]: top[-1]} | {r: score for r, score in scores.items() if r != leaders[0]}


def best(corpus: Corpus, scores: Mapping[int, float], k: int) -> list[Passage]:
    """The passages of the k rows that score highest, with their scores."""
    rows = sorted(scores, key=lambda row: -scores[row])[:k]
    return [replace(p, score=scores[r]) for r, p in zip(rows, corpus.passages(rows), strict=True)]


def sentences(text: str) -> list[str]:
    """A long sentence comes in parts, so that an excerpt stays short."""
    return [part for whole in splitter.sentences(text) for part in _AT_MOST_300.findall(whole)]


def excerpt(corpus: Corpus, passage: Passage, query: str, length: int) -> Passage:
    """The passage, cut to about `length` terms of the sentences that best cover the query."""
    parts = sentences(passage.text)
    terms = [corpus.terms(part) for part in parts]
    wanted = {term: corpus.idf(term) for term in corpus.terms(query)}
    matches = {n: [t for t in dict.fromkeys(own) if t in wanted] for n, own in enumerate(terms)}
    kept = []
    while matches and length > 0:
        # Of equals the first wins, since an opening says what the passage is about.
        pick = max(matches, key=lambda number: sum(wanted[term] for term in matches[number]))
        kept.append(pick)
        length -= len(terms[pick]) or 1
        wanted.update({term: wanted[term] / 4 for term in matches.pop(pick)})
    return replace(passage, text=" ".join(parts[number] for number in sorted(kept)))


def standardised(scores: Sequence[float]) -> list[float]:
    """Scores as deviations from their mean, which puts every reranker on one scale."""
    if not scores:
        return []
    mean, spread = statistics.fmean(scores), statistics.pstdev(scores)
    return [(score - mean) / (spread or 1.0) for score in scores]


def _scaled(hits: Sequence[tuple[int, float]], floor: float) -> dict[int, float]:
    return {row: max(score - floor, 0.0) / ((hits[0][1] - floor) or 1.0) for row, score in hits}
