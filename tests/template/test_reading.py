import enum
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, field_validator

import promptflow_icl as icl
from promptflow_icl.template.parse import Parser
from promptflow_icl.template.render import write_reply
from promptflow_icl.testing import FakeLM
from tests.helpers import ask, returning, run

Sentiment = Literal["positive", "negative"]
CODE = "Use this:\n\n```yaml\nx: 1\n\nQuestion: what\n```\n\nDone."


class Colour(enum.Enum):
    DARK_RED = 1
    BLUE = 2


class Person(BaseModel):
    name: str
    age: int
    city: str | None = None

    @field_validator("age")
    @classmethod
    def plausible(cls, age):
        if age > 150:
            raise ValueError("nobody is that old")
        return age


class Team(BaseModel):
    members: list[Person]


class Note(BaseModel):
    name: str


class Verdict(BaseModel):
    answer: str
    final_answer: bool


class Named(BaseModel):
    title: str
    last_name: str
    name: str


ADA = Person(name="Ada", age=36)


@pytest.mark.parametrize("mode", ["chat", "completion", "seq2seq"])
@pytest.mark.parametrize(
    ("kind", "written", "value"),
    [
        (str, "Paris", "Paris"),
        (str, " Answer: Paris", "Paris"),
        (str, "One.\n\nTwo.\n\nThree.", "One.\n\nTwo.\n\nThree."),
        (str, CODE, CODE),
        (str, "<think>Answer: Lyon? No.</think>Paris", "Paris"),
        (str, "Answer: Lyon? No.</think>Paris", "Paris"),
        (str, "Close <think> with </think>.", "Close <think> with </think>."),
        (str, "**Answer: Paris**", "Paris"),
        (str, "Question: Why?\nAnswer: Paris", "Paris"),
        (str, "Question: Where exactly?", "Question: Where exactly?"),
        (list[Colour], '["Blue", 1]', [Colour.BLUE, Colour.DARK_RED]),
        (list[Sentiment], '["Positive"]', ["positive"]),
        (Person, "**Name: Ada**\n**Age: 36**", ADA),
        (int, "1,234", 1234),
        (int, "$18", 18),
        (int, "18.", 18),
        (int, "18.0", 18),
        (int, "−2", -2),
        (int, "-$5", -5),
        (int, "3 months", 3),
        (Note, r'Name: "\ud800"', Note(name=r'"\ud800"')),
        (Named, "Dr\nLast name: King\nName: Ada", Named(title="Dr", last_name="King", name="Ada")),
        (int, "The answer is 18 eggs.", 18),
        (int, "12345678901234567890123", 12345678901234567890123),
        (float, "1/36", 1 / 36),
        (float, "-2.5e3", -2500),
        (float, ".5", 0.5),
        (bool, "Yes.", True),
        (bool, "no", False),
        (bool, "True", True),
        (Sentiment, "Positive.", "positive"),
        (Sentiment, "**negative**", "negative"),
        (Literal["C", "C++"], "c++", "C++"),
        (Literal[1, 2, 3], "2", 2),
        (Literal["None", "Some"] | None, "None", "None"),
        (Colour, "dark red", Colour.DARK_RED),
        (date, "1972-03-02", date(1972, 3, 2)),
        (date, "March 2nd, 1972.", date(1972, 3, 2)),
        (list[str], '["a, b", "c"]', ["a, b", "c"]),
        (list[str], "- a\n- b", ["a", "b"]),
        (list[str], "Here they are:\n1. a [1]\n2) b", ["a [1]", "b"]),
        (list[str], '```json\n["a"]\n```', ["a"]),
        (list[str], "[]", []),
        (list[int], "* 1,000\n* -2", [1000, -2]),
        (list[Person], '[{"name": "Ada", "age": 36}]', [ADA]),
        (Person, "Ada\nAge: 36", ADA),
        (Person, "Sure!\n**Name:** Ada\n**Age:** 36\nCity: None", ADA),
        (Person, '```json\n{"name": "Ada", "age": 36}\n```', ADA),
        (Person, 'Here she is: {"name": "Ada", "age": 36}', ADA),
        (Team, 'Use {braces}: {"members": [{"name": "Ada", "age": 36}]}.', Team(members=[ADA])),
        (int | None, "None", None),
        (int | None, "null", None),
        (int | None, "0", 0),
        (Person | None, "null", None),
    ],
)
def test_reads_what_models_write(kind, written, value, mode):
    result, lm = run(returning(kind), [written], mode=mode)
    assert result.value == value
    assert len(lm.requests) == 1


