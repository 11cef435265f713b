"""Which files of a user's folders are indexed, and under what names."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR, S_ISLNK
from typing import TYPE_CHECKING, Any, TypeAlias

from promptflow_icl.errors import DataError, needs_extra
from promptflow_icl.files import SURROGATE, naming
from promptflow_icl.index.document import Skipped

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# Each ignore file with the folder that it speaks for, outermost first.
Rules: TypeAlias = "tuple[tuple[Path, GitIgnoreSpec], ...]"

_FORMATS = {
    "markdown": r".*\.(md|markdown|mdx)",
    "text": r".*\.(txt|text)",
    "rst": r".*\.rst",
    "html": r".*\.(html?|xhtml)",
    "pdf": r".*\.pdf",
    "docx": r".*\.docx",
    "table": r".*\.[ct]sv(\.gz|\.bz2)?",
    "records": r".*\.(json|jsonl|ndjson)(\.gz|\.bz2)?|.*\.parquet|wiki_\d+\.bz2",
    "dump": r".*\.tar\.bz2",
}


@dataclass(frozen=True)
class SourceFile:
    """A file to read. `name` becomes `Passage.source`, and stays the same if its folder moves."""

    path: Path
    name: str


def format_of(path: Path) -> str:
    return next((f for f, p in _FORMATS.items() if re.fullmatch(p, path.name, re.I | re.S)), "")


def find_files(sources: Sequence[Path]) -> tuple[list[SourceFile], list[Skipped]]:
    """The files to read and those left out, each sorted by name."""
    roots = sorted({_locate(source) for source in sources})
    files: dict[Path, SourceFile] = {}
    skipped: dict[Path, Skipped] = {}
    # Where two sources end in the same name, more of their paths tells them apart.
    clash = len({root.name for root in roots}) < len(roots)
    common = Path(os.path.commonpath([root.parent for root in roots])) if clash else None
    for root in roots:
        base = common or (root if len(roots) == 1 and root.is_dir() else root.parent)
        found = list(_walk(root, roots)) if root.is_dir() else [(root, _unreadable(root))]
        if not found and any(root.iterdir()):
            found = [(root, "all that it holds is hidden, ignored by git, or an index.")]
        for path, reason in found:
            name = path.relative_to(base).as_posix()
            if SURROGATE.search(name):
                name, reason = SURROGATE.sub("?", name), "its name is not UTF-8. Rename it."
            if reason:
                is_folder = not path.is_symlink() and path.is_dir()
                skipped.setdefault(path, Skipped(name + "/" * is_folder, reason))
            else:
                files.setdefault(path.resolve(), SourceFile(path, name))
    left_out = (entry for path, entry in skipped.items() if path not in files)
    return sorted(files.values(), key=lambda f: f.name), sorted(left_out, key=lambda s: s.source)


def _locate(source: Path) -> Path:
    with naming(source):
        source.stat()
        # A link that the user names is followed, but a file's format is in the link's name.
        return source.resolve() if source.is_dir() else source.parent.resolve() / source.name


def _walk(root: Path, roots: list[Path]) -> Iterator[tuple[Path, str]]:
    """Each visible path under the root, with the reason to skip it or else ""."""
    folders = [(root, _enclosing_rules(root))]
    while folders:
        folder, rules = folders.pop()
        try:
            with naming(folder):
                modes = {path.name: path.lstat().st_mode for path in folder.iterdir()}
                rules += _read_rules(folder, ".gitignore")
        except DataError as error:
            if folder == root:
                raise
            yield folder, "cannot be listed" + str(error).removeprefix(str(folder))
            continue
        if "icl-index.json" in modes:
            continue
        is_beir = "corpus.jsonl" in modes or "corpus.jsonl.gz" in modes
        for name, mode in modes.items():
            path, is_folder = folder / name, S_ISDIR(mode)
            if name.startswith((".", "~$")) or _is_ignored(path, is_folder, rules):
                continue
            if S_ISLNK(mode):
                # No link is followed: what may be indexed is reached under its own name.
                if not any(map(Path(os.path.realpath(path)).is_relative_to, roots)):
                    yield path, "a link that leads out of the folder. Add its target as a source."
            elif is_beir and name in ("queries.jsonl", "queries.jsonl.gz", "qrels"):
                yield path, "the questions or labels of a BEIR data set, not its passages."
            elif is_folder:
                folders.append((path, rules))
            else:
                yield path, _unreadable(path)


def _unreadable(path: Path) -> str:
    if not path.is_file():
        return "not a regular file."
    return "" if format_of(path) else f"unsupported file type ({path.suffix or 'no suffix'})."


def _read_rules(folder: Path, name: str) -> Rules:
    with needs_extra("Indexing a folder"):
        from pathspec import GitIgnoreSpec
    if not (folder / name).is_file():
        return ()
    patterns: list[Any] = []
    for line in (folder / name).read_text("utf-8-sig", "surrogateescape").splitlines():
        try:
            patterns += GitIgnoreSpec.from_lines([line]).patterns
        except (ValueError, re.error):
            continue  # To git, a malformed pattern matches nothing.
    return ((folder, GitIgnoreSpec(patterns)),)


def _enclosing_rules(root: Path) -> Rules:
    """The rules of the repository around a source; none if they ignore the source itself."""
    with naming(root):
        top = next((path for path in (root, *root.parents) if (path / ".git").exists()), root)
        folder, rules = top, _read_rules(top, ".git/info/exclude")
        for part in root.relative_to(top).parts:
            rules += _read_rules(folder, ".gitignore")
            folder /= part
            if _is_ignored(folder, True, rules):
                return ()
        return rules


def _is_ignored(path: Path, is_folder: bool, rules: Rules) -> bool:
    for folder, spec in reversed(rules):
        relative = path.relative_to(folder)
        match = spec.check_file(relative.as_posix() + "/" * is_folder)
        if match.include is None:
            continue
        # "!docs/" lets a folder back in, but not each file in it that other rules ignore.
        parent = f"{relative.parent.as_posix()}/"
        if match.include or parent == "./" or spec.check_file(parent).index != match.index:
            return match.include
    return False
