"""Never rebuild a fixture: each stands for the indexes that users already have."""

import re
import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from promptflow_icl.errors import IndexUnusable
from promptflow_icl.index.index import Index
from tests.helpers import WordEmbedder
from tests.index.helpers import build, contents, everything
from tests.index.test_index import FILMS, ids


class AsItWas(WordEmbedder):
    name = "WordEmbedder"

    def embed_queries(self, texts):
        found = (re.findall(b"[a-z0-9]+", text.lower().encode()) for text in texts)
        bits = (np.array([[zlib.crc32(w) * 2654435761 >> 16] for w in ws], "u8") for ws in found)
        return [((each >> np.arange(32, dtype="u8") & 1) - 0.5).sum(0) + 0.01 for each in bits]


def copy_of(name, tmp_path):
    return shutil.copytree(Path(__file__).parent / name, tmp_path / "index")


def assert_holds_the_films(folder):
    index = Index.open(folder, embedder=AsItWas())
    assert everything(index) == FILMS
    assert ids(index.where(year=2013).search("film")) == ["gravity"]
    corpus = index.corpus()
    assert [row for row, _ in corpus.lexical("cuaron directs", 5)] == [1, 0]
    assert corpus.dense(corpus.embed_query(str(FILMS[2])), 1) == [(2, pytest.approx(1, abs=1e-3))]
    assert corpus.titled(["ridley scott"], 1) == {"ridley scott": [2]}


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_it_opens_without_being_written_to_and_updates_without_embedding(tmp_path, name):
    before = contents(folder := copy_of(name, tmp_path))
    assert_holds_the_films(folder)
    assert contents(folder) == before
    index = Index.open(folder, embedder=AsItWas())
    assert index.update(FILMS[1:]).embedded == 0
    assert everything(index) == FILMS[1:]


@pytest.mark.parametrize(
    "convert", [lambda path: Index.open(path).compact(), lambda path: build(FILMS, path, AsItWas())]
)
def test_format_1_is_converted_for_good_and_made_private(tmp_path, convert):
    (folder := copy_of("format1", tmp_path)).chmod(0o755)
    convert(folder)
    assert (Index.open(folder).info.format, folder.stat().st_mode & 0o777) == (2, 0o700)
    assert not list(folder.rglob("passages.db"))
    assert_holds_the_films(folder)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE passages SET text = 'Born in North Shields.' WHERE row = 2",
        "DELETE FROM passages WHERE row = 0",
        "UPDATE passages SET metadata = '{'",
        "ALTER TABLE passages RENAME TO t; CREATE VIEW passages AS SELECT * FROM t",
    ],
)
def test_damage_to_format_1_is_an_error_that_a_build_mends(tmp_path, change):
    folder = copy_of("format1", tmp_path)
    with closing(sqlite3.connect(next(folder.rglob("passages.db")))) as database:
        database.executescript(change)
    with pytest.raises(IndexUnusable, match="is damaged"):
        Index.open(folder)
    build(FILMS, folder, AsItWas())
    assert_holds_the_films(folder)
