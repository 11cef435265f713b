"""The assistant with its real small models."""

import pytest

import promptflow_icl as icl
from promptflow_icl.assistant.small_talk import kind_of_small_talk
from promptflow_icl.assistant.verification import is_supported
from promptflow_icl.files import bundled

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def assistant(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    return icl.Assistant(icl.Index.build(bundled("indexes/sample-corpus"), folder))


def test_the_embedded_default_answers_follows_up_changes_topic_and_declines(assistant):
    history = []
    for question, expected in [
        ("Who designed the Sydney Opera House?", "Jørn Utzon"),
        ("cheers, very useful", "welcome"),
        ("When did he receive the Pritzker Prize?", "2003"),
        ("what is the capital of peru", "Lima"),
        ("What is the population of Peru?", "could not find"),
    ]:
        answer = assistant.ask(question, history)
        assert expected in answer.text and len(answer.text.split()) < 60
        assert all(expected in cited.quote for cited in answer.citations)
        history += [icl.Message("user", question), icl.Message("assistant", answer.text)]


def test_a_near_miss_by_one_word_is_declined_and_a_synonym_is_not(tmp_path):
    texts = ["Parental leave lasts 16 weeks.", "The annual fee is 120 euros."]
    ask = icl.Assistant(icl.Index.build([icl.Passage(text=t) for t in texts], tmp_path)).ask
    expected = {
        "How long does sick leave last?": None,
        "What is the monthly fee?": None,
        "How long is the warranty?": None,
        "What is the yearly fee?": texts[1],
    }
    assert {question: ask(question).answer for question in expected} == expected


def test_a_short_document_tells_a_rival_word_from_a_missing_question_word(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    (folder / "leave.md").write_text(
        "# Leave\n\n## Holidays\n\nEmployees get 28 days of paid holiday a year.\n\n"
        "## Parental leave\n\nParental leave lasts 16 weeks. It is approved by the team lead.\n"
    )
    ask = icl.Assistant(icl.Index.build(folder, tmp_path / "index")).ask
    assert ask("How long does sick leave last?").answer is None
    assert "28 days" in ask("How many days of vacation do I get?").text


def test_small_talk_is_told_by_its_meaning():
    kinds = {
        "thank you so much": "thanks",
        "what are you able to do?": "about",
        "thanks, and who approves it?": None,
        "what can the client do?": None,
    }
    assert {text: kind_of_small_talk(text, by_meaning=True) for text in kinds} == kinds


def test_the_entailment_model_takes_a_paraphrase_and_no_mix_of_two_sentences():
    passage = "The team lead approves leave. The director approves budgets."
    assert is_supported(passage, "Leave is approved by the team lead.")
    assert not is_supported(passage, "The director approves leave.")


def test_a_chat_model_on_vllm_streams_a_cited_answer(assistant, vllm_url):
    said = []
    with icl.using(vllm_url):
        answer = assistant.ask.watch(said.append, "What is the capital of Peru?").value
    assert "Lima" in answer.text and said[-1] == answer.answer
    assert answer.citations and all("Lima" in cited.quote for cited in answer.citations)
