"""Building and updating, which are one job: write a new state, reusing all that the old one has."""

import functools
import secrets
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from promptflow_icl.cluster.batches import on_cluster
from promptflow_icl.cluster.connection import check_address
from promptflow_icl.documents.chunking import Fit
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.index.dense import write_dense
from promptflow_icl.index.embedding import TextEmbedder
from promptflow_icl.index.inputs import Files, Passages
from promptflow_icl.index.lexical import write_lexical
from promptflow_icl.index.manifest import JOURNAL, Manifest, Report, publish, read_manifest, writing
from promptflow_icl.index.recipe import Recipe
from promptflow_icl.index.snapshot import Snapshot
from promptflow_icl.index.store import Store, StoreWriter
from promptflow_icl.index.vectors import (
    Rows,
    fingerprint,
    read_vectors,
    same_embedder,
    same_vector,
    write_vectors,
)
from promptflow_icl.progress import progress
from promptflow_icl.types import Passage, Vectors

# Longer chunks blur their vector and crowd the prompt, whatever the embedder could take.
_CHUNK_TOKENS = 256
_WHOLE_WINDOWS = 8


@dataclass(frozen=True)
class Build:
    """One run of a recipe into a folder."""

    folder: Path
    recipe: Recipe
    embedder: TextEmbedder
    device: str | None
    ray: str | None = None

    def run(self, passages: Iterable[Passage] | None, replacing: Recipe | None = None) -> Report:
        """Index the passages, or else the recipe's sources. An update gives the recipe it read."""
        if self.ray is not None:
            check_address(self.ray)  # Before the hours that reading may take.
        files = Files(self.recipe) if passages is None else None
        private = files is not None and not self.folder.exists() and files.private
        with (
            writing(self.folder, private=private),
            tempfile.TemporaryFile(dir=self.folder) as spool,
        ):
            manifest = read_manifest(self.folder)
            if replacing is not None and (manifest is None or manifest.recipe != replacing):
                raise DataError(f"Another build has just changed {self.folder}. Update it again.")
            windows = 1 if self.recipe.chunk_tokens else _WHOLE_WINDOWS
            inputs = files or Passages(passages or (), spool, windows)
            old = Snapshot(self.folder, manifest, None, "cpu") if manifest else None
            try:
                return self._run(inputs, old)
            except sqlite3.Error as error:
                raise DataError(f"Cannot write the index in {self.folder}: {error}.") from error

    def _run(self, inputs: Files | Passages, old: Snapshot | None) -> Report:
        stored = old.store.files() if old else {}
        same_input = inputs.compare(self.folder, old.manifest if old else None, stored)
        same_chunks = old is not None and self._chunks_as(old)
        current = {"location": str(self.folder), "recipe": self.recipe, "files": inputs.counts}
        if old is not None and same_input and same_chunks:
            manifest = old.manifest.model_copy(update=current | {"skipped": inputs.skipped(stored)})
            if manifest != old.manifest:
                publish(self.folder, manifest)
            return Report(manifest.passages, 0, 0, 0, tuple(manifest.skipped))

        fit = self._fit()
        state = self.folder / f"state-{secrets.token_hex(8)}"
        state.mkdir()
        with closing(StoreWriter(state / "passages.db")) as writer:
            inputs.write(writer, fit, old.store if old else None, rechunk=not same_chunks)
            writer.finish()
        store, keys = Store(state / "passages.db"), writer.keys

        mark = fingerprint(self.embedder)
        embed = functools.partial(self._embed, state / "passages.db", mark)
        earlier = old.records if old and self._embeds_as(old.manifest) else None
        embedded = write_vectors(
            state / "vectors.bin", keys, embed, mark, earlier=earlier, journal=self.folder / JOURNAL
        )
        metadata_keys: set[str] = set()
        write_lexical(state / "lexical", _each_passage(store, len(keys), metadata_keys))
        vectors = read_vectors(state / "vectors.bin", len(mark))["vector"][1:]
        manifest = Manifest(
            state=state.name,
            passages=len(keys),
            embedder_kind=self.embedder.kind,
            dimension=len(mark),
            prefixes=self.embedder.prefixes,
            chunk_tokens=fit.max_tokens,
            faiss=write_dense(state / "dense.faiss", vectors, self.device),
            metadata_keys=sorted(metadata_keys),
            skipped=inputs.skipped(store.files()),
            **current,  # type: ignore[arg-type]
        )
        publish(self.folder, manifest)
        before = Counter(old.records["key"][1:].tolist() if old else ())
        kept = (before & Counter(keys)).total() if before else 0
        added, removed = len(keys) - kept, before.total() - kept
        return Report(len(keys), added, removed, embedded, tuple(manifest.skipped))

    def _embed(
        self, path: Path, mark: Vectors, batches: Sequence[Rows]
    ) -> Generator[tuple[Rows, Vectors], None, None]:
        embedder = self.embedder

        def fetch(rows: Rows) -> tuple[Rows, list[str]]:
            return rows, [str(passage) for passage in Store(path).passages(rows)]

        @functools.cache
        def check() -> None:
            if not same_vector(fingerprint(embedder), mark):
                raise DataError(f"A node has another version of '{embedder.name}'. Copy this one.")

        def embed(batch: tuple[Rows, list[str]]) -> tuple[Rows, Vectors]:
            check()
            return batch[0], embedder.embed_passages(batch[1])

        if self.ray is None:
            return (embed(fetch(rows)) for rows in batches)
        gpus = self.device != "cpu" and embedder.kind != "server"
        return on_cluster(self.ray, embed, batches, fetch=fetch, gpus=gpus)

    def _chunks_as(self, old: Snapshot) -> bool:
        """Whether the old state was cut and embedded as this build would do it."""
        was, now = old.manifest.recipe, self.recipe
        if (was.embedder, was.chunk_tokens) != (now.embedder, now.chunk_tokens):
            return False
        # A model is taken at its name, which spares loading it. Search checks it all the same.
        named = self.embedder.kind == "model"
        return named or same_embedder(old.records, fingerprint(self.embedder))

    def _embeds_as(self, old: Manifest) -> bool:
        """By name, since light fine-tuning keeps the fingerprint; but not by a server's address."""
        was, now = (name.rpartition("#")[2] for name in (old.recipe.embedder, self.embedder.name))
        return was == now and old.prefixes == self.embedder.prefixes

    def _fit(self) -> Fit:
        room, wanted = self.embedder.max_tokens, self.recipe.chunk_tokens
        if wanted is not None and wanted > room:
            raise DefinitionError(
                f"chunk_tokens is {wanted}, and '{self.embedder.name}' has room for {room}. "
                "Lower it, or choose an embedder that reads more."
            )
        return Fit(self.embedder.count_tokens, wanted or min(room, _CHUNK_TOKENS))


def _each_passage(store: Store, count: int, metadata_keys: set[str]) -> Iterator[Passage]:
    with progress("Indexing", count) as advance:
        for row, chunk in enumerate(store.chunks(range(count)), 1):
            metadata_keys.update(chunk.passage.metadata)
            yield chunk.passage
            if row % 1000 == 0:
                advance(1000)
