"""A folder of documents, from Python, from the commands and served. No model is named."""

import io
import json
import shutil
import stat
import sys
import threading
import time
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

import promptflow_icl as icl
from promptflow_icl.assistant import documents
from promptflow_icl.index import embedders
from promptflow_icl.index.rerank import Reranker
from tests.helpers import WordEmbedder

BORN = "Where was Ridley Scott born?"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(embedders._Given, "kind", "model")
    monkeypatch.setattr(embedders, "_shared_model", lambda *_: embedders._Given(WordEmbedder()))
    # As for a script that the small models cannot read: shared words then decide.
    monkeypatch.setattr(Reranker, "score", lambda *_: None)
    monkeypatch.setattr("promptflow_icl.assistant.small_talk._LEAST_SCORE", float("inf"))
    # The watcher looks only when it is asked to, so that none outlives its test.
    monkeypatch.setattr(documents, "_PAUSE_SECONDS", 3600)
    monkeypatch.setattr(documents, "_LONGEST_PAUSE", 3600)
    monkeypatch.setattr(documents, "_WAIT_SECONDS", 60)
    (made := tmp_path / "docs").mkdir()
    (made / "alien.md").write_text("# Films\n\n## Crew\n\nRidley Scott directed [b]Alien\x1b[2J.")
    (made / "scott.txt").write_text("Ridley Scott was born in South Shields.")
    return made


