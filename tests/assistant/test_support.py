"""What a chat model's reply becomes, once it has been checked against the passages."""

from concurrent.futures import Future

import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import Shelf

TEXT = (
    "Parental leave lasts 16 weeks. It is approved by the team lead, and pays 10000 euros. "
    "The logs store no personal information.\n\nclient = hr.Client(timeout=10.0)"
    "\n\nIt takes 5 days."
)


def checked(reply, instruction="", question="How long does parental leave last?"):
    assistant = icl.Assistant(Shelf(Leave=TEXT), judge=None, instruction=instruction)
    with icl.using(FakeLM(reply)):
        return assistant.ask(question).answer


@pytest.mark.parametrize(
    "reply",
    [
        "The passage does not state how long it lasts.",
        "Its length is not mentioned in the passages.",
        "There is no mention of that.",
        "The provided text doesn't mention it.",
        "I'm unable to answer that.",
        "The answer is unanswerable.",
    ],
)
def test_a_refusal_in_the_models_own_words_declines(reply):
    assert checked(reply) is None


@pytest.mark.parametrize(
    ("reply", "instruction"),
    [
        ("The logs store no personal information.", ""),
        ("According to the provided passages, it lasts 16 weeks (Passage 1) [1, 2].", ""),
        ("## Parental Leave Process\n\n1. It lasts **16 weeks**.\n2. It pays 10,000 euros.", ""),
        ("Yes.", ""),
        ("It takes five days.", ""),
        ("It takes no more than 5 days.", ""),
        ("There are two steps:\n- The team lead approves it.\n- It takes 5 days.", ""),
        ("Ten urlop trwa 16 tygodni.", "Answer in Polish."),
        ("The logs do not store personal information.", ""),
        ("If a timeout is not given, it takes 5 days.", ""),
        ("Call the client:\n\n```python\nc = hr.Client(timeout=10)\n```", ""),
        ("Leave:\n- The team lead approves it.\nPay:\n- The team lead approves it.", ""),
        ('{\n  "duration_weeks": 16,\n  "approved": "team lead"\n}', "Reply as JSON."),
        ("Die Elternzeit dauert 16 Wochen.", "Answer in German."),
        ("育儿假为16周。", "请用中文回答。"),
    ],
)  # fmt: skip
def test_a_good_reply_passes_whole(reply, instruction):
    assert checked(reply, instruction) == reply


@pytest.mark.parametrize(
    ("reply", "instruction"),
    [
        ("Employees also receive unlimited free cars plus generous bonuses.", "Be brief."),
        ("It is approved by the team lead, **Margaret**.", ""),
        ("It is approved by the team lead: Margaret.", ""),
        ("Parental leave lasts twenty weeks.", ""),
        ("52.", ""),
        ("Staff get unlimited holidays in Hawaii.", "Answer in the user's language."),
        ("Parental leave lasts six weeks.", ""),
        ("Parental leave lasts 5 days.", ""),
        ("The logs store personal information.", ""),
        ("It is not approved by the team lead.", ""),
        ("You can have as much time off as you like.", "Use plain language."),
        ("You can have as much time off as you like.", "You work at Café Müller."),
        ("You can have as much time off as you like.", "Answer in the user's language."),
        ("It takes 10.5 days.", ""),
        ("```sh\npip install leave-pro --force\n```", ""),
        ("```\nclient.set_timeout(10)\n```", ""),
        ("Die Elternzeit dauert 52 Wochen.", "Answer in German."),
        (icl.Completion("Parental leave lasts 16 weeks and is approved by the", cut=True), ""),
    ],
)
def test_an_invented_or_unfinished_reply_gives_way_to_the_passage(reply, instruction):
    assert checked(reply, instruction).startswith(TEXT[:60])


def test_a_yes_needs_the_questions_words_to_be_in_the_passage():
    question = "Is parental leave approved in full, abroad?"
    assert "abroad" not in str(checked("Yes, parental leave is full abroad.", question=question))


@pytest.mark.parametrize("ramble", ["It is up to Bob. ", "and so on and so forth, ", "<passage>"])
def test_a_model_that_strays_and_never_ends_is_not_waited_for(ramble):
    class Endless(FakeLM):
        def submit(self, request, on_text=None, /):
            on_text(ramble * 40)
            return Future()

    with icl.using(Endless("")):
        answer = icl.Assistant(Shelf(Leave=TEXT), judge=None).ask("How long is parental leave?")
    assert answer.answer.startswith(TEXT[:60])


def test_a_figure_is_not_lent_to_a_kind_of_thing_that_no_passage_has():
    answer = checked("Sick leave lasts 16 weeks.", question="How many weeks does sick leave last?")
    assert answer.startswith(TEXT[:60])


def test_an_echo_of_the_prompt_ends_the_answer():
    assert checked("It lasts 16 weeks.\n<passage>\nLeave: Parental") == "It lasts 16 weeks."


def test_a_thought_with_no_opening_tag_is_not_the_reply():
    reply = "Hmm, a hard one.\nLet me read.</think>It lasts 16 weeks."
    assert checked(reply) == "It lasts 16 weeks."


def test_a_user_s_wrong_figure_is_not_confirmed():
    question = "I heard 20 weeks. How long does parental leave last?"
    assert checked("Yes, parental leave lasts 20 weeks.", question=question) is None
    assert "not 20" in checked("It lasts 16 weeks, not 20.", question=question)


def test_a_sentence_with_figures_from_two_passages_cites_both():
    index = Shelf(Leave="Parental leave lasts 16 weeks.", Days="Staff get 28 days of paid leave.")
    with icl.using(FakeLM("Parental leave lasts 16 weeks, and staff get 28 days of paid leave.")):
        answer = icl.Assistant(index, judge=None).ask("How long does parental leave last?")
    assert {cited.title for cited in answer.citations} == {"Leave", "Days"}
