import os
from pathlib import Path

import pytest

import promptflow_icl as icl
from promptflow_icl.documents.sources import find_files
from promptflow_icl.errors import DataError
from tests.helpers import ask, pairs


def make(root, *names, **contents):
    for name, text in {**dict.fromkeys(names, "text"), **contents}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def names(*sources):
    return [file.name for file in find_files(sources)[0]]


def test_names_are_sorted_and_survive_a_move(tmp_path):
    make(tmp_path / "old", "b.MD", "a/z.txt", "c.Tsv.gz", "AA/wiki_00.bz2")
    expected = ["AA/wiki_00.bz2", "a/z.txt", "b.MD", "c.Tsv.gz"]
    assert names(tmp_path / "old") == expected
    assert names((tmp_path / "old").rename(tmp_path / "new")) == expected
    assert names(tmp_path / "new/a/z.txt") == ["z.txt"]


def test_several_sources_get_enough_of_their_path_to_differ(tmp_path):
    make(tmp_path, "a/docs/x.md", "b/docs/x.md", "notes/x.md", "x.md", "c/a/docs/x.md")
    sources = [tmp_path / name for name in ("b/docs", "a/docs", "notes", "x.md")]
    assert names(*sources) == ["a/docs/x.md", "b/docs/x.md", "notes/x.md", "x.md"]
    assert len(set(names(*sources, tmp_path / "c/a"))) == 5


def test_overlapping_sources_give_a_file_once(tmp_path):
    make(tmp_path, "docs/a.md", "docs/sub/b.md")
    sources = [tmp_path / name for name in ("docs/sub/b.md", "docs/sub", "docs", "docs")]
    assert names(*sources) == ["docs/a.md", "docs/sub/b.md"]


def test_hidden_files_locks_and_indexes_are_left_out_quietly(tmp_path):
    make(tmp_path, "a.md", ".env.txt", ".git/x.md", "~$a.docx")
    make(tmp_path, "other/icl-index.json", "other/x.md")
    files, skipped = find_files([tmp_path])
    assert ([file.name for file in files], skipped) == (["a.md"], [])


def test_ignore_files_nest_as_in_git(tmp_path):
    rules = {
        ".gitignore": "secret*\n/docs/build/\n[z-a]\n\\\n",
        ".git/info/exclude": "mine.md",
        "docs/.gitignore": "*.txt\n!secret-recipe.md\n!sub/\n",
        "docs/sub/.gitignore": "!keep.txt",
    }
    make(tmp_path, **rules)
    make(tmp_path / "docs", "a.md", "a.txt", "mine.md", "secret.md", "secret-recipe.md")
    make(tmp_path / "docs", "build/x.md", "sub/build/y.md", "sub/keep.txt", "sub/secret.md")
    assert names(tmp_path / "docs") == [
        "a.md",
        "secret-recipe.md",
        "sub/build/y.md",
        "sub/keep.txt",
    ]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (b"a/\n!a/**", ["x.md"]),
        (b"*\n!x.md\n!/a/", ["a/x.md", "x.md"]),
        (b"a/*\n!x.md", ["a/x.md", "x.md"]),
        (b"\xef\xbb\xbfa\r\n", ["x.md"]),
        (b"# caf\xe9\na\n", ["x.md"]),
    ],
)
def test_what_is_ignored_is_what_git_ignores(tmp_path, rules, expected):
    make(tmp_path, "x.md", "a/x.md", "a/secret.md")
    (tmp_path / ".gitignore").write_bytes(rules)
    assert names(tmp_path) == expected


def test_a_name_that_is_not_utf8_is_reported(tmp_path):
    make(tmp_path, "a.md", "caf\udce9.md", **{".gitignore": "*.txt"})
    files, [skipped] = find_files([tmp_path])
    assert (len(files), skipped.source) == (1, "caf?.md")


def test_an_ignored_source_is_read_when_it_is_asked_for(tmp_path):
    make(tmp_path, ".git/HEAD", "data/set/a.md", **{".gitignore": "data/"})
    assert names(tmp_path / "data/set") == ["a.md"]


def test_a_folder_whose_files_are_all_ignored_says_so(tmp_path):
    make(tmp_path, ".git/HEAD", "data/a.md", **{".gitignore": "data/*"})
    files, [skipped] = find_files([tmp_path / "data"])
    assert not files and "ignored" in skipped.reason


def test_links_devices_and_unknown_types_are_not_read(tmp_path):
    make(tmp_path, "private.md", "docs/a.md", "docs/.hidden.md", "docs/photo.raw")
    docs = tmp_path / "docs"
    links = {"out.md": "../private.md", "up": "..", "h.md": ".hidden.md", "again.md": "a.md"}
    for name, target in {**links, "loop": ".", "self.md": "self.md"}.items():
        (docs / name).symlink_to(target)
    os.mkfifo(docs / "pipe.txt")
    files, skipped = find_files([docs])
    assert [file.name for file in files] == ["a.md"]
    assert [(entry.source, entry.reason.split(" ", 2)[1]) for entry in skipped] == [
        ("out.md", "link"),
        ("photo.raw", "file"),
        ("pipe.txt", "a"),
        ("up", "link"),
    ]


def test_a_beir_folder_gives_only_its_corpus(tmp_path):
    make(tmp_path, "corpus.jsonl", "queries.jsonl", "qrels/test.tsv")
    assert names(tmp_path) == ["corpus.jsonl"]


def test_a_missing_source_is_an_error(tmp_path):
    with pytest.raises(DataError, match="gone: No such file"):
        find_files([tmp_path, tmp_path / "gone"])


@pytest.mark.parametrize("refused", ["iterdir", "lstat"])
def test_an_unlistable_folder_is_named_or_an_error_if_it_is_the_source(
    tmp_path, monkeypatch, refused
):
    make(tmp_path, "a.md", "locked/b.md")
    allowed = getattr(Path, refused)

    # Permissions would not stop root. Without the x bit, a folder lists but its files do not stat.
    def refuse(path):
        if "locked" in (path.name if refused == "iterdir" else path.parent.name):
            raise PermissionError(13, "Permission denied")
        return allowed(path)

    monkeypatch.setattr(Path, refused, refuse)
    files, [skipped] = find_files([tmp_path])
    assert (len(files), skipped.source) == (1, "locked/")
    assert "Permission denied" in skipped.reason
    with pytest.raises(DataError, match="Permission denied"):
        find_files([tmp_path / "locked"])


def test_runs_and_what_the_user_s_own_git_rules_ignore_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for folder in ("git", "docs/.git"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "git/ignore").write_text("private.md\n")
    for name in ("private.md", "public.md", "run.json"):
        (tmp_path / "docs" / name).write_text("{}")
    with icl.using(icl.testing.FakeLM("a")):
        icl.evaluate(ask, pairs("b"), out=tmp_path / "docs/runs/first")
    assert [file.name for file in find_files([tmp_path / "docs"])[0]] == ["public.md", "run.json"]
