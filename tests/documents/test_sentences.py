import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptflow_icl.documents.sentences import sentence_spans, sentences


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. Okafor met J. R. Vale in the U.S. on Monday.", "She left, e.g. by train."],
        ["Call os.Path.Join first.", "Version 1.2.3 has it."],
        ["Wham! is a band.", "Is it?", "Yes."],
        ["The lease is signed by\nMaria Chen each year.", "It then renews."],
        ["यह पहला है।", "वह दूसरा है।"],
        ["Это первый дом.", "Это второй."],
    ],
)
def test_prose_is_cut_only_where_a_sentence_ends(expected):
    assert sentences(" ".join(expected)) == expected


def test_chinese_needs_no_space_after_a_full_stop():
    assert sentences("门开了。“进来。”他说！") == ["门开了。", "“进来。”", "他说！"]


@pytest.mark.parametrize(
    "lines",
    [
        ["Bring these", "- a rope", "- a lamp"],
        ["1. Open the lid", "2. Pour"],
        ["plan | price", "plan: pro | price: 9", "plan: free | price: 0"],
        ["name: Kettle", "unit price: 20"],
    ],
)
def test_a_row_or_an_item_is_a_sentence_of_its_own(lines):
    assert sentences("\n".join(lines)) == lines


def test_a_blank_line_ends_a_sentence():
    assert sentence_spans(" no stop \r\n\r\nhere ") == [(1, 8), (13, 17)]


@settings(deadline=None, max_examples=100, database=None)
@given(st.text('aA .?\n"(|-1。😀\ud800', max_size=60))
def test_no_text_is_lost_or_repeated(text):
    assert "".join("".join(sentences(text)).split()) == "".join(text.split())
