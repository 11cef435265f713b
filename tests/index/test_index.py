import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date
from pathlib import Path

import faiss
import numpy as np
import pytest

from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.index.index import Index
from promptflow_icl.types import Passage
from tests.helpers import WordEmbedder
from tests.index.helpers import build, edition, everything

FILMS = [
    Passage(
        id="alien",
        title="Alien",
        text="A film directed by Ridley Scott.",
        source="films.csv",
        metadata={"year": 1979, "genres": ["horror", "space"], "seen": True},
    ),
    Passage(
        id="gravity",
        title="Gravity",
        text="A film directed by Alfonso Cuarón.",
        source="films.csv",
        metadata={"year": 2013, "genres": ["space"], "seen": False},
    ),
    Passage(id="scott", title="Ridley Scott", text="Born in South Shields.", source="people.csv"),
]


@pytest.fixture
def films(tmp_path):
    return build(FILMS, tmp_path / "index")


def ids(passages):
    return [passage.id for passage in passages]


def test_a_passage_comes_back_as_it_was_given(films):
    reopened = Index.open(films.path, embedder=WordEmbedder())
    assert reopened.search("Who directed Alien?", 1) == [FILMS[0]]


def test_k_past_the_size_of_the_index_gives_what_there_is(films):
    assert sorted(ids(films.search("film", 10**12))) == ["alien", "gravity", "scott"]
    assert len(films.search_chains("film", 50)) == 3


def test_an_empty_index_or_query_gives_nothing(films, tmp_path):
    empty = build([], tmp_path / "empty")
    assert len(empty) == 0
    assert empty.search("film") == empty.search_chains("film") == []
    assert films.search(" \n") == films.search("film", 0) == []


def test_a_bad_query_or_k_is_refused(films):
    with pytest.raises(DefinitionError, match="0 or more"):
        films.search("film", -1)
    with pytest.raises(DataError, match="100,000 characters"):
        films.search("film " * 30_000)


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"year": 1979}, ["alien"]),
        ({"year": "1979"}, ["alien"]),
        ({"year": 1979.0}, ["alien"]),
        ({"year": [1979, 2013]}, ["alien", "gravity"]),
        ({"year": []}, []),
        ({"year": 1900}, []),
        ({"genres": "space"}, ["alien", "gravity"]),
        ({"genres": "space", "seen": False}, ["gravity"]),
        ({"source": "people.csv"}, ["scott"]),
        ({"title": "Gravity"}, ["gravity"]),
    ],
)
def test_a_view_holds_just_the_matching_passages(films, conditions, expected):
    view = films.where(**conditions)
    assert len(view) == len(expected)
    assert sorted(ids(view.search("film by Ridley Scott"))) == expected
    assert sorted(ids(view.search_chains("Where was the director of Alien born?"))) == expected


def test_a_view_of_a_view_meets_both_conditions(films):
    assert ids(films.where(year=[1979, 2013]).where(year=[2013, 2020]).search("x")) == ["gravity"]


def test_a_key_that_no_passage_has_is_an_error(films):
    with pytest.raises(DataError, match=r"No passage has 'yaer'.* year"):
        films.where(yaer=1979)