@pytest.mark.parametrize(
    "written",
    [
        "It lies on the Seine. Answer: Paris",
        "It lies on the Seine.\n**Answer:** Paris",
        "Reasoning: It lies on the Seine.\n\nFinal answer: Paris",
    ],
)
def test_reads_a_rationale_and_its_answer(written):
    result, _ = run(icl.chain_of_thought()(ask), [written])
    assert (result.value, result.rationale) == ("Paris", "It lies on the Seine.")


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        (int, "18.5"),
        (int, "12 or 13"),
        (int, "1,5"),
        (int, "0,125"),
        (int, "1e999"),
        (float, "3 fifths"),
        (Literal["!", "?"], "..."),
        (list[float], "[NaN]"),
        (list[float], f"[{'9' * 400}]"),
        (list[list[str]], '[["a"] ["b"], []]'),
        (int, "3 million"),
        (int, "1e999999999"),
        (float, "nan"),
        (float, "1e999"),
        (float, "1/0"),
        (bool, "yes and no"),
        (Sentiment, "not positive"),
        (date, "01/02/2024"),
        (list[str], "I do not know"),
        (list[int], "As [1] says, none"),
        (Annotated[int, Field(ge=1, le=5)], "7"),
        (Person, "Ada\nAge: 200"),
        (Person, "Ada"),
        (Team, '{"members": [' * 5000),
        (str, ""),
        (str, "<think>Still thinking"),
        (str, icl.Completion("Par", cut=True)),
        (Team, icl.Completion('{"members": [' + " " * 500, cut=True)),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_invalid_reply_is_retried_and_then_an_error(kind, written):
    lm = FakeLM(written)
    with icl.using(lm), pytest.raises(icl.ParseError, match="no valid value"):
        returning(kind)("Why?")
    assert len(lm.requests) == 2


def test_a_final_answer_overrides_an_earlier_one():
    written = "Hm.\nAnswer: Lyon\nWait, no.\nFinal answer: Paris"
    assert run(icl.chain_of_thought()(ask), [written])[0].value == "Paris"


def test_a_stop_that_came_before_the_answer_is_not_sent_again():
    result, lm = run(returning(str, stop="\n"), ["Answer:", "Answer:\nParis\nMore."])
    assert (result.value, [request.stop for request in lm.requests]) == ("Paris", [("\n",), ()])


def test_a_retry_says_what_was_invalid():
    result, lm = run(returning(Person), ["Ada\nAge: 200", "Ada\nAge: 36"])
    assert result.value == ADA
    assert "200" in lm.prompts[1]
    assert "nobody is that old" in lm.prompts[1]


def test_a_cut_reply_is_retried_with_more_room():
    result, lm = run(returning(str, max_tokens=4), [icl.Completion("Par", cut=True), "Paris"])
    assert result.value == "Paris"
    assert [request.max_tokens for request in lm.requests] == [4, 16]


def test_a_cut_after_the_answer_has_ended_does_no_harm():
    result, _ = run(
        ask, [icl.Completion("Paris\n\nQuestion: And of Sp", cut=True)], mode="completion"
    )
    assert result.value == "Paris"


@pytest.mark.parametrize("mode", ["chat", "completion"])
def test_a_model_that_stops_early_goes_on_from_the_missing_label(mode):
    result, lm = run(icl.chain_of_thought()(returning(int)), ["Six sevens.", " 42"], mode=mode)
    assert (result.value, result.rationale) == (42, "Six sevens.")
    assert lm.prompts[1].endswith("Six sevens.\nAnswer:")
    assert [bool(request.constraint) for request in lm.requests] == [False, True]


def test_a_stop_string_ends_the_answer_and_not_the_rationale():
    step = icl.chain_of_thought()(returning(str, stop="\n"))
    result, lm = run(step, ["One.\nTwo.\nAnswer: Paris\nI hope this helps."])
    assert (result.value, result.rationale) == ("Paris", "One.\nTwo.")
    assert lm.requests[0].stop == ()


def test_final_answer_is_not_taken_for_an_input_called_answer():
    @icl.chain_of_thought()
    @icl.step
    def judge(question: str, answer: str) -> bool: ...

    assert run(judge, ["It adds up.\n\nFinal answer: yes"], "1+1?", "2")[0].value is True


def test_what_could_not_be_read_is_never_a_demonstration():
    examples = [icl.Example({"question": question}, "Par") for question in ("cut", "empty", "good")]
    with icl.using(FakeLM({"cut": icl.Completion("Par", cut=True), "empty\n": "", "good": "Par"})):
        traced = icl.bootstrap(ask, examples).learned()[""].traced
    assert [demo.inputs["question"] for demo in traced] == ["good"]


@pytest.mark.parametrize(
    ("kind", "value", "rationale"),
    [
        (str, "Final answer: yes", None),
        (str, "Question: Why?\nAnswer: So.", None),
        (str, "End it with </think>.", None),
        (list[str], ["</think>"], None),
        (bool, True, "Answer: no\nFinal answer: no"),
        (float, 0.5, "\nAnswer: 1"),
        (Note, Note(name='a {"b"}'), None),
        (Person, Person(name="Age: 3", age=36, city=" Ur "), None),
        (Verdict, Verdict(answer="x", final_answer=True), "So."),
    ],
)
def test_a_value_that_looks_like_the_frame_reads_back(kind, value, rationale):
    form = returning(kind).body.form
    written = icl.Completion(write_reply(form, value, rationale))
    assert Parser(form, reason=bool(rationale)).parse(written).value == value
