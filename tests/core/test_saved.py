import enum
from datetime import date

import pytest
from pydantic import BaseModel, ConfigDict, Field, computed_field, field_validator

import promptflow_icl as icl
from tests.helpers import ask, prompt_of, returning


class Priority(enum.Enum):
    LOW = 1
    HIGH = 2


class Share(BaseModel):
    percent: float

    @field_validator("percent")
    @classmethod
    def as_fraction(cls, value):
        return value / 100


class Shares(BaseModel):
    parts: list[Share]
    named: dict[str, Share]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    priority: Priority
    due: date


class Computed(BaseModel):
    model_config = ConfigDict(extra="forbid", use_enum_values=True)
    priority: Priority

    @computed_field
    def urgent(self) -> bool:
        return self.priority == 2


class Account(BaseModel):
    name: str
    token: str = Field(exclude=True)


class Verdict(BaseModel):
    why: str = Field(default="", exclude=True)
    score: int


class Team(BaseModel):
    members: list[Account]
    key: str = Field(default="secret", exclude=True)


@pytest.mark.parametrize(
    "value",
    [
        Share(percent=50),
        Shares(parts=[Share(percent=50)], named={"a": Share(percent=9)}),
        Strict(priority=Priority.LOW, due=date(2020, 1, 2)),
        Computed(priority=2),
        Account(name="a", token="shown"),
        Verdict(why="It rhymes.", score=3),
        Team(members=[Account(name="a", token="secret")]),
    ],
    ids=repr,
)
def test_a_model_among_the_demonstrations_is_loaded_as_it_was_saved(tmp_path, value):
    step = returning(type(value))
    taught = icl.few_shot([icl.Example({"question": "a"}, value)])(step)
    taught.save(tmp_path / "saved.json")
    loaded = icl.few_shot([])(step).load(tmp_path / "saved.json")
    assert prompt_of(loaded, "b") == prompt_of(taught, "b")
    assert "secret" not in (tmp_path / "saved.json").read_text()


def test_a_saved_value_that_lacks_a_field_is_refused(tmp_path):
    team = Team(members=[Account(name="a", token="secret")])
    taught = icl.few_shot([icl.Example({"question": "a"}, team)])(returning(Team))
    taught.save(path := tmp_path / "saved.json")
    path.write_text(path.read_text().replace('"name": "a"', '"nick": "a"'))
    with pytest.raises(icl.DataError, match="name"):
        taught.load(path)


def test_a_later_release_s_file_is_not_overwritten(tmp_path):
    (path := tmp_path / "a.json").write_text('{"format": "promptflow_icl program", "version": 9}')
    with pytest.raises(icl.DataError, match="Choose another name"):
        ask.save(path)


def test_a_saved_value_must_still_meet_its_model_s_constraints(tmp_path):
    class Rating(BaseModel):
        stars: int = Field(le=5)

    taught = icl.few_shot([icl.Example({"question": "a"}, Rating(stars=4))])(returning(Rating))
    taught.save(path := tmp_path / "saved.json")
    path.write_text(path.read_text().replace('"stars": 4', '"stars": 40'))
    with pytest.raises(icl.DataError, match="less than or equal to 5"):
        taught.load(path)
