"""Building and updating, which are one job: write what has changed, and publish a new state."""

import functools
import stat
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from promptflow_icl.cluster.batches import on_cluster
from promptflow_icl.cluster.connection import check_address
from promptflow_icl.documents.chunking import Fit
from promptflow_icl.errors import DataError, DefinitionError, IndexUnusable
from promptflow_icl.index.corpus import Corpus
from promptflow_icl.index.dense import DENSE, write_dense
from promptflow_icl.index.embedding import TextEmbedder
from promptflow_icl.index.errors import damaged
from promptflow_icl.index.inputs import Files, Passages
from promptflow_icl.index.layout import Layout, SegmentInfo, StoredFiles, write_state
from promptflow_icl.index.manifest import (
    FORMAT,
    JOURNAL,
    MANIFEST,
    Manifest,
    Report,
    refuse_links,
    require_manifest,
    usable_manifest,
)
from promptflow_icl.index.next_state import NextState
from promptflow_icl.index.recipe import Recipe
from promptflow_icl.index.segment import finish_segment
from promptflow_icl.index.snapshot import Snapshot
from promptflow_icl.index.store import Store
from promptflow_icl.index.tags import tag
from promptflow_icl.index.vectors import (
    VECTORS,
    EmbedBatches,
    Positions,
    StoredVectors,
    probe_of,
    same_vector,
    write_vectors,
)
from promptflow_icl.index.writing import new_state, publish, writing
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

    def run(self, passages: Iterable[Passage] | None, updated: Snapshot | None = None) -> Report:
        """Index the passages, or else the recipe's sources. An update gives the state it read."""
        if self.ray is not None:
            check_address(self.ray)  # Before the hours that reading may take.
        files = Files(self.recipe, usable_manifest(self.folder)) if passages is None else None
        with writing(self.folder) as scratch:
            was = usable_manifest(self.folder)
            if updated is not None and (was is None or was.recipe != updated.manifest.recipe):
                raise DataError(f"Another build has just changed {self.folder}. Update it again.")
            windows = 1 if self.recipe.chunk_tokens else _WHOLE_WINDOWS
            inputs = files or Passages(passages or (), scratch, windows)
            return self._run(inputs, was, self._intact(was, updated) if was else None, scratch)

    def _intact(self, was: Manifest, updated: Snapshot | None) -> Snapshot | None:
        """The old state, unless it is damaged. An update checks only files that were touched."""
        try:
            is_open = updated is not None and updated.manifest == was
            old = updated if updated is not None and is_open else Snapshot(self.folder, was)
            old.verify(0 if updated is None else (self.folder / MANIFEST).stat().st_mtime_ns)
        except IndexUnusable:
            return None
        return old

    def _run(
        self, inputs: Files | Passages, was: Manifest | None, old: Snapshot | None, scratch: Path
    ) -> Report:
        stored = {} if old is None else old.files
        same_input = inputs.compare(self.folder, was, stored)
        same_chunks = old is not None and self._chunks_as(old, inputs.readers)
        current = {"location": str(self.folder), "recipe": self.recipe, "files": inputs.counts}
        if old is not None and same_input and same_chunks:
            fields = {"skipped": inputs.skipped(stored), "metadata_keys": _metadata_keys(old)}
            if (manifest := old.manifest.model_copy(update=current | fields)) != old.manifest:
                publish(self.folder, manifest)
            return Report(manifest.passages, 0, 0, 0, tuple(manifest.skipped))

        fit, probe = self._fit(), probe_of(self.embedder)
        earlier = self._earlier_vectors(was, old)
        same_vectors = any(vectors.are_from(probe) for vectors in earlier)
        with closing(NextState(self.folder, scratch, old)) as state:
            files = inputs.write(state, fit, scratch, rechunk=not same_chunks)
        segment = _SegmentWriter(self.folder, probe, earlier, self.device, self._embed)
        layout = state.write(segment.complete, rewrite_all=not (same_chunks and same_vectors))
        manifest = Manifest(
            state=new_state(self.folder).name,
            passages=len(state),
            embedder_kind=self.embedder.kind,
            dimension=len(probe),
            prefixes=self.embedder.prefixes,
            chunk_tokens=fit.max_tokens,
            readers=inputs.readers,
            skipped=inputs.skipped(files),
            **current,  # type: ignore[arg-type]
        )
        _publish_state(self.folder, was, manifest, layout, files, inputs.closed_to)
        return Report(len(state), *state.changes(), segment.embedded, tuple(manifest.skipped))

    def _embed(
        self, segment: Path, probe: Vectors, batches: Sequence[Positions]
    ) -> Generator[tuple[Positions, Vectors], None, None]:
        embedder, folder = self.embedder, self.folder

        def fetch(positions: Positions) -> tuple[Positions, list[str]]:
            return positions, [str(c.passage) for c in Store(segment, folder).chunks(positions)]

        @functools.cache
        def check() -> None:
            if not same_vector(probe_of(embedder), probe):
                raise DataError(f"A node has another version of '{embedder.name}'. Copy this one.")

        def embed(batch: tuple[Positions, list[str]]) -> tuple[Positions, Vectors]:
            check()
            return batch[0], embedder.embed_passages(batch[1])

        if self.ray is None:
            return (embed(fetch(positions)) for positions in batches)
        gpus = self.device != "cpu" and embedder.kind != "server"
        return on_cluster(self.ray, embed, batches, fetch=fetch, gpus=gpus)

    def _chunks_as(self, old: Snapshot, readers: str) -> bool:
        """Whether the old state was read, cut and embedded as this build would do it."""
        was, now = old.manifest, self.recipe
        if (was.recipe.embedder, was.recipe.chunk_tokens) != (now.embedder, now.chunk_tokens):
            return False
        if (was.format, was.readers) != (FORMAT, readers):
            return False
        # A model is taken at its name, which spares loading it. Search checks it all the same.
        return self.embedder.kind == "model" or (
            was.prefixes == self.embedder.prefixes and old.is_from(probe_of(self.embedder))
        )

    def _earlier_vectors(self, was: Manifest | None, old: Snapshot | None) -> list[StoredVectors]:
        """By the embedder's name, since light fine-tuning keeps the probe; not by its address."""
        if was is None or was.prefixes != self.embedder.prefixes:
            return []
        if was.recipe.embedder.rpartition("#")[2] != self.embedder.name.rpartition("#")[2]:
            return []
        if old is not None:
            return [segment.stored_vectors for segment in old.segments]
        # Each vector has a checksum of its own, so a damaged index still gives its good ones.
        paths = sorted(self.folder.glob(f"segment-*/{VECTORS}"))
        for path in paths:
            refuse_links(path.parent)
        return [StoredVectors.read(path, was.dimension) for path in paths]

    def _fit(self) -> Fit:
        room, wanted = self.embedder.max_tokens, self.recipe.chunk_tokens
        if wanted is not None and wanted > room:
            raise DefinitionError(
                f"chunk_tokens is {wanted}, and '{self.embedder.name}' has room for {room}. "
                "Lower it, or choose an embedder that reads more."
            )
        return Fit(self.embedder.count_tokens, wanted or min(room, _CHUNK_TOKENS))