def test_links_stay_inside_a_view(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a.md").write_text("# Apples\n\nSee [this](b.md) and [that](c.md).")
    (tmp_path / "docs/b.md").write_text("# Beans\n\nGreen.")
    (tmp_path / "docs/c.md").write_text("# Corn\n\nYellow.")
    index = build(tmp_path / "docs", tmp_path / "index")
    whole, part = index.corpus(), index.where(source=["a.md", "c.md"]).corpus()
    assert (whole.hyperlinked(0, 5), whole.hyperlinked(0, 1)) == ([1, 2], [1])
    assert part.hyperlinked(0, 1) == [2]
    assert whole.titled(["beans", "corn", "peas"], 5) == {"beans": [1], "corn": [2]}
    assert part.titled(["beans", "corn"], 5) == {"corn": [2]}


def test_a_passage_in_memory_stays_whole_up_to_eight_windows(tmp_path):
    whole = Passage(id="whole", text="word " * 256)
    long = Passage(id="long", text="word " * 256 + "zebra", metadata={"n": 1})
    index = build(iter([whole, long]), tmp_path / "index")
    first, *pieces = everything(index)
    assert first == whole
    assert all(len(p.text.split()) <= 32 and p.metadata == {"n": 1} for p in pieces)
    assert index.search("zebra", 1)[0].text.endswith("zebra")


def test_a_fact_in_the_last_line_of_a_long_file_is_found(tmp_path):
    lines = [f"Line {n} says nothing of note." for n in range(500)] + ["The password is quokka."]
    (tmp_path / "long.txt").write_text("\n".join(lines))
    embedder = WordEmbedder()
    index = build(tmp_path / "long.txt", tmp_path / "index", embedder)
    assert "quokka" in index.search("What is the password?", 1)[0].text
    assert max(map(embedder.count_tokens, embedder.seen)) <= embedder.max_tokens


@pytest.mark.parametrize(
    ("passages", "message"),
    [
        ([FILMS[0], "notes.md"], "Item 2 is str"),
        ([{"text": "a"}], "Item 1 is dict"),
        ([Passage(text=None)], "must be strings"),
        ([Passage(text="a", metadata={"day": date(2020, 1, 1)})], "must be JSON values"),
    ],
)
def test_bad_passages_leave_the_index_as_it_was(films, passages, message):
    with pytest.raises(DataError, match=message):
        build(passages, films.path)
    assert everything(films) == FILMS


def test_half_a_surrogate_pair_does_not_stop_a_build_or_a_search(tmp_path):
    broken = Passage(title="\ud83d", text="emoji \ud83d", metadata={"a": "\ud83d"})
    assert build([broken], tmp_path / "index").search("emoji \ud83d")[0].text == "emoji ?"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("首都", "北京是中国的首都。"),
        ("озером", "Замок стоит у озера."),
        ("sao paulo", "São Paulo is large."),
        ("HTTP/2", "Enable HTTP/2 here."),
        ("max_keepalive_connections", "Set max_keepalive_connections to 5."),
        ('title:"Shields AND (born', "Born in South Shields."),
    ],
)
def test_any_script_and_any_punctuation_is_found(tmp_path, query, expected):
    decoys = [Passage(text="HTTP has 2 parts."), Passage(text="Max connections and keepalive.")]
    index = build([*decoys, *FILMS[:2], Passage(text=expected)], tmp_path)
    assert index.search(query, 1)[0].text == expected


def test_an_index_records_how_it_was_made(films):
    made = Index.open(films.path).info
    assert (made.recipe.embedder, made.normalisation) == ("WordEmbedder", "l2")
    assert (made.prefixes, made.chunk_tokens) == ({"query": "", "passage": ""}, 32)


def test_an_index_is_never_searched_with_another_embedder(films):
    with pytest.raises(DataError, match="does not give the vectors"):
        Index.open(films.path, embedder=WordEmbedder(salt="other")).search("film")
    with pytest.raises(DataError, match="Pass it again as embedder="):
        Index.open(films.path).search("film")


def test_many_threads_get_the_answers_of_one(tmp_path):
    index = build(edition("old"), tmp_path / "index")
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda n: index.search(f"item{n}", 1)[0].id, range(200))
    assert list(found) == ids(edition("old"))


def test_a_read_only_index_is_searched_without_writing_to_it(films, monkeypatch):
    for lock in films.path.rglob("*.lock"):
        lock.unlink()
    before = set(films.path.rglob("*"))
    monkeypatch.setattr(os, "access", lambda *args, **options: False)
    assert ids(Index.open(films.path, embedder=WordEmbedder()).search("Shields", 1)) == ["scott"]
    assert set(films.path.rglob("*")) == before


def test_all_files_are_as_readable_as_the_manifest(films):
    modes = {file.stat().st_mode & 0o444 for file in films.path.rglob("*") if file.is_file()}
    assert len(modes) == 1


def test_an_index_of_format_1_still_opens(tmp_path):
    """Never rebuild the fixture: it stands for the indexes that users already have."""

    class AsItWas(WordEmbedder):
        name = "WordEmbedder"

        def embed_queries(self, texts):
            found = (re.findall(b"[a-z0-9]+", text.lower().encode()) for text in texts)
            bits = (
                np.array([[zlib.crc32(w) * 2654435761 >> 16] for w in ws], "u8") for ws in found
            )
            return [((each >> np.arange(32, dtype="u8") & 1) - 0.5).sum(0) + 0.01 for each in bits]

    shutil.copytree(Path(__file__).parent / "format1", tmp_path / "index")
    index = Index.open(tmp_path / "index", embedder=AsItWas())
    assert everything(index) == FILMS
    assert ids(index.where(year=2013).search("film")) == ["gravity"]
    corpus = index.corpus()
    assert [row for row, _ in corpus.lexical("cuaron directs", 5)] == [1, 0]
    assert corpus.dense(corpus.embed_query(str(FILMS[2])), 1) == [(2, pytest.approx(1, abs=1e-3))]
    assert corpus.titled(["ridley scott"], 1) == {"ridley scott": [2]}
    assert index.update(FILMS[1:]).embedded == 0


