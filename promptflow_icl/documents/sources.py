"""Which files of a user's folders are indexed, and under what names."""

import logging
import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path, PurePath
from stat import S_ISDIR, S_ISLNK

from promptflow_icl.documents import ocr
from promptflow_icl.documents.chunk import Skipped
from promptflow_icl.documents.secrets import is_named_as_secret
from promptflow_icl.errors import DataError, needs_extra
from promptflow_icl.files import as_data_error, read_text
from promptflow_icl.plain import SURROGATE

with needs_extra("An index"):
    from dulwich.config import StackedConfig
    from dulwich.ignore import (
        IgnoreFilter,
        IgnoreFilterManager,
        default_user_ignore_filter_path,
        read_ignore_patterns,
    )

logging.getLogger("dulwich").addHandler(logging.NullHandler())

_FORMATS = {
    "markdown": r".*\.(md|markdown|mdx)",
    "plain_text": r".*\.(txt|text)",
    "rst": r".*\.rst",
    "webpage": r".*\.(html?|xhtml)",
    "pdf": r".*\.pdf",
    "picture": r".*\.(png|jpe?g|tiff?)",
    "word": r".*\.doc[xm]",
    "slides": r".*\.pp[ts][xm]",
    "workbook": r".*\.xls[xm]?",
    "epub": r".*\.epub",
    "mail": r".*\.(eml|mbox)",
    "table": r".*\.[ct]sv(\.gz|\.bz2)?",
    "records": r".*\.(json|jsonl|ndjson)(\.gz|\.bz2)?|.*\.parquet|wiki_\d+\.bz2",
    "dump": r".*\.tar\.bz2",
}
_SAVE_AS = {
    **dict.fromkeys([".doc", ".odt", ".rtf", ".pages"], ".docx"),
    **dict.fromkeys([".ppt", ".odp"], ".pptx"),
    **dict.fromkeys([".ods", ".xlsb", ".numbers"], ".xlsx"),
    ".msg": ".eml",
}


@dataclass(frozen=True)
class SourceFile:
    """A file to read. `name` becomes `Passage.source`, and stays the same if its folder moves."""

    path: Path
    name: str


def format_of(path: PurePath) -> str:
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
            found = [(root, "all that it holds is hidden, ignored by git, an index or a run.")]
        for path, reason in found:
            name = path.relative_to(base).as_posix()
            if SURROGATE.search(name):
                name, reason = SURROGATE.sub("?", name), "its name is not UTF-8. Rename it."
            if reason:
                is_folder = not path.is_symlink() and path.is_dir()
                skipped.setdefault(path, Skipped(f"{name}/" if is_folder else name, reason))
            else:
                files.setdefault(path.resolve(), SourceFile(path, name))
    left_out = (entry for path, entry in skipped.items() if path not in files)
    return sorted(files.values(), key=lambda f: f.name), sorted(left_out, key=lambda s: s.source)


def _locate(source: Path) -> Path:
    with as_data_error(source):
        source.stat()
        # A link that the user names is followed, but a file's format is in the link's name.
        return source.resolve() if source.is_dir() else source.parent.resolve() / source.name


def _walk(root: Path, roots: list[Path]) -> Iterator[tuple[Path, str]]:
    """Each visible path under the root, with the reason to skip it or else ""."""
    with as_data_error(root):
        top = next((path for path in (root, *root.parents) if (path / ".git").exists()), root)
        # The repository's rules do not count if they ignore the source itself.
        ignored = _Ignores(root if top == root or root in _Ignores(top) else top)
    folders = [root]
    while folders:
        folder = folders.pop()
        try:
            with as_data_error(folder):
                modes = {path.name: path.lstat().st_mode for path in folder.iterdir()}
                seen = [
                    n for n in modes if not (n.startswith((".", "~$")) or folder / n in ignored)
                ]
        except DataError as error:
            if folder == root:
                raise
            yield folder, "cannot be listed" + str(error).removeprefix(str(folder))
            continue
        if "icl-index.json" in modes or ("run.json" in modes and _is_run(folder / "run.json")):
            continue
        is_beir = "corpus.jsonl" in modes or "corpus.jsonl.gz" in modes
        for name in seen:
            path, mode = folder / name, modes[name]
            if S_ISLNK(mode):
                # No link is followed: what may be indexed is reached under its own name.
                if not any(map(Path(os.path.realpath(path)).is_relative_to, roots)):
                    yield path, "a link that leads out of the folder. Add its target as a source."
            elif is_beir and name in ("queries.jsonl", "queries.jsonl.gz", "qrels"):
                yield path, "the questions or labels of a BEIR data set, not its passages."
            elif S_ISDIR(mode):
                folders.append(path)
            else:
                yield path, _unreadable(path)


def _is_run(settings: Path) -> bool:
    """A run's records hold users' questions and their expected answers, which are no documents."""
    with suppress(DataError):
        return settings.is_file() and '"format": "promptflow_icl' in read_text(settings, 10**7)[:50]
    return False


def _unreadable(path: Path) -> str:
    return refusal_by_name(path) if path.is_file() else "not a regular file."


def refusal_by_name(path: PurePath) -> str:
    """Why a file of this name is not read, or else ""."""
    if not (kind := format_of(path)):
        better = _SAVE_AS.get(path.suffix.lower())
        advice = f" Save it as {better}." if better else ""
        return f"unsupported file type ({path.suffix or 'no suffix'}).{advice}"
    if is_named_as_secret(path.name):
        return "its name says that it holds secrets. Rename it if it does not."
    if kind == "picture" and not ocr.languages():
        return f"unsupported file type ({path.suffix}) without OCR. {ocr.ADVICE}"
    return ""


class _Ignores(IgnoreFilterManager):
    """Git's rules, from each .gitignore at or below `top`."""

    def __init__(self, top: Path) -> None:
        users = Path(default_user_ignore_filter_path(StackedConfig.default())).expanduser()
        files = [users, top / ".git/info/exclude"] if (top / ".git").exists() else []
        super().__init__(str(top), list(map(_rules, files)), ignorecase=False)
        self.top = top

    def __contains__(self, path: Path) -> bool:
        return bool(self.is_ignored(path.relative_to(self.top).as_posix()))

    def _load_path(self, path: str) -> IgnoreFilter | None:
        if path not in self._path_filters:
            self._path_filters[path] = _rules(self.top / path / ".gitignore")
        return self._path_filters[path]


def _rules(file: Path) -> IgnoreFilter:
    # To dulwich, unlike git, a byte order mark is part of the first rule.
    content = file.read_bytes().removeprefix(BOM_UTF8) if file.is_file() else b""
    return IgnoreFilter(read_ignore_patterns(BytesIO(content)))
