import pytest

from promptflow_icl.index.index import Index
from promptflow_icl.types import Passage
from tests.index.helpers import build, edition

TEXTS = {
    "timeout": "Set a timeout on the client.",
    "rooms": "Accommodation is booked by running the travel tool in the house.",
    "lake": "Замок стоит на берегу озера.",
    "merger": "The merger with Zenithal is secret.",
}
PASSAGES = [Passage(id=id, text=text, source=id) for id, text in TEXTS.items()] + edition("old", 40)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return build(PASSAGES, tmp_path_factory.mktemp("index"))


@pytest.mark.parametrize(
    ("typed", "right", "found"),
    [
        ("timout?", "timeout?", "timeout"),
        ("Itmeout", "Timeout", "timeout"),
        ("acomodation", "accommodation", "rooms"),
        ("runnign", "running", "rooms"),
        ("бирегу", "берегу", "lake"),
    ],
)
def test_a_misspelt_word_finds_its_passage(index, typed, right, found):
    assert index.corrected(typed) == right
    assert index.search(typed, 1)[0].id == index.search_chains(typed, 1)[0].id == found


@pytest.mark.parametrize("query", ["timeouts clients", "toil", "tamout", "item77", "a_timout"])
def test_known_short_far_and_coded_words_stay(index, query):
    assert index.corrected(query) == query


def test_no_word_comes_from_outside_a_view(index):
    assert index.corrected("Zenithel") == "Zenithal"
    assert index.where(source="timeout").corrected("Zenithel") == "Zenithel"


@pytest.mark.slow
def test_a_common_word_that_no_passage_has_is_no_slip(tmp_path):
    assert Index.build(PASSAGES[:4], tmp_path).corrected("horse timout") == "horse timeout"
