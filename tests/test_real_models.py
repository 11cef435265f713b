"""Each strategy and output type on real models: chat, base and encoder-decoder."""

from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel

import promptflow_icl as icl
from promptflow_icl.template.render import show
from tests.helpers import Shelf, returning

pytestmark = pytest.mark.slow

CAPITALS = [
    icl.Example({"question": f"What is the capital of {land}?"}, city, f"{city} governs {land}.")
    for land, city in [("Spain", "Madrid"), ("Italy", "Rome"), ("Japan", "Tokyo")]
]
FRANCE = "What is the capital of France?"


@pytest.fixture(
    scope="module",
    params=[
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
        "google/flan-t5-base",
    ],
)
def model(request):
    # In float32, every CPU gives the same answers.
    with icl.connect(f"hf:{request.param}", precision="float32") as lm:
        yield lm


@pytest.fixture(autouse=True)
def in_use(model):
    with icl.using(model, seed=0):
        yield


@icl.step(max_tokens=40, stop="\n")
def ask(question: str) -> str:
    """Answer the question."""


def test_demonstrations_give_a_short_answer_and_it_streams():
    step = icl.knn_demos(CAPITALS, k=3)(ask)
    answer = step(FRANCE)
    assert answer == "Paris"
    assert "".join(step.stream(FRANCE)) == answer


def test_rationales_are_voted_on():
    step = icl.self_consistency(4)(icl.chain_of_thought()(icl.few_shot(CAPITALS)(ask)))
    run = step.run(FRANCE)
    assert (run.value, sum(run.votes.values())) == ("Paris", 4)
    assert "France" in run.rationale


@pytest.mark.parametrize("search", [icl.retrieve, icl.multihop, icl.self_ask])
def test_a_search_leads_to_the_answer(search):
    context = [icl.Passage(title="Jaws", text="Jaws was made by director Steven Spielberg.")]
    demo = icl.Example({"context": context, "question": "Who made Jaws?"}, "Steven Spielberg")

    @search(Shelf(Alien="Alien was made by director Ridley Scott.", Tea="Tea is made hot."), k=1)
    @icl.few_shot([demo])
    @icl.step(max_tokens=24, stop="\n")
    def answer(context: list[icl.Passage], question: str) -> str: ...

    assert "Scott" in answer("Who made Alien?")


class Person(BaseModel):
    name: str
    age: int


PEOPLE = [Person(name="Bob", age=20), Person(name="Eve", age=51), Person(name="Ada", age=36)]
# A type, two values to show, and the one to copy.
TYPES = {
    "int": (int, 12, 7, 35),
    "Literal": (Literal["cat", "dog", "hen"], "cat", "hen", "dog"),
    "date": (date, date(2001, 2, 3), date(2020, 7, 9), date(1999, 12, 25)),
    "list": (list[str], ["red", "blue"], ["cup", "pot"], ["tea", "milk"]),
    "record": (Person, *PEOPLE),
}


@pytest.mark.parametrize("name", TYPES)
def test_typed_values_are_decoded(name):
    def as_text(value):
        return f"{value.name} is {value.age}." if isinstance(value, Person) else show(value)

    kind, *shown, value = TYPES[name]
    demos = [icl.Example({"question": as_text(each)}, each) for each in shown]
    step = icl.few_shot(demos)(returning(kind, instructions="Copy it.", max_tokens=32))
    result = step(as_text(value))
    assert (result, type(result)) == (value, type(value))
