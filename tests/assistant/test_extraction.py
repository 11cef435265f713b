"""The reader that needs no chat model, with stand-ins for its small models."""

import pytest

import promptflow_icl as icl
from promptflow_icl.assistant import extraction, follow_ups
from promptflow_icl.assistant.conversation import Exchange
from promptflow_icl.assistant.documents import Documents
from promptflow_icl.assistant.models import Span
from promptflow_icl.index.lexical import terms
from promptflow_icl.index.rerank import Reranker
from promptflow_icl.testing import FakeLM
from tests.helpers import Shelf, WordEmbedder


@pytest.fixture
def finds(monkeypatch):
    """Sets what the span reader finds. The reranker counts shared terms."""

    def score(_, pairs):
        return [2.0 * len(set(terms(asked)) & set(terms(text))) - 3 for asked, text in pairs]

    def finds(value):
        def span(_, text):
            at = text.find(value)
            return Span(10, at, at + len(value)) if at >= 0 else Span(-3, 0, 0)

        for module in (extraction, follow_ups):
            monkeypatch.setattr(module, "answer_span", span)

    monkeypatch.setattr(Reranker, "score", score)
    monkeypatch.setattr(extraction, "answer_logit", lambda *_: 1.0)
    monkeypatch.setattr(extraction, "load_embedder", WordEmbedder)
    monkeypatch.setattr("promptflow_icl.assistant.assistant.kind_of_small_talk", lambda *_, **__: 0)
    finds("\0")
    return finds


def extracted(question, text):
    cited = extraction.extract([icl.Passage(text=text, score=2)], question)
    return cited and cited.text


def test_a_value_is_shown_in_its_own_sentence_or_list_item(finds):
    finds("100")
    text = "Two limits:\n- idle connections. (Default 20)\n- total connections. (Default 100)"
    assert extracted("how many total connections", text) == "total connections. (Default 100)"


def test_text_without_full_stops_is_cut_around_the_value(finds):
    finds("100")
    answer = extracted("fee amount", f"{'word ' * 150}fee amount 100 {'word ' * 150}")
    assert "fee amount 100" in answer and len(answer.split()) <= 80


@pytest.mark.parametrize(
    "steps",
    [
        "To reset the router:\n\n```\nreset --all\n```",
        "To reset the router:\n\n1. Unplug it.\n2. Wait. Count to ten.\n3. Plug it in.",
    ],
)
def test_a_way_to_do_something_comes_with_its_code_or_steps(finds, steps):
    assert extracted("reset router", f"Welcome home.\n\n{steps}\n\nCables cost extra.") == steps


def test_a_near_miss_and_an_unrelated_question_are_declined(finds):
    text = "Set timeout with a flag."
    assert extracted("set timeout", text) == text
    assert (extracted("set dns timeout", text), extracted("bake bread", text)) == (None, None)


def test_a_prefix_that_turns_a_word_round_is_not_corrected_as_a_slip(tmp_path):
    passages = [icl.Passage(text="Install it, and set a timeout.")]
    index = icl.Index.build(passages, tmp_path, embedder=WordEmbedder(), reranker=None)
    assert Documents(index).corrected("uninstall  timout?") == "uninstall  timeout?"


def test_a_pronoun_is_read_as_the_subject_that_the_documents_speak_of(finds):
    finds("Ridley Scott")
    directed = "Ridley Scott directed Alien."
    index = Shelf(Film=directed, A="Mann was born in Chicago.", B="Ridley Scott was born in 1937.")
    history = [icl.Message("user", "Who directed Alien?"), icl.Message("assistant", directed)]
    answer = icl.Assistant(index).ask("When was he born?", history)
    assert (answer.query, answer.answer) == ("When was Ridley Scott born?", index.passages[2].text)


def test_a_chain_of_follow_ups_keeps_its_topic_and_not_the_one_before(finds):
    exchanges = [
        Exchange("What is a proxy?", "A proxy relays."),
        Exchange("What is a timeout?", "A timeout is a limit."),
        Exchange("Is it on?", "Yes."),
    ]
    readings = follow_ups.readings("What is its default?", exchanges)
    assert "What is timeout's default?" in readings and "proxy" not in str(readings)


@pytest.mark.parametrize(
    ("reply", "expected"), [("The fee is 900.", "The fee is 100."), ("unanswerable", None)]
)
def test_the_documents_speak_where_a_chat_model_was_wrong_but_not_where_it_declined(
    finds, reply, expected
):
    finds("100")
    assistant = icl.Assistant(Shelf(Fees="The fee is 100."), verify=lambda *_: False)
    with icl.using(FakeLM(reply)):
        assert assistant.ask("What is the fee?").answer == expected
