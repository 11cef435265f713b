import re
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, RootModel, ValidationInfo
from typing_extensions import TypedDict

import promptflow_icl as icl
from promptflow_icl.template.structures import convert
from promptflow_icl.testing import FakeLM
from tests.helpers import prompt_of, returning, run

Tag = Literal["billing", "bug", "late, again"]
ID = uuid.UUID(int=7)


@dataclass
class Point:
    x: float
    y: float = 0


class Film(TypedDict):
    title: str
    year: int


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: set[str] = set()


class Bill(BaseModel):
    total: Decimal
    due: datetime


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
VALUES = [
    (dict[str, int], '{"figs": 2}', {"figs": 2}),
    (dict[int, list[str]], 'Sure: {"1": ["a"]}', {1: ["a"]}),
    (int | str, "12", 12),
    (int | str, "the hall", "the hall"),
    (Decimal, "$1,249.90", Decimal("1249.90")),
    (datetime, "2030-05-05T15:00", datetime(2030, 5, 5, 15)),
    (datetime | None, "2030-05-05 15:00Z", datetime(2030, 5, 5, 15, tzinfo=UTC)),
    (time, "09:30", time(9, 30)),
    (timedelta, '"PT90M"', timedelta(minutes=90)),
    (uuid.UUID, str(ID), ID),
    (set[int], "[3, 10, 3]", {3, 10}),
    (frozenset[Tag], '["Bug", "billing"]', frozenset({"bug", "billing"})),
    (tuple[str, int], '["Ida", 7]', ("Ida", 7)),
    (tuple[int, ...], "- 1\n- 2", (1, 2)),
    (Point, '{"x": 1.5}', Point(1.5)),
    (Film, '{"title": "Heat", "year": 1995}', {"title": "Heat", "year": 1995}),
    (Pet, '{"kind": "dog", "tricks": ["sit", "beg"]}', Dog(kind="dog", tricks={"sit", "beg"})),
    (RootModel[list[int]], "[1, 2]", RootModel[list[int]]([1, 2])),
    (
        Bill,
        '{"total": 12345678901234567.89, "due": "2030-05-05T15:00"}',
        Bill(total=Decimal("12345678901234567.89"), due=datetime(2030, 5, 5, 15)),
    ),
]


@pytest.mark.parametrize(("kind", "written", "value"), VALUES, ids=lambda each: str(each)[:24])
def test_a_type_is_constrained_read_shown_and_saved(kind, written, value, tmp_path):
    result, lm = run(returning(kind), [written])
    assert (result.value, type(result.value)) == (value, type(value))
    assert lm.requests[0].constraint

    shown = icl.few_shot([icl.Example({"question": "Q"}, value)])(returning(kind))
    demonstration = prompt_of(shown, "Why?").messages[-2].content
    assert run(returning(kind), [demonstration])[0].value == value
    shown.save(tmp_path / "saved.json")
    loaded = icl.few_shot([])(returning(kind)).load(tmp_path / "saved.json")
    assert prompt_of(loaded, "Why?") == prompt_of(shown, "Why?")


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        (Point, '{"x": 1, "z": 2}'),
        (Point, '{"x": "inf"}'),
        (Cat | str, '{"kind": "cat"'),
        (tuple[str, int], '["Ida"]'),
        (datetime, "2030-05-05"),
        (Decimal, "1/3"),
        (Pet, '{"kind": "cat", "tricks": ["sit"]}'),
    ],
)
def test_a_near_miss_is_refused(kind, written):
    with icl.using(FakeLM(written)), pytest.raises(icl.ParseError):
        returning(kind)("Why?")


def test_sets_are_written_sorted_wherever_they_stand():
    @icl.step
    def walk(dogs: list[Dog], numbers: set[int]) -> set[str]: ...

    letters = set("fedcba")
    demo = icl.Example({"dogs": [], "numbers": set()}, letters)
    prompt = prompt_of(icl.few_shot([demo])(walk), [Dog(kind="dog", tricks=letters)], {16, 9, 100})
    assert str(prompt).count('["a","b","c","d","e","f"]') == 2
    assert "[9,16,100]" in str(prompt)


def test_a_constraint_leaves_to_validation_what_it_could_only_meet_by_clipping():
    class Entry(BaseModel):
        title: str = Field(max_length=5)
        stars: list[Annotated[int, Field(le=5)]]
        bill: Bill

    schema = run(returning(Entry | None), "null")[1].requests[0].constraint.json["$defs"]
    assert schema["Entry"]["properties"]["title"] == {"type": "string"}
    assert schema["Entry"]["properties"]["stars"]["items"] == {"type": "integer"}
    assert re.fullmatch(schema["Bill"]["properties"]["due"]["pattern"], "2030-05-05T15:00")
    assert "(?" not in str(schema)


def test_a_validator_runs_once_and_sees_the_inputs():
    seen = []

    def note(value, info: ValidationInfo):
        seen.append(dict(info.context))
        return [*value, 0]

    @icl.step
    def count(text: str, limit: int = 3) -> Annotated[list[int], AfterValidator(note)]: ...

    assert run(count, ["[1]"], "one")[0].value == [1, 0]
    assert seen == [{"text": "one", "limit": 3}]


@pytest.mark.parametrize(
    ("kind", "cell", "value"),
    [
        (list[Tag], "billing,bug", ["billing", "bug"]),
        (list[Tag], "Billing; late, again", ["billing", "late, again"]),
        (list[Tag], "late, again", ["late, again"]),
        (set[Tag], "bug | billing", {"billing", "bug"}),
        (list[Tag], "", []),
        (list[str], "red, dark blue", ["red", "dark blue"]),
        (list[str], "['a, b']", ["a, b"]),
        (list[int], "1,2,30", [1, 2, 30]),
    ],
)
def test_a_cell_of_several_labels_is_a_list(kind, cell, value):
    assert convert(cell, kind) == value


@pytest.mark.parametrize(
    ("kind", "cell"), [(list[int], "1,234"), (list[Tag], "bug,typo"), (Tag, "billing, urgent")]
)
def test_an_ambiguous_cell_is_refused(kind, cell):
    with pytest.raises(ValueError, match=r"several|one of"):
        convert(cell, kind)


def test_a_date_that_is_copied_day_first_is_asked_for_again_and_never_bent_into_a_year():
    replies = ['{"total": 2, "due": "21/11/2027T09:00"}', '{"total": 2, "due": "2027-11-21T09:00"}']
    result, lm = run(returning(Bill), replies)
    assert '"format": "YYYY-MM-DDTHH:MM"' in lm.prompts[0]
    assert re.fullmatch(
        lm.requests[0].constraint.json["properties"]["due"]["pattern"], "21/11/2027T09:00"
    )
    assert result.value.due == datetime(2027, 11, 21, 9)
