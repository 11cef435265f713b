from dataclasses import replace

import pytest

from promptflow_icl.index.chains.search import search_chains
from promptflow_icl.index.index import Index
from promptflow_icl.index.ranking import search
from promptflow_icl.types import Passage
from tests.index.helpers import build
from tests.index.test_ranking import Illiterate, Prefers, ids

# Model-written, about people and places that do not exist.
FACTS = {
    "Salt Harvest": "Salt Harvest is a 1961 film directed by Ines Valdor. It stars Tom Quill.",
    "Night Ferry": "Night Ferry is a 1974 film directed by Oskar Brandel.",
    "Ines Valdor": "Ines Valdor (1920-1999) was a director, born in Port Merrow.",
    "Oskar Brandel": "Oskar Brandel (1931-2004) was a director, born in Aldwick.",
    "Tom Quill": "Tom Quill was an actor who kept bees.",
    "Port Merrow": "Port Merrow is a town at the mouth of the river Senn.",
}
OTHERS = {
    f"{first} {last}": f"{first} {last} is a film director who was born in a city by a river."
    for first in ["Ada", "Ben", "Cleo", "Dov", "Eli", "Fay"]
    for last in ["Marsh", "Noble", "Oakes", "Pike", "Reed"]
}
PASSAGES = [Passage(id=title, title=title, text=text) for title, text in (OTHERS | FACTS).items()]
TWO_HOPS = "In which city was the director of the film Salt Harvest born?"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return build(PASSAGES, tmp_path_factory.mktemp("chains") / "index").corpus()


def test_the_second_hop_comes_before_passages_that_only_look_like_the_question(corpus):
    assert "Ines Valdor" not in ids(search(corpus, TWO_HOPS, 2, None))
    assert ids(search_chains(corpus, TWO_HOPS, 2, None)) == ["Salt Harvest", "Ines Valdor"]


def test_a_chain_may_have_three_passages(corpus):
    question = (
        "The mouth of which river is at the town where the director of Salt Harvest was born?"
    )
    found = ids(search_chains(corpus, question, 3, None))
    assert set(found) == {"Salt Harvest", "Ines Valdor", "Port Merrow"}


def test_a_chain_may_have_two_branches(corpus):
    question = "Which film has the director who was born first, Salt Harvest or Night Ferry?"
    found = ids(search_chains(corpus, question, 5, None))
    assert set(found) > {"Salt Harvest", "Night Ferry", "Ines Valdor", "Oskar Brandel"}


def test_a_shared_name_bridges_passages_without_titles(tmp_path):
    untitled = build([replace(p, title="") for p in PASSAGES], tmp_path / "index").corpus()
    assert set(ids(search_chains(untitled, TWO_HOPS, 2, None))) == {"Salt Harvest", "Ines Valdor"}


def test_a_hyperlink_bridges_pages_that_share_no_name(tmp_path):
    def found(folder, link):
        folder.mkdir()
        (folder / "pump.md").write_text(f"# Bilge pump\n\nThe bilge pump is kept by {link}.")
        (folder / "crew.md").write_text("# Deck crew\n\nRing extension 4471 at any hour.")
        for n in range(30):
            (folder / f"{n}.md").write_text(f"# Desk {n}\n\nThe phone here is kept in a drawer.")
        corpus = build(folder, folder.with_suffix(".index")).corpus()
        return [
            p.source
            for p in search_chains(corpus, "How do I reach the bilge pump's team?", 2, None)
        ]

    assert "crew.md" not in found(tmp_path / "plain", "this team")
    assert found(tmp_path / "linked", "[this team](crew.md)") == ["pump.md", "crew.md"]


def test_a_single_hop_question_gets_its_passage_first(corpus):
    assert ids(search_chains(corpus, "Who kept bees?", 1, None)) == ["Tom Quill"]


def test_a_filter_holds_along_the_chain(tmp_path):
    view = build(PASSAGES, tmp_path / "index").where(title=["Salt Harvest", "Tom Quill"])
    assert ids(search_chains(view.corpus(), TWO_HOPS, 5, None)) == ["Salt Harvest", "Tom Quill"]
    assert search_chains(view.where(title="none").corpus(), TWO_HOPS, 5, None) == []


@pytest.mark.parametrize("question", [TWO_HOPS, "?", "who", "zzz", "河", "Salt river " * 5000])
def test_any_question_gives_every_passage_once_with_a_probability(corpus, question):
    found = search_chains(corpus, question, 1000, Prefers("river"))
    assert sorted(ids(found)) == sorted(ids(PASSAGES))
    scores = [passage.score for passage in found]
    assert scores == sorted(scores, reverse=True)
    assert 0 <= scores[-1] < scores[0] <= 1


@pytest.mark.parametrize("text", ["Salt.", "...", "Salt is here. " * 10])
def test_an_index_of_one_passage_gives_it(tmp_path, text):
    only = build([Passage(id="only", text=text)], tmp_path / "index").corpus()
    assert ids(search_chains(only, "Where is salt?", 3, Prefers("Salt"))) == ["only"]


def test_the_reranker_settles_doubt_on_any_scale(corpus):
    question = "Which director called Marsh was born by a river?"
    plain = search_chains(corpus, question, 3, None)
    assert search_chains(corpus, question, 3, Illiterate()) == plain
    for scale, shift in (0.001, 0.5), (20, -11):
        # It reads pairs, so either of the best pair may come first.
        assert plain[2] in search_chains(corpus, question, 2, Prefers(plain[2].title, scale, shift))


@pytest.mark.slow
def test_the_default_models_find_the_pair(tmp_path):
    index = Index.build(PASSAGES, tmp_path / "index")
    assert ids(index.search_chains(TWO_HOPS, 2)) == ["Salt Harvest", "Ines Valdor"]