def compact(folder: Path, opened: Snapshot, device: str | None) -> None:
    """Rewrite the index as one segment of today's format, with no source and no model."""

    def no_embedder(segment: Path, probe: Vectors, batches: Sequence[Positions]) -> Any:
        if batches:
            raise damaged(folder, "a vector has changed")
        yield from ()

    with writing(folder) as scratch:
        was = require_manifest(folder)
        old = opened if opened.manifest == was else Snapshot(folder, was)
        with closing(NextState(folder, scratch, old)) as state:
            state.keep(range(len(old)))
        earlier = [segment.stored_vectors for segment in old.segments]
        probe = earlier[0].records["vector"][0].astype("float32")
        segment = _SegmentWriter(folder, probe, earlier, device, no_embedder)
        layout = state.write(segment.complete, rewrite_all=True)
        manifest = was.model_copy(update={"format": FORMAT, "state": new_state(folder).name})
        _publish_state(folder, was, manifest, layout, old.files, 0)


@dataclass
class _SegmentWriter:
    """Gives a segment's passages their vectors and terms, and counts what it had to embed."""

    folder: Path
    probe: Vectors
    earlier: list[StoredVectors]
    device: str | None
    embed: Callable[[Path, Vectors, Sequence[Positions]], Any]
    embedded: int = 0

    def complete(self, path: Path) -> SegmentInfo:
        store = Store(path, self.folder)
        embed: EmbedBatches = functools.partial(self.embed, path, self.probe)
        self.embedded = write_vectors(
            path / VECTORS,
            store.entries["text"],
            embed,
            self.probe,
            earlier=self.earlier,
            journal=self.folder / JOURNAL,
        )
        vectors = StoredVectors.read(path / VECTORS, len(self.probe)).records["vector"][1:]
        return finish_segment(path, store, write_dense(path / DENSE, vectors, self.device))


def _publish_state(
    folder: Path,
    was: Manifest | None,
    manifest: Manifest,
    layout: Layout,
    files: StoredFiles,
    closed_to: int,
) -> None:
    write_state(folder / manifest.state, layout, files)
    new = Snapshot(folder, manifest)
    derived = {"faiss": max(new.segments, key=len).info.faiss, "metadata_keys": _metadata_keys(new)}
    if was is None or was.format < FORMAT:
        closed_to = stat.S_IRWXG | stat.S_IRWXO
    elif folder.stat().st_mode & closed_to:
        warnings.warn(
            f"{folder} now holds a file that other users cannot read, so it is closed to them too.",
            stacklevel=2,
        )
    publish(folder, manifest.model_copy(update=derived), closed_to=closed_to)


def _metadata_keys(snapshot: Snapshot) -> list[str]:
    keys = {key for segment in snapshot.segments for key in segment.info.metadata_keys}
    corpus = Corpus(snapshot)
    return sorted(key for key in keys if corpus.count(tag("has", key)))
