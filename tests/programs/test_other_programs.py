"""gsm8k.py, open_squad.py and classify.py, on a scripted model and then on a real one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import promptflow_icl as icl
from promptflow_icl import runner, testing
from promptflow_icl.testing import FakeLM

PROGRAMS = Path(__file__).parents[2] / "programs"


@pytest.fixture
def run(run_program):
    def run(line, replies):
        run.lm = FakeLM(replies, identity="scripted")
        status, out, run.err = run_program(run.lm, line, "--json")
        assert status == 0, run.err
        return json.loads(out)

    return run


def test_gsm8k_shows_eight_rationales_and_votes(run):
    figures = run("gsm8k", "Add them.\nAnswer: 12")
    assert (figures["n"], figures["numeric_match"]) == (4, 25)
    assert [request.n for request in run.lm.requests] == [4] * 4
    assert run.lm.prompts[0].count("\nAnswer: ") == 8
    assert "####" not in run.lm.prompts[0]


def test_open_squad_retrieves_and_reads(run):
    figures = run("open_squad", "Moscow")
    assert (figures["n"], figures["exact_match"]) == (8, 12.5)
    assert figures["passage_recall"] > 80


def test_classify_trusts_whichever_does_better_on_the_training_examples(run):
    rows = [
        f"{word} {n},{label}\n" for n in range(12) for word, label in [("tea", "a"), ("ale", "B")]
    ]
    Path("train.csv").write_text("Message,Class\n" + "".join(rows))
    Path("test.csv").write_text("Message,Class\ntea now,A\nale now,b\n")
    figures = run("classify --data test.csv --train train.csv", "a")
    scores = [figures[name]["accuracy"] for name in ("model", "neighbours", "combined")]
    assert scores == [50, 100, 100]


@pytest.mark.parametrize("flags", ["", "--out run"])
def test_classify_scores_the_model_once_when_the_neighbours_get_no_say(run, flags, monkeypatch):
    class Unsure(icl.Completion):
        def __init__(self, text, logprobs=()):
            super().__init__(text, logprobs=tuple(each / 100 for each in logprobs))

    # The model is right by a hair and the nearest example is wrong, so any share of its hurts.
    monkeypatch.setattr(testing, "Completion", Unsure)
    Path("train.csv").write_text(
        "text,label\n" + "".join(f"t{n} a,a\nt{n} b,b\n" for n in range(6))
    )
    Path("test.csv").write_text("text,label\nunseen a,a\nunseen b,b\n")
    line = f"classify --data test.csv --train train.csv --k 1 {flags}"
    figures = run(line, lambda prompt: prompt.rsplit("\n", 1)[0][-1])
    assert figures["combined"] == figures["model"]
    assert sum("unseen" in prompt for prompt in run.lm.prompts) == 2
    assert Path("run/combined/records.jsonl").exists() == bool(flags)


def test_a_public_set_is_fetched_by_name_with_its_columns(run, monkeypatch):
    Path("set.jsonl").write_text('{"text": "Fun.", "label": 1, "label_text": "positive"}\n')
    fetched = []
    monkeypatch.setattr(runner, "fetch", lambda *name: fetched.append(name) or Path("set.jsonl"))
    run("classify --data sst2 --k 0 --out run", "positive")
    assert fetched == [("SetFit/sst2", "dev.jsonl"), ("SetFit/sst2", "train.jsonl")]
    assert json.loads(Path("run/records.jsonl").read_text())["expected"] == "positive"


def test_optimize_is_a_flag_and_its_file_loads(run):
    line = "open_squad --out run"
    assert run(f"{line} --optimize 60", "Moscow")["n"] == 8
    assert "examples that the search never saw" in run.err
    assert run("open_squad --load run/optimize/program.json", "Moscow")["exact_match"] == 12.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "metric", "least"),
    [
        (
            "gsm8k",
            "--lm hf:HuggingFaceTB/SmolLM2-135M-Instruct --limit 1",
            "tokens_per_example",
            400,
        ),
        ("open_squad", "", "f1", 60),
        ("classify", "--lm hf:HuggingFaceTB/SmolLM2-135M-Instruct --k 3", "accuracy", 60),
    ],
)
def test_the_sample_runs_on_a_real_model(tmp_path, name, flags, metric, least):
    command = [sys.executable, PROGRAMS / f"{name}.py", "--json", *flags.split()]
    figures = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert figures["failed"] == 0
    assert figures[metric] >= least
