from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import returning


class Guest(BaseModel):
    name: str
    age: int
    diet: Literal["veg", "vegan"] = "veg"


@dataclass
class Charge:
    price: Decimal


class Party(BaseModel):
    guests: list[Guest]
    charge: Charge


def partials(step, written, **fake):
    with icl.using(FakeLM(written, **fake)):
        return list(step.partials("Who?"))


def distinct(values):
    return list(dict.fromkeys(values))


@pytest.mark.parametrize(
    ("written", "mode"),
    [
        ('{"name": "Ada", "age": 136, "diet": "vegan"}', "chat"),
        ("Ada\nAge: 136\nDiet: vegan", "completion"),
    ],
)
def test_a_record_fills_in_and_shows_no_half_of_a_number_or_a_choice(written, mode):
    seen = partials(returning(Guest), written, mode=mode)
    assert all(isinstance(guest, Guest) for guest in seen)
    assert {"Ad", "Ada"} <= {guest.name for guest in seen}
    assert distinct(guest.age for guest in seen) == [None, 136]
    assert distinct(guest.diet for guest in seen) == [None, "vegan"]
    assert seen[-1] == Guest(name="Ada", age=136, diet="vegan")


def test_nested_values_have_their_types_while_they_grow():
    written = '{"guests": [{"name": "A", "age": 1}, {"name": "B", "age": 2}], '
    written += '"charge": {"price": "19.95"}}'
    seen = partials(icl.chain_of_thought()(returning(Party)), f"See {{this}}.\nAnswer: {written}")
    assert distinct(len(party.guests or ()) for party in seen) == [0, 1, 2]
    assert all(isinstance(guest, Guest) for party in seen for guest in party.guests or ())
    assert distinct(p.charge.price for p in seen if p.charge) == [None, Decimal("19.95")]


def test_a_list_grows_by_whole_numbers_and_a_number_comes_once():
    assert distinct(map(tuple, partials(returning(list[int]), "[10, 200]"))) == [
        (),
        (10,),
        (10, 200),
    ]
    assert partials(returning(int), "1234") == [1234]


def test_a_reply_of_the_wrong_shape_is_retried_without_breaking_the_stream():
    replies = ['{"guests": {"a": [1]}, "charge": [{}]}', '{"guests": [], "charge": {"price": 1}}']
    assert partials(returning(Party), replies)[-1] == Party(guests=[], charge=Charge(Decimal(1)))
