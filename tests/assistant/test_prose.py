import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptflow_icl.assistant.prose import fenced, names, sentences
from promptflow_icl.assistant.questions import leans, subjects, wants_phrase


def split(text):
    return [text[start:end] for start, end in sentences(text)]


def test_sentences_survive_initials_wraps_and_lists_and_keep_their_code():
    text = "Dr. J. Smith came,\nand left. Run it:\n\n>>> x. Y\n1\n\n1. Open it\n2. Shut it"
    assert split(text) == [
        "Dr. J. Smith came,\nand left.",
        "Run it:\n\n>>> x. Y\n1",
        "1. Open it",
        "2. Shut it",
    ]


@pytest.mark.parametrize("code", ["pip install tool", "tool run --fast", "server:\n  port: 80"])
def test_shell_and_yaml_are_fenced(code):
    assert (
        fenced(f"Do this:\n\n{code}\n\nThen rest.") == f"Do this:\n\n```\n{code}\n```\n\nThen rest."
    )


def test_only_the_asking_sentence_has_subjects_and_a_users_amount_is_none():
    assert subjects("How do I claim $40 in Peru? Answer in Markdown.") == {"peru"}
    assert subjects("What was the revenue in 2022?") == {"2022"}


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text(alphabet="aB1.:=( \n>$#。", max_size=60))
def test_sentences_and_fences_lose_and_double_nothing(text):
    assert "".join("".join(split(text)).split()) == "".join(text.split())
    assert fenced(text).replace("```", "").split() == text.split()


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("How do I use HTTP/3?", {"http", "3", "http3"}),
        ("Does gRPC work in Peru? Maybe not.", {"grpc", "peru"}),
        ("How Do I Set The Timeout", set()),
        ("Who is Ada Lovelace?", {"ada", "lovelac"}),
    ],
)
def test_names_are_what_no_other_word_can_stand_for(text, found):
    assert names(text) == found


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Where was he born?", True),
        ("How do I disable it?", True),
        ("What about async?", True),
        ("Why?", True),
        ("How do I do that in tests?", True),
        ("Is it possible to upload files?", False),
        ("Is it true that dogs are welcome?", False),
        ("What is IT support's number?", False),
        ("Can employees bring their cars?", False),
        ("How do I open a client and close it?", False),
        ("Which request that fails is retried?", False),
    ],
)
def test_a_question_leans_on_the_history_when_a_pronoun_points_out_of_it(question, expected):
    assert leans(question) is expected


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("In what year did it open?", True),
        ("How many are there?", True),
        ("How do I find out which version it is?", False),
        ("Does it follow redirects when asked?", False),
        ("What is the difference between them?", False),
    ],
)
def test_only_a_question_of_fact_gets_a_phrase(question, expected):
    assert wants_phrase(question) is expected
