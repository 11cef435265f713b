"""The inverted index of one segment: for each term and tag, the passages that have it.

It is ours because a search library counts deleted passages in BM25's statistics until it merges
them away, and so an updated index would rank differently from a fresh one.
"""

import functools
import itertools
import tempfile
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from promptflow_icl.documents.chunk import Chunk
from promptflow_icl.index.arrays import hash64, mapped
from promptflow_icl.index.errors import damaged
from promptflow_icl.index.lexical import stem, unstemmed
from promptflow_icl.index.tags import tags

# The lengths of the words that a misspelt one may be corrected to.
WORD_LENGTHS = range(4, 31)

# The checksum covers the key's text too, so two keys with one hash cannot pass for each other.
_SPAN = np.dtype([("start", "<u8"), ("stop", "<u8"), ("checksum", "<u4")])
_BLOCK = 8192


class PostingList(NamedTuple):
    """Ascending positions in a segment, and how often the passage at each has the key."""

    positions: Any
    counts: Any


class Postings:
    """A written inverted index, memory-mapped."""

    def __init__(self, folder: Path, index_folder: Path) -> None:
        self._index_folder = index_folder
        self._hashes = mapped(folder / "keys.bin", "<u8")
        self._spans = mapped(folder / "spans.bin", _SPAN)
        self._positions = mapped(folder / "positions.bin", "<u4")
        self._counts = mapped(folder / "counts.bin", np.uint8)
        self._words = mapped(folder / "words.txt", np.uint8)
        # The number of terms in each passage.
        self.lengths = mapped(folder / "lengths.bin", "<u4")
        if len(self._hashes) != len(self._spans) or len(self._positions) != len(self._counts):
            raise ValueError("the files of its terms do not match")
        self._checked: set[str] = set()

    def get(self, key: str) -> PostingList | None:
        encoded = _encoded(key)
        at = self._hashes.searchsorted(wanted := np.uint64(hash64(encoded)))
        if at == len(self._hashes) or self._hashes[at] != wanted:
            return None
        start, stop, checksum = self._spans.item(at)
        found = PostingList(self._positions[start:stop], self._counts[start:stop])
        if key not in self._checked:
            intact = _checksum(encoded, found) == checksum
            if not (intact and found.positions.max(initial=0) < len(self.lengths)):
                raise damaged(self._index_folder, "a list of passages has changed")
            self._checked.add(key)
        return found

    def among(self, keys: Sequence[str]) -> list[str]:
        """Those of the keys that are here. For many keys, it is quicker than `get`."""
        if not len(self._hashes):
            return []
        wanted = np.array([hash64(_encoded(key)) for key in keys], np.uint64)
        nearest = self._hashes.take(self._hashes.searchsorted(wanted), mode="clip")
        return list(itertools.compress(keys, nearest == wanted))

    @functools.cached_property
    def words(self) -> dict[int, list[str]]:
        """The words of the passages, before stemming, by length."""
        lines = bytes(self._words).decode(errors="replace").split("\n")
        return {length: line.split() for length, line in zip(WORD_LENGTHS, lines, strict=False)}


def write_postings(folder: Path, chunks: Iterable[Chunk]) -> None:
    """Sort each block of passages by key, set it aside on disk, and then interleave the blocks."""
    key_ids: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    id_of_word = functools.cache(lambda word: key_ids[stem(word)])
    lengths, vocabulary, blocks, rest = array("I"), set[str](), 0, iter(chunks)
    sizes = np.zeros(0, np.int64)
    with tempfile.TemporaryFile(dir=folder) as aside:
        while block := list(itertools.islice(rest, _BLOCK)):
            ids, ends, first = array("q"), [0], len(lengths)
            for chunk in block:
                vocabulary.update(words := unstemmed(str(chunk.passage)))
                ids.extend(map(id_of_word, words))
                ids.extend(map(key_ids.__getitem__, tags(chunk)))
                lengths.append(len(words))
                ends.append(len(ids))
            owners = np.repeat(np.arange(first, len(lengths)), np.diff(ends))
            pairs, counts = np.unique(np.asarray(ids) << 32 | owners, return_counts=True)
            for part in pairs, counts.clip(max=255).astype(np.uint8):
                np.save(aside, part)
            sizes = np.pad(sizes, (0, len(key_ids) - len(sizes)))
            sizes += np.bincount(pairs >> 32, minlength=len(key_ids))
            blocks += 1
        aside.seek(0)
        lists = _interleaved(((np.load(aside), np.load(aside)) for _ in range(blocks)), sizes)
    _write_lists(folder, list(key_ids), sizes, lists)
    (folder / "lengths.bin").write_bytes(np.asarray(lengths, "<u4").data)
    by_length = defaultdict(list)
    for word in sorted(filter(str.isalpha, vocabulary)):
        by_length[len(word)].append(word)
    lines = (" ".join(by_length[length]) for length in WORD_LENGTHS)
    (folder / "words.txt").write_bytes("\n".join(lines).encode())


def _interleaved(blocks: Iterable[tuple[Any, Any]], sizes: Any) -> PostingList:
    """All the lists, end to end in the order of their keys' ids."""
    lists = PostingList(np.empty(sizes.sum(), "<u4"), np.empty(sizes.sum(), np.uint8))
    filled = sizes.cumsum() - sizes
    for pairs, counts in blocks:
        ids, firsts, runs = np.unique(pairs >> 32, return_index=True, return_counts=True)
        places = np.repeat(filled[ids] - firsts, runs) + np.arange(len(pairs))
        lists.positions[places], lists.counts[places] = pairs & 0xFFFFFFFF, counts
        filled[ids] += runs
    return lists


def _write_lists(folder: Path, keys: list[str], sizes: Any, lists: PostingList) -> None:
    hashes, spans, start = np.empty(len(keys), "<u8"), np.empty(len(keys), _SPAN), 0
    for at, (key, size) in enumerate(zip(map(_encoded, keys), sizes.tolist(), strict=True)):
        own = PostingList(lists.positions[start : start + size], lists.counts[start : start + size])
        hashes[at], spans[at] = hash64(key), (start, start + size, _checksum(key, own))
        start += size
    order = hashes.argsort()
    arrays = {"keys": hashes[order], "spans": spans[order], **lists._asdict()}
    for name, content in arrays.items():
        (folder / f"{name}.bin").write_bytes(content.data)


def _encoded(key: str) -> bytes:
    return key.encode(errors="surrogatepass")


def _checksum(key: bytes, found: PostingList) -> int:
    return zlib.crc32(found.counts, zlib.crc32(found.positions, zlib.crc32(key)))
