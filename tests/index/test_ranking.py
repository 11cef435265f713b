import pytest

from promptflow_icl.index.ranking import excerpt, search, sentences
from promptflow_icl.types import Passage
from tests.index.helpers import build

TEAS = [Passage(id=f"tea{n}", text=f"Steep tea number{n} in hot water.") for n in range(30)]


class Prefers:
    """A reranker that likes one word, on a scale of its own."""

    def __init__(self, word, scale=1.0, shift=0.0):
        self.word, self.scale, self.shift = word, scale, shift

    def score(self, pairs):
        return [(self.word in text) * self.scale + self.shift for _, text in pairs]


class Illiterate:
    def score(self, pairs):
        return None


@pytest.fixture
def teas(tmp_path):
    return build(TEAS, tmp_path / "index").corpus()


def ids(passages):
    return [passage.id for passage in passages]


@pytest.mark.parametrize("reranker", [None, Prefers("number", shift=-9)])
def test_results_come_best_first_for_any_k(teas, reranker):
    found = search(teas, "tea number7", 100, reranker)
    assert found[0].id == "tea7"
    assert sorted(ids(found)) == sorted(ids(TEAS))
    assert [p.score for p in found] == sorted((p.score for p in found), reverse=True)
    assert search(teas, "tea number7", 3, reranker) == found[:3]


def test_an_empty_query_or_view_finds_nothing(tmp_path):
    index = build(TEAS, tmp_path / "index")
    assert search(index.corpus(), " \n", 5, Prefers("tea")) == []
    assert search(index.where(title="none").corpus(), "tea", 5, Prefers("tea")) == []


@pytest.mark.parametrize(("scale", "shift"), [(0.001, 0.5), (20, -11)])
def test_a_reranker_counts_the_same_on_any_scale(teas, scale, shift):
    fifth = search(teas, "hot tea", 5, None)[4]
    word = fifth.text.split()[2] + " "
    assert search(teas, "hot tea", 1, Prefers(word, scale, shift)) == [fifth]


def test_a_reranker_that_cannot_read_the_query_changes_nothing(teas):
    assert search(teas, "hot tea", 9, Illiterate()) == search(teas, "hot tea", 9, None)


def test_what_bm25_clearly_finds_survives_models_that_guess(tmp_path):
    spanish = Passage(id="es", text="El pingüino anida durante el invierno austral.")
    corpus = build([*TEAS, spanish], tmp_path / "index").corpus()
    assert "es" in ids(search(corpus, "pingüino invierno tea", 3, Prefers("Steep")))


def test_an_excerpt_reaches_the_last_line_of_a_long_passage(teas):
    text = "Nothing happened on that day. " * 300 + "The key is under the mat."
    short = str(excerpt(teas, Passage(title="Diary", text=text), "Where is the key?", 20))
    assert short.startswith("Diary: Nothing happened")
    assert short.endswith("The key is under the mat.")
    assert len(short) < 150


@pytest.mark.parametrize("text", ["word " * 500, "字" * 1000, "x" * 1000, "A.\n\nb\nc! d"])
def test_sentences_are_short_and_lose_nothing(text):
    parts = sentences(text)
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert max(map(len, parts)) < 310


def test_an_initial_ends_no_sentence():
    assert sentences("By B. Reeves Eason. It won.") == ["By B. Reeves Eason.", "It won."]
    assert sentences("你好。再见。") == ["你好。", "再见。"]


def test_the_notes_of_a_version_come_before_those_that_mention_it_or_look_like_it(tmp_path):
    notes = {
        "2.4.1": "What changed: nothing.",
        "1.4.3": "What changed: a fault of 1.4.2 is mended.",
        "1.4.2": "Large reports can be exported again, and the login page loads its fonts.",
    }
    corpus = build([*TEAS, *(Passage(id=v, title=v, text=t) for v, t in notes.items())], tmp_path)
    assert ids(search(corpus.corpus(), "What changed in v1.4.2?", 3, None)) == [*notes][::-1]
