"""Replies of chatty models: each gives the right value, or none."""

import re
from datetime import datetime, time
from typing import Literal

import pytest
from pydantic import BaseModel, Field

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import ask, prompt_of, returning, run

Mood = Literal["positive", "negative"]


class Letter(BaseModel):
    subject: str
    body: str


class Song(BaseModel):
    title: str
    year: int | None = None


class Paint(BaseModel):
    shade: str | None = None
    litres: int = 0


class Basket(BaseModel):
    paints: list[Paint] = []


class Distance(BaseModel):
    miles: int = Field(validation_alias="in_miles", description="距離")


@pytest.mark.parametrize(
    ("kind", "written", "value"),
    [
        (Mood, "Negative\n\nNothing in it is positive.", "negative"),
        (Mood, "**Positive** - the writer is glad.", "positive"),
        (bool, "Yes, the sum is right.", True),
        (bool, "No. Whales are mammals.", False),
        (
            Letter,
            '{"subject": "Re", "body": "Body: none"}',
            Letter(subject="Re", body="Body: none"),
        ),
        (Letter, '{"subject": "Hi", "body": "A,\\n\\nB"}', Letter(subject="Hi", body="A,\n\nB")),
        (Letter, "Body: A,\n\nB\nSubject: Hi", Letter(subject="Hi", body="A,\n\nB")),
        (Letter, "Here:\n```\nSubject: Hi\nBody: B\n```\nEnjoy!", Letter(subject="Hi", body="B")),
        (Letter, "* **Subject:** Hi\n* **Body:** B", Letter(subject="Hi", body="B")),
        (Song, "Year: 1971\nTitle: Blue", Song(title="Blue", year=1971)),
        (Song, '{"Title": "Blue", "Year": "1,971"}', Song(title="Blue", year=1971)),
        (Song, '{"title": "None", "year": null, "note": 1}', Song(title="None")),
        (Paint, "{}", Paint()),
        (
            Basket,
            'Empty is {"paints": []}. Yours:\n```\n{"paints": [{}]}\n```',
            Basket(paints=[{}]),
        ),
        (list[str], "Sure:\n- a\n- b\n\nAnything else?", ["a", "b"]),
    ],
)
def test_reads_a_clear_reply_at_once(kind, written, value):
    assert run(returning(kind), [written])[0].value == value


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        (Mood, "Positive, or perhaps negative"),
        (Mood, "positive\nnegative"),
        (Mood, "Positive\n\nFinal answer: negative"),
        (bool, "No doubt"),
        (Letter, "Subject: Hi\nBody: B\n\nTell me if you need more!"),
        (Letter, "Subject: Hi\nFrom: Bo\nBody: B"),
        (Letter, "Subject: A\nBody: B\nSubject: C\nBody: D"),
        (Letter, "Of course!\nBody: B"),
        (Song, "I could not find a song."),
        (Song, "{'title': 'Blue'}"),
        (Song, "Title: Blue, Year: 1971"),
        (Song, '{"title": "Blue", "title": "Red"}'),
        (Song, '{"title": "Blue", "released": 1971}'),
        (Paint, '{"paint": {"shade": "teal"}}'),
        (Basket, '{"paints": [{"colour": "teal"}]}'),
        (Basket, 'Empty is {"paints": []}, and yours is {"paints": [{}]}'),
        (Basket, 'Empty is {"paints": []}. Yours:\n```\n{"paints": [{"litres": "x"}]}\n```'),
        (Basket, 'Empty is {"paints": []}, and yours is {"paints": [{'),
        (list[str], "Good:\n- a\nBad:\n- b"),
        (list[str], "- a\n  - part of a"),
    ],
)
def test_an_unclear_reply_gives_no_value(kind, written):
    with icl.using(FakeLM(written)), pytest.raises(icl.ParseError):
        returning(kind)("Why?")


@pytest.mark.parametrize("written", ["{'title': 'Blue'}", "1. Title: Blue\n2. Year: 1971"])
def test_a_base_model_s_whole_reply_is_not_put_in_the_first_field(written):
    with icl.using(FakeLM(written, mode="completion")), pytest.raises(icl.ParseError):
        returning(Song)("Why?")


def test_a_chat_model_s_text_goes_on_past_an_input_s_label_and_a_base_model_s_ends():
    written = "Gladly.\n\n**Question:** What is rain?\nAnswer: Water."
    assert run(ask, [written])[0].value == written
    assert run(ask, [written], mode="completion")[0].value == "Gladly."
    with icl.using(FakeLM(written)):
        assert "".join(ask.stream("Write a quiz.")) == written


