import json

import pytest

from promptflow_icl.index import embedders
from tests.helpers import WordEmbedder


@pytest.fixture
def icl(command, tmp_path, monkeypatch):
    """Runs a command in a folder with `docs`, and gives its exit status, stdout and stderr."""
    monkeypatch.setattr(embedders._Given, "kind", "model")
    monkeypatch.setattr(embedders, "_shared_model", lambda *_: embedders._Given(WordEmbedder()))
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/apples.md").write_text("# Apples\n\nApples are [red]red[/].")
    (tmp_path / "docs/beans.txt").write_text("Beans are \x1b[2Jgreen.")
    (tmp_path / "docs/scan.pdf").write_bytes(b"not a PDF")
    called = command()

    def run(line):
        return called(line), called.out, called.err

    run.built = run("index build docs --out index --reranker none")
    return run


def test_build_reports_its_passages_and_names_what_it_skipped(icl):
    status, out, err = icl.built
    assert (status, out) == (0, "index has 2 passages (2 added, 0 removed, 2 embedded).\n")
    assert err.startswith("Skipped scan.pdf: ")


def test_update_prints_only_json(icl, tmp_path):
    (tmp_path / "docs/beans.txt").unlink()
    report = json.loads(icl("index update index --json")[1])
    assert (report["passages"], report["removed"], report["embedded"]) == (1, 1, 0)
    assert report["skipped"][0]["source"] == "scan.pdf"


def test_search_prints_a_json_list(icl):
    (found,) = json.loads(icl("search index apples -k 1 --json")[1])
    assert (found["title"], found["source"]) == ("Apples", "apples.md")
    assert "Apples are" in found["text"]
    assert found["score"] > 0


@pytest.mark.parametrize("flag", ["", "--chains"])
def test_where_filters_and_a_repeated_key_means_any(icl, flag):
    command = f"search index apples --json {flag} --where source=beans.txt"
    assert [found["source"] for found in json.loads(icl(command)[1])] == ["beans.txt"]
    assert len(json.loads(icl(f"{command} --where source=apples.md")[1])) == 2


def test_no_match_says_why(icl):
    assert icl("search index a --where source=x --json") == (
        0,
        "[]\n",
        "No passage matches --where.\n",
    )


def test_a_documents_text_is_neither_markup_nor_escape_codes(icl):
    out = icl("search index apples")[1]
    assert "[red]red[/]" in out
    assert "\x1b" not in out


def test_info_gives_the_facts_and_a_recipe_that_builds(icl, tmp_path):
    facts = json.loads(icl("index info index --json")[1])
    assert (facts["passages"], facts["faiss"], facts["normalisation"]) == (2, "Flat", "l2")
    assert "passages       2\n" in icl("index info index")[1]
    (tmp_path / "again.toml").write_text(icl("index info index --recipe")[1])
    assert json.loads(icl("index build again.toml --out again --json")[1])["passages"] == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("index build absent --out new", "absent"),
        ("index build docs --out docs", "not an index"),
        ("index build docs --out new --chunk-tokens 0", "chunk_tokens"),
        ("index update docs", "holds no index"),
        ("search index a --where colour=red", "No passage has 'colour'"),
        ("search index a --where colour", "KEY=VALUE"),
    ],
)
def test_a_mistake_gives_one_message(icl, line, message):
    status, out, err = icl(line)
    assert (status != 0, out) == (True, "")
    assert message in err


@pytest.mark.parametrize("name", ["index build", "index update", "index info", "search"])
def test_help_has_an_example(icl, name):
    assert f"Example: icl {name} " in icl(f"{name} --help")[1]
