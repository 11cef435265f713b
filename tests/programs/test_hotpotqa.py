"""programs/hotpotqa.py from its flags to its files, on a scripted model and a stand-in embedder."""

import hashlib
import http.server
import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import promptflow_icl as icl
from promptflow_icl import runner
from promptflow_icl.testing import FakeLM
from tests.datasets.test_questions import HUB
from tests.helpers import WordEmbedder

ROOT = Path(__file__).parents[2]
SAMPLE, SAMPLE_TRAIN = (ROOT / f"programs/samples/hotpotqa{end}.json" for end in ("", "-train"))
METHODS = ["vanilla", "retrieve-read", "self-ask", "multihop", "dsp"]
ROWS = json.loads(SAMPLE.read_text("utf-8")) + json.loads(SAMPLE_TRAIN.read_text("utf-8"))


def oracle(prompt):
    asked = prompt.rsplit("Question: ", 1)[1]
    known = next((row["answer"] for row in ROWS if asked.startswith(row["question"])), "Scott")
    if "search query" in prompt or "follow-up question" in prompt:
        known = "Ridley Scott"
    label = "Search query" if "search query" in prompt else "Answer"
    return f"So it says.\n{label}: {known}" if asked.endswith("Reasoning:") else known


@pytest.fixture
def cli(run_program):
    def run(*flags):
        run.lm.requests.clear()
        status, run.out, run.err = run_program(run.lm, "hotpotqa", *flags)
        return status

    run.lm = FakeLM(oracle, identity="oracle")
    return run


def records(folder):
    return [json.loads(line) for line in Path(folder, "records.jsonl").read_text().splitlines()]


def test_a_run_prints_its_figures_and_writes_the_official_files(cli):
    assert cli("--limit", 3, "--out", "run", "--json") == 0
    figures = json.loads(cli.out)
    assert (figures["n"], figures["failed"], figures["em"], figures["f1"]) == (3, 0, 100, 100)
    for name in ("sp_f1", "joint_f1", "recall_at_5", "tokens_per_question", "seconds_per_question"):
        assert figures[name] > 0
    assert "model-written" in cli.err
    assert "--data dev" in cli.err
    predictions = json.loads(Path("run/predictions.json").read_text())
    assert predictions["answer"]["model-written-01"] == "South Shields"
    assert ["Ridley Scott", 1] in predictions["sp"]["model-written-01"]
    # Ten passages, from the whole file and not from the first three questions' own.
    assert [len(record["retrieved"]) for record in records("run")] == [10] * 3
    assert set(records("run")[0]["retrieved"][0]) == {"title", "text"}


def test_questions_without_supporting_facts_are_scored_on_their_answers_alone(cli):
    Path("own.json").write_text(json.dumps([{k: ROWS[0][k] for k in ("question", "answer")}]))
    Path("corpus.jsonl").write_text('{"title": "Scott", "text": "Born in South Shields."}')
    flags = ("--data", "own.json", "--corpus", "corpus.jsonl")
    assert cli(*flags, "--out", "run", "--json") == 0
    assert json.loads(cli.out)["intervals"].keys() == {"em", "f1"}
    assert records("run")[0]["scores"] == {"em": 1, "f1": 1}
    assert cli(*flags) == 0
    assert "F1" in cli.out
    assert "Recall" not in cli.out


def test_several_methods_give_a_comparison(cli, monkeypatch):
    assert cli("--method", ",".join(METHODS), "--limit", 2, "--out", "run", "--json") == 0
    figures = json.loads(cli.out)
    assert {name: own["em"] for name, own in figures.items()} == dict.fromkeys(METHODS, 100)
    assert [own["demos_per_question"] for own in figures.values()] == [4, 3, 3, 3, 9]
    assert [len(records(f"run/{name}")) for name in METHODS] == [2] * 5
    assert cli("--method", "vanilla", "--method", "multihop", "--limit", 2) == 0
    assert all(text in cli.out for text in ("vanilla", "multihop", "100.0 (34.2–100.0)"))
    monkeypatch.setattr(type(runner.console), "width", 60)
    assert cli("--method", ",".join(METHODS), "--limit", 2) == 0
    assert cli.out.count("100.0 (34.2–100.0)") >= 10
    assert max(map(len, cli.out.splitlines())) <= 60