@pytest.fixture
def cli(folder, command, monkeypatch):
    def run(*words, typed=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        return (called := command())("", *words), called.out, called.err

    return run


def test_edits_and_deletions_reach_the_next_answer_and_the_folder_is_left_alone(folder):
    assistant = icl.Assistant(folder)
    (folder / "scott.txt").write_text("Ridley Scott was born in Durham.")
    assert assistant(BORN).answer == "Ridley Scott was born in Durham."
    (folder / "scott.txt").unlink()
    assert "Durham" not in str(assistant(BORN))
    assert [path.name for path in folder.iterdir()] == ["alien.md"]
    assert stat.S_IMODE(Path("cache/promptflow_icl").stat().st_mode) == 0o700


def test_a_new_file_is_indexed_with_no_question_asked(folder, monkeypatch):
    monkeypatch.setattr(documents, "_PAUSE_SECONDS", 0.05)
    index = (assistant := icl.Assistant(folder)).documents.index
    (folder / "heat.txt").write_text("Michael Mann directed Heat.")
    deadline = time.monotonic() + 60
    while "heat.txt" not in index.sources() and time.monotonic() < deadline:
        time.sleep(0.05)
    monkeypatch.setattr(documents, "_PAUSE_SECONDS", 3600)
    assert "heat.txt" in index.sources()
    assert assistant("What can you do?").answer.endswith("- alien.md\n- heat.txt\n- scott.txt")


def test_a_changed_file_is_not_quoted_while_an_update_is_stuck(folder, monkeypatch):
    assistant, release, update = icl.Assistant(folder), threading.Event(), icl.Index.update
    monkeypatch.setattr(documents, "_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(icl.Index, "update", lambda index: release.wait(60) and update(index))
    (folder / "scott.txt").write_text("Ridley Scott was born in Durham.")
    assert not any("Shields" in json.dumps(a.to_json()) for a in assistant.ask.map([BORN] * 2))
    assert assistant.documents.passages("scott.txt") == []
    assert assistant("Who directed Alien?").citations[0].source == "alien.md"
    monkeypatch.setattr(documents, "_WAIT_SECONDS", 60)
    release.set()
    assert "Durham" in assistant(BORN).answer


def test_a_failed_update_leaves_out_only_what_changed(folder, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    assistant = icl.Assistant(folder)
    (folder / "scott.txt").write_text("Ridley Scott was born in Durham.")
    monkeypatch.setattr(icl.Index, "update", full)
    with pytest.warns(match="No space left"):
        assert "Shields" not in str(assistant(BORN))
    assert assistant("Who directed Alien?").citations[0].source == "alien.md"


@pytest.mark.parametrize("leaves_mount_point", [True, False])
def test_a_folder_that_is_away_is_a_503_and_costs_no_vectors(folder, leaves_mount_point, caplog):
    assistant = icl.Assistant(folder)
    client = TestClient(icl.create_app(assistant.ask), base_url="http://localhost")
    away = folder.rename(folder.with_name("away"))
    if leaves_mount_point:
        folder.mkdir()
    asked = client.post("/ask", json={"question": BORN})
    assert (asked.status_code, client.get("/health").status_code) == (503, 503)
    assert str(folder) in caplog.text and str(folder) not in asked.text
    away.replace(folder)
    assert "South Shields" in client.post("/ask", json={"question": BORN}).json()["answer"]
    assert client.get("/health").status_code == 200
    assert assistant.documents.index.report.embedded == 0


def test_a_cache_that_is_deleted_in_use_is_built_again(folder):
    assistant = icl.Assistant(folder)
    shutil.rmtree("cache")
    (folder / "scott.txt").write_text("Ridley Scott was born in Durham.")
    assert "Durham" in assistant(BORN).answer
    assert stat.S_IMODE(Path("cache/promptflow_icl").stat().st_mode) == 0o700


@pytest.mark.parametrize("spoil", [Path.unlink, lambda manifest: manifest.write_text("")])
def test_a_cache_with_a_bad_manifest_is_built_again(folder, spoil):
    spoil(icl.Assistant(folder).documents.index.path / "icl-index.json")
    assert "South Shields" in icl.Assistant(folder)(BORN).answer


def test_a_folder_with_nothing_to_read_is_refused(folder):
    Path("empty").mkdir()
    with pytest.raises(icl.DataError, match="no documents"):
        icl.Assistant("empty")


def test_a_file_that_was_left_out_is_named_once(folder, recwarn):
    for name in ("logo.png", "scan.pdf"):
        (folder / name).write_bytes(b"not a PDF")
    assistant = icl.Assistant(folder)
    assistant("Who directed Alien?")
    assert [str(each.message)[:21] for each in recwarn] == ["Not indexed: scan.pdf"]


def test_ask_prints_the_answer_and_its_source_as_plain_text(cli):
    status, out, _ = cli("ask", "docs", "Who directed Alien?")
    assert (status, out.splitlines()[2]) == (0, "[1] alien.md, Films > Crew")
    assert out.startswith("Ridley Scott directed [b]Alien") and "\x1b" not in out


def test_ask_takes_an_index_and_declines_with_status_0(cli):
    cli("index", "build", "docs", "--out", "index")
    status, out, _ = cli("ask", "index", "How tall and heavy is Alien?", "--json")
    printed = json.loads(out)
    assert (status, printed["answer"], printed["citations"]) == (0, None, [])
    assert printed["nearest"][0]["source"] == "alien.md" and not Path("cache").exists()


def test_ask_declines_below_the_least_score_that_it_is_given(cli):
    _, out, _ = cli("ask", "docs", "Who directed Alien?", "--min-score", "1", "--json")
    assert json.loads(out)["answer"] is None


def test_ask_names_a_missing_folder(cli):
    status, out, err = cli("ask", "dcos", "Why?")
    assert (status, out) == (1, "") and err.startswith("Error: dcos: no such folder")


def test_chat_follows_up_until_it_starts_afresh(cli):
    typed = "Who directed Alien?\n\nAnd born?\n/help\n/new\nAnd born?\n/quit\nUnread?\n"
    status, out, _ = cli("chat", "docs", "--json", typed=typed)
    _, follow_up, afresh = (json.loads(line)["query"] for line in out.splitlines())
    assert (status, "Ridley Scott" in follow_up, afresh) == (0, True, "And born?")
