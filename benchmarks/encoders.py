"""The default embedder and reranker beside sentence-transformers' own calls, in CPU time.

python benchmarks/encoders.py DATA/2wiki/corpus.json
"""

import argparse
import json
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sentence_transformers import CrossEncoder, SentenceTransformer

from promptflow_icl.index.embedders import DEFAULT_EMBEDDER, load_embedder
from promptflow_icl.index.rerank import DEFAULT_RERANKER, Reranker


def timed(function: Callable[[Any], Any], items: list[Any]) -> tuple[float, Any]:
    function(items[:2])
    start = time.process_time()
    results = np.asarray(function(items))
    return 1000 * (time.process_time() - start) / len(items), results


def beside(our_ms: float, plain_ms: float) -> str:
    return f"{our_ms:.1f} ms each, against {plain_ms:.1f}: {plain_ms / our_ms:.2f} times as fast"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a JSON list of titles and texts")
    parser.add_argument("--count", type=int, default=256)
    options = parser.parse_args()
    records = random.Random(0).sample(json.loads(options.corpus.read_bytes()), options.count)
    texts = [f"{record['title']}: {record['text']}" for record in records]

    # Plain `encode` cuts a text at 256 tokens, and ours reads all of it. A file's chunks all fit.
    model, embedder = (
        SentenceTransformer(DEFAULT_EMBEDDER, device="cpu"),
        load_embedder(device="cpu"),
    )
    fits = {text: embedder.count_tokens(text) <= embedder.max_tokens for text in texts}
    for name, wanted in {"that fit": True, "that are longer": False}.items():
        group = [text for text in texts if fits[text] == wanted]
        plain_ms, plain = timed(model.encode, group)
        our_ms, vectors = timed(embedder.embed_passages, group)
        print(f"Embedding {len(group)} passages {name}: {beside(our_ms, plain_ms)}")
        print(f"  median cosine with the plain vector: {np.median((plain * vectors).sum(1)):.4f}")

    pairs = [(f"Who was {r['title']}?", t[:500]) for r, t in zip(records, texts, strict=True)][:100]
    plain_ms, _ = timed(CrossEncoder(DEFAULT_RERANKER, device="cpu").predict, pairs)
    our_ms, _ = timed(Reranker(device="cpu").score, pairs)
    print(f"Reranking {len(pairs)} pairs: {beside(our_ms, plain_ms)}")


if __name__ == "__main__":
    main()
