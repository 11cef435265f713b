import asyncio
import enum
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial
from pathlib import Path
from typing import Literal

import pandas
import pytest
from pydantic import BaseModel, SecretStr

import promptflow_icl as icl
from promptflow_icl.evaluation.scores import difference, summarise
from promptflow_icl.testing import FakeLM
from promptflow_icl.types import Completion
from tests.evaluation.helpers import EXAMPLES, RIGHT, evaluated
from tests.helpers import ask, pairs, returning


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("run.json", '"version": 1', '"version": 3', "version 3, .* Upgrade"),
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
            partial(icl.evaluate, ask, examples, lambda p, expected: expected in p),
            partial(icl.evaluate, ask, examples, lambda p, expected: icl.f1(p, expected)),
            partial(icl.bootstrap, ask, examples),
            partial(icl.few_shot(examples), ask),
        ):
            refusal = r"a\.csv: .* no column for 'output' .* truth"
            with icl.using(FakeLM(RIGHT)), pytest.raises(icl.DataError, match=refusal):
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


@pytest.mark.parametrize("mark", [4, -1])
def test_a_score_outside_0_to_1_is_refused_and_the_reply_is_kept(tmp_path, mark):
    with pytest.raises(icl.DefinitionError, match=f"'mark' gave {mark}, .* from 0 to 1"):
        evaluated(RIGHT, examples=EXAMPLES[:1], metric={"mark": lambda *_: mark}, out=tmp_path)
    result, lm = evaluated(RIGHT, examples=EXAMPLES[:1], metric=lambda *_: 1 + 1e-9, out=tmp_path)
    assert (result.score, lm.requests) == (100, [])


def test_a_mark_in_a_format_1_run_is_shown_as_it_was_given(tmp_path):
    shutil.copytree(Path(__file__).with_name("run-v1"), tmp_path, dirs_exist_ok=True)
    records = tmp_path / "records.jsonl"
    records.write_text(records.read_text().replace('"exact_match": 1.0', '"exact_match": 4.0'))
    assert icl.compare(tmp_path, tmp_path).after.score == 4


def test_an_async_metric_s_feedback_is_in_the_record():
    async def polite(prediction, expected):
        await asyncio.sleep(0)
        return icl.Feedback(0.25, f"{prediction} is curt.")

    result, _ = evaluated(RIGHT, metric=[polite, icl.exact_match])
    assert (result.score, result.records[0]["feedback"]) == (25, {"polite": "A-one is curt."})


def test_tokens_are_split_by_model_and_a_judge_s_are_not_the_program_s(tmp_path):
    second, judge = FakeLM("fine"), FakeLM("yes")
    second.info, judge.info = icl.ModelInfo("second", "chat"), icl.ModelInfo("judge", "chat")
    polish, approves = returning(str, lm=second), returning(bool, lm=judge)

    @icl.program
    def both(question: str) -> str:
        return polish(ask(question))

    result, first = evaluated(RIGHT, both, metric=lambda p, _: approves(p), out=tmp_path)
    spent = {
        lm.info.name: sum(len(prompt.split()) + 1 for prompt in lm.prompts)
        for lm in (first, second, judge)
    }
    assert result.figures()["judge_tokens"] == {"judge": spent.pop("judge")}
    assert result.figures()["tokens_by_model"] == spent
    assert result.usage.total_tokens == sum(spent.values())


def test_details_are_added_to_every_record():
    def details(run, example):
        return {"asked": example.inputs["question"], "got": run.value}

    result, _ = evaluated(RIGHT | {"two": icl.LMError("502")}, details=details)
    assert [(r["asked"], r["got"]) for r in result.records[:2]] == [("one", "A-one"), ("two", None)]


def test_a_record_has_the_inputs_as_they_were_given():
    @icl.program
    def last(items: list[str]) -> str:
        return items.pop()

    [record] = icl.evaluate(last, [icl.Example({"items": ["a", "b"]}, "b")]).records
    assert record["inputs"] == {"items": ["a", "b"]}


class Login(BaseModel):
    password: SecretStr


KEY = 'hunter"2-key'


@pytest.mark.parametrize("given", [SecretStr(KEY), KEY])
def test_a_secret_is_in_no_file_and_no_error(tmp_path, given):
    @icl.program
    def call(question: str, key: SecretStr, login: Login) -> str:
        text = key if isinstance(key, str) else key.get_secret_value()
        reply = ask(f"{question} {text} {login.password.get_secret_value()}")
        if question == "two":
            raise ValueError(f"{text!r} was refused")
        return reply

    inputs = {"key": given, "login": Login(password="hunter3")}
    examples = [icl.Example({"question": question, **inputs}, "x") for question in ("one", "two")]
    result, lm = evaluated(f"Your key is {KEY}", call, examples, out=tmp_path)
    icl.write_report(tmp_path)
    assert KEY in lm.prompts[0]
    assert result.first_error == "ValueError: '**********' was refused"
    assert [path.name for path in tmp_path.iterdir() if "hunter" in path.read_text()] == []


def test_no_part_of_a_secret_is_recorded(tmp_path):
    @icl.program
    def call(question: str, key: SecretStr) -> str:
        return ask(f"{question} {key.get_secret_value().splitlines()[-1]}")

    key = SecretStr("-----BEGIN KEY-----\nhunter2-of-the-second-line")
    examples = [icl.Example({"question": "one", "key": key}, "x")]
    evaluated([Completion("It is hunt", cut=True), "No."], call, examples, out=tmp_path)
    assert "hunter2" not in (tmp_path / "records.jsonl").read_text()
    assert "hunt" not in (tmp_path / "replies.jsonl").read_text()


def test_a_file_s_path_serves_as_examples(tmp_path):
    (path := tmp_path / "asked.csv").write_text("question,answer\none,yes\ntwo,no\n")
    assert evaluated("yes", examples=str(path))[0].score == 50


def test_a_data_frame_goes_in_and_one_comes_out():
    @icl.program
    def double(error: int) -> int:
        return 2 * error + 1 // error

    large = 10**17 + 1
    data = pandas.DataFrame({"error": [large, 0, 3], "answer": [2 * large, 0, 7]})
    frame = icl.evaluate(double, data).to_frame()
    assert frame["inputs.error"].tolist() == [large, 0, 3]
    assert frame["prediction"].tolist() == [2 * large, None, 6]
    assert frame["exact_match"].mean() == pytest.approx(1 / 3)
    assert frame["error"].notna().tolist() == [False, True, False]
    assert frame["feedback"][2] == "Expected 7, and got 6."


def test_as_many_examples_run_at_once_as_the_model_takes():
    all_started = threading.Barrier(80, timeout=20)
    lm = FakeLM(lambda _: str(all_started.wait()))
    lm.concurrency = 80
    with icl.using(lm):
        assert icl.evaluate(ask, pairs(*map(str, range(80)))).failed == 0
