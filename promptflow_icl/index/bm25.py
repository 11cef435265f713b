"""BM25 over the segments of a state. Its statistics count no deleted passage."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from promptflow_icl.index.arrays import top
from promptflow_icl.index.lexical import STOP_WORDS, terms
from promptflow_icl.index.postings import PostingList
from promptflow_icl.index.segment import Segment

_K1, _B = 1.2, 0.75
# Past this many passages, a term that most of them have is a stop word.
_LARGE = 50_000
# A list this long is worth a try at skipping most of it.
_LONG_LIST = 4096


class Bm25:
    def __init__(self, segments: Sequence[Segment], count: int) -> None:
        self._segments, self._count = segments, count
        self._lookup = functools.lru_cache(2**15)(functools.partial(_lookup, segments, count))

    def idf(self, term: str) -> float:
        return self._lookup(term)[0]

    def search(self, text: str, k: int, masks: Sequence[Any]) -> list[tuple[int, float]]:
        """Up to k rows from each segment, among those that its mask marks."""
        found = {term: self._lookup(term) for term in set(terms(text))}
        common = STOP_WORDS
        if self._count > _LARGE:
            # Such a term weighs almost nothing, and takes most of the time.
            common |= {term for term, (idf, _) in found.items() if idf < math.log(2)}
        # A fixed order, so that sums round alike in every segment and every build.
        order = sorted(found.keys() - common or found, key=lambda term: (-found[term][0], term))
        hits = []
        for number, (segment, mask) in enumerate(zip(self._segments, masks, strict=True)):
            own = ((found[term][0] * (_K1 + 1), found[term][1][number]) for term in order)
            if lists := [(weight, each) for weight, each in own if each is not None]:
                positions, scores = _scored(lists, self._norms[number], mask, k)
                hits += top(scores, segment.rows[positions], k)
        return hits

    @functools.cached_property
    def _norms(self) -> list[Any]:
        """What each passage's length adds to the denominator."""
        total = sum(int(s.postings.lengths.sum(where=s.rows >= 0)) for s in self._segments)
        slope = np.float32(_K1 * _B * self._count / (total or 1))
        return [_K1 * (1 - _B) + slope * s.postings.lengths.astype("f4") for s in self._segments]


def _lookup(
    segments: Sequence[Segment], count: int, term: str
) -> tuple[float, list[PostingList | None]]:
    """A term's idf, and its list in each segment."""
    lists = [segment.postings.get(term) for segment in segments]
    having = sum(
        len(each.positions) if s.live is None else int(np.count_nonzero(s.live[each.positions]))
        for s, each in zip(segments, lists, strict=True)
        if each is not None
    )
    return math.log(1 + (count - having + 0.5) / (having + 0.5)), lists


def _scored(
    lists: list[tuple[float, PostingList]], norms: Any, mask: Any, k: int
) -> tuple[Any, Any]:
    """Positions that include the k best, with their scores. The lists come rarest first."""
    scores = np.zeros(len(norms), np.float32)
    candidates: Any = None
    most_to_come = sum(weight for weight, _ in lists)
    if mask is not None and np.count_nonzero(mask) < _LONG_LIST < len(mask):
        candidates = np.flatnonzero(mask).astype(np.uint32)
    for weight, (positions, counts) in lists:
        if len(positions) > _LONG_LIST:
            if candidates is None:
                candidates = _contenders(scores, mask, k, most_to_come)
            if candidates is not None and 8 * len(candidates) < len(positions):
                at = positions.searchsorted(candidates).clip(max=len(positions) - 1)
                at = at[positions[at] == candidates]
                positions, counts = positions[at], counts[at]
        positions, counts = positions.astype(np.intp), counts.astype(np.float32)
        scores[positions] += weight * counts / (counts + norms[positions])
        most_to_come -= weight
    if candidates is None:
        candidates = np.flatnonzero(scores > 0 if mask is None else (scores > 0) & mask)
    else:
        candidates = candidates[scores[candidates] > 0]
    return candidates, scores[candidates]


def _contenders(scores: Any, mask: Any, k: int, most_to_come: float) -> Any:
    """MaxScore: the only positions that can still reach the top k, or None if any can."""
    ahead = scores > most_to_come * 1.001
    if np.count_nonzero(ahead := ahead if mask is None else ahead & mask) < k:
        return None
    near = scores >= np.partition(scores[ahead], -k)[-k] - most_to_come * 1.0005
    return np.flatnonzero(near if mask is None else near & mask).astype(np.uint32)