def test_dsp_follows_the_papers_recipe_and_loads_without_bootstrapping(cli):
    assert cli("--method", "dsp", "--limit", 1, "--save", "dsp.json") == 0
    hop, final = cli.lm.requests[-2:]
    assert (hop.n, final.n) == (10, 20)
    assert str(hop.prompt).count("So it says.") == str(final.prompt).count("So it says.") == 3
    assert cli("--method", "dsp", "--limit", 1, "--load", "dsp.json") == 0
    assert cli.lm.requests == [hop, final]


def test_a_rerun_pays_only_for_what_is_new_and_never_bootstraps_twice(cli):
    flags = ["--method", "dsp", "--out", "run", "--json"]
    assert cli(*flags, "--limit", 2) == 0
    assert cli(*flags, "--limit", 3) == 0
    assert (json.loads(cli.out)["n"], len(cli.lm.requests)) == (3, 2)
    cli.lm = FakeLM("Nobody knows.\nAnswer: nobody", identity="other weights")
    assert cli(*flags, "--limit", 3) == 0
    assert json.loads(cli.out)["em"] == 0
    assert set(json.loads(Path("run/predictions.json").read_text())["answer"].values()) == {
        "nobody"
    }


def test_the_distractor_setting_searches_each_questions_own_paragraphs(cli):
    assert cli("--setting", "distractor", "--limit", 4, "--out", "run") == 0
    own = {row["_id"]: set(row["context"]) for row in ROWS}
    assert all({p["title"] for p in r["retrieved"]} == own[r["id"]] for r in records("run"))


def test_one_question_shows_its_hops(cli):
    assert cli("--question", ROWS[0]["question"], "--queries", 1) == 0
    assert "query Ridley Scott" in cli.out
    assert cli.out.endswith("Answer: South Shields\n")


def test_questions_without_paragraphs_take_a_corpus_or_an_index(cli, monkeypatch):
    Path("q.json").write_text(json.dumps([{**ROWS[0], "context": None}]))
    corpus = ROOT / "indexes/sample-corpus/passages.jsonl"
    assert cli("--data", "q.json") == 1
    assert "--corpus" in cli.err
    assert cli("--data", "q.json", "--corpus", corpus, "--json") == 0
    assert json.loads(cli.out)["recall_at_5"] == 100
    icl.Index.build(ROOT / "indexes/sample.toml", "built")
    assert cli("--data", "q.json", "--index", "built") == 1
    assert (cli.err.count("embedder="), cli.lm.requests) == (1, [])
    opened = icl.Index.open("built", embedder=WordEmbedder())
    monkeypatch.setattr(icl.Index, "open", lambda *_, **__: opened)
    assert cli("--data", "q.json", "--index", "built", "--json") == 0
    assert json.loads(cli.out)["recall_at_5"] == 100


def test_failed_questions_are_counted_and_explained(cli):
    cli.lm = FakeLM({"Alien born": icl.LMError("502"), "Frankenstein?": "Mary Wollstonecraft"})
    assert cli("--limit", 2, "--shots", 0, "--out", "run", "--json") == 0
    assert (json.loads(cli.out)["failed"], json.loads(cli.out)["em"]) == (1, 50)
    assert "LMError: 502" in cli.err
    assert cli("--limit", 1, "--shots", 0) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data missing.json", "missing.json"),
        ("--train missing.json", "missing.json"),
        ("--load missing.json", "missing.json"),
        ("--index missing", "'missing' does not exist"),
        ("--method multi-hop", "--method takes"),
        ("--method dsp,vanilla --save x", "one method"),
        ("--setting distractor --question Why", "takes no"),
        ("--limit 0", "--limit"),
        (f"--save {SAMPLE}", "is not a saved program"),
        ("--limt 3", "--limt"),
    ],
)
def test_a_mistake_gets_one_message(cli, flags, message):
    assert cli(*flags.split(), "--json") != 0
    assert message in cli.err
    assert cli.out == ""


