import json
from pathlib import Path

import pytest

import promptflow_icl as icl
from promptflow_icl.cli import models

PROGRAM = """
from typing import Literal
import promptflow_icl as icl

icl.configure(icl.testing.FakeLM(lambda p: "good" if "joy" in p or "Answer: good" in p else "bad"))

@icl.step
def mood(review: str) -> Literal["good", "bad"]: ...

def cheerful(review: str) -> str:
    print("thinking")
    return "good"

def stopped(review: str) -> Literal["good", "bad"]:
    if review == "Dull":
        raise KeyboardInterrupt
    return mood(review)

def short(prediction, expected):
    return len(prediction) < 4
"""


@pytest.fixture
def cli(command):
    Path("app.py").write_text(PROGRAM)
    Path("data.csv").write_text("text,label\nA joy,good\n[b]Fine,good\nNice,good\nDull,bad\n")
    yield command()
    icl.configure(None)


def test_eval_picks_metrics_by_type_and_never_reuses_a_folder(cli):
    assert cli("eval app.py:mood --data data.csv --json") == 0
    figures = json.loads(cli.out)
    assert (figures["n"], figures["accuracy"], figures["macro_f1"]) == (4, 50, 50)
    assert cli("eval app.py:mood --data data.csv --metric app.py:short --json") == 0
    assert (json.loads(cli.out)["short"], json.loads(cli.out)["out"]) == (75, "runs/mood-2")


def test_compare_shows_the_paired_gain_and_what_changed(cli):
    assert cli("eval app.py:mood --data data.csv --out a") == 0
    assert (
        cli("eval app.py:cheerful --data data.csv --out b --metric accuracy,macro-f1 --json") == 0
    )
    assert json.loads(cli.out)["accuracy"] == 75
    assert cli("compare a b --json") == 0
    found = json.loads(cli.out)
    centre, half = 100 / 6, 100 * 1.96 * (4 - 1 / 6) ** 0.5 / 6
    assert found["difference"]["accuracy"] == pytest.approx(
        {"mean": 25, "low": centre - half, "high": centre + half}, abs=0.01
    )
    assert found["difference"]["macro_f1"]["mean"] == pytest.approx(300 / 7 - 50)
    assert sorted((change["id"], change["gain"]) for change in found["changed"]) == [
        ("2", 100),
        ("3", 100),
        ("4", -100),
    ]
    assert cli("compare a b") == 0
    assert "2 got better and 1 worse" in cli.out
    assert "[b]Fine" in cli.out


def test_optimize_runs_before_the_evaluation_and_may_be_run_again(cli):
    Path("train.csv").write_text("text,label\n" + "".join(f"joy {n},good\n" for n in range(12)))
    for _ in range(2):
        assert cli("eval app.py:mood --data data.csv --out b --train train.csv --optimize 60") == 0
    assert Path("b/optimize/program.json").exists()
    assert not Path("b/earlier").exists()


def test_compare_pairs_only_shared_examples(cli):
    cli("eval app.py:mood --data data.csv --out a")
    cli("eval app.py:mood --data data.csv --out b --limit 3")
    assert cli("compare a b --json") == 0
    found = json.loads(cli.out)
    assert (found["unpaired"], found["before"]["n"], found["changed"]) == (1, 3, [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval app.py --data data.csv", "FILE.py:NAME"),
        ("eval other.py:mood --data data.csv", "no such file"),
        ("eval app.py:moods --data data.csv", "Its steps: mood"),
        ("eval broken.py:mood --data data.csv", "line 2: ZeroDivisionError"),
        ("eval app.py:mood --data data.csv --metric acc", "No metric is called 'acc'"),
        ("eval app.py:mood --data data.csv --column reviw=text", "no parameter 'reviw'"),
        ("compare . .", "holds no run"),
        ("report missing", "holds no run"),
    ],
)
def test_a_mistake_gets_one_message(cli, line, message):
    Path("broken.py").write_text("\n1 / 0")
    assert cli(line) == 1
    assert message in cli.err


