import pytest

from promptflow_icl.index.chains.links import first_name, mentions, names
from promptflow_icl.names import title_key
from promptflow_icl.types import Passage
from tests.index.helpers import build


@pytest.mark.parametrize(
    ("title", "key"),
    [
        ("Alien (film)", "alien"),
        ("São  Paulo", "sao paulo"),
        ("Ridley_Scott", "ridley scott"),
        ("Dwight H. Little", "dwight h little"),
        ("(Untitled)", "untitled"),
        ("Москва", "москва"),
        ("北京 (城市)", "北 京"),
        ("", ""),
        ("?!", ""),
    ],
)
def test_a_title_is_keyed_as_running_text_would_give_it(title, key):
    assert title_key(title) == key


def titled(tmp_path, *titles):
    passages = [Passage(title=title, text=f"Entry {n}.") for n, title in enumerate(titles)]
    return build(passages, tmp_path / "index").corpus()


def test_a_title_inside_a_longer_one_is_no_mention(tmp_path):
    corpus = titled(tmp_path, "York", "New York", "New York Times", "Art", "Times Square")
    assert mentions(corpus, "She started at the New York Times.") == {"new york times": [2]}
    assert mentions(corpus, "From New York to York") == {"new york": [1], "york": [0]}


def test_a_title_is_found_in_text_without_spaces(tmp_path):
    assert mentions(titled(tmp_path, "上海", "北京大学"), "他毕业于北京大学。") == {
        "北 京 大 学": [1]
    }


def test_a_title_that_many_chunks_share_gives_only_its_first_few(tmp_path):
    assert mentions(titled(tmp_path, *["Guide"] * 50), "See the guide.") == {"guide": [0, 1, 2, 3]}


def test_names_end_at_commas_and_may_follow_a_sentences_first_word():
    found = names("In South Shields, Ridley Scott met nobody.")
    assert {"south shields", "ridley scott"} <= found
    assert not {"shields ridley", "nobody", "scott"} & found


def test_the_opening_name_stands_for_a_missing_title():
    assert first_name("King of the Sierras is a 1938 film.") == "King of the Sierras"
    assert first_name("it rained.") == ""
