import contextlib
import errno
import gzip
import json
import multiprocessing
import os
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from promptflow_icl.documents.reading import readers_version
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.index import embedders
from promptflow_icl.index.errors import SourceUnavailable
from promptflow_icl.index.index import Index
from promptflow_icl.index.manifest import JOURNAL
from promptflow_icl.types import Passage
from tests.helpers import WordEmbedder
from tests.index import helpers
from tests.index.helpers import SHELF, build, edition, everything


@pytest.fixture
def docs(tmp_path):
    folder = tmp_path / "project/docs"
    (folder / "sub").mkdir(parents=True)
    (folder / "apples.txt").write_text("Apples are red.")
    (folder / "beans.txt").write_text("Beans are green.")
    (folder / "sub/corn.txt").write_text("Corn is yellow.")
    return folder


@pytest.fixture
def index(docs):
    return build(docs, docs.parent / "index")


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["promptflow_icl.index.building", "promptflow_icl.index.index"])
    return context


def texts(index):
    return sorted(passage.text for passage in everything(index))


def counts(report):
    return report.added, report.removed, report.embedded


def refuse(monkeypatch, method, name):
    """Permissions do not stop root, so fake their error."""
    real = getattr(Path, method)

    def guarded(path, *args, **options):
        if path.name == name:
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *args, **options)

    monkeypatch.setattr(Path, method, guarded)


def test_an_update_embeds_what_changed_and_drops_what_was_deleted(docs):
    embedder = WordEmbedder()
    index = build(docs, docs.parent / "index", embedder)
    other = Index.open(index.path, embedder=WordEmbedder())
    view = other.where(source="apples.txt")
    (docs / "apples.txt").write_text("Apples are tan.")
    (docs / "beans.txt").unlink()
    embedder.seen.clear()
    assert counts(index.update()) == (1, 2, 1)
    assert embedder.seen == [str(everything(index)[0])]
    assert texts(other) == ["Apples are tan.", "Corn is yellow."]
    assert [passage.text for passage in view.search("apples")] == ["Apples are tan."]
    assert not any(b"green" in f.read_bytes() for f in index.path.rglob("*") if f.is_file())


def test_new_metadata_is_stored_without_embedding(tmp_path):
    index = build([Passage(text="a", metadata={"v": 1})], tmp_path)
    assert index.update([Passage(text="a", metadata={"v": 2})]).embedded == 0
    assert everything(index)[0].metadata == {"v": 2}


def edit(docs, chance):
    def prose():
        words = ["red", "green", "corn", "sky", "São", "北京", "HTTP/2", "[see](1.md)", "Apples."]
        return " ".join(chance.choices(words, k=chance.choice([1, 8, 50])))

    writers = {
        "md": lambda: f"# Title {chance.randrange(2)}\n\n{prose()}\n\n## Part\n\n{prose()}",
        "txt": prose,
        "csv": lambda: f"id,text,shelf\n1,{prose()},a\n1,{prose()},{chance.choice('ab')}\n",
        "jsonl": lambda: f'{{"text": "{prose()}", "shelf": "b"}}\n{chance.choice(["", "{bad"])}',
    }
    # One file stays, since a source with none is an error.
    files = sorted(set(docs.rglob("?*.*")) - {docs / "apples.txt", docs / "shelf.jsonl"})
    old = chance.choice(files or [None])
    suffix = old.suffix[1:] if old and chance.random() < 0.5 else chance.choice(list(writers))
    new = docs / chance.choice(["", "sub"]) / f"{chance.randrange(3)}.{suffix}"
    match old and chance.randrange(9):
        case 0:
            old.unlink()
        case 1:
            old.replace(new)
        case 2:
            new.write_bytes(old.read_bytes())
        case 3:
            old.write_bytes(chance.choice([b"", b"caf\xe9"]))
        case 4:
            old.write_bytes(old.read_bytes() + b"\n\n" + prose().encode())
        case 5:
            (docs / ".gitignore").write_text(chance.choice(["", "*.csv", "sub/"]))
        case _:
            new.write_text(writers[suffix]())