def test_only_a_true_echo_of_the_input_is_dropped():
    card = "Question: What is rain?\nAnswer: Water."
    assert run(ask, [card], "Write a flash card.")[0].value == card
    with icl.using(FakeLM(card)):
        assert "".join(ask.stream("What is rain?")) == "Water."


def test_answers_that_disagree_are_asked_for_again():
    replies = ["Hm.\nAnswer: Lyon\nNo, wait.\nAnswer: Paris", "Paris"]
    result, lm = run(icl.chain_of_thought()(ask), replies)
    assert (result.value, len(lm.requests)) == ("Paris", 2)


def test_a_chat_model_is_asked_for_a_record_as_json_in_the_template_s_words():
    class Verdict(BaseModel):
        mood: Mood | None
        is_spam: bool
        note: str = ""

    template = icl.Template(labels={"mood": "Tone"}, words={"positive": "warm"})
    demo = icl.Example({"question": "Hi"}, Verdict(mood="positive", is_spam=False, note="a\nb"))
    step = icl.few_shot([demo])(returning(Verdict, template=template, stop="\n"))
    result, lm = run(step, ['{\n"Tone": "warm",\n"is_spam": true}'])
    assert result.value == Verdict(mood="positive", is_spam=True)
    [request] = lm.requests
    assert (
        request.prompt.messages[2].content == '{"Tone": "warm", "is_spam": false, "note": "a\\nb"}'
    )
    assert request.constraint.json["properties"]["Tone"] == {"enum": ["warm", "negative", None]}
    assert (request.constraint.json["required"], request.stop) == (["Tone", "is_spam"], ())


def test_a_record_after_a_rationale_is_read_in_either_form():
    step = icl.chain_of_thought()(returning(Song))
    for answer in ('Answer: {"title": "Blue", "year": 1971}', "Year: 1971\nTitle: Blue"):
        result, _ = run(step, [f"It is hers.\n{answer}"])
        assert (result.value, result.rationale) == (Song(title="Blue", year=1971), "It is hers.")


def test_a_schema_and_its_demonstration_use_the_same_keys_and_real_letters():
    demo = icl.Example({"question": "How far?"}, [Distance(in_miles=3)])
    prompt = str(prompt_of(icl.few_shot([demo])(returning(list[Distance])), "Why?"))
    assert '"required": ["in_miles"]' in prompt
    assert '[{"in_miles":3}]' in prompt
    assert "距離" in prompt


@pytest.mark.parametrize(("kind", "value"), [(int, 10), (str, "10")])
def test_a_rationale_that_comes_after_the_answer_is_no_part_of_it(kind, value):
    step, reply = icl.chain_of_thought()(returning(kind)), "Answer: 10\n\nReasoning: \n12 - 2."
    result, _ = run(step, [reply])
    assert (result.value, result.rationale) == (value, "12 - 2.")
    with icl.using(FakeLM([reply])):
        assert kind is int or "".join(step.stream("Why?")) == "10"


@pytest.mark.parametrize(
    ("kind", "written", "value"),
    [
        (int, "Answer: 10", 10),
        (time, "2:30 pm", time(14, 30)),
        (time, "12:05am", time(0, 5)),
        (datetime, "2030-05-05T03:00 PM", datetime(2030, 5, 5, 15)),
    ],
)
def test_the_constraint_lets_a_model_finish_what_it_has_begun(kind, written, value):
    result, lm = run(returning(kind), [written])
    assert re.fullmatch(lm.requests[0].constraint.regex, written)
    assert result.value == value


@pytest.mark.parametrize("written", ["2:30", "14:30 am"])
def test_an_unclear_time_is_asked_for_again(written):
    assert run(returning(time), [written, "14:30"])[0].usage.requests == 2


def test_a_chat_model_is_told_to_write_a_number_alone_unless_it_has_more_to_do():
    def double(number: int) -> int:
        """Doubles."""

    def is_told(step, **fake):
        return "Write nothing else." in str(prompt_of(step, "Why?", **fake))

    number = returning(int)
    assert is_told(number)
    assert not is_told(number, mode="completion")
    assert not any(map(is_told, [icl.chain_of_thought()(number), icl.react([double])(number)]))


def test_a_dict_is_described_without_keys_that_the_model_would_copy():
    shown = str(prompt_of(returning(dict[str, int]), "Why?"))
    assert "Answer is a JSON object, with integer values." in shown
