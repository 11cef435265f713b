from datetime import date

import pandas as pd
import polars as pl
import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.core.test_calls import echo
from tests.helpers import ask, returning

COLUMNS = {"question": ["a", None, "c"], "hint": ["x", "y", None], "other": [1.0, None, 2.0]}


@icl.step
def hinted(hint: str | None, question: str) -> str: ...


@pytest.mark.parametrize(
    "rows",
    [
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pl.DataFrame(COLUMNS),
        pl.LazyFrame(COLUMNS),
        pd.DataFrame(COLUMNS).drop(columns="other").to_dict("records"),
    ],
    ids=type,
)
def test_a_missing_value_is_none_or_its_rows_error(rows):
    with icl.using(lm := FakeLM(echo)):
        first, missing, last = hinted.map(rows, return_exceptions=True)
    assert (first, last) == ("A", "C")
    assert isinstance(missing, icl.DataError)
    assert "'question' is missing" in str(missing)
    assert "nan" not in " ".join(lm.prompts).lower()


@pytest.mark.parametrize("make", [list, iter, pd.Series, pl.Series])
def test_a_step_of_one_parameter_takes_plain_values(make):
    with icl.using(FakeLM(echo)):
        assert ask.map(make(["a", "b"])) == ["A", "B"]


def test_a_dict_is_a_plain_value_where_the_parameter_takes_one():
    @icl.program
    def size(record: dict[str, int]) -> int:
        return len(record)

    assert size.map([{"a": 1, "b": 2}, {"record": {"a": 1}}]) == [2, 1]


@pytest.mark.parametrize(
    ("step", "rows", "message"),
    [(ask, "ab", "not one str"), (hinted, ["a"], "a dict"), (ask, [{"qestion": "a"}], "question")],
)
def test_rows_that_do_not_fit_are_refused_before_any_call(step, rows, message):
    with pytest.raises(TypeError, match=message):
        step.map(rows)


def test_an_error_that_ends_the_run_is_raised_even_with_return_exceptions():
    with icl.using(FakeLM(icl.LMUnavailable("gone"))), pytest.raises(icl.LMUnavailable):
        returning(int).map(["a", "b"], return_exceptions=True)


def test_cells_that_pandas_widened_are_shown_as_their_parameters_types():
    @icl.step
    def late(order: int | None, day: date) -> str: ...

    rows = pd.DataFrame({"order": [1234, None], "day": pd.to_datetime(["2020-01-01"] * 2)})
    with icl.using(lm := FakeLM("no")):
        late.map(rows, concurrency=1)
    assert "Order: 1234\nDay: 2020-01-01\n" in lm.prompts[0]


@pytest.mark.parametrize(
    "rows",
    [[icl.Example({"question": "Why?"}, "the label")], pd.DataFrame({"Question ": ["Why?"]})],
)
def test_examples_and_columns_in_another_case_give_only_their_inputs(rows):
    with icl.using(lm := FakeLM("So.")):
        assert ask.map(rows) == ["So."]
    assert lm.prompts[0].endswith("Question: Why?\nAnswer:")
