import enum
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial
from pathlib import Path
from typing import Literal

import pytest

import promptflow_icl as icl
from promptflow_icl.evaluation.scores import difference, summarise
from promptflow_icl.testing import FakeLM
from tests.helpers import ask, pairs, returning

EXAMPLES = pairs("one", "two", "six", "ten")
RIGHT = {name: f"A-{name}" for name in ("one", "two", "six", "ten")}


def evaluated(replies, program=ask, examples=EXAMPLES, **options):
    with icl.using(lm := FakeLM(replies)):
        return icl.evaluate(program, examples, **options), lm


def lines(folder):
    return [json.loads(line) for line in (folder / "records.jsonl").read_text().splitlines()]


def test_failures_count_in_the_denominator_and_a_rerun_tries_just_those(tmp_path):
    result, _ = evaluated(RIGHT | {"two": icl.LMError("502"), "six": "wrong"}, out=tmp_path)
    assert (result.n, result.failed, result.score) == (4, 1, 50)
    assert [record.get("error") for record in result.records] == [None, "LMError: 502", None, None]
    result, lm = evaluated(RIGHT, out=tmp_path)
    assert (result.n, result.failed, result.score, len(lm.requests)) == (4, 0, 75, 1)
    assert sorted(record["id"] for record in lines(tmp_path)) == ["1", "2", "3", "4"]


def test_records_are_written_as_they_end_and_a_torn_one_is_run_again(tmp_path):
    with pytest.raises(icl.LMUnavailable):
        evaluated(RIGHT | {"six": icl.LMUnavailable("down")}, out=tmp_path, concurrency=1)
    assert "Question: one" in lines(tmp_path)[0]["trace"]["exchanges"][0]["prompt"]
    records = tmp_path / "records.jsonl"
    records.write_bytes(records.read_bytes()[:-9])
    result, lm = evaluated(RIGHT, out=tmp_path)
    assert (result.score, len(lm.requests), len(lines(tmp_path))) == (100, 3, 4)


def test_someone_elses_records_are_left_alone(tmp_path):
    (tmp_path / "records.jsonl").write_text("mine")
    with pytest.raises(icl.DataError, match="Choose another folder"):
        evaluated(RIGHT, out=tmp_path)
    assert (tmp_path / "records.jsonl").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("run.json", '"version": 1', '"version": 2', "version 2, .* Upgrade"),
        ("run.json", '"settings"', '"other"', "no settings"),
        ("records.jsonl", '"inputs": {"question": "one"}', '"inputs": 1', "line 1 is not a record"),
        ("records.jsonl", '"exact_match": 1.0', '"exact_match": "x"', "damaged"),
        ("records.jsonl", '"wall_seconds"', '"other"', "damaged"),
    ],
)
def test_a_newer_or_damaged_run_is_refused_with_the_reason(tmp_path, name, old, new, message):
    shutil.copytree(Path(__file__).with_name("run-v1"), tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    for opened in (icl.write_report, lambda folder: icl.compare(folder, folder)):
        with pytest.raises(icl.DataError, match=message):
            opened(tmp_path)


def test_a_file_with_no_outputs_serves_only_where_none_is_read(tmp_path):
    (path := tmp_path / "a.csv").write_text("question,note,truth\none,,x\ntwo,,y\n")
    for examples in (icl.load_examples(path), icl.load_examples(path, ask)):
        result, _ = evaluated(RIGHT, examples=examples, metric=lambda p, expected: "one" in p)
        assert result.score == 50
        for use in (
            partial(icl.evaluate, ask, examples),
            partial(icl.evaluate, ask, examples, lambda p, expected: p == expected),
            partial(icl.bootstrap, ask, examples),
            partial(icl.few_shot(examples), ask),
        ):
            with pytest.raises(icl.DataError, match=r"a\.csv: .* no column for 'output' .* truth"):
                use()


@pytest.mark.parametrize("metric", [lambda *_: 1 / 0, lambda *_: None, lambda *_: float("nan")])
def test_a_broken_metric_is_a_recorded_failure(metric):
    with pytest.warns(UserWarning, match="Every example failed"):
        result, _ = evaluated(RIGHT, metric=metric)
    assert (result.failed, result.score, result.records[0]["prediction"]) == (4, 0, "A-one")


@pytest.mark.parametrize("metric", ["f1", {}, [icl.f1, icl.f1]])
def test_what_is_no_metric_is_refused_before_any_call(metric):
    with pytest.raises(icl.DefinitionError, match="metric="):
        evaluated([], metric=metric)


def test_choices_that_differ_in_a_sign_do_not_match():
    examples = [icl.Example({"question": "Grade?"}, grade) for grade in ("B-", "b+")]
    result, _ = evaluated("B+", returning(Literal["B+", "B-"]), examples)
    assert [record["scores"]["exact_match"] for record in result.records] == [0, 1]


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([], "no examples"),
        ([icl.Example({"q": "x"}, "y")], "Example 1 does not fit"),
    ],
)
def test_bad_examples_are_refused_before_any_call(examples, message):
    with pytest.raises(icl.DataError, match=message):
        evaluated([], examples=examples)


def test_examples_that_share_an_id_are_all_scored():
    result, _ = evaluated("y", examples=[icl.Example({"question": q}, q, id="a") for q in "xy"])
    assert (result.score, [record["id"] for record in result.records]) == (50, ["a", "a~2"])


def test_intervals_match_the_tables():
    assert str(summarise([1] * 8 + [0] * 2)) == "80.0 (49.0–94.3)"
    assert str(summarise([1] * 20)) == "100.0 (83.9–100.0)"
    assert str(summarise([0.4, 0.6] * 5)) == "50.0 (42.5–57.5)"
    assert str(difference([1] * 4 + [0] * 96)) == "4.0 (-0.3–8.2)"
    assert difference([1] * 18).high == 100


class Side(enum.Enum):
    LEFT = "left"


@pytest.mark.parametrize(
    ("prediction", "expected", "em", "f1"),
    [
        ("The Eiffel Tower.", "eiffel tower", 1, 1),
        ("Paris France", ["Lyon", "Paris"], 0, 2 / 3),
        ("yes it is", "yes", 0, 0),
        ("A", "the", 0, 0),
        ("A", "a", 1, 1),
        ("1969", 1969, 1, 1),
        (-5, 5, 0, 0),
        ("-5", 5, 0, 0),
        ("1.5", 15, 0, 0),
        ("-5", "5", 0, 0),
        ("1.5%", "15%", 0, 0),
        ("1,000.", "1000", 1, 1),
        (1000, "1,000", 1, 1),
        (False, "no", 1, 1),
        (Side.LEFT, "Left", 1, 1),
        (date(1972, 3, 2), "2 March 1972", 1, 1),
        (["x", "y"], ["X", "y"], 1, 1),
        (None, None, 1, 1),
        (None, "None of them", 0, 0),
    ],
)
def test_metrics(prediction, expected, em, f1):
    assert icl.exact_match(prediction, expected) == em
    assert icl.f1(prediction, expected) == pytest.approx(f1)


def test_a_program_s_own_thread_does_not_see_the_example_s_answer():
    examples, lm = pairs("one", "two"), FakeLM("a")
    shown = icl.few_shot(examples)(returning(str, lm=lm))

    @icl.program
    def threaded(question: str) -> str:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(shown, question).result()

    icl.evaluate(threaded, examples[:1])
    assert "A-two" in lm.prompts[0] and "A-one" not in lm.prompts[0]
