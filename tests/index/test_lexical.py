import math

import pytest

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
    "version": "Release v1.4.2 is out, with a fix for the export of large reports.",
    "digits": "Release 2.4.1.",
    "arabic": "كَتَبَ الطَّالِبُ",
    "hebrew": "שָׁלוֹם עֲלֵיכֶם",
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
        ("release 1.4.2?", "version"),
        ("الطالب", "arabic"),
        ("الطـــالب", "arabic"),
        ("שלום", "hebrew"),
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
    assert corpus.idf("tunnel") == pytest.approx(math.log(1 + 17.5 / 1.5))
    assert corpus.idf("written") == pytest.approx(math.log(1 + 16.5 / 2.5))
