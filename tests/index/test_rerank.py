import pytest

from promptflow_icl.errors import LMUnavailable
from promptflow_icl.index.index import Index
from promptflow_icl.index.rerank import Reranker
from promptflow_icl.types import Passage

PAIRS = [
    ("Who directed Alien?", "Rice is a cereal that grows in flooded fields in much of Asia."),
    ("Who directed Alien?", "Alien was directed by Ridley Scott."),
]

# Model-written: a question, the passage that answers it, and others in its language.
LANGUAGES = {
    "russian": (
        "Когда построили маяк на острове?",
        "Маяк на северном острове построили в 1874 году из местного гранита.",
        ["Когда идёт дождь, рынок закрыт.", "Мост построили за год.", "На острове живут тюлени."],
        "Поезд номер {} отправляется со станции рано утром.",
    ),
    "spanish": (
        "¿Cuándo se construyó el faro de la isla?",
        "Con granito local se construyó en 1874 el faro que guía a los barcos hacia la isla.",
        [
            "¿Cuándo se abre el mercado?",
            "El puente se construyó pronto.",
            "Es la isla de las focas.",
        ],
        "El tren número {} sale de la estación por la mañana.",
    ),
    "chinese": (
        "岛上的灯塔是什么时候建成的？",
        "北岛的灯塔于1874年用当地花岗岩建成。",
        ["市场几点开门？", "大桥一年就建成了。", "岛上住着海豹。"],
        "第{}次列车清晨从车站出发。",
    ),
}


def test_nothing_loads_until_there_is_something_to_score(tmp_path):
    assert Reranker(str(tmp_path / "absent")).score([]) == []


@pytest.mark.slow
def test_scores_come_in_the_order_of_the_pairs():
    rice, alien = Reranker().score(PAIRS)
    assert rice < 0 < alien


@pytest.mark.slow
def test_an_english_model_declines_scripts_that_it_cannot_read():
    for language in "russian", "chinese":
        assert Reranker().score([LANGUAGES[language][:2]]) is None
    assert Reranker().score([("Who was Alfonso Cuarón's producer in São Paulo?", "Nobody.")])


@pytest.mark.slow
def test_a_folder_that_is_no_model_is_named(tmp_path):
    with pytest.raises(LMUnavailable, match=f"Cannot load the reranker '{tmp_path}'"):
        Reranker(str(tmp_path)).score(PAIRS)


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
def test_english_models_do_not_bury_bm25s_best_in_another_language(tmp_path, language):
    question, answer, near, filler = LANGUAGES[language]
    texts = [*near, *map(filler.format, range(15)), answer]
    index = Index.build([Passage(text=text) for text in texts], tmp_path / "index")
    assert texts[index.corpus().lexical(question, 1)[0][0]] == answer
    assert answer in [passage.text for passage in index.search(question, 3)]
    assert answer in [passage.text for passage in index.search_chains(question, 3)]


@pytest.mark.gpu
def test_a_gpu_gives_the_scores_of_the_cpu():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    on_cpu = Reranker(device="cpu").score(PAIRS)
    assert Reranker(device="cuda").score(PAIRS) == pytest.approx(on_cpu, abs=0.3)
