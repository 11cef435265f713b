"""Nearest neighbours on FAISS: exact for a small index, inverted lists of bytes for a large one."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from promptflow_icl.engines.hardware import import_torch, pick_device
from promptflow_icl.engines.worker import Job, Worker
from promptflow_icl.errors import needs_extra
from promptflow_icl.progress import progress
from promptflow_icl.types import Vectors

with needs_extra("An index"):
    import faiss
    import numpy as np

DENSE = "dense.faiss"
EXACT_LIMIT = 50_000
# A filter that leaves no more vectors than this is searched without the inverted lists.
_FEW_ROWS = 4096
_BLOCK = 16_384
_GPU_MAX_K = 2048


def write_dense(path: Path, vectors: Any, device: str | None) -> str:
    """Index the vectors, in a file that opens without a GPU. Gives the FAISS type."""
    count, dimension = vectors.shape
    # With too few lists each is slow to scan, and training wants 39 vectors for each.
    lists = min(max(1024, math.isqrt(count)), count // 40)
    kind = "Flat" if count <= EXACT_LIMIT else f"IVF{lists},SQ8"
    index = faiss.index_factory(dimension, kind, faiss.METRIC_INNER_PRODUCT)
    gpu = None
    if not index.is_trained:
        if (gpu := _to_gpu(index, vectors.size, device)) is not None:
            index = gpu
        index.train(_sample(vectors, 40 * lists))
    with progress("Indexing vectors", count) as advance:
        for start in range(0, count, _BLOCK):
            index.add(vectors[start : start + _BLOCK].astype(np.float32))
            advance(min(_BLOCK, count - start))
    if gpu is not None:
        index = faiss.index_gpu_to_cpu(gpu)
    if kind != "Flat":
        index.nprobe = _lists_to_probe(index, vectors)
    # Python's file reports a full disk, which FAISS's own may not.
    with path.open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
    return kind


def _sample(vectors: Any, size: int) -> Any:
    rows = np.random.default_rng(size).choice(len(vectors), min(size, len(vectors)), replace=False)
    return vectors[np.sort(rows)].astype(np.float32)


def _lists_to_probe(index: Any, vectors: Any) -> int:
    """The fewest lists that hold 98% of the ten true neighbours of a sample of the passages."""
    queries = _sample(vectors, 100)
    best = faiss.ResultHeap(len(queries), 11, keep_max=True)
    for start in range(0, len(vectors), _BLOCK):
        block = vectors[start : start + _BLOCK].astype(np.float32)
        scores, rows = faiss.knn(queries, block, 11, faiss.METRIC_INNER_PRODUCT)
        best.add_result(scores, rows + start)
    best.finalize()
    neighbours = vectors[best.I[:, 1:].ravel()].astype(np.float32)
    homes = index.quantizer.assign(neighbours, 1).reshape(len(queries), 10, 1)
    visits = index.quantizer.assign(queries, index.nlist)[:, None, :]
    needed = np.quantile((homes == visits).argmax(axis=2), 0.98) + 1
    # Questions lie farther from their passages than passages do from each other: hence a floor.
    return int(min(max(needed, 32), index.nlist, _GPU_MAX_K))


def _to_gpu(index: Any, size: int, device: str | None) -> Any:
    """A copy of the index on a GPU that has room for `size` bytes, or None."""
    if device == "cpu" or not faiss.get_num_gpus():
        return None
    torch = import_torch("Searching on a GPU")
    place = torch.device(pick_device(torch, device))
    if place.type != "cuda" or torch.cuda.mem_get_info(place)[0] < 1.5 * size + 2**30:
        return None
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(2**28)
    return faiss.index_cpu_to_gpu(resources, place.index or 0, index)


class Dense:
    """A written FAISS index, memory-mapped."""

    def __init__(self, path: Path, vectors: Any, device: str | None) -> None:
        # A FAISS file can name another file for its lists. The second flag refuses that here.
        flags = faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_ONDISK_SAME_DIR
        try:
            self._index = faiss.read_index(str(path), flags)
        except MemoryError as error:  # A size in the file is wrong.
            raise ValueError(f"{path.name} cannot be read") from error
        known = isinstance(self._index, faiss.IndexFlat | faiss.IndexIVFScalarQuantizer)
        if not known or (self._index.ntotal, self._index.d) != vectors.shape:
            raise ValueError(f"{path.name} does not match vectors.bin")
        self._vectors = vectors
        self._exact = isinstance(self._index, faiss.IndexFlat)
        self.gpu: Worker[tuple[Vectors, int], Any] | None = None
        if not self._exact and device != "cpu" and faiss.get_num_gpus():
            self.gpu = _gpu_worker(self._index, path.stat().st_size, device)

    def search(self, vector: Vectors, k: int, allowed: Any = None) -> tuple[Any, Any]:
        """Positions that include the k nearest of those that `allowed` marks, and their cosines."""
        k, vector = min(k, len(self._vectors)), np.asarray(vector, np.float32).reshape(1, -1)
        if self._exact:
            return self._scan(vector, k, allowed)
        if allowed is not None and np.count_nonzero(allowed) <= _FEW_ROWS:
            positions = np.flatnonzero(allowed)
        else:
            positions = self._propose(vector, k, allowed)
        return positions, (self._vectors[positions].astype(np.float32) * vector).sum(axis=1)

    def _scan(self, vector: Vectors, k: int, allowed: Any) -> tuple[Any, Any]:
        options = None if allowed is None else faiss.SearchParameters(sel=_selector(allowed))
        [scores], [positions] = self._index.search(vector, k + 1, params=options)
        if positions[k] >= 0 and scores[k] == scores[k - 1]:
            # Of equals, FAISS keeps any. The caller must choose as it would in a fresh build.
            least = float(np.nextafter(scores[k], -np.inf))
            _, scores, positions = self._index.range_search(vector, least, params=options)
        return positions[positions >= 0], scores[positions >= 0]

    def _propose(self, vector: Vectors, k: int, allowed: Any) -> Any:
        # Compression moves a score a little, so a vector may belong some places higher.
        wanted = 2 * k + 32
        found = None
        if self.gpu is not None and wanted <= _GPU_MAX_K:
            found = self.gpu.submit((vector, wanted)).result()
        if found is None:
            found = self._index.search(vector, wanted)[1][0]
        found = found[(found >= 0) & (found < len(self._vectors))]
        found = found if allowed is None else found[allowed[found]]
        if len(found) >= k:
            return found
        # The vectors that remain may lie anywhere, so look through every list.
        only = {} if allowed is None else {"sel": _selector(allowed)}
        options = faiss.SearchParametersIVF(nprobe=self._index.nlist, **only)
        found = self._index.search(vector, wanted, params=options)[1][0]
        return found[(found >= 0) & (found < len(self._vectors))]


def _selector(allowed: Any) -> Any:
    return faiss.IDSelectorBitmap(np.packbits(allowed, bitorder="little"))


def _gpu_worker(index: Any, size: int, device: str | None) -> Worker[tuple[Vectors, int], Any]:
    """The one thread that may touch the GPU's copy. It answers None where no GPU has room."""
    copy = functools.cache(lambda: _to_gpu(index, size, device))

    def handle(jobs: Sequence[Job[tuple[Vectors, int], Any]]) -> None:
        vectors, counts = zip(*(job.item for job in jobs), strict=True)
        found = None if copy() is None else copy().search(np.vstack(vectors), max(counts))[1]
        for at, job in enumerate(jobs):
            job.finish(None if found is None else found[at, : counts[at]])

    return Worker(handle)
