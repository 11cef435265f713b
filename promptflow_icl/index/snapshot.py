"""One state of an index, opened. It may be a stranger's, so its files are checked."""

import functools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from promptflow_icl.documents.chunk import Chunk
from promptflow_icl.errors import DataError
from promptflow_icl.index import format1
from promptflow_icl.index.bm25 import Bm25
from promptflow_icl.index.embedders import recorded_embedder
from promptflow_icl.index.embedding import TextEmbedder
from promptflow_icl.index.errors import damaged
from promptflow_icl.index.layout import FILES, Layout, StoredFiles, parse_files, read_layout
from promptflow_icl.index.manifest import FORMAT, Manifest, refuse_links
from promptflow_icl.index.segment import Segment
from promptflow_icl.index.tags import Conditions
from promptflow_icl.index.vectors import probe_of


class Snapshot:
    """The segments of one state, which stay readable after an update has deleted them.

    Rows count from 0 in the order of a fresh build, wherever updates have put the passages.
    """

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        embedder: TextEmbedder | None = None,
        device: str | None = "cpu",
    ) -> None:
        self.manifest = manifest
        self._folder, self._given, self._device = folder, embedder, device
        with self._reading(), ExitStack() as stack:
            refuse_links(folder / manifest.state)
            root = folder
            if manifest.format < FORMAT:
                # Opening never writes to an index: it may be read-only, or in use elsewhere.
                temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
                format1.convert(folder, manifest, root := Path(stack.enter_context(temporary)))
            layout = read_layout(root / manifest.state)
            self._packed_files = (root / manifest.state / FILES).read_bytes()
            self.segments: list[Segment] = []
            for info in layout.segments:
                refuse_links(path := root / info.name)
                self.segments.append(Segment(path, info, folder, manifest.dimension, device))
            # For each row, the number of its segment and its position there.
            self.owners, self.positions = _number_rows(layout, self.segments, manifest.passages)
        self.bm25 = Bm25(self.segments, len(self))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, ValueError) as error:
            if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
                raise DataError(f"Cannot open the index in {self._folder}: {error}.") from error
            raise damaged(self._folder, str(error).strip()) from error

    def __len__(self) -> int:
        return self.manifest.passages

    @functools.cached_property
    def files(self) -> StoredFiles:
        with self._reading():
            files = parse_files(self._packed_files)
            if sum(file.passages for file in files.values()) != len(self):
                raise ValueError("its list of files does not match its passages")
        return files

    @functools.cached_property
    def embedder(self) -> TextEmbedder:
        manifest = self.manifest
        embedder = self._given or recorded_embedder(
            self._folder, manifest.recipe.embedder, manifest.embedder_kind, self._device
        )
        embedder = embedder.as_built(manifest.prefixes)
        if not self.is_from(probe_of(embedder)) or embedder.prefixes != manifest.prefixes:
            raise DataError(
                f"'{embedder.name}' does not give the vectors that {self._folder} was built with, "
                f"by '{manifest.recipe.embedder}'. Use that, or build in a new folder."
            )
        return embedder

    def is_from(self, probe: Any) -> bool:
        return self.segments[0].stored_vectors.are_from(probe)

    def verify(self, since_ns: int) -> None:
        """Raise IndexUnusable if any byte has changed in a file that was touched since then."""
        with self._reading():
            for segment in self.segments if self.manifest.format == FORMAT else ():
                segment.verify(since_ns)
        self.files  # noqa: B018 (parsing checks it)

    def chunks(self, rows: Iterable[int]) -> Iterator[Chunk]:
        for row in rows:
            yield from self.segments[self.owners[row]].store.chunks([self.positions.item(row)])

    def column(self, name: str, rows: Any) -> Any:
        """The rows' hashes of one kind: `checksum`, `text` or `source`."""
        return self.gathered([segment.store.entries[name] for segment in self.segments], rows)

    def gathered(self, arrays: list[Any], rows: Any) -> Any:
        """The rows' items, from one array for each segment."""
        owners, positions = self.owners[rows], self.positions[rows]
        items = np.empty((len(owners), *arrays[0].shape[1:]), arrays[0].dtype)
        for number, array in enumerate(arrays):
            own = owners == number
            items[own] = array[positions[own]]
        return items

    def masks(self, conditions: Conditions) -> list[Any]:
        """For each segment, a mark on each live passage that meets them all; None marks all."""
        return [_mask(segment, conditions) for segment in self.segments]


def _mask(segment: Segment, conditions: Conditions) -> Any:
    mask = segment.live
    for tags in conditions:
        marks = np.zeros(len(segment), bool)
        for found in filter(None, map(segment.postings.get, tags)):
            marks[found.positions] = True
        mask = marks if mask is None else marks & mask
    return mask


def _number_rows(layout: Layout, segments: list[Segment], count: int) -> tuple[Any, Any]:
    """Give each segment its rows, and each row its segment and position."""
    fits = all(n < len(segments) and at + size <= len(segments[n]) for n, at, size in layout.runs)
    if not (fits and sum(size for _, _, size in layout.runs) == count <= sum(map(len, segments))):
        raise ValueError("its files hold different numbers of passages")
    numbers, starts, sizes = np.array(layout.runs, np.int32).reshape(-1, 3).T
    owners = np.repeat(numbers.astype(np.uint8), sizes)
    positions = np.repeat(starts - (sizes.cumsum(dtype=np.int32) - sizes), sizes)
    positions += np.arange(count, dtype=np.int32)
    for number, segment in enumerate(segments):
        rows = np.flatnonzero(owners == number)
        segment.rows[positions[rows]] = rows
        segment.live = None if (live := segment.rows >= 0).all() else live
    return owners, positions
