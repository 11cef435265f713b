import pytest

import promptflow_icl as icl
from promptflow_icl.cli.assistant import READER
from promptflow_icl.files import bundled

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def assistant(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    return icl.Assistant(icl.Index.build(bundled("indexes/sample-corpus"), folder))


def test_the_embedded_default_answers_follows_up_changes_topic_and_declines(assistant):
    history = []
    with icl.using(READER):
        for question, expected in [
            ("Who designed the Sydney Opera House?", "Jørn Utzon"),
            ("When did he receive the Pritzker Prize?", "2003"),
            ("what is the capital of peru", "Lima"),
            ("What is the population of Peru?", None),
        ]:
            answer = assistant.ask(question, history)
            assert answer.answer == expected
            assert all(expected in cited.quote for cited in answer.citations)
            history += [icl.Message("user", question), icl.Message("assistant", answer.text)]


@pytest.mark.parametrize(
    ("question", "declines"),
    [
        ("How long does sick leave last?", True),
        ("What is the monthly fee?", True),
        ("How long is the warranty?", True),
        ("What is the yearly fee?", False),
    ],
)
def test_a_near_miss_by_one_word_is_declined_and_a_synonym_is_not(tmp_path, question, declines):
    texts = ["Parental leave lasts 16 weeks.", "The annual fee is 120 euros."]
    index = icl.Index.build([icl.Passage(text=text) for text in texts], tmp_path)
    with icl.using(READER):
        assert (icl.Assistant(index).ask(question).answer is None) == declines


def test_a_chat_model_on_vllm_streams_a_cited_answer(assistant, vllm_url):
    said = []
    with icl.using(vllm_url):
        answer = assistant.ask.watch(said.append, "Who directed Alien?").value
    assert "Ridley Scott" in answer.answer and said[-1] == answer.answer
    assert "Alien (film)" in [cited.title for cited in answer.citations]
