"""Build and search a large index of made-up text with clustered vectors. No model runs.

    python benchmarks/scale.py 100000 1000000

Each build and each search has a process of its own, so that its peak memory is its own.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from promptflow_icl.types import Passage, Vectors

DIMENSION = 384
TOPICS = 5000
VOCABULARY = 200_000
WORDS = 60
QUERIES = 200
BLOCK = 512


class Clustered:
    """Embeds a text by the number that it starts with: a topic's centre, plus noise.

    Topics overlap, and a passage is as near to its centre as to its own noise, so that a
    query's ten nearest passages are close calls.
    """

    def __init__(self) -> None:
        random = np.random.default_rng(0)
        centres = random.normal(size=(TOPICS, 32)) @ random.normal(size=(32, DIMENSION))
        self._centres = (centres / centres.std()).astype(np.float32)
        self._noise = random.standard_normal(2**22, np.float32)

    def embed_passages(self, texts: Sequence[str]) -> Vectors:
        heads = (text.partition(":")[0].removeprefix("p") for text in texts)
        numbers = np.array([int(head) if head.isdigit() else 0 for head in heads])
        noise = np.lib.stride_tricks.sliding_window_view(self._noise, DIMENSION)
        vectors: Vectors = self._centres[numbers % TOPICS] + noise[numbers * 7919 % len(noise)]
        return vectors

    embed_queries = embed_passages


def made_up(count: int, length: int, seed: int) -> Iterator[str]:
    """Texts whose words follow Zipf's law, so that some are in nearly every passage."""
    random = np.random.default_rng(seed)
    syllables = [first + second for first in "bdfgklmnprtvz" for second in "aiou"]
    words = [
        "".join(syllables[digit] for digit in np.unravel_index(rank, (52, 52, 52, 2)))
        for rank in range(VOCABULARY)
    ]
    for start in range(0, count, BLOCK):
        ranks = VOCABULARY ** random.random((min(BLOCK, count - start), length))
        for row in ranks.astype(int).tolist():
            yield " ".join([words[rank] for rank in row])


def status_gb(field: str) -> float:
    """VmHWM is the most memory that this process has held, mapped files included."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e9


def watch_own_gb() -> Callable[[], float]:
    """Gives the most memory seen so far that is not a mapped file, and so cannot be given back."""
    seen = [0.0]

    def watch() -> None:
        while True:
            seen[0] = max(seen[0], status_gb("RssAnon"))
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    return lambda: seen[0]


def build(folder: Path, count: int) -> dict[str, object]:
    from promptflow_icl.index.index import Index

    passages = (
        Passage(id=str(row), title=f"p{row}", text=text, metadata={"shelf": row % 997})
        for row, text in enumerate(made_up(count, WORDS, seed=1))
    )
    embedder, start, own_gb = Clustered(), time.perf_counter(), watch_own_gb()
    index = Index.build(passages, folder, embedder=embedder, reranker=None)
    return {
        "faiss": index.info.faiss,
        "build_s": time.perf_counter() - start,
        "build_gb": status_gb("VmHWM"),
        "build_own_gb": own_gb(),
        "disk_gb": sum(file.stat().st_size for file in folder.rglob("*")) / 1e9,
    }


def search(folder: Path, count: int) -> dict[str, object]:
    embedder, start = Clustered(), time.perf_counter()
    from promptflow_icl.index.index import Index

    index = Index.open(folder, embedder=embedder)
    figures: dict[str, object] = {"open_s": time.perf_counter() - start}
    # These numbers are no passage's, so a query's vector is new.
    queries = [f"p{count + 31 * at}: {text}" for at, text in enumerate(made_up(QUERIES, 8, seed=2))]
    for name, view in {"search": index, "filtered": index.where(shelf=7)}.items():
        times = []
        for query in queries:
            start = time.perf_counter()
            view.search(query, 10)
            times.append(1000 * (time.perf_counter() - start))
        figures[f"{name}_ms"] = statistics.median(times)
        figures[f"{name}_p95_ms"] = statistics.quantiles(times, n=20)[-1]
    figures |= {"search_gb": status_gb("VmHWM"), "search_own_gb": status_gb("RssAnon")}

    corpus = index.corpus()
    vectors = np.stack([corpus.embed_query(query) for query in queries])
    shares = [
        len({row for row, _ in corpus.dense(vector, 10)} & set(truth)) / 10
        for vector, truth in zip(vectors, exact_top_ten(embedder, vectors, count), strict=True)
    ]
    return figures | {"share_of_exact_top_ten": statistics.fmean(shares)}


def exact_top_ten(embedder: Clustered, queries: Vectors, count: int) -> list[list[int]]:
    """From the embedder's own float32 vectors, without the index."""
    scores = np.empty((len(queries), count), np.float32)
    for start in range(0, count, 16 * BLOCK):
        block = embedder.embed_passages([f"p{row}" for row in range(count)[start:][: 16 * BLOCK]])
        scores[:, start : start + len(block)] = queries @ block.T / np.linalg.norm(block, axis=1)
    return [np.argpartition(-row, 10)[:10].tolist() for row in scores]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[100_000, 1_000_000])
    stages: list[Callable[[Path, int], dict[str, object]]] = [build, search]
    for count in parser.parse_args().sizes:
        figures: dict[str, object] = {"passages": count}
        with tempfile.TemporaryDirectory() as folder:
            for stage in stages:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    figures |= process.submit(stage, Path(folder), count).result()
        rounded = {k: round(v, 3) if isinstance(v, float) else v for k, v in figures.items()}
        print(json.dumps(rounded), flush=True)


if __name__ == "__main__":
    main()