def observed(index):
    filtered = index.where(source=["0.md", "1.csv", "shelf.jsonl"]).search("corn", 20)
    return helpers.observed(index, "red sky", "北京", "greem aples") | {"filtered": filtered}


@pytest.mark.parametrize(("seed", "shelf"), [(0, 0), (1, 0), (2, 900), (3, 900)])
def test_any_run_of_edits_ends_as_a_fresh_build_would(docs, tmp_path, seed, shelf):
    class Interrupted(WordEmbedder):
        name = "WordEmbedder"

        def embed_passages(self, texts):
            raise KeyboardInterrupt

    chance = random.Random(seed)
    (docs / "shelf.jsonl").write_text("".join(f'{{"text": "red {n}"}}\n' for n in range(shelf)))
    for _ in range(12):
        edit(docs, chance)
    index = build(docs, tmp_path / "index")
    for turn in range(4):
        for _ in range(chance.randrange(1, 8)):
            edit(docs, chance)
        if chance.random() < 0.3:
            with contextlib.suppress(KeyboardInterrupt):
                Index.open(index.path, embedder=Interrupted()).update()
            edit(docs, chance)
        index.update()
        assert observed(index) == observed(build(docs, tmp_path / f"fresh{turn}"))


def test_building_again_with_no_change_loads_no_model(docs, tmp_path, monkeypatch):
    fake = WordEmbedder()
    for sources, folder in ((docs, tmp_path / "files"), (edition("old"), tmp_path / "memory")):
        with monkeypatch.context() as patch:
            patch.setattr(embedders._Given, "kind", "model")
            fake.name = "no-such/model"
            state = build(sources, folder, fake).info.state
        monkeypatch.setattr(embedders, "load_encoder", lambda *_: pytest.fail("loaded"))
        again = Index.build(sources, folder, embedder="no-such/model")
        assert (again.info.state, counts(again.report)) == (state, (0, 0, 0))


def test_another_embedder_or_chunk_size_builds_anew(docs, index):
    assert build(docs, index.path, WordEmbedder(salt="other")).report.embedded == 3
    tuned = WordEmbedder(salt="other")
    tuned.name = "tuned"
    assert build(docs, index.path, tuned).report.embedded == 3
    (docs / "long.txt").write_text("word " * 25)
    assert len(build(docs, index.path)) == 4
    assert len(build(docs, index.path, chunk_tokens=16)) > 4
    with pytest.raises(DefinitionError, match="room for 32"):
        build(docs, index.path, chunk_tokens=33)


def test_one_changed_paragraph_embeds_at_most_three_chunks(shared_data, tmp_path):
    docs = shutil.copytree(shared_data / "docs", tmp_path / "docs", copy_function=shutil.copyfile)
    embedder, chance = WordEmbedder(), random.Random(0)
    embedder.max_tokens = 150
    index = build(docs, tmp_path / "index", embedder)
    for file in chance.sample(sorted(docs.rglob("*.md")), 12):
        parts = file.read_text().split("\n\n")
        prose = [n for n, part in enumerate(parts) if part[:1].isalpha() and part.endswith(".")]
        if prose:
            parts[chance.choice(prose)] += " This sentence is new, and moves the rest along." * 3
            file.write_text("\n\n".join(parts))
            assert 1 <= index.update().embedded <= 3


def test_a_folder_that_is_not_an_index_is_never_written_to(docs):
    before = set(docs.rglob("*"))
    with pytest.raises(DataError, match="is not an index"):
        build(edition("old"), docs)
    with pytest.raises(DataError, match=r"apples\.txt"):
        build(edition("old"), docs / "apples.txt")
    assert set(docs.rglob("*")) == before


