"""Build time, memory and query time beside LlamaIndex's defaults, on one folder and one embedder.

    pip install llama-index-core llama-index-readers-file llama-index-embeddings-huggingface
    python benchmarks/versus_llamaindex.py DATA/docs/httpx DATA/docs/handbook

Each build and each search has a process of its own. Times are CPU seconds, imports included.
LlamaIndex's chunks have 1,024 tokens and this embedder reads 256, so it leaves the rest of each
unembedded. The row at 256 tokens shows it doing about the same work as we do.
"""

import argparse
import csv
import functools
import importlib
import multiprocessing
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

# Builds an index of a folder, or with None opens the one that is there; and gives its search.
Library = Callable[[Path | None, Path], Callable[[str], object]]


def ours(docs: Path | None, place: Path, **options: Any) -> Callable[[str], object]:
    import promptflow_icl as icl

    index = icl.Index.build(docs, place, **options) if docs else icl.Index.open(place)
    return lambda query: index.search(query, 5)


def llamaindex(docs: Path | None, place: Path, **settings: int) -> Callable[[str], object]:
    core = importlib.import_module("llama_index.core")
    models = importlib.import_module("llama_index.embeddings.huggingface")
    # Its own cache would download the model a second time.
    cache = importlib.import_module("huggingface_hub.constants").HF_HUB_CACHE
    core.Settings.embed_model = models.HuggingFaceEmbedding(EMBEDDER, cache_folder=cache)
    for name, value in settings.items():
        setattr(core.Settings, name, value)
    if docs:
        files = core.SimpleDirectoryReader(docs, recursive=True).load_data()
        index = core.VectorStoreIndex.from_documents(files)
        index.storage_context.persist(place)
    else:
        index = core.load_index_from_storage(core.StorageContext.from_defaults(persist_dir=place))
    return lambda query: index.as_retriever(similarity_top_k=5).retrieve(query)


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def build(library: Library, docs: Path, place: Path) -> list[float]:
    library(docs, place)
    return [time.process_time(), peak_mb()]


def search(library: Library, queries: list[str], place: Path) -> list[float]:
    ask = library(None, place)
    ask(queries[0])
    first, times = time.process_time(), []
    for query in queries[1:]:
        start = time.process_time()
        ask(query)
        times.append(1000 * (time.process_time() - start))
    return [first, statistics.median(times), peak_mb()]


def alone(stage: Callable[..., list[float]], *arguments: object) -> list[float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(stage, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    with Path(__file__).with_name("docs_questions.csv").open(encoding="utf-8") as file:
        queries = [row["question"] for row in csv.DictReader(file)][:21]
    libraries: dict[str, Library] = {
        "promptflow_icl": ours,
        "promptflow_icl, no reranker": functools.partial(ours, reranker=None),
        "LlamaIndex": llamaindex,
        "LlamaIndex, 256 tokens": functools.partial(llamaindex, chunk_size=256, chunk_overlap=20),
    }
    print(
        "| | Build, s | Build, MB | First result, s | Query, ms | Search, MB |\n" + "|---" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        docs = Path(scratch, "docs")
        for folder in parser.parse_args().folders:
            shutil.copytree(folder, docs / folder.name, copy_function=shutil.copyfile)
        for name, library in libraries.items():
            place = Path(scratch, name)
            figures = alone(build, library, docs, place) + alone(search, library, queries, place)
            print(f"| {name} |", *(f"{figure:,.1f} |" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
