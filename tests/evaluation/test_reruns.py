import contextvars
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field

import promptflow_icl as icl
from promptflow_icl.evaluation.replies import Replay, ReplyLog
from promptflow_icl.testing import FakeLM
from promptflow_icl.types import Prompt, Request, ToolCall, ToolResult
from tests.evaluation.helpers import EXAMPLES, RIGHT, evaluated, files, lines
from tests.helpers import Shelf, answer, ask, pairs, returning

FORMAT_1 = Path(__file__).with_name("run-v1")
pytestmark = pytest.mark.filterwarnings("ignore:This run differs")


def stopping_at(question, replies=RIGHT):
    def reply(prompt):
        if question in prompt:
            raise KeyboardInterrupt
        return next(text for key, text in replies.items() if key in prompt)

    return reply


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("program", [ask, icl.self_consistency(3)(ask)])
def test_an_unchanged_rerun_calls_no_model_and_changes_no_file(tmp_path, program):
    first, _ = evaluated(RIGHT, program, out=tmp_path)
    before = files(tmp_path)
    again, lm = evaluated("wrong", program, out=tmp_path)
    assert (again, lm.requests, files(tmp_path)) == (first, [], before)
    assert not (tmp_path / "earlier").exists()


def test_failures_count_in_the_denominator_and_only_they_are_asked_again(tmp_path):
    result, _ = evaluated(RIGHT | {"two": icl.LMError("502"), "six": "wrong"}, out=tmp_path)
    assert (result.n, result.failed, result.score) == (4, 1, 50)
    assert [record.get("error") for record in result.records] == [None, "LMError: 502", None, None]
    result, lm = evaluated(RIGHT, out=tmp_path)
    assert (result.n, result.failed, result.score, len(lm.requests)) == (4, 0, 75, 1)
    assert sorted(record["id"] for record in lines(tmp_path)) == ["1", "2", "3", "4"]


@pytest.mark.filterwarnings("ignore:Every example failed")
def test_a_reply_that_could_not_be_read_is_not_replayed(tmp_path):
    number, examples = returning(int), [icl.Example({"question": "one"}, 1)]
    assert evaluated("no idea", number, examples, out=tmp_path)[0].failed == 1
    assert evaluated("1", number, examples, out=tmp_path)[0].score == 100