def test_a_newer_format_is_neither_opened_nor_overwritten(films):
    (films.path / "icl-index.json").write_text('{"format": 2}')
    for attempt in (lambda: Index.open(films.path), lambda: build(FILMS, films.path)):
        with pytest.raises(DataError, match=r"format version 2.*Upgrade"):
            attempt()
    assert list(films.path.glob("state-*/passages.db"))


@pytest.mark.parametrize(
    "name", ["passages.db", "vectors.bin", "dense.faiss", "*/meta.json", "*/*.pos"]
)
@pytest.mark.parametrize("damage", [Path.unlink, lambda file: os.truncate(file, 20)])
def test_a_damaged_index_says_so(films, tmp_path, name, damage):
    copy = shutil.copytree(films.path, tmp_path / "copy")
    damage(next((copy / films.info.state).glob(name)))
    with pytest.raises(DataError, match="is damaged"):
        Index.open(copy)


@pytest.mark.parametrize("name", ["passages.db", "vectors.bin", "dense.faiss", "lexical"])
def test_a_file_of_another_index_is_noticed(films, tmp_path, name):
    other = build(edition("old", 5), tmp_path / "other")
    (films.path / films.info.state / name).rename(tmp_path / "aside")
    (other.path / other.info.state / name).rename(films.path / films.info.state / name)
    with pytest.raises(DataError, match="is damaged"):
        Index.open(films.path)


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM passages WHERE row = 0",
        "UPDATE passages SET metadata = '{'",
        "ALTER TABLE passages RENAME TO t; CREATE VIEW passages AS SELECT * FROM t",
    ],
)
def test_a_changed_database_is_one_clear_error(films, change):
    with closing(sqlite3.connect(films.path / films.info.state / "passages.db")) as database:
        database.executescript(change)
    with pytest.raises(DataError, match="is damaged"):
        Index.open(films.path, embedder=WordEmbedder()).search("film")


@pytest.mark.parametrize(
    "name",
    ["{}/passages.db", "{}/lexical/.tantivy-meta.lock", "unfinished-vectors.bin", "icl-index.json"],
)
def test_no_link_in_an_index_is_followed(films, tmp_path, name):
    link, outside = films.path / name.format(films.info.state), tmp_path / "mine"
    outside.write_bytes(content := link.read_bytes() if link.exists() else b"mine")
    link.unlink(missing_ok=True)
    link.symlink_to(outside)
    with pytest.raises(DataError, match="is a link"):
        Index.open(films.path, embedder=WordEmbedder()).update(FILMS[1:])
    assert outside.read_bytes() == content


def test_a_faiss_file_cannot_name_another_file(films, tmp_path):
    vectors = np.eye(3, 512, dtype="float32")
    index = faiss.index_factory(512, "IVF1,SQ8")
    index.train(vectors)
    lists = faiss.OnDiskInvertedLists(1, index.code_size, str(tmp_path / "outside"))
    index.replace_invlists(lists)
    index.add(vectors)
    faiss.write_index(index, str(films.path / films.info.state / "dense.faiss"))
    with pytest.raises(DataError, match="is damaged"):
        Index.open(films.path)


def test_a_manifest_cannot_point_outside_its_folder(films):
    manifest = films.path / "icl-index.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"state": "../other"}))
    with pytest.raises(DataError, match="not a manifest"):
        Index.open(films.path)


def test_opening_what_is_no_index_says_how_to_build_one(tmp_path):
    with pytest.raises(DataError, match="holds no index"):
        Index.open(tmp_path / "missing")


def test_importing_the_index_loads_nothing_heavy():
    code = "import sys, promptflow_icl.index.index, promptflow_icl.cli.index; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "torch", "faiss", "tantivy"} & set(modules)
