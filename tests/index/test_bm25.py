import math
import random
from collections import Counter

import numpy as np
import pytest

from promptflow_icl.index.index import Index
from promptflow_icl.types import Passage


class Tiny:
    def embed_queries(self, texts):
        return np.ones((len(texts), 2))

    embed_passages = embed_queries


def textbook(passages, query):
    counts = [Counter(passage.text.split()) for passage in passages]
    mean = sum(count.total() for count in counts) / len(counts)
    scores = Counter()
    for term in set(query.split()):
        having = [row for row, count in enumerate(counts) if term in count]
        idf = math.log(1 + (len(counts) - len(having) + 0.5) / (len(having) + 0.5))
        for row in having:
            times, length = counts[row][term], counts[row].total()
            scores[row] += idf * 2.2 * times / (times + 1.2 * (0.25 + 0.75 * length / mean))
    return scores


def test_scores_are_the_textbooks_after_updates_and_under_filters(tmp_path):
    chance = random.Random(0)

    def text(length):
        return " ".join(f"w{int(300 ** chance.random())}" for _ in range(length))

    # Enough for lists that a search skips through, and for more than one block of postings.
    passages = [
        Passage(id=str(n), text=text(chance.randint(1, 25)), metadata={"shelf": n % 20})
        for n in range(12_100)
    ]
    index = Index.build(passages[:12_000], tmp_path, embedder=Tiny(), reranker=None)
    index.update(passages := passages[12_000:] + passages[300:12_000])
    assert len(list(tmp_path.glob("segment-*"))) == 2
    for query in [f"w1 w2 {text(length)}" for length in (0, 1, 2, 4, 8)]:
        expected = textbook(passages, query)
        for shelves in range(20), range(15), range(1):
            hits = index.where(shelf=shelves).corpus().lexical(query, 10)
            own = [s for row, s in expected.items() if passages[row].metadata["shelf"] in shelves]
            assert [score for _, score in hits] == pytest.approx(sorted(own)[:-11:-1], rel=1e-5)
            assert dict(hits) == pytest.approx({row: expected[row] for row, _ in hits}, rel=1e-5)


@pytest.mark.slow
def test_a_large_index_treats_a_term_in_most_passages_as_a_stop_word(tmp_path):
    passages = [Passage(text="de la mer"), *[Passage(text="de rien")] * 50_000]
    corpus = Index.build(passages, tmp_path, embedder=Tiny(), reranker=None).corpus()
    assert [row for row, _ in corpus.lexical("de mer", 5)] == [0]
    assert len(corpus.lexical("de", 5)) == 5
