"""Sixty short, model-written calls, which cover each kind of result."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

import promptflow_icl as icl


class Priority(enum.Enum):
    LOW = 1
    MEDIUM = 2
    HIGH = 3


class Person(BaseModel):
    name: str
    age: int
    city: str | None = None


class Email(BaseModel):
    subject: str
    body: str


class Review(BaseModel):
    stars: int = Field(ge=1, le=5)
    recommends: bool
    topic: Literal["food", "service", "price"]


class Line(BaseModel):
    item: str
    quantity: int


class Order(BaseModel):
    customer: str
    lines: list[Line]


class Card(BaseModel):
    kind: Literal["card"]
    last_digits: str


class Cash(BaseModel):
    kind: Literal["cash"]


@dataclass
class Point:
    x: float
    y: float


class Film(TypedDict):
    title: str
    year: int


@dataclass(frozen=True)
class Case:
    name: str
    step: icl.Step[..., Any]
    arguments: tuple[Any, ...]
    is_right: Callable[[Any], bool]


CASES: list[Case] = []


def add(
    name: str,
    kind: Any,
    instructions: str,
    *calls: tuple[Any, Any],
    reason: bool = False,
) -> None:
    """Each call is a text or a tuple of arguments, with the right value or a test for it."""

    def of_text(text: str) -> Any: ...
    def of_passages(context: list[icl.Passage], question: str) -> Any: ...
    def of_chat(history: list[icl.Message], message: str) -> Any: ...

    for number, (given, right) in enumerate(calls, 1):
        arguments = given if isinstance(given, tuple) else (given,)
        function: Callable[..., Any] = of_text
        if len(arguments) == 2:
            function = of_chat if isinstance(arguments[0][0], icl.Message) else of_passages
        function.__annotations__["return"], function.__doc__ = kind, instructions
        step = icl.chain_of_thought()(icl.step(function)) if reason else icl.step(function)
        CASES.append(Case(f"{name} {number}", step, arguments, _test_for(right)))


def _test_for(right: Any) -> Callable[[Any], bool]:
    return right if callable(right) else lambda value: bool(value == right)


SENTIMENT = Literal["positive", "negative", "neutral"]
TAG = Literal["billing", "bug", "feature"]
SPAN = Annotated[str, icl.Span("context", also=("yes", "no"), max_words=6)]
PASSAGES = [
    icl.Passage(title="Alien", text="Alien is a 1979 film directed by Ridley Scott."),
    icl.Passage(title="Ridley Scott", text="Scott was born in South Shields, England."),
]
CHAT = [icl.Message("user", "My dog is called Miso."), icl.Message("assistant", "A fine name!")]

# fmt: off
add("label", SENTIMENT, "Give the review's sentiment.",
    ("I loved every minute.", "positive"), ("Not good at all.", "negative"),
    ("Das Essen war kalt und teuer.", "negative"), ("The box holds two cables.", "neutral"))
add("language", Literal["C", "C++", "C#"], "Name the code's language.",
    ("std::cout << x;", "C++"), ("Console.WriteLine(x);", "C#"))
add("enum", Priority, "Rate the ticket's priority.",
    ("The site is down for all customers!", Priority.HIGH), ("A typo in a footer.", Priority.LOW))
add("bool", bool, "Is the statement true?",
    ("Paris is in France.", True), ("Seven is an even number.", False), ("Cats bark.", False))
add("int", int, "Answer the question.",
    ("What is 12 times 12?", 144), ("How many metres are in 12 km?", 12000),
    ("What is 3 minus 10?", -7))
add("stars", Annotated[int, Field(ge=1, le=5)], "Give the stars.", ("Perfect, flawless!", 5))
add("float", float, "Answer the question.", ("What is half of 5?", 2.5), ("1/8 is?", 0.125))
add("decimal", Decimal, "Give the total.", ("Total due: $1,249.90", Decimal("1249.90")))
add("date", date, "Give the date.",
    ("Signed on 2 March 1972.", date(1972, 3, 2)), ("Due July 4th, 2031", date(2031, 7, 4)))
add("datetime", datetime, "When does it start?",
    ("The call is on 5 May 2030 at 3 pm.", datetime(2030, 5, 5, 15)))
add("time", time, "When does it open?", ("Doors open at half past nine am.", time(9, 30)))
add("optional", int | None, "Give the person's age, if it is stated.",
    ("Bo is 41.", 41), ("Bo likes tea.", None))
add("text", str, "Answer in a word or two.",
    ("Capital of Japan?", lambda text: "Tokyo" in text),
    ("Symbol for gold?", lambda text: "Au" in text))
add("lines", str, "Write what is asked, and nothing else.",
    ("A haiku about rain.", lambda text: text.count("\n") >= 2),
    ("A Python function add(a, b).", lambda text: "return a + b" in text))
add("grade", Literal[1, 2, 3], "Which option is a fruit?", ("1: oak, 2: iron, 3: pear", 3))
add("optional label", TAG | None, "Tag the message, if a tag fits.",
    ("Please add a dark mode.", "feature"), ("Good morning!", None))
add("optional text", str | None, "Give the city, if one is named.", ("It is raining.", None))
add("strings", list[str], "List the cities.",
    ("From Oslo we flew to Rome.", ["Oslo", "Rome"]), ("We stayed at home.", []))
add("numbers", list[int], "List the numbers.", ("3 cats, 14 hens and 200 bees", [3, 14, 200]))
add("labels", list[TAG], "Tag the ticket.",
    ("I was charged twice, and the app crashes.", lambda tags: set(tags) == {"billing", "bug"}))
add("set", set[str], "List the distinct colours.", ("red, blue, red", {"red", "blue"}))
add("tuple", tuple[str, int], "Give the name and the age.", ("Ida is 7.", ("Ida", 7)))
add("dict", dict[str, int], "Count each fruit.", ("2 figs, 5 plums", {"figs": 2, "plums": 5}))
add("union", int | str, "Give the room's number, or else its name.", ("Go to room 12.", 12))
add("tagged", Card | Cash, "How was it paid?",
    ("Paid by Visa ending 4417.", Card(kind="card", last_digits="4417")))
add("record", Person, "Extract the person.",
    ("Ada, 36, lives in London.", Person(name="Ada", age=36, city="London")),
    ("José Núñez turned 58.", Person(name="José Núñez", age=58)))
add("email", Email, "Write an email of three short lines.",
    ("Tell Bo that lunch is at noon.", lambda email: "\n" in email.body))
add("review", Review, "Describe the review.",
    ("Rude waiters. One star, avoid.", Review(stars=1, recommends=False, topic="service")))
add("nested", Order, "Extract the order.",
    ("Kim wants 2 pens.", lambda order: (order.customer, order.lines[0].quantity) == ("Kim", 2)))
add("records", list[Line], "Extract the items.",
    ("3 nails and 1 saw", lambda lines: [line.quantity for line in lines] == [3, 1]))
add("dataclass", Point, "Extract the point.", ("x is 1.5 and y is -2", Point(1.5, -2)))
add("typed dict", Film, "Extract the film.", ("Heat (1995)", {"title": "Heat", "year": 1995}))
add("span", SPAN, "Answer the question.",
    ((PASSAGES, "Who directed Alien?"), "Ridley Scott"),
    ((PASSAGES, "Was Alien's director born in England?"), "yes"))
add("cited", icl.Cited, "Answer in one sentence.",
    ((PASSAGES, "Where was Scott born?"), lambda cited: 2 in [c.number for c in cited.citations]),
    ((PASSAGES, "When did Alien come out?"), lambda cited: "[1]" in cited.text))
add("chat", str, "Reply briefly.", ((CHAT, "What is my dog's name?"), lambda text: "Miso" in text))
add("reasoned int", int, "Be brief.",
    ("I have 3 bags of 4 eggs and break 2. How many are left?", 10), reason=True)
add("reasoned bool", bool, "Be brief.", ("Is 21 a prime?", False), reason=True)
add("reasoned text", str, "Be brief.",
    ("Capital of the country with the Eiffel Tower?", lambda text: text.strip(".") == "Paris"),
    reason=True)
add("reasoned label", SENTIMENT, "Be brief.", ("Great, it broke again.", "negative"), reason=True)
add("reasoned record", Person, "Be brief.",
    ("Li of Xi'an is twice as old as a boy of 9.", Person(name="Li", age=18, city="Xi'an")),
    reason=True)
add("reasoned span", SPAN, "Be brief.",
    ((PASSAGES, "Where was Alien's director born?"), lambda text: "South Shields" in text),
    reason=True)
# fmt: on

WITH_THINKING = ("label 2", "bool 1", "int 3", "text 1", "record 1", "reasoned int 1")