def test_a_users_file_inside_an_index_survives(docs, index):
    (index.path / "state-of-play.txt").write_text("mine")
    build(edition("old"), index.path)
    assert (index.path / "state-of-play.txt").read_text() == "mine"


def test_an_index_inside_its_source_does_not_index_itself(docs):
    index = build(docs, docs / "index")
    assert (counts(index.update()), len(index), index.info.skipped) == ((0, 0, 0), 3, [])


@pytest.mark.parametrize("leaves_mount_point", [False, True])
def test_a_source_gone_missing_is_an_error_and_no_deletion(docs, tmp_path, leaves_mount_point):
    (tmp_path / "other.txt").write_text("Other.")
    sources = [docs, tmp_path / "other.txt"]
    index = build(sources, tmp_path / "index")
    shutil.rmtree(docs)
    if leaves_mount_point:
        docs.mkdir()
    for attempt in (index.update, lambda: build(sources, index.path)):
        with pytest.raises(SourceUnavailable, match=r"docs.*mounted"):
            attempt()
    assert len(index) == 4
    assert len(build(sources[1], index.path)) == 1


@pytest.mark.parametrize(("method", "name"), [("open", "corn.txt"), ("iterdir", "sub")])
def test_what_cannot_be_read_now_keeps_its_passages(docs, index, monkeypatch, method, name):
    (docs / "apples.txt").write_text("Apples are tan.")
    (docs / "sub/corn.txt").write_text("Corn is blue.")
    with monkeypatch.context() as patch:
        refuse(patch, method, name)
        (skipped,) = index.update().skipped
    assert name in skipped.source
    assert "Permission denied; its earlier passages are kept" in skipped.reason
    assert texts(index) == ["Apples are tan.", "Beans are green.", "Corn is yellow."]
    assert index.update().skipped == ()
    assert "Corn is blue." in texts(index)


def test_a_file_that_fails_midway_is_named_and_leaves_no_rows(docs, index):
    rows = "".join(f'{{"text": "row {n}"}}\n' for n in range(9000))
    (docs / "b.jsonl.gz").write_bytes(gzip.compress(rows.encode())[:-2000])
    for _ in range(2):
        assert [item.source for item in index.update().skipped] == ["b.jsonl.gz"]
    assert texts(index) == ["Apples are red.", "Beans are green.", "Corn is yellow."]


def test_an_index_copied_with_its_sources_follows_the_copy(docs, index, tmp_path):
    copy = shutil.copytree(docs.parent, tmp_path / "elsewhere/project")
    (copy / "docs/apples.txt").write_text("Apples are tan.")
    moved = Index.open(copy / "index", embedder=WordEmbedder())
    assert counts(moved.update()) == (1, 1, 1)
    shutil.rmtree(docs)
    assert counts(moved.update()) == (0, 0, 0)


def test_an_index_moved_alone_keeps_to_its_sources(docs, index, tmp_path):
    (tmp_path / "elsewhere/docs").mkdir(parents=True)
    (tmp_path / "elsewhere/docs/apples.txt").write_text("Someone else's.")
    moved = Index.open(index.path.rename(tmp_path / "elsewhere/index"), embedder=WordEmbedder())
    assert counts(moved.update()) == (0, 0, 0)


def test_an_index_from_elsewhere_takes_in_no_files_but_its_own(docs, index, tmp_path):
    received = Index.open(index.path.rename(tmp_path / "received"), embedder=WordEmbedder())
    shutil.rmtree(docs)
    docs.mkdir()
    (docs / "diary.txt").write_text("Private.")
    with pytest.raises(DataError, match="holds none of its files"):
        received.update()
    assert len(received) == 3


def test_update_takes_passages_only_where_build_did(index, tmp_path):
    with pytest.raises(DefinitionError, match="built from files"):
        index.update(edition("new"))
    with pytest.raises(DefinitionError, match="A view"):
        index.where(source="apples.txt").update()
    with pytest.raises(DataError, match="built from passages"):
        build(edition("old"), tmp_path / "memory").update()


