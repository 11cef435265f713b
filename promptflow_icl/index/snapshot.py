"""One state of an index, opened. It may be a stranger's, so its files are checked."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from promptflow_icl.errors import DataError
from promptflow_icl.index.dense import Dense
from promptflow_icl.index.embedders import load_embedder
from promptflow_icl.index.embedding import TextEmbedder
from promptflow_icl.index.lexical import Conditions, Lexical
from promptflow_icl.index.manifest import Manifest, damaged, refuse_links
from promptflow_icl.index.store import Store
from promptflow_icl.index.vectors import fingerprint, read_vectors, same_embedder


def embedder_of(
    folder: Path, manifest: Manifest, given: TextEmbedder | None, device: str | None
) -> TextEmbedder:
    """The embedder that the user gave, else the model that the manifest names."""
    if given is not None:
        return given
    name = manifest.recipe.embedder
    if manifest.embedder_kind == "object":
        raise DataError(f"{folder} was built with an object, {name}. Pass it again as embedder=.")
    # The manifest may be a stranger's, so nothing goes to a server on its word alone.
    if manifest.embedder_kind == "server" or "://" in name:
        raise DataError(
            f"{folder} was embedded by the server {name}. To send your text there, name it "
            "yourself: with --embedder, or embedder= in Python."
        )
    return load_embedder(name, device)


class Snapshot:
    """The files of one state. They stay readable after an update has deleted them."""

    def __init__(
        self, folder: Path, manifest: Manifest, embedder: TextEmbedder | None, device: str | None
    ) -> None:
        self.manifest = manifest
        self._folder, self._given, self._device = folder, embedder, device
        state = folder / manifest.state
        try:
            refuse_links(state)
            self.store = Store(state / "passages.db")
            self.records = read_vectors(state / "vectors.bin", manifest.dimension)
            self.vectors = self.records["vector"][1:]
            self.dense = Dense(state / "dense.faiss", self.vectors, device)
            self.lexical = Lexical(state / "lexical")
        except (OSError, RuntimeError, ValueError) as error:
            raise damaged(folder, str(error).strip()) from error
        if {len(self.records) - 1, len(self.store), len(self.lexical)} != {manifest.passages}:
            raise damaged(folder, "its files hold different numbers of passages")
        self.idf = functools.lru_cache(2**16)(self.lexical.idf)
        self.allowed = functools.lru_cache(16)(
            functools.partial(_allowed, self.lexical, manifest.passages)
        )

    @functools.cached_property
    def embedder(self) -> TextEmbedder:
        embedder = embedder_of(self._folder, self.manifest, self._given, self._device)
        same = same_embedder(self.records, fingerprint(embedder))
        if not same or embedder.prefixes != self.manifest.prefixes:
            raise DataError(
                f"'{embedder.name}' does not give the vectors that {self._folder} was built with, "
                f"by '{self.manifest.recipe.embedder}'. Use that, or build in a new folder."
            )
        return embedder


def _allowed(index: Lexical, count: int, conditions: Conditions) -> tuple[Any, int]:
    """A mark for each row that meets the conditions, or None for all; and how many do."""
    if not conditions:
        return None, count
    marks = np.zeros(count, bool)
    marks[rows := index.rows(conditions)] = True
    return marks, len(rows)