def test_a_high_concurrency_reaches_the_servers_limit_on_requests(monkeypatch):
    given = []
    fake = icl.testing.FakeLM("")
    monkeypatch.setattr(
        models, "connect", lambda _, concurrency, **__: given.append(concurrency) or fake
    )
    for spec, at_once in ("http://a", 256), ("http://a", 8), ("hf:b", 256):
        models.open_lm(spec, at_once=at_once)
    assert given == [256, None, None]


def test_a_program_may_be_in_a_package(cli):
    Path("shop").mkdir()
    Path("shop/__init__.py").write_text("MOOD = 'good'")
    Path("shop/moods.py").write_text("from . import MOOD\ndef guess(text: str): return MOOD")
    assert cli("eval shop/moods.py:guess --data data.csv --metric accuracy --json") == 0
    assert json.loads(cli.out)["accuracy"] == 75


def test_the_file_that_is_named_runs_though_its_package_s_name_is_taken(cli):
    Path("json").mkdir()
    Path("json/__init__.py").touch()
    Path("json/tool.py").write_text("def guess(text: str): return 'bad'")
    assert cli("eval json/tool.py:guess --data data.csv --metric accuracy --json") == 0
    assert json.loads(cli.out)["accuracy"] == 25


def test_an_assistant_s_metric_is_refused_for_another_result(cli):
    assert cli("eval app.py:mood --data data.csv --metric answer_match") == 1
    assert "answer_match scores an assistant" in cli.err


def test_a_stopped_run_is_named_by_report_and_compare(cli):
    cli("eval app.py:mood --data data.csv --out runs/a")
    assert cli("eval app.py:stopped --data data.csv --out runs/b --concurrency 1") != 0
    assert "Stopped at 3 of 4 examples" in cli.err
    assert cli("report runs/b --json") == 0
    assert (json.loads(cli.out)["n"], json.loads(cli.out)["planned"]) == (3, 4)
    assert "3 of 4 examples" in cli.err
    assert cli("compare runs/a runs/b --html") == 0
    assert "3 of 4 examples" in cli.out
    assert "3 of 4 examples" in Path("runs/b/comparison.html").read_text()
    assert cli("report runs --json") == 0
    assert {name: run["n"] for name, run in json.loads(cli.out)["runs"].items()} == {"a": 4, "b": 3}


OWN_MODELS = """
from concurrent.futures import ThreadPoolExecutor
import promptflow_icl as icl

@icl.step(lm=icl.testing.FakeLM("own"))
def mood(review: str) -> str: ...

@icl.step
def plain(review: str) -> str: ...

def wrapped(review: str) -> str:
    return mood(review)

def threaded(review: str) -> str:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(plain, review).result()

@icl.step(lm=icl.testing.FakeLM("judge"))
def verdict(answer: str) -> str: ...

async def judged(prediction, expected):
    return await verdict.acall(prediction) == "judge"
"""


@pytest.mark.parametrize("name", ["mood", "threaded"])
def test_lm_replaces_the_program_s_models_and_not_a_judge_s(cli, monkeypatch, name):
    Path("own.py").write_text(OWN_MODELS)
    given = {}
    monkeypatch.setattr(
        models, "connect", lambda _, **options: given.update(options) or icl.testing.FakeLM("good")
    )
    flags = "--metric accuracy,own.py:judged --lm hf:any --timeout 7 --thinking --json"
    assert cli(f"eval own.py:{name} --data data.csv {flags}") == 0
    assert (json.loads(cli.out)["accuracy"], json.loads(cli.out)["judged"]) == (75, 100)
    assert (given["timeout"], given["thinking"]) == (7, True)


def test_a_program_whose_steps_have_their_own_models_loads_no_default(cli, monkeypatch):
    Path("own.py").write_text(OWN_MODELS)
    monkeypatch.setenv("ICL_LM", f"hf:{Path('no-model').resolve()}")
    assert cli("eval own.py:wrapped --data data.csv --json") == 0
    assert json.loads(cli.out)["tokens_by_model"].keys() == {"fake"}
    assert cli.err == "Model: fake\n"


def test_a_model_s_flag_is_not_ignored_where_the_file_sets_the_model(cli):
    assert cli("eval app.py:mood --data data.csv --no-thinking") == 2
    assert "need --lm" in cli.err