def test_an_interrupted_build_resumes_without_embedding_again(tmp_path):
    class Interrupted(WordEmbedder):
        def embed_passages(self, texts):
            if self.seen:
                raise KeyboardInterrupt
            return super().embed_passages(texts)

    passages, first, second = edition("old", 700), Interrupted(), WordEmbedder()
    with pytest.raises(KeyboardInterrupt):
        build(passages, tmp_path, first)
    with pytest.raises(DataError, match="has not finished"):
        Index.open(tmp_path)
    with (tmp_path / JOURNAL).open("ab") as journal:
        journal.write(b"half a record")
    corpus = build(passages, tmp_path, second).corpus()
    assert first.seen + second.seen == [passage.text for passage in passages]
    expected = embedders.load_embedder(WordEmbedder()).embed_passages(first.seen + second.seen)
    assert corpus.vectors(range(700)) == pytest.approx(expected, abs=1e-3)
    assert not (tmp_path / JOURNAL).exists()


def test_during_an_update_readers_work_and_a_second_writer_is_told(tmp_path):
    embedding, go_on = threading.Event(), threading.Event()

    class Slow(WordEmbedder):
        def embed_passages(self, texts):
            embedding.set()
            go_on.wait(30)
            return super().embed_passages(texts)

    index = build(edition("old"), tmp_path)
    earlier = index.corpus()
    with ThreadPoolExecutor() as pool:
        update = pool.submit(Index.open(tmp_path, embedder=Slow()).update, edition("new"))
        embedding.wait(30)
        assert index.search("item7", 1)[0].id == "old7"
        with pytest.raises(DataError, match="Another build is writing"):
            index.update(edition("third"))
        go_on.set()
        update.result()
    assert index.search("item7", 1)[0].id == "new7"
    assert earlier.passages([earlier.lexical("item7", 1)[0][0]])[0].id == "old7"


def assert_whole(path, editions):
    # One state throughout: the index itself moves on with each finished update.
    corpus = Index.open(path, embedder=WordEmbedder()).corpus()
    passages = corpus.passages(range(len(corpus)))
    assert passages in editions
    assert corpus.lexical(passages[-1].text, 1)[0][0] == len(passages) - 1
    assert corpus.dense(corpus.embed_query(passages[-1].text), 1)[0][1] > 0.999


def test_twenty_kills_at_random_moments_each_leave_a_whole_index(tmp_path, processes):
    # Two small changes, and then one that merges the segments.
    editions = [SHELF + edition("new", 9), SHELF[1:] + edition("old", 9), SHELF + edition("old")]
    index, chance, unfinished = build(editions[-1], tmp_path), random.Random(0), 0
    for _ in range(20):
        ours, theirs = processes.Pipe()
        writer = processes.Process(
            target=helpers.update_for_ever, args=(tmp_path, editions, theirs)
        )
        writer.start()
        try:
            assert ours.poll(60)
            moment = time.monotonic() + chance.uniform(0, 0.5)
            while time.monotonic() < moment - 0.1:
                assert_whole(tmp_path, editions)
            time.sleep(max(moment - time.monotonic(), 0))
        finally:
            writer.kill()
            writer.join()
        assert writer.exitcode == -9
        unfinished += len(list(tmp_path.glob("state-*"))) > 1
        assert_whole(tmp_path, editions)
    assert unfinished
    index.update(edition("last"))
    assert everything(index) == edition("last")
    assert [len(list(tmp_path.glob(f"{kind}-*"))) for kind in ("state", "segment")] == [1, 1]


