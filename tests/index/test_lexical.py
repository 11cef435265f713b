import math

import pytest

from promptflow_icl.index import lexical
from promptflow_icl.types import Passage
from tests.index.helpers import build

TEXTS = {
    "english": "The runners were running through connected tunnels.",
    "chinese": "北京是中华人民共和国的首都。",
    "decoy": "京都北面都是山，首先要看。",
    "japanese": "東京タワーは1958年に完成した。",
    "russian": "Красный замок стоит на берегу озера, среди ёлок.",
    "accents": "São Paulo and Łódź, near the Straße.",
    "greek": "Η Αθήνα είναι πόλη.",
    "http2": "Enable HTTP/2 with an extra, as this longer page explains.",
    "http": "HTTP has 2 parts.",
    "option": "Set max_keepalive_connections in the limits of the client.",
    "words": "Max connections and keepalive.",
    "cpp": "It is written in C++.",
    "c": "Written in C.",
    "band": "The The",
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    passages = [Passage(id=id, text=text) for id, text in TEXTS.items()]
    return build(passages, tmp_path_factory.mktemp("index")).corpus()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("run tunnel", "english"),
        ("北京首都", "chinese"),
        ("山", "decoy"),
        ("ﾀﾜｰ", "japanese"),
        ("１９５８", "japanese"),
        ("КРАСНОГО", "russian"),
        ("елок", "russian"),
        ("sao", "accents"),
        ("Sa\u0303o", "accents"),
        ("lodz", "accents"),
        ("strasse", "accents"),
        ("ΑΘΗΝΑ", "greek"),
        ("HTTP/2", "http2"),
        ("http2", "http2"),
        ("max_keepalive_connections", "option"),
        ("C++", "cpp"),
        ("the the", "band"),
        ('title:"tunnels AND -(runners', "english"),
        ("NOT tunnels^2 [* TO", "english"),
    ],
)
def test_bm25_finds(corpus, query, expected):
    ((row, _),) = corpus.lexical(query, 1)
    assert corpus.passages([row])[0].id == expected


def test_a_query_without_terms_matches_nothing(corpus):
    assert corpus.lexical('"?!*', 5) == []


def test_terms_are_stemmed_and_weighted_by_rarity(corpus):
    assert corpus.terms("Running Tunnels") == ["run", "tunnel"]
    assert corpus.idf("tunnel") == pytest.approx(math.log(1 + 13.5 / 1.5))
    assert corpus.idf("written") == pytest.approx(math.log(1 + 12.5 / 2.5))


def test_a_large_index_treats_a_term_in_most_passages_as_a_stop_word(tmp_path, monkeypatch):
    corpus = build(
        [Passage(text=t) for t in ("de la mer", "de rien", "de plus")], tmp_path
    ).corpus()
    assert len(corpus.lexical("de mer", 5)) == 3
    monkeypatch.setattr(lexical, "_LARGE", 2)
    assert [row for row, _ in corpus.lexical("de mer", 5)] == [0]
    assert len(corpus.lexical("de", 5)) == 3
