import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptflow_icl.documents.chunking import Fit, split_passage
from promptflow_icl.errors import DataError
from promptflow_icl.types import Passage

WORDS = Fit(lambda text: len(text.split()), 20)


def pieces(text, fit=WORDS, **fields):
    return [chunk.passage for chunk in split_passage(Passage(text=text, **fields), fit)]


def test_a_passage_that_fits_is_returned_as_it_is():
    passage = Passage(id="7", title="T", text="  exact \n text ")
    assert split_passage(passage, WORDS)[0].passage is passage


def test_pieces_are_numbered_and_end_at_sentences():
    sentences = [f"Sentence {n} has exactly twelve words in it, no more, no less." for n in "abc"]
    found = pieces(" ".join(sentences), id="p", title="T", metadata={"k": 1})
    assert [(p.id, p.title, p.text, p.metadata) for p in found] == [
        (id, "T", text, {"k": 1}) for id, text in zip(["p", "p#2", "p#3"], sentences, strict=True)
    ]


def test_chinese_is_cut_at_its_own_full_stops():
    text = "".join(f"这是第{n}个句子，它没有空格。" for n in range(200))
    found = pieces(text, Fit(len, 60))
    assert "".join(p.text for p in found) == text
    assert all(p.text.endswith("。") and len(p.text) <= 60 for p in found)


def test_code_is_cut_between_lines_and_keeps_its_indentation():
    code = "\n".join(f"    value_{n} = compute(a, b)  # Step {n}. Done" for n in range(30))
    assert "\n".join(p.text for p in pieces(code)) == code


def test_an_overlong_title_is_shortened_and_can_still_be_found():
    title = " ".join(f"t{n}" for n in range(50))
    found = pieces("The fact.", title=title)
    assert all(WORDS.holds(str(p)) and title.startswith(p.title) for p in found)
    assert " ".join(p.text for p in found).split() == [*title.split(), "The", "fact."]


@settings(deadline=None, max_examples=150, database=None)
@given(st.text("ab .\n:。A", max_size=300), st.text("ab ", max_size=40), st.integers(4, 60))
def test_every_piece_fits_and_no_text_is_lost(text, title, limit):
    found = pieces(text, Fit(len, limit), title=title)
    assert all(len(str(p)) <= limit for p in found)
    whole = text if found[0].title == title else title + text
    assert "".join("".join(p.text for p in found).split()) == "".join(whole.split())


@pytest.mark.parametrize("unit", ["x", "字", "word ", "Same line.\n"])
def test_the_tokenizer_reads_a_huge_text_only_a_few_times(unit):
    text, read = unit * (1_000_000 // len(unit)), []
    found = pieces(text, Fit(lambda piece: read.append(len(piece)) or len(piece) // 4, 254))
    assert sum(read) < 5 * len(text) and len(read) < 3 * len(found) < 7_000


def test_a_limit_with_no_room_for_one_character_is_an_error():
    with pytest.raises(DataError, match="max_tokens=2"):
        pieces("字字", Fit(lambda text: len(text.encode()), 2))


def test_a_new_first_paragraph_does_not_shift_the_chunks_after_it():
    rng, fit = random.Random(0), Fit(lambda text: len(text) // 4, 254)
    text = "\n\n".join(f"Item {n}" + " word" * rng.randint(20, 70) for n in range(300))
    before, after = set(pieces(text, fit)), set(pieces("New " * 60 + "\n\n" + text, fit))
    assert 1 <= len(after - before) <= 3
    assert len(text) / 4 / len(before) > 127