# Too little room for the text, the new vectors, and FAISS's copy of them.
@pytest.mark.parametrize("most_bytes", [100, 100_000, 300_000])
@pytest.mark.parametrize("from_files", [False, True])
def test_a_full_disk_is_one_error_and_leaves_the_old_index(
    tmp_path, processes, most_bytes, from_files
):
    def given(name):
        lines = (f'{{"text": "{passage.text}"}}\n' for passage in edition(name))
        (tmp_path / "a.jsonl").write_text("".join(lines))
        return None if from_files else edition(name)

    index = build(given("old") or tmp_path / "a.jsonl", folder := tmp_path / "index")
    before, (ours, theirs) = helpers.contents(folder), processes.Pipe()
    writer = processes.Process(
        target=helpers.update_on_a_full_disk, args=(folder, most_bytes, given("new"), theirs)
    )
    writer.start()
    writer.join()
    assert ours.poll()
    error = ours.recv()
    assert isinstance(error, DataError)
    assert str(folder) in str(error)
    after = helpers.contents(folder)
    assert {path: after[path] for path in after if path.name != JOURNAL} == before
    index.update(given("new"))
    assert texts(index) == sorted(passage.text for passage in edition("new"))


def test_building_into_an_index_keeps_its_options_and_vectors(tmp_path, monkeypatch):
    monkeypatch.setattr(embedders._Given, "kind", "model")
    monkeypatch.setattr(embedders, "_shared_model", lambda *_: embedders._Given(WordEmbedder()))
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text(f"The text of {name}")
    options = {"embedder": "mine", "reranker": None, "chunk_tokens": 20}
    before = Index.build(tmp_path / "a.txt", tmp_path / "index", **options).recipe
    after = Index.build([tmp_path / "a.txt", tmp_path / "b.txt"], tmp_path / "index")
    assert after.recipe == before.model_copy(update={"sources": after.recipe.sources})
    assert (after.report.passages, after.report.embedded) == (2, 1)


def test_a_pattern_that_matches_no_file_does_not_empty_an_index(tmp_path):
    (tmp_path / "a.txt").write_text("Apples")
    index = build(tmp_path / "a.txt", tmp_path / "index")
    with pytest.raises(DataError, match="nothing to index"):
        build(tmp_path.glob("*.md"), tmp_path / "index")
    assert len(index) == 1


def test_a_file_edited_while_it_is_read_is_put_right_by_the_next_update(docs):
    class Editing(WordEmbedder):
        def count_tokens(self, text):
            # All the files have been hashed by now, and this one has not been read.
            (docs / "sub/corn.txt").write_text("Corn is blue.")
            return super().count_tokens(text)

    path = build(docs, docs.parent / "index", Editing()).path
    (docs / "sub/corn.txt").write_text("Corn is yellow.")
    assert "Corn is yellow." in texts(build(docs, path))


def test_an_edit_that_keeps_a_files_size_and_time_is_noticed(docs):
    time.sleep(2.1)  # A newer file is hashed in any case.
    index, status = build(docs, docs.parent / "index"), (docs / "apples.txt").stat()
    (docs / "apples.txt").write_text("Apples are tan.")
    os.utime(docs / "apples.txt", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (index.is_current("apples.txt"), index.is_current("beans.txt")) == (False, True)
    assert counts(index.update()) == (1, 1, 1)


def test_files_are_read_again_when_the_readers_have_changed(docs, index):
    manifest = index.path / "icl-index.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"readers": "older"}))
    state = index.info.state
    assert counts(index.update()) == (0, 0, 0)
    assert (index.info.state != state, index.info.readers) == (True, readers_version())


def test_an_original_is_given_only_while_it_is_as_it_was_indexed(docs, index, tmp_path):
    assert index.file_of("sub/corn.txt") == docs / "sub/corn.txt"
    assert index.where(source="beans.txt").file_of("sub/corn.txt") is None
    assert index.file_of("../docs/beans.txt") is None
    (docs / "apples.txt").unlink()
    (docs / "beans.txt").rename(tmp_path / "beans.txt")
    (docs / "beans.txt").symlink_to(tmp_path / "beans.txt")
    assert index.file_of("apples.txt") is index.file_of("beans.txt") is None
    assert build(edition("old", 2), tmp_path / "memory").is_current("")
