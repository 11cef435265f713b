"""`Index`: build it, open it, search it, update it."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.files import PathLike
from promptflow_icl.index.embedders import EmbedderSpec, load_embedder, recorded_embedder
from promptflow_icl.index.handle import Handle
from promptflow_icl.index.manifest import FORMAT, Manifest, Report, usable_manifest
from promptflow_icl.index.originals import check_sources, locate_sources, unchanged_file
from promptflow_icl.index.recipe import Recipe
from promptflow_icl.index.rerank import Reranker
from promptflow_icl.plain import encodable
from promptflow_icl.types import Passage

# The modules that need numpy, FAISS and tantivy are imported on first use.
if TYPE_CHECKING:
    from promptflow_icl.index.corpus import Corpus
    from promptflow_icl.index.tags import Conditions

_MAX_QUERY_CHARACTERS = 100_000
_MANY = (list, tuple, set, frozenset, range)


class Index:
    """Passages on disk, searched by BM25 and by vector together. Any thread may use it."""

    def __init__(self, handle: Handle, filters: Conditions = ()) -> None:
        self._handle = handle
        self._filters = filters
        # What `build` or the latest `update` did.
        self.report: Report | None = None
        handle.snapshot()

    @classmethod
    def build(
        cls,
        sources: PathLike | Iterable[PathLike] | Iterable[Passage],
        path: PathLike,
        *,
        embedder: EmbedderSpec | None = None,
        reranker: str | EllipsisType | None = ...,
        chunk_tokens: int | None = None,
        device: str | None = None,
        ray: str | None = None,
    ) -> Index:
        """Index files and folders, a recipe, or passages, reusing what an index at `path` has.

        Options override a recipe's, or else that index's. `reranker=None` turns reranking off.
        With `ray`, "local" or a cluster's address, Ray's workers embed.
        """
        from promptflow_icl.index.building import Build

        paths, passages = _paths_or_passages(sources)
        folder = Path(path).expanduser().resolve()
        recipe = Recipe(sources=[str(source) for source in paths])
        if len(paths) == 1 and paths[0].suffix.lower() == ".toml" and not paths[0].is_dir():
            recipe = Recipe.read(paths[0])
        elif old := usable_manifest(folder):
            if passages == () and old.passages:
                raise DataError(f"There is nothing to index. {folder} is unchanged.")
            recipe = recipe.model_copy(update={"reranker": old.recipe.reranker})
            if embedder is None:  # Another may have no room for the old chunks.
                recipe = recipe.model_copy(update={"chunk_tokens": old.recipe.chunk_tokens})
                embedder = recorded_embedder(folder, old.recipe.embedder, old.embedder_kind, device)
        model = load_embedder(recipe.embedder if embedder is None else embedder, device)
        if (old := usable_manifest(folder)) and old.recipe.embedder == model.name:
            model = model.as_built(old.prefixes)
        options = {
            "sources": [_absolute(Path(source)) for source in recipe.sources],
            "embedder": model.name,
            "reranker": recipe.reranker if reranker is ... else reranker or "none",
            "chunk_tokens": recipe.chunk_tokens if chunk_tokens is None else chunk_tokens,
        }
        if isinstance(reranker, str) and reranker and Path(reranker).is_dir():
            options["reranker"] = str(Path(reranker).resolve())
        report = Build(folder, Recipe.checked(options, "Options"), model, device, ray).run(passages)
        index = cls(Handle(folder, None if model.kind == "model" else model, device))
        index.report = report
        return index

    @classmethod
    def open(
        cls, path: PathLike, *, embedder: EmbedderSpec | None = None, device: str | None = None
    ) -> Index:
        """Open an index. To search one that a server or an object embedded, give that again."""
        given = None if embedder is None else load_embedder(embedder, device)
        return cls(Handle(Path(path).expanduser().resolve(), given, device))

    def update(
        self, passages: Iterable[Passage] | None = None, *, ray: str | None = None
    ) -> Report:
        """Bring the index in line with its sources, or with all of its passages as they now are."""
        from promptflow_icl.index.building import Build

        handle, snapshot = self._handle, self._handle.snapshot()
        info = snapshot.manifest
        if self._filters:
            raise DefinitionError("A view cannot be updated. Update the index that it came from.")
        if info.recipe.sources and passages is not None:
            raise DefinitionError(f"{self.path} was built from files. Call update() without any.")
        if not info.recipe.sources and passages is None:
            raise DataError(
                f"{self.path} was built from passages. Pass all of them: index.update(passages)."
            )
        model = handle.embedder or recorded_embedder(
            self.path, info.recipe.embedder, info.embedder_kind, handle.device
        )
        model = model.as_built(info.prefixes)
        recipe = self.recipe.model_copy(update={"embedder": model.name})
        check_sources(self.path, info, recipe.sources, snapshot.files)
        self.report = Build(self.path, recipe, model, handle.device, ray).run(passages, snapshot)
        return self.report

    def compact(self) -> None:
        """Rewrite the index in today's format, erasing the text that updates have removed."""
        from promptflow_icl.index.building import compact

        compact(self.path, self._handle.snapshot(), self._handle.device)

    def search(self, query: str, k: int = 5) -> list[Passage]:
        """The k passages that best match the query, best first."""
        from promptflow_icl.index.ranking import search

        return self._ranked(search, query, k)

    def search_chains(self, question: str, k: int = 5) -> list[Passage]:
        """The k passages most likely to be among those that answer the question together."""
        from promptflow_icl.index.chains.search import search_chains

        return self._ranked(search_chains, question, k)

    def _ranked(self, rank: Any, query: str, k: int) -> list[Passage]:
        _check_query(query, k)
        corpus, name = self.corpus(), self.info.recipe.reranker
        if not (k and query.strip() and len(corpus)):
            return []
        reranker = None if name == "none" else Reranker(name, self._handle.device)
        return list(rank(corpus, encodable(query), min(int(k), len(corpus)), reranker))

    def corrected(self, query: str) -> str:
        """The query, with each misspelt word replaced by the one that a search takes it for."""
        from promptflow_icl.index.spelling import corrected

        _check_query(query)
        return corrected(self.corpus(), encodable(query))

    def where(self, /, **metadata: object) -> Index:
        """A view of the passages with these values of `source`, `title` or metadata.

        A list of values means any of them.
        """
        known = sorted({"source", "title", *self.info.metadata_keys})
        if (unknown := [key for key in metadata if key not in known]) and self.info.passages:
            raise DataError(f"No passage has '{unknown[0]}'. The keys are {', '.join(known)}.")
        from promptflow_icl.index.tags import field_tag

        conditions = tuple(
            tuple(field_tag(key, item) for item in (value if isinstance(value, _MANY) else [value]))
            for key, value in metadata.items()
        )
        return Index(self._handle, self._filters + conditions)

    def sources(self) -> list[str]:
        """Each `Passage.source` once, in the order of the index."""
        return self.corpus().sources()

    def passages(self, source: str) -> list[Passage]:
        """The passages of one source, in order."""
        return self.corpus().document(source)

    def file_of(self, source: str) -> Path | None:
        """The file behind a `Passage.source`, for as long as it holds just what was indexed."""
        known = self._handle.snapshot().files.get(source)
        if known is None or not known.passages or not len(self.where(source=source)):
            return None
        return unchanged_file(self.recipe.sources, source, known)

    def is_current(self, source: str) -> bool:
        """False if the file behind a `Passage.source` has changed or gone since it was indexed."""
        return not self.info.recipe.sources or self.file_of(source) is not None

    def corpus(self) -> Corpus:
        """The passages as they are now, for ranking them in another way."""
        from promptflow_icl.index.corpus import Corpus

        return Corpus(self._handle.snapshot(), self._filters)

    @property
    def path(self) -> Path:
        return self._handle.path

    @property
    def info(self) -> Manifest:
        """What the whole index holds, and how it was made."""
        return self._handle.snapshot().manifest

    @property
    def fingerprint(self) -> str:
        """Changes when a search could: an evaluation records it, so that it mixes no results."""
        snapshot = self._handle.snapshot()
        made = snapshot.manifest.recipe.model_dump(exclude={"sources"})
        files = [(name, file.digest) for name, file in snapshot.files.items()]
        parts = [FORMAT, snapshot.manifest.readers, made, files, self._filters]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    @property
    def recipe(self) -> Recipe:
        """What builds this index again. Its `to_toml()` gives the text of a recipe file."""
        snapshot = self._handle.snapshot()
        sources = locate_sources(self.path, snapshot.manifest, snapshot.files)
        return snapshot.manifest.recipe.model_copy(update={"sources": sources})

    def __len__(self) -> int:
        return len(self.corpus())

    def __repr__(self) -> str:
        return f"Index({str(self.path)!r}, {len(self)} passages)"


def _check_query(query: str, k: int = 0) -> None:
    if not isinstance(query, str) or not isinstance(k, Integral) or k < 0:
        raise DefinitionError("A search takes a string, and a whole number k of 0 or more.")
    if len(query) > _MAX_QUERY_CHARACTERS:
        raise DataError(f"A query may have {_MAX_QUERY_CHARACTERS:,} characters. Shorten it.")


def _paths_or_passages(sources: Any) -> tuple[list[Path], Iterable[Passage] | None]:
    if isinstance(sources, str | os.PathLike) or not isinstance(sources, Iterable):
        sources = [sources]
    rest = iter(sources)
    first = list(itertools.islice(rest, 1))
    if not (first and isinstance(first[0], str | os.PathLike)):
        return [], itertools.chain(first, rest) if first else ()
    paths = [*first, *rest]
    if not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in paths):
        raise DataError("Give all paths or all Passages, and no empty path.")
    return [Path(path).expanduser() for path in paths], None


def _absolute(source: Path) -> str:
    # A source that is itself a link stays one, so that an update follows it anew.
    return str(source.resolve() if source.name == ".." else source.parent.resolve() / source.name)
