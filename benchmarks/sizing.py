"""What one real passage costs to index, in CPU time and on disk; and what Ray adds to a batch.

python benchmarks/sizing.py DATA/2wiki/corpus.json
"""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from promptflow_icl.cluster.batches import on_cluster
from promptflow_icl.index.embedders import load_embedder
from promptflow_icl.index.index import Index
from promptflow_icl.types import Vectors

EMBEDDED = 256
BATCHES = 100


class TokenizerOnly:
    """Cuts text as the default embedder does, and spends no time on vectors."""

    def __init__(self) -> None:
        model = load_embedder()
        self.max_tokens, self.count_tokens = model.max_tokens, model.count_tokens

    def embed_passages(self, texts: Sequence[str]) -> Vectors:
        return np.ones((len(texts), 384), np.float32)

    embed_queries = embed_passages


def passage_costs(source: Path, folder: Path) -> dict[str, float]:
    embedder = TokenizerOnly()
    start = time.process_time()
    index = Index.build(source, folder, embedder=embedder, reranker=None)
    count = len(index)
    figures = {"passages": count, "other_ms": 1000 * (time.process_time() - start) / count}
    texts = [str(passage) for passage in index.corpus().passages(range(count))]
    figures["tokens"] = sum(map(embedder.count_tokens, texts)) / count
    figures |= {f"{file.name} bytes": file.stat().st_size / count for file in folder.glob("se*/*")}
    start = time.process_time()
    load_embedder().embed_passages(random.Random(0).sample(texts, EMBEDDED))
    return figures | {"embed_ms": 1000 * (time.process_time() - start) / EMBEDDED}


def ray_costs() -> dict[str, float]:
    """Batches of a build's size go out and come back, with no work done on them."""
    start = time.perf_counter()
    results = on_cluster(
        "local",
        lambda texts: np.ones((len(texts), 384), np.float32),
        [512] * BATCHES,
        fetch=lambda size: [f"{number:500}" for number in range(size)],
    )
    ends = [time.perf_counter() for _ in results]
    return {"ray_start_s": ends[0] - start, "ray_batch_s": (ends[-1] - ends[0]) / (BATCHES - 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        figures = passage_costs(parser.parse_args().source, Path(folder)) | ray_costs()
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
