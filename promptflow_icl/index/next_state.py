"""The next state of an index while it is put together: old rows that stay, and new passages."""

import json
import secrets
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from promptflow_icl.documents.chunk import Chunk
from promptflow_icl.index.arrays import hash64
from promptflow_icl.index.layout import Layout, SegmentInfo
from promptflow_icl.index.snapshot import Snapshot
from promptflow_icl.index.store import Store, StoreWriter, encode

# A segment is rewritten once it has no more than this many times the passages that are being
# written anyway, or once one in this many of its own is deleted. So segments shrink steeply, a
# search visits few, and the cost of a rewrite is spread over the changes that led to it.
_MERGE_RATIO = 16
# A smaller segment is rewritten by every update.
_SMALL_SEGMENT = 256
# Readers may give dates and the like.
_LENIENT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str)


class NextState:
    """Takes the rows in order. A passage that the old state already has is not written again."""

    def __init__(self, index_folder: Path, scratch: Path, old: Snapshot | None) -> None:
        self._index_folder, self._scratch, self._old = index_folder, scratch, old
        self._old_count = 0 if old is None else len(old)
        self._segments = [] if old is None else old.segments
        self._writer = StoreWriter(scratch)
        # Each row's row in the old state. New passages are numbered on from its end.
        self._order = array("q")
        self._reusable: dict[int, int] = {}
        self.on_progress: Callable[[int], None] | None = None

    def __len__(self) -> int:
        return len(self._order)

    def keep(self, old_rows: range) -> None:
        self._order.extend(old_rows)

    def replace(self, old_rows: range) -> None:
        """The passages that come next take the place of these, and may be the same."""
        rows = np.arange(old_rows.start, old_rows.stop)
        checksums = self._old.column("checksum", rows).tolist() if self._old and old_rows else []
        self._reusable = dict(zip(checksums, old_rows, strict=True))

    def reuse(self, line: bytes) -> bool:
        """Keep a replaced row that is stored as just this line, if there is one."""
        row = self._reusable.pop(hash64(line), None) if self._reusable else None
        if row is not None:
            self._order.append(row)
        return row is not None

    def add(self, chunks: Iterable[Chunk]) -> int:
        """Add all the chunks, or none if reading them fails. Gives their number."""
        rows, written = len(self._order), len(self._writer)
        try:
            for chunk in chunks:
                if not self.reuse(line := encode(chunk, _LENIENT)):
                    self._order.append(self._old_count + len(self._writer))
                    self._writer.add(line, chunk.passage)
                if self.on_progress and len(self._order) % 100 == 0:
                    self.on_progress(100)
        except Exception:
            del self._order[rows:]
            self._writer.truncate(written)
            raise
        return len(self._order) - rows

    def close(self) -> None:
        self._writer.close()

    def changes(self) -> tuple[int, int]:
        """How many texts are added, and how many removed."""
        order, added = np.asarray(self._order), self._new_store().entries["text"]
        if not self._old:
            return len(added), 0
        dropped = np.ones(self._old_count, bool)
        dropped[order[order < self._old_count]] = False
        removed = self._old.column("text", np.flatnonzero(dropped))
        (new, times_new), (gone, times_gone) = (
            np.unique(keys, return_counts=True) for keys in (added, removed)
        )
        _, in_new, in_gone = np.intersect1d(new, gone, assume_unique=True, return_indices=True)
        moved = int(np.minimum(times_new[in_new], times_gone[in_gone]).sum())
        return len(added) - moved, len(removed) - moved

    def write(self, complete: Callable[[Path], SegmentInfo], *, rewrite_all: bool) -> Layout:
        """Copy the new passages, and those of segments that are due, into one new segment.

        `complete` gets its folder, and adds vectors and terms.
        """
        new, segments = self._new_store(), self._segments
        owners, positions = np.full(len(new), len(segments)), np.arange(len(new))
        if self._old:
            owners = np.concatenate([self._old.owners, owners])
            positions = np.concatenate([self._old.positions, positions])
        owners, positions = owners[np.asarray(self._order)], positions[np.asarray(self._order)]
        live = np.bincount(owners, minlength=len(segments) + 1).tolist()
        kept = [] if rewrite_all else _kept([len(each) for each in segments], live)
        infos, moving = [segments[number].info for number in kept], ~np.isin(owners, kept)

        if moving.any() or not kept:
            path = self._index_folder / f"segment-{secrets.token_hex(8)}"
            path.mkdir(0o700)
            stores = [*(segment.store for segment in segments), new]
            with closing(StoreWriter(path)) as writer:
                for owner, position in zip(owners[moving], positions[moving], strict=True):
                    writer.copy(stores[owner], int(position))
            infos.append(complete(path))
        renumbered = np.full(len(live), len(kept))
        renumbered[kept] = range(len(kept))
        positions[moving] = np.arange(np.count_nonzero(moving))
        return Layout(segments=infos, runs=_runs(renumbered[owners], positions))

    def _new_store(self) -> Store:
        return Store(self._scratch, self._index_folder)


def _kept(sizes: Sequence[int], live: Sequence[int]) -> list[int]:
    """The segments that stay, largest first. `live` ends with the number of new passages."""
    kept, written = list[int](), live[-1]
    for number in sorted(range(len(sizes)), key=live.__getitem__):
        outgrown = live[number] <= max(_SMALL_SEGMENT, _MERGE_RATIO * written)
        if outgrown or _MERGE_RATIO * (sizes[number] - live[number]) >= sizes[number]:
            written += live[number]
        else:
            kept.insert(0, number)
    return kept


def _runs(owners: Any, positions: Any) -> list[tuple[int, int, int]]:
    breaks = (np.diff(owners, prepend=-1) != 0) | (np.diff(positions, prepend=-1) != 1)
    starts = np.flatnonzero(breaks)
    columns = owners[starts], positions[starts], np.diff(starts, append=len(owners))
    return list(zip(*(column.tolist() for column in columns), strict=True))
