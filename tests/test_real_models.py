"""Each strategy and output type on real models: chat, base and encoder-decoder, and on vLLM."""

from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel

import promptflow_icl as icl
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
        "vllm",
    ],
)
def model(request):
    served = request.param == "vllm"
    with icl.connect(
        request.getfixturevalue("vllm_url") if served else f"hf:{request.param}"
    ) as lm:
        yield lm


@pytest.fixture(autouse=True)
def in_use(model):
    with icl.using(model):
        yield


@icl.step(max_tokens=40, stop="\n")
def ask(question: str) -> str:
    """Answer the question."""


def test_demonstrations_give_a_short_answer_and_it_streams():
    step = icl.knn_demos(CAPITALS, k=3)(ask)
    answer = step(FRANCE)
    assert len(answer.split()) <= 2
    assert "".join(step.stream(FRANCE)) == answer


def test_rationales_are_voted_on():
    step = icl.self_consistency(4)(icl.chain_of_thought()(icl.few_shot(CAPITALS)(ask)))
    run = step.run(FRANCE)
    assert run.rationale
    assert run.votes[run.value] == max(run.votes.values())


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


@pytest.mark.parametrize(
    ("kind", "shown", "asked", "value"),
    [
        (int, ("Say 12.", 12), "Say 35.", 35),
        (Literal["cat", "dog"], ("Say cat.", "cat"), "Say dog.", "dog"),
        (date, ("Say 2001-02-03.", date(2001, 2, 3)), "Say 1999-12-25.", date(1999, 12, 25)),
        (list[str], ("Say red, blue.", ["red", "blue"]), "Say tea, milk.", ["tea", "milk"]),
        (
            Person,
            ("Bob is 20.", Person(name="Bob", age=20)),
            "Ada is 36.",
            Person(name="Ada", age=36),
        ),
    ],
    ids=["int", "Literal", "date", "list", "model"],
)
def test_typed_values_are_decoded(model, kind, shown, asked, value):
    demos = [icl.Example({"question": shown[0]}, shown[1])]
    result = icl.few_shot(demos)(returning(kind, max_tokens=32))(asked)
    # These models are too small to be always right, but the type is never in doubt.
    assert type(result) is type(value)
