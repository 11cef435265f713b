import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from enum import Enum
from pathlib import Path

import faiss
import numpy as np
import pytest

from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.index.index import Index
from promptflow_icl.types import Passage
from tests.helpers import WordEmbedder
from tests.index.helpers import build, contents, edition, everything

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


class Tenant(Enum):
    ACME = "acme"


@pytest.mark.parametrize(
    ("tenant", "expected"),
    [
        ("acme", ["acme", "both"]),
        (Tenant.ACME, ["acme", "both"]),
        ("ACME", ["upper"]),
        (None, ["none"]),
        ("null", ["null"]),
        ("None", []),
        ("", ["blank"]),
        ([None, "b"], ["both", "none"]),
        ([], []),
        ("x" * 300, ["long"]),
        ("x" * 301, []),
        ("\ud83d", []),
    ],
)
def test_one_tenant_never_sees_anothers_passages(tmp_path, tenant, expected):
    tenants = {"acme": "acme", "both": ["acme", "b"], "upper": "ACME", "none": None}
    tenants |= {"null": "null", "blank": "", "long": "x" * 300, "mark": "?"}
    text = f"The secret is with {', '.join(tenants).title()} and Nobody."
    passages = [Passage(id=n, title=n, text=text, metadata={"t": t}) for n, t in tenants.items()]
    view = build([*passages, Passage(title="Nobody", text=text)], tmp_path).where(t=tenant)
    for search in view.search, view.search_chains:
        assert sorted(ids(search("Who has the secret of Acme or Nobody?", 20))) == expected


def test_a_view_of_an_empty_index_is_empty_whatever_its_key(tmp_path):
    assert build([], tmp_path).where(tenant="acme").search("secret") == []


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


def test_searching_writes_nothing(films):
    before = contents(films.path)
    assert ids(Index.open(films.path, embedder=WordEmbedder()).search("Shields", 1)) == ["scott"]
    assert contents(films.path) == before


def test_a_forked_child_searches(tmp_path):
    code = f"""
import os, signal
from tests.index.helpers import build, edition
index = build(edition("old", 3000), {str(tmp_path)!r})
found = lambda: (index.search("item7"), index.where(source="").search_chains("item7"))
expected = found()
if not os.fork():
    signal.alarm(30)
    os._exit(found() != expected)
raise SystemExit(os.wait()[1] != 0)
"""
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    root = Path(__file__).parents[2]
    assert subprocess.call([sys.executable, "-c", code], env=environment, cwd=root) == 0


def test_documents_are_listed_and_given_in_order(films):
    assert films.sources() == ["films.csv", "people.csv"]
    assert (films.passages("films.csv"), films.passages("absent.csv")) == (FILMS[:2], [])
    view = films.where(year=2013)
    assert (view.sources(), view.passages("films.csv")) == (["films.csv"], FILMS[1:2])


def test_a_newer_format_is_neither_opened_nor_overwritten(films):
    (films.path / "icl-index.json").write_text('{"format": 3}')
    for attempt in (lambda: Index.open(films.path), lambda: build(FILMS, films.path)):
        with pytest.raises(DataError, match=r"format version 3.*Upgrade"):
            attempt()
    assert list(films.path.glob("segment-*/passages.jsonl"))


@pytest.mark.parametrize(
    "name",
    ["{}/layout.json.gz", "{segment}/passages.jsonl", "unfinished-vectors.bin", "icl-index.json"],
)
def test_no_link_in_an_index_is_followed(films, tmp_path, name):
    [segment] = films.path.glob("segment-*")
    link = films.path / name.format(films.info.state, segment=segment.name)
    outside = tmp_path / "mine"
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
    [file] = films.path.glob("segment-*/dense.faiss")
    file.write_bytes(faiss.serialize_index(index).tobytes().ljust(file.stat().st_size))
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


def test_a_filter_matches_however_an_accent_was_saved(tmp_path):
    index = build([Passage(id="a", text="Tea.", source="cafe\u0301.md")], tmp_path / "index")
    assert ids(index.where(source="caf\u00e9.md").search("tea")) == ["a"]