@pytest.mark.parametrize("name", ["Qwen/Qwen2.5-7B-Instruct", "tiny"])
def test_a_models_name_changes_nothing_and_each_question_is_one_request(cli, name):
    cli.lm.info = icl.ModelInfo(name, "chat")
    assert cli("--limit", 3) == 0
    assert [request.n for request in cli.lm.requests] == [1, 1, 1]
    assert len({request.prompt.messages[:-1] for request in cli.lm.requests}) == 1


def test_an_encoder_decoder_model_gets_no_demonstrations_and_keeps_its_own_words(cli):
    cli.lm = FakeLM("not in the context", mode="seq2seq")
    assert cli("--question", ROWS[0]["question"], "--k", 1, "--json") == 0
    assert json.loads(cli.out)["answer"] == "not in the context"
    [prompt] = cli.lm.prompts
    assert prompt.startswith(
        "Answer the question with a short phrase from the context.\n\nContext:"
    )
    assert prompt.endswith(f"\nQuestion: {ROWS[0]['question']}\nAnswer:")
    assert prompt.count("Question:") == 1


def test_the_model_alone_indexes_nothing(cli):
    assert cli("--method", "vanilla", "--limit", 1) == 0
    assert not Path("indexes").exists()


def test_the_dev_set_is_fetched_from_a_stand_in_for_the_hub(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([HUB]), file := io.BytesIO())
    body, fetched = file.getvalue(), []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path.endswith(".parquet") else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha256(self.path.encode()).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()

        def do_GET(self):
            fetched.append(self.path)
            self.do_HEAD()
            self.wfile.write(body)

    script = (
        "from promptflow_icl.datasets import load_questions\n"
        "print(load_questions('dev')[0].inputs['question'], load_questions('train')[0].id)"
    )
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | env)
        hub.shutdown()
    assert printed.split() == [b"When?", b"7"]
    root = "/datasets/hotpotqa/hotpot_qa/resolve/main/distractor/"
    assert [path for path in fetched if path.endswith(".parquet")] == [
        f"{root}validation-00000-of-00001.parquet",
        f"{root}train-00000-of-00002.parquet",
    ]


def run_for_real(folder, *flags):
    command = [sys.executable, ROOT / "programs/hotpotqa.py", "--json", *flags]
    return json.loads(subprocess.check_output(command, cwd=folder))


@pytest.mark.slow
def test_the_embedded_default_answers_the_sample(tmp_path):
    figures = run_for_real(tmp_path, "--limit", "8")
    assert figures["failed"] == 0
    assert figures["f1"] > 60


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_all_five_methods_run_on_real_vllm(tmp_path, vllm_url):
    flags = ["--limit", "3", "--votes", "2", "--queries", "1", "--shots", "2", "--k", "2"]
    figures = run_for_real(tmp_path, "--lm", vllm_url, "--method", ",".join(METHODS), *flags)
    assert list(figures) == METHODS
    for own in figures.values():
        assert own["n"] == 3
        assert own["failed"] < 3
        assert own["tokens_per_question"] > 20


def test_optimize_tunes_over_the_training_paragraphs(cli):
    Path("train.json").write_text(json.dumps(ROWS[5:]))
    corpus = ROOT / "indexes/sample-corpus/passages.jsonl"
    flags = ["--train", "train.json", "--corpus", corpus, "--shots", 0, "--limit", 2, "--json"]
    cli.lm = FakeLM(lambda prompt: oracle(prompt) if prompt.count("Question:") > 1 else "no")
    assert cli(*flags, "--optimize", 60) == 0
    assert json.loads(cli.out)["em"] == 100
    assert "never saw" in cli.err