def test_a_stopped_run_says_how_far_it_got_and_goes_on_from_there(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        evaluated(stopping_at("six"), out=tmp_path, concurrency=1)
    assert icl.compare(tmp_path, tmp_path).after.cells()["Examples"] == "2 of 4"
    for name in ("records.jsonl", "replies.jsonl"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    result, lm = evaluated(RIGHT, out=tmp_path)
    assert (result.score, result.planned, len(lm.requests), len(lines(tmp_path))) == (100, 4, 3, 4)


def test_a_failure_stays_recorded_until_a_new_result_replaces_it(tmp_path):
    down = icl.LMError("502")
    evaluated(RIGHT | {"one": down, "two": down, "ten": down}, out=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        evaluated(stopping_at("two"), out=tmp_path, concurrency=1)
    failed = {record["id"]: "error" in record for record in lines(tmp_path)}
    assert (len(lines(tmp_path)), failed) == (4, {"1": False, "2": True, "3": False, "4": True})


def test_a_stopped_rerun_of_a_changed_program_mixes_nothing_and_loses_nothing(tmp_path):
    evaluated(RIGHT, out=tmp_path)
    before, reworded = files(tmp_path), icl.few_shot(pairs("zero"))(ask)
    with pytest.raises(KeyboardInterrupt):
        evaluated(stopping_at("one"), reworded, out=tmp_path, concurrency=1)
    assert files(tmp_path) == before
    with pytest.warns(match=r"kept in .*earlier.1"), pytest.raises(KeyboardInterrupt):
        evaluated(stopping_at("two", {"one": "no"}), reworded, out=tmp_path, concurrency=1)
    assert [record["prediction"] for record in lines(tmp_path)] == ["no"]
    assert files(tmp_path / "earlier/1") == {n: before[n] for n in ("run.json", "records.jsonl")}
    result, lm = evaluated("wrong", out=tmp_path)
    assert (result.n, result.score, lm.requests) == (4, 100, [])


def test_a_changed_table_or_helper_class_gives_the_new_score_for_no_call(tmp_path):
    table = {}

    class Tidy:
        def apply(self, text):
            return table.get(text, text)

    @icl.program
    def tidied(question: str) -> str:
        return Tidy().apply(ask(question))

    first, _ = evaluated(RIGHT, tidied, out=tmp_path)
    table["A-ten"] = "other"
    second, lm = evaluated(RIGHT, tidied, out=tmp_path)
    assert (second.n, second.score, second.usage, lm.requests) == (4, 75, first.usage, [])
    assert [change.id for change in icl.compare(first, second).changes] == ["4"]
    Tidy.apply = lambda self, text: "other"
    assert evaluated(RIGHT, tidied, out=tmp_path)[0].score == 0


def test_the_changed_code_of_a_strategy_gives_the_new_score(tmp_path):
    for suffix, score in ("", 100), (" too", 0):
        strategy = icl.wrapping("mine", lambda call, suffix=suffix: call.proceed() + suffix)
        assert evaluated(RIGHT, strategy(ask), out=tmp_path)[0].score == score


def test_a_changed_index_is_paid_for_only_where_the_prompt_changes(tmp_path):
    shelf = Shelf(**{name.title(): f"{name} is {reply}" for name, reply in RIGHT.items()})

    @icl.program
    def searching(question: str) -> str:
        return answer(shelf.search(question, 1), question)

    def reads(prompt):
        return prompt.partition(" is ")[2].split()[0]

    assert evaluated(reads, searching, out=tmp_path)[0].score == 100
    shelf.passages[0] = replace(shelf.passages[0], text="one is unknown")
    result, lm = evaluated(reads, searching, out=tmp_path)
    assert (result.score, len(lm.requests)) == (75, 1)


class Ticket(BaseModel):
    hidden: str = Field(exclude=True)


def test_a_changed_input_that_no_record_shows_gives_the_new_score(tmp_path):
    @icl.program
    def reveal(ticket: Ticket) -> str:
        return ask(ticket.hidden)

    for hidden, score in ("one", 100), ("two", 0):
        examples = [icl.Example({"ticket": Ticket(hidden=hidden)}, "A-one")]
        assert evaluated(RIGHT, reveal, examples, out=tmp_path)[0].score == score


def test_a_changed_column_label_or_metric_is_scored_again_for_no_call(tmp_path):
    def allowed(prediction, expected, example):
        return example.metadata["allowed"]

    def scored(value):
        examples = [replace(example, metadata={"allowed": value}) for example in EXAMPLES]
        return evaluated(RIGHT, examples=examples, metric=allowed, out=tmp_path)[0].score

    assert (scored(True), scored(False)) == (100, 0)
    relabelled = [replace(EXAMPLES[3], output="other"), *EXAMPLES[:2]]
    result, lm = evaluated(RIGHT, examples=relabelled, out=tmp_path)
    assert (result.n, result.planned, round(result.score), lm.requests) == (3, 3, 67, [])


def test_a_replayed_example_keeps_the_time_that_it_took(tmp_path):
    first, _ = evaluated(lambda _: time.sleep(0.02) or "x", out=tmp_path)
    rescored, _ = evaluated("x", metric=icl.f1, out=tmp_path)
    assert rescored.seconds == pytest.approx(first.seconds, abs=0.001)


def test_other_weights_under_the_same_name_are_asked_again(tmp_path):
    evaluated(RIGHT, out=tmp_path)
    assert evaluated("wrong", weights="second", out=tmp_path)[0].score == 0
    assert icl.compare(tmp_path / "earlier/1", tmp_path).gains["exact_match"].mean == -100


def test_a_model_that_does_not_name_its_weights_is_always_asked(tmp_path):
    evaluated(lambda _: "A-one", weights=None, out=tmp_path)
    with pytest.warns(match="does not say which weights"):
        assert evaluated(lambda _: "wrong", weights=None, out=tmp_path)[0].score == 0


def test_a_step_s_own_model_and_a_judge_are_replayed_too(tmp_path):
    def judged():
        own, judge = FakeLM(RIGHT), FakeLM("yes")
        own.identity, judge.identity = "own", "judge"
        approves = returning(bool, lm=judge)
        result = icl.evaluate(
            returning(str, lm=own), EXAMPLES, lambda p, _: approves(p), out=tmp_path
        )
        return result.score, len(own.requests), len(judge.requests)

    assert [judged(), judged()] == [(100, 4, 4), (100, 0, 0)]


def test_a_request_that_is_sent_twice_gets_both_of_its_replies_again(tmp_path):
    @icl.program
    def twice(question: str) -> str:
        return f"{ask(question)} {ask(question)}"

    for replies in (["a", "b"], []):
        result, _ = evaluated(replies, twice, EXAMPLES[:1], out=tmp_path)
        assert result.records[0]["prediction"] == "a b"


def test_requests_that_differ_only_in_a_tool_s_result_are_not_the_same(tmp_path):
    lm, log = FakeLM(["first", "second"]), ReplyLog(tmp_path / "replies.jsonl")
    lm.identity = "weights"

    def reply_to(result):
        turn = icl.Message("user", "", (ToolResult("1", result),))
        replay = Replay(log.read("work"))
        reply = replay.intercept(lm).submit(Request(prompt=Prompt(messages=(turn,)))).result()
        log.add("work", replay.new)
        return reply.completions[0].text

    assert [reply_to(result) for result in "aba"] == ["first", "second", "first"]


@pytest.mark.parametrize(("inherits", "calls"), [(True, 0), (False, 4)])
def test_a_program_s_own_threads_never_give_a_stale_score(tmp_path, inherits, calls):
    def scored(replies, weights):
        lm = FakeLM(replies)
        lm.identity, step = weights, returning(str, lm=lm)

        @icl.program
        def threaded(question: str) -> str:
            context = contextvars.copy_context() if inherits else contextvars.Context()
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(context.run, step, question).result()

        return icl.evaluate(threaded, EXAMPLES, out=tmp_path).score, len(lm.requests)

    assert scored(RIGHT, "first") == (100, 4)
    assert scored(RIGHT, "first") == (100, calls)
    assert scored("wrong", "second") == (0, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"program": ask.named("other")}, "a run of 'ask', and this is 'other'"),
        ({"examples": pairs("three", "four")}, "other examples"),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_another_run_s_folder_is_refused_and_left_as_it_is(tmp_path, change, message, version):
    if version == 1:
        shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    else:
        evaluated(RIGHT, out=tmp_path)
    before = {".lock": b""} | files(tmp_path)
    with pytest.raises(icl.DataError, match=message):
        evaluated([], out=tmp_path, **change)
    assert {".lock": b""} | files(tmp_path) == before


@pytest.mark.parametrize("name", ["records.jsonl", "replies.jsonl"])
def test_someone_else_s_file_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(icl.DataError, match="Choose another folder"):
        evaluated(RIGHT, out=tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_a_format_1_run_is_kept_whole_and_its_scores_are_not_reused(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    with pytest.warns(match="format 1"):
        result, _ = evaluated("wrong", out=tmp_path)
    assert (result.n, result.score) == (4, 0)
    assert files(tmp_path / "earlier/1") == files(FORMAT_1)
    found = icl.compare(tmp_path / "earlier/1", tmp_path)
    assert (found.before.n, found.before.score, found.after.score) == (2, 100, 0)


def test_a_damaged_reply_is_asked_for_again(tmp_path):
    evaluated(RIGHT, out=tmp_path)
    replies = tmp_path / "replies.jsonl"
    replies.write_text(replies.read_text().replace('"A-two"', "2"))
    result, lm = evaluated(RIGHT, out=tmp_path)
    assert (result.score, len(lm.requests)) == (100, 1)


def test_an_agent_s_tools_run_again_and_its_model_calls_do_not(tmp_path):
    looked_up = []

    def look_up(name: str) -> str:
        """Find a name."""
        looked_up.append(name)
        return f"A-{name}"

    agent = icl.react([look_up])(ask)
    evaluated(
        [ToolCall("1", "look_up", '{"name": "one"}'), "A-one"], agent, EXAMPLES[:1], out=tmp_path
    )
    result, lm = evaluated([], agent, EXAMPLES[:1], out=tmp_path)
    assert (result.score, looked_up, lm.requests) == (100, ["one", "one"], [])


def test_calibrated_ranking_is_replayed(tmp_path):
    def scored():
        ranked = icl.rank(method="calibrated")(returning(Literal["A-one", "A-two"]))
        replies = RIGHT | {"N/A": "neither"}
        result, lm = evaluated(replies, ranked, EXAMPLES[:2], out=tmp_path, concurrency=1)
        return result.score, len(lm.requests)

    assert [scored(), scored()] == [(100, 3), (100, 0)]
    assert not (tmp_path / "earlier").exists()


@pytest.mark.slow
def test_ray_s_workers_replay_replies_and_their_new_ones_are_kept(tmp_path, monkeypatch):
    evaluated(RIGHT, examples=EXAMPLES[:3], out=tmp_path)
    # A socket's path must be short, which pytest's own folders are not.
    with tempfile.TemporaryDirectory() as logs:
        monkeypatch.setenv("RAY_TMPDIR", logs)
        on_ray, _ = evaluated("from a worker", out=tmp_path, ray="local")
    here, lm = evaluated([], out=tmp_path)
    predictions = [record["prediction"] for record in here.records]
    assert predictions == ["A-one", "A-two", "A-six", "from a worker"]
    assert (on_ray, lm.requests) == (here, [])
