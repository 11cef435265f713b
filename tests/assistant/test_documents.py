"""A folder of documents, from Python and from `icl ask` and `icl chat`."""

import io
import json
import shutil
import stat
import sys
from pathlib import Path

import pytest

import promptflow_icl as icl
from promptflow_icl.assistant import documents
from promptflow_icl.cli import assistant as commands
from promptflow_icl.index import embedders
from promptflow_icl.index.rerank import Reranker
from promptflow_icl.testing import FakeLM
from tests.helpers import WordEmbedder

REPLIES = {
    "Question: Who directed Alien?": "Ridley Scott",
    "Follow-up: Where was he born?": "Where was Ridley Scott born?",
    "Question: Where was Ridley Scott born?": "South Shields",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(embedders._Given, "kind", "model")
    monkeypatch.setattr(embedders, "_shared_model", lambda *_: embedders._Given(WordEmbedder()))
    monkeypatch.setattr(Reranker, "score", lambda *_: None)
    monkeypatch.setattr(documents, "_LEAST_PAUSE", 0)
    monkeypatch.setattr(documents, "_PAUSE_PER_LOOK", 0)
    (made := tmp_path / "docs").mkdir()
    (made / "alien.md").write_text("# Films\n\n## Crew\n\nRidley Scott directed [b]Alien\x1b[2J.")
    (made / "scott.txt").write_text("Ridley Scott was born in South Shields.")
    with icl.using(FakeLM(REPLIES, mode="seq2seq")):
        yield made


@pytest.fixture
def cli(folder, command, monkeypatch):
    monkeypatch.setattr(commands, "open_lm", lambda *_: (FakeLM(REPLIES, mode="seq2seq"), True))

    def run(*words, typed=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        return (called := command())("", *words), called.out, called.err

    return run


def test_edits_and_deletions_reach_the_next_answer_and_the_folder_is_left_alone(folder):
    assistant, question = icl.Assistant(folder), "Is Ridley Scott born anywhere?"
    (folder / "scott.txt").write_text("Ridley Scott was born in Durham.")
    assert assistant(question).answer == "Ridley Scott was born in Durham."
    (folder / "scott.txt").unlink()
    assert "Durham" not in str(assistant(question))
    assert [path.name for path in folder.iterdir()] == ["alien.md"]
    assert stat.S_IMODE(Path("cache/promptflow_icl").stat().st_mode) == 0o700


def test_deleting_every_file_or_the_cache_leaves_no_text_and_no_stuck_assistant(folder):
    assistant, question = icl.Assistant(folder), "Who directed Alien?"
    shutil.rmtree("cache")
    assert assistant(question).answer == "Ridley Scott"
    for path in folder.iterdir():
        path.unlink()
    assert assistant(question) == icl.Answer(None, query=question)
    assert not any(b"Ridley" in p.read_bytes() for p in Path("cache").rglob("*") if p.is_file())
    with pytest.raises(icl.DataError, match="no documents"):
        icl.Assistant(folder)


def test_a_file_that_was_left_out_is_named_once(folder, recwarn):
    for name in ("logo.png", "scan.pdf"):
        (folder / name).write_bytes(b"not a PDF")
    assistant = icl.Assistant(folder)
    assistant("Who directed Alien?")
    assert [str(each.message)[:21] for each in recwarn] == ["Not indexed: scan.pdf"]


def test_ask_prints_the_answer_and_its_source_as_plain_text(cli):
    status, out, _ = cli("ask", "docs", "Who directed Alien?")
    assert (status, out.splitlines()[:3]) == (0, ["Ridley Scott", "", "[1] alien.md, Films > Crew"])
    assert "Ridley Scott directed [b]Alien" in out and "\x1b" not in out


def test_ask_takes_an_index_and_declines_with_status_0(cli):
    cli("index", "build", "docs", "--out", "index")
    status, out, _ = cli("ask", "index", "Who directed Alien 3?", "--json")
    printed = json.loads(out)
    assert (status, printed["answer"], printed["citations"]) == (0, None, [])
    assert printed["nearest"][0]["source"] == "alien.md" and not Path("cache").exists()


def test_ask_names_a_missing_folder(cli):
    status, out, err = cli("ask", "dcos", "Why?")
    assert (status, out) == (1, "") and err.startswith("Error: dcos: no such folder")


def test_chat_follows_up_until_it_starts_afresh(cli):
    typed = "Who directed Alien?\n\nWhere was he born?\n/help\n/new\nIs he a dog?\n/quit\nUnread?\n"
    status, out, _ = cli("chat", "docs", "--json", typed=typed)
    turns = [(turn["query"], turn["answer"]) for turn in map(json.loads, out.splitlines())]
    assert status == 0 and turns == [
        ("Who directed Alien?", "Ridley Scott"),
        ("Where was Ridley Scott born?", "South Shields"),
        ("Is he a dog?", None),
    ]


def test_a_folder_that_is_gone_is_an_error_and_costs_no_vectors(folder):
    assistant, question = icl.Assistant(folder), "Who directed Alien?"
    away = folder.rename(folder.with_name("away"))
    with pytest.raises(icl.DataError, match="is gone"):
        assistant(question)
    away.rename(folder)
    assert assistant(question).answer == "Ridley Scott"
    assert assistant.index.index.report.embedded == 0


def test_a_failed_update_leaves_the_index_as_it_was(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    assistant = icl.Assistant(folder)
    (folder / "new.txt").write_text("Heat is a film.")
    monkeypatch.setattr("promptflow_icl.index.building.write_lexical", full)
    with pytest.warns(match="No space left"):
        assert assistant("Who directed Alien?").answer == "Ridley Scott"


@pytest.mark.parametrize("spoil", [Path.unlink, lambda manifest: manifest.write_text("")])
def test_a_cache_with_a_bad_manifest_is_built_again(folder, spoil):
    spoil(icl.Assistant(folder).index.index.path / "icl-index.json")
    assert icl.Assistant(folder)("Who directed Alien?").answer == "Ridley Scott"
